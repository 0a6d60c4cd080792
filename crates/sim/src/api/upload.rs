//! Uploading a file.

use sha2::Digest;

use super::{Call, ENTRY, params::MISSING};
use crate::{
    wire::{Answer, Failure, Params, Result, data, die},
    world::{Script, World},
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
    let mismatch = checksum_mismatch(params, &file)?;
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
    let receiver = world.hosts[ENTRY].spec.name.clone();
    data(world.spawn(&receiver, "imgcopy", "", script)?)
}

fn file_name(params: &Params) -> Result<String> {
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
        return Err(Failure::parameter("filename", "wrong file extension"));
    }
    Ok(name)
}

/// The error that the task will end with, if any.
fn checksum_mismatch(params: &Params, file: &[u8]) -> Result<Option<Failure>> {
    let (algorithm, expected) = match (params.get("checksum-algorithm"), params.get("checksum")) {
        (None, None) => return Ok(None),
        (Some(algorithm), Some(expected)) => (algorithm, expected),
        (None, Some(_)) => return Err(Failure::parameter("checksum-algorithm", MISSING)),
        (Some(_), None) => return Err(Failure::parameter("checksum", MISSING)),
    };
    let actual = match algorithm {
        "sha1" => hex::encode(sha1::Sha1::digest(file)),
        "sha224" => hex::encode(sha2::Sha224::digest(file)),
        "sha256" => hex::encode(sha2::Sha256::digest(file)),
        "sha384" => hex::encode(sha2::Sha384::digest(file)),
        "sha512" => hex::encode(sha2::Sha512::digest(file)),
        _ => {
            return Err(Failure::new(
                501,
                format!("the simulator does not compute {algorithm}"),
            ));
        }
    };
    let differs = !actual.eq_ignore_ascii_case(expected);
    Ok(differs.then(|| format!("checksum mismatch: got '{actual}' != expect '{expected}'").into()))
}
