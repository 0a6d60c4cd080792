use std::{fs, io, path::Path, process::Command};

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use xtask::{ImageName, VERSION, write_image};

fn name() -> ImageName {
    "registry.example.com/capve".parse().unwrap()
}

fn sha256(contents: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(contents)))
}

/// Reads what a descriptor points to, checking its size and digest.
fn blob(layout: &Path, descriptor: &Value) -> Vec<u8> {
    let digest = descriptor["digest"].as_str().unwrap();
    let contents = fs::read(layout.join("blobs").join(digest.replace(':', "/"))).unwrap();
    assert_eq!(descriptor["size"], contents.len());
    assert_eq!(sha256(&contents), digest);
    contents
}

/// Unpacks an archive's file system into `root`, and returns the image's configuration.
fn unpack(archive: &Path, root: &Path) -> Value {
    let parse = |contents: Vec<u8>| serde_json::from_slice::<Value>(&contents).unwrap();
    let layout = tempfile::tempdir().unwrap();
    let layout = layout.path();
    tar::Archive::new(fs::File::open(archive).unwrap())
        .unpack(layout)
        .unwrap();
    let index = parse(fs::read(layout.join("index.json")).unwrap());
    let manifest = parse(blob(layout, &index["manifests"][0]));
    let config = parse(blob(layout, &manifest["config"]));

    let mut layer = Vec::new();
    io::copy(
        &mut GzDecoder::new(&blob(layout, &manifest["layers"][0])[..]),
        &mut layer,
    )
    .unwrap();
    assert_eq!(config["rootfs"]["diff_ids"], json!([sha256(&layer)]));
    tar::Archive::new(layer.as_slice()).unpack(root).unwrap();
    config
}

/// A command that runs a program with `root` as its whole file system, if this system allows one.
fn confined(root: &Path, program: &str) -> Option<Command> {
    let ways: [&[&str]; 2] = [&["--user", "--map-user=65532", "--map-group=65532"], &[]];
    let command = |way: &[&str], root: &Path, program: &str| {
        let mut command = Command::new("unshare");
        command.args(way).arg("--root").arg(root).arg(program);
        command
    };
    let works = |way: &&[&str]| {
        let probe = command(way, Path::new("/"), "true").output();
        probe.is_ok_and(|output| output.status.success())
    };
    ways.into_iter()
        .find(works)
        .map(|way| command(way, root, program))
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the image needs a Linux build")]
fn the_manager_runs_from_the_unpacked_image() {
    let manager = Path::new(env!("CARGO_BIN_EXE_xtask")).with_file_name("manager");
    assert!(
        manager.exists(),
        "the manager is not built: run `make test`"
    );
    let work = tempfile::tempdir().unwrap();
    let (archive, root) = (work.path().join("image.tar"), work.path().join("root"));
    write_image(&archive, &name(), &manager).unwrap();

    let config = unpack(&archive, &root);
    assert_eq!(config["config"]["User"], "65532:65532");
    assert_eq!(config["config"]["Entrypoint"], json!(["/manager"]));
    let roots = fs::read_to_string(root.join("etc/ssl/certs/ca-certificates.crt")).unwrap();
    assert!(roots.matches("-----BEGIN CERTIFICATE-----\nMI").count() > 50);

    let mut command = confined(&root, "/manager")
        .expect("running from the image needs unshare, with user namespaces or as root");
    let output = command.arg("--help").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("--leader-elect"));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the image needs a Linux build")]
fn the_same_program_gives_the_same_archive_wherever_and_whenever_it_was_built() {
    let [first, second] = [(); 2].map(|()| {
        let work = tempfile::tempdir().unwrap();
        let (program, archive) = (work.path().join("program"), work.path().join("image.tar"));
        fs::copy("/bin/sh", &program).unwrap();
        write_image(&archive, &name(), &program).unwrap();
        fs::read(archive).unwrap()
    });
    assert!(first == second);
    for entry in tar::Archive::new(first.as_slice()).entries().unwrap() {
        assert_eq!(entry.unwrap().header().mtime().unwrap(), 0);
    }
}

#[test]
fn a_program_that_is_not_for_linux_is_refused() {
    let work = tempfile::tempdir().unwrap();
    let program = work.path().join("manager");
    fs::write(&program, [0xcf; 64]).unwrap();
    let error = write_image(&work.path().join("image.tar"), &name(), &program).unwrap_err();
    assert!(format!("{error:#}").contains("use the Dockerfile"));
}

#[test]
fn an_image_name_needs_a_registry_and_takes_the_version_as_its_tag() {
    let parsed = |text: &str| text.parse::<ImageName>().ok().map(|name| name.to_string());
    assert_eq!(
        parsed("localhost:5000/capve"),
        Some(format!("localhost:5000/capve:{VERSION}"))
    );
    assert_eq!(
        parsed("example.com/a/b:RC-1").unwrap(),
        "example.com/a/b:RC-1"
    );
    for bad in [
        "",
        "capve",
        "team/capve",
        "example.com/Capve",
        "example.com//a",
        "example.com/a:",
        "example.com/a@sha256:00",
    ] {
        assert_eq!(parsed(bad), None, "{bad}");
    }
}
