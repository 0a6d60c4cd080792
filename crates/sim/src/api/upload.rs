//! Uploading a file.

use bytes::Bytes;

use super::{Call, answer_after};
use crate::{
    config::Version,
    state::RefusedUpload,
    wire::{Answer, Failure, Params, Result, data, die},
    world::{Script, World, images::digest},
};

const LONGEST_NAME: usize = 255;

pub fn upload(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, params) = (call.params.text("node"), &call.params);
    let storage = world.storage_on(node, params.text("storage"))?;
    if !storage.holds_files() {
        die!("can't upload to storage type '{}'", storage.kind);
    }
    let (content, name) = (params.text("content"), file_name(params)?);
    if !storage.holds(content) {
        die!(
            "storage '{}' does not support '{content}' content",
            storage.name
        );
    }
    require_both(world, params)?;
    let Some(file) = call.file.take() else {
        die!("missing temporary file name");
    };
    let volid = format!("{}:{content}/{name}", storage.name);
    let receiver = world.hosts[call.entry].spec.name.clone();
    // Another host is first asked over SSH for its storages' status, for which it probes them all.
    let delay = if node == receiver {
        world.probe_time(node, [storage])
    } else {
        let probes = world.probe_time(node, &world.storages);
        probes + world.jittered(|timing| timing.ssh)
    };
    let connection = call.responder.as_ref().map(|it| it.connection.clone());
    answer_after(world, call, delay, move |world, params| {
        // The proxy deletes the file when it gives up on the connection.
        let file = Some(file).filter(|_| connection.is_none_or(|it| it.is_open()));
        if let Err(failure) = check_reachable(world, params) {
            if let Some(file) = file {
                keep_refused(world, receiver, params, &file);
            }
            return Err(failure);
        }
        let script = copy(world, params, volid, file)?;
        data(world.spawn(&receiver, "imgcopy", "", script)?)
    })
}

fn check_reachable(world: &World, params: &Params) -> Result<()> {
    let (node, storage) = (params.text("node"), params.text("storage"));
    if !world.reaches(world.host(node)?) {
        die!(
            "can't activate storage '{storage}' on node '{node}': command '/usr/bin/ssh {node} -- /usr/sbin/pvesm status --storage {storage}' failed: exit code 255"
        );
    }
    world.activate(node, storage).map(drop)
}

/// Only the task removes an upload's temporary file, so an earlier refusal leaves it behind.
pub fn keep_refused(world: &mut World, node: String, params: &Params, file: &Bytes) {
    let upload = RefusedUpload {
        node,
        filename: params.text("filename").into(),
        size: file.len(),
        created: world.origin(),
    };
    world.refused_uploads.push(upload);
}

/// The file is written in place, so it is listed while it is still partial.
fn copy(world: &mut World, params: &Params, volid: String, file: Option<Bytes>) -> Result<Script> {
    let Some(file) = file else {
        return Ok(Script::default().run(|_, _| {
            die!("unable to open '/var/tmp/pveupload-0f' - No such file or directory")
        }));
    };
    let mismatch = match checksum(params) {
        Some((algorithm, expected)) => mismatch(&digest(algorithm, &file)?, expected),
        None => None,
    };
    let (node, duration) = (
        params.text("node").to_owned(),
        world.jittered(|timing| timing.upload),
    );
    Ok(Script::default().run(move |world, worker| {
        mismatch.map_or(Ok(()), Err)?;
        let (size, half) = (file.len() as u64, file.slice(..file.len() / 2));
        world.write_volume(&node, &volid, size / 2, half)?;
        let (host, partial) = (node.clone(), volid.clone());
        worker.on_failure(move |world, failure| {
            world.free(&host, &partial);
            format!("import failed: {}", failure.line()).into()
        });
        worker.next(Script::default().work(duration).run(move |world, _| {
            if !world.reaches(world.host(&node)?) {
                die!("lost connection");
            }
            // A file that was deleted meanwhile was written to the end, but has no name.
            if world.volume(&node, &volid).is_none() {
                return Ok(());
            }
            world.write_volume(&node, &volid, size, file)
        }));
        Ok(())
    }))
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
pub fn checksum(params: &Params) -> Option<(&str, &str)> {
    params.get("checksum-algorithm").zip(params.get("checksum"))
}

/// Requires a checksum and its algorithm to be given together.
pub fn require_both(world: &World, params: &Params) -> Result<()> {
    let (given, missing) = match (params.get("checksum-algorithm"), params.get("checksum")) {
        (None, Some(_)) => ("checksum", "checksum-algorithm"),
        (Some(_), None) => ("checksum-algorithm", "checksum"),
        _ => return Ok(()),
    };
    let problem = match world.version {
        Version::V8 => format!("missing property - '{given}' requires this property"),
        Version::V9 => format!("missing property required by '{given}'"),
    };
    Err(Failure::parameter(missing, problem))
}

/// The error that a task ends with if the sums differ.
pub fn mismatch(actual: &str, expected: &str) -> Option<String> {
    (!actual.eq_ignore_ascii_case(expected))
        .then(|| format!("checksum mismatch: got '{actual}' != expect '{expected}'"))
}
