use std::fs;

use xtask::{check_crds, write_crds};

const MACHINES: &str = "proxmoxmachines.infrastructure.cluster.x-k8s.io";

#[test]
fn the_check_names_a_changed_missing_or_extra_file_and_generating_repairs_it() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    write_crds(directory).unwrap();
    for (stem, contents) in [
        (MACHINES, Some("edited")),
        (MACHINES, None),
        ("extra", Some("")),
    ] {
        let path = directory.join(format!("{stem}.yaml"));
        match contents {
            Some(contents) => fs::write(path, contents).unwrap(),
            None => fs::remove_file(path).unwrap(),
        }
        let complaint = check_crds(directory).unwrap_err().to_string();
        assert!(
            complaint.ends_with(&format!(": {stem}; run `make generate`")),
            "{complaint}"
        );
        write_crds(directory).unwrap();
        check_crds(directory).unwrap();
    }
}
