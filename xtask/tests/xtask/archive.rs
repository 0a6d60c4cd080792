use std::{fs::File, process::Command};

use flate2::read::GzDecoder;
use xtask::write_archive;

#[test]
fn each_program_of_the_archive_runs_where_it_is_unpacked() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let archive = write_archive(directory, "/bin/true".as_ref(), "/bin/false".as_ref()).unwrap();
    tar::Archive::new(GzDecoder::new(File::open(&archive).unwrap()))
        .unpack(directory)
        .unwrap();
    let folder = archive.with_extension("").with_extension("");
    let codes = ["capve", "kubectl-capve", "manager"]
        .map(|name| Command::new(folder.join(name)).status().unwrap().code());
    assert_eq!(codes, [Some(0), Some(0), Some(1)]);
    assert!(folder.join("LICENSE").is_file());
}
