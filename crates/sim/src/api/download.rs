//! Downloading a file. A URL is only looked up among the registered images, and never dialled.

use super::{
    Call,
    upload::{checksum, file_name, mismatch, require_both},
};
use crate::{
    wire::{Answer, Failure, Params, Result, data, die},
    world::{
        Script, World,
        volumes::{Stored, format_of},
    },
};

pub fn download(world: &mut World, call: &mut Call) -> Result<Answer> {
    let params = call.params.clone();
    let storage = world.storage_on(call.node(), params.text("storage"))?;
    let content = params.text("content");
    require_both(world, &params)?;
    if !storage.holds_files() {
        die!(
            "can't upload to storage type '{}', not a file based storage!",
            storage.kind
        );
    }
    if !storage.holds(content) {
        die!(
            "storage '{}' is not configured for content-type '{content}'",
            storage.name
        );
    }
    let name = file_name(&params)?;
    let volid = format!("{}:{content}/{name}", storage.name);
    world.activate(call.node(), &storage.name)?;
    let duration = world.jittered(|timing| timing.download);

    let script = Script::default().run(move |world, worker| {
        let content = params.text("content");
        let path = format!("/mnt/pve/{}", volid.replacen(':', "/", 1));
        worker
            .log
            .push(format!("downloading {} to {path}", params.text("url")));
        if params.get("compression").is_some() && content != "iso" {
            die!("decompression not supported for {content}");
        }
        if let Some(existing) = world.volume(params.text("node"), &volid) {
            return check_existing(existing, &path, &params);
        }
        let Some(image) = world.images.get(params.text("url")).cloned() else {
            let log = [
                "HTTP request sent, awaiting response... 404 Not Found",
                "2027-01-15 08:00:00 ERROR 404: Not Found.",
            ];
            return Err(Failure::logged(
                "download failed: exit code 8",
                log.map(String::from),
            ));
        };
        // The file has a temporary name until it is verified, so a partial file is never listed.
        worker.next(Script::default().work(duration).run(move |world, _| {
            if let Some((algorithm, expected)) = checksum(&params) {
                mismatch(&image.digest(algorithm)?, expected).map_or(Ok(()), Err)?;
            }
            let format = format_of(&volid);
            if matches!(format, "qcow2" | "vmdk") && image.format != format {
                let cause = if format == "vmdk" {
                    "invalid VMDK image descriptor"
                } else {
                    "Image is not in qcow2 format"
                };
                die!(
                    "failed to verify file: qemu-img: Could not open '{path}.tmp_dwnl.{}': {cause}",
                    world.next_id()
                );
            }
            world.store_image(params.text("node"), &volid, image)
        }));
        Ok(())
    });
    data(world.spawn(call.node(), "download", name, script)?)
}

fn check_existing(file: &Stored, path: &str, params: &Params) -> Result<()> {
    let Some((algorithm, expected)) = checksum(params) else {
        die!("refusing to override existing file '{path}'");
    };
    match mismatch(&file.digest(algorithm)?, expected) {
        Some(problem) => die!("{problem}, aborting"),
        None => Ok(()),
    }
}
