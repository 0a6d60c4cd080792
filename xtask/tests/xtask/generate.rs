use std::fs;

use xtask::{check_crds, check_reference, write_crds, write_reference};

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

#[test]
fn the_reference_explains_every_field_and_its_check_notices_an_edit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_reference(file.path()).unwrap();
    check_reference(file.path()).unwrap();
    let text = fs::read_to_string(file.path()).unwrap();
    assert!(text.contains("| `spec.network.networkDevices[].routes[].via` | string |"));
    let is_bare = |row: &&str| row.ends_with("|  |") || row.ends_with("| Required. |");
    assert_eq!(text.lines().filter(is_bare).collect::<Vec<_>>(), [""; 0]);

    fs::write(file.path(), text + "edited").unwrap();
    assert!(check_reference(file.path()).is_err());
}
