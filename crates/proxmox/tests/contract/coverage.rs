//! Keeps the suite complete: a new call or kind of error needs a case that a real site can run.

use std::{fs, path::Path};

/// These arise on the way to Proxmox, or from what it never sends. Unit tests cover them.
const NOT_FROM_PROXMOX: [&str; 4] = ["Unreachable", "Timeout", "BadReply", "Other"];
const NOT_SHARED: [&str; 4] = ["coverage.rs", "endpoints.rs", "simulated.rs", "staged.rs"];

/// The text of a folder's files, less the named ones.
fn source(folder: &str, except: &[&str]) -> String {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let files = entries.map(|entry| entry.unwrap().path());
    let wanted = files.filter(|file| !except.iter().any(|name| file.ends_with(name)));
    wanted.map(|it| fs::read_to_string(it).unwrap()).collect()
}

/// Every text that stands between `before` and `after`.
fn names<'a>(text: &'a str, before: &str, after: char) -> Vec<&'a str> {
    let rests = text.split(before).skip(1);
    let names: Vec<_> = rests.filter_map(|rest| rest.split(after).next()).collect();
    assert!(!names.is_empty(), "the source has no {before:?}");
    names
}

#[test]
fn every_call_is_in_a_shared_case() {
    let (api, cases) = (
        source("src/api", &[]),
        source("tests/contract", &NOT_SHARED),
    );
    let mut calls = names(&api, "pub async fn ", '(');
    calls.retain(|call| !cases.contains(&format!(".{call}(")));
    assert_eq!(calls, [""; 0]);
}

#[test]
fn every_kind_of_error_is_in_a_shared_case() {
    let cases = source("tests/contract", &NOT_SHARED);
    let definition = names(
        include_str!("../../src/error/kind.rs"),
        "pub enum ErrorKind {\n",
        '}',
    )[0];
    let lines = definition.lines().map(str::trim);
    let variants = lines.filter(|line| !line.starts_with("///"));
    let mut kinds: Vec<_> = variants.map(|line| line.trim_end_matches(',')).collect();
    kinds.retain(|kind| !cases.contains(&format!("ErrorKind::{kind},")));
    kinds.retain(|kind| !NOT_FROM_PROXMOX.contains(kind));
    assert_eq!(kinds, [""; 0]);
}
