//! Uploading a file.

use super::{Call, params::MISSING};
use crate::{
    wire::{Answer, Failure, Params, Result, data, die},
    world::{Script, World, images::digest},
};

const LONGEST_NAME: usize = 255;

pub fn upload(world: &mut World, call: &mut Call) -> Result<Answer> {
    let file = call
        .file
        .take()
        .ok_or_else(|| Failure::new(500, "missing temporary file name"))?;
    let (node, params) = (call.node().to_owned(), &call.params);
    let (content, name) = (params.text("content"), file_name(params)?);
    let storage = world.storage_on(&node, params.text("storage"))?;
    if !storage.holds_files() {
        die!("can't upload to storage type '{}'", storage.kind);
    }
    if !storage.holds(content) {
        die!(
            "storage '{}' does not support '{content}' content",
            storage.name
        );
    }
    if !world.host(&node)?.online() {
        die!("command 'ssh {node}' failed: exit code 255");
    }
    let volid = format!("{}:{content}/{name}", storage.name);
    let mismatch = match checksum(params)? {
        Some((algorithm, expected)) => mismatch(&digest(algorithm, &file)?, expected),
        None => None,
    };
    let duration = world.jittered(|timing| timing.upload);

    // The file is written in place, so it is listed while it is still partial.
    let script = Script::default().run(move |world, worker| {
        mismatch.map_or(Ok(()), Err)?;
        let (size, half) = (file.len() as u64, file.slice(..file.len() / 2));
        world.write_volume(&node, &volid, size / 2, half)?;
        let (host, partial) = (node.clone(), volid.clone());
        worker.on_failure(move |world, failure| {
            world.free(&host, &partial);
            format!("import failed: {}", failure.line()).into()
        });
        worker.next(Script::default().work(duration).run(move |world, _| {
            if !world.host(&node)?.online() {
                die!("lost connection");
            }
            // A file that was deleted meanwhile was written to the end, but has no name.
            if world.volume(&node, &volid).is_none() {
                return Ok(());
            }
            world.write_volume(&node, &volid, size, file)
        }));
        Ok(())
    });
    let receiver = world.hosts[call.entry].spec.name.clone();
    data(world.spawn(&receiver, "imgcopy", "", script)?)
}

pub fn file_name(params: &Params) -> Result<String> {
    let given = params.text("filename");
    if given.chars().count() > LONGEST_NAME {
        return Err(Failure::parameter(
            "filename",
            format!("value may only be {LONGEST_NAME} characters long"),
        ));
    }
    let name = given.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c),
        "_",
    );
    let extensions: &[&str] = match params.text("content") {
        "iso" => &[".iso", ".img"],
        "import" => &[".ova", ".qcow2", ".raw", ".vmdk"],
        _ => &[".tar.gz", ".tar.xz", ".tar.zst"],
    };
    if !extensions
        .iter()
        .any(|extension| name.to_lowercase().ends_with(extension))
    {
        let problem = match params.text("content") {
            "import" => "invalid filename or wrong extension",
            _ => "wrong file extension",
        };
        return Err(Failure::parameter("filename", problem));
    }
    Ok(name)
}

/// The algorithm and the expected sum, if the caller gave them.
pub fn checksum(params: &Params) -> Result<Option<(&str, &str)>> {
    match (params.get("checksum-algorithm"), params.get("checksum")) {
        (None, Some(_)) => Err(Failure::parameter("checksum-algorithm", MISSING)),
        (Some(_), None) => Err(Failure::parameter("checksum", MISSING)),
        (algorithm, expected) => Ok(algorithm.zip(expected)),
    }
}

/// The error that a task ends with if the sums differ.
pub fn mismatch(actual: &str, expected: &str) -> Option<String> {
    (!actual.eq_ignore_ascii_case(expected))
        .then(|| format!("checksum mismatch: got '{actual}' != expect '{expected}'"))
}
