//! Storages and their content.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Call, rights};
use crate::{
    config::Storage,
    wire::{Answer, Failure, Result, data, die, sparse},
    world::{
        Script, World,
        devices::{self, parse_size},
        volumes::{content_of, format_of, owner_of, storage_of},
    },
};

fn row(world: &World, storage: &Storage, node: &str) -> Value {
    let enabled = storage.is_on(node);
    let (total, used) = if enabled {
        world.usage(storage, node)
    } else {
        (0, 0)
    };
    json!({
        "storage": storage.name,
        "type": storage.kind,
        "content": storage.content.join(","),
        "enabled": u8::from(enabled),
        "active": u8::from(enabled),
        "shared": u8::from(storage.shared),
        "total": total,
        "used": used,
        "avail": total - used,
    })
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, params) = (call.node(), &call.params);
    let shown = world.storages.iter().filter(|storage| {
        params
            .get("storage")
            .is_none_or(|name| name == storage.name)
            && params
                .get("content")
                .is_none_or(|wanted| devices::list(wanted).any(|content| storage.holds(content)))
            && params
                .get("target")
                .is_none_or(|target| target == node || storage.shared && storage.is_on(target))
            && (storage.is_on(node) || !params.flag("enabled"))
            && world.may(
                &format!("/storage/{}", storage.name),
                &["Datastore.Audit", "Datastore.AllocateSpace"],
            )
    });
    data(
        shown
            .map(|storage| row(world, storage, node))
            .collect::<Vec<_>>(),
    )
}

pub fn status(world: &mut World, call: &mut Call) -> Result<Answer> {
    let storage = world.storage(call.params.text("storage"));
    let storage = storage.map_err(|_| Failure::parameter("storage", "No such storage."))?;
    let mut row = row(world, storage, call.node());
    row["storage"] = Value::Null;
    data(sparse(row))
}

pub fn content(world: &mut World, call: &mut Call) -> Result<Answer> {
    let params = &call.params;
    let place = world.place(call.node(), params.text("storage"))?;
    let volumes = world
        .volumes
        .at(&place)
        .map(|volume| &volume.record)
        .filter(|volume| {
            params
                .get("content")
                .is_none_or(|content| content == volume.content)
                && params
                    .number("vmid")
                    .is_none_or(|vmid| volume.owner == Some(vmid))
                && rights::volume(world, &volume.volid).is_ok()
        });
    let rows = volumes.map(|volume| {
        sparse(json!({
            "volid": volume.volid,
            "content": volume.content,
            "format": format_of(&volume.volid),
            "size": volume.size,
            "ctime": world.unix(volume.created.at),
            "vmid": volume.owner,
        }))
    });
    data(rows.collect::<Vec<_>>())
}

fn volid(call: &Call) -> Result<String> {
    let (storage, volume) = (call.params.text("storage"), call.params.text("volume"));
    let volid = if volume.contains(':') {
        volume.into()
    } else {
        format!("{storage}:{volume}")
    };
    if storage_of(&volid) != storage {
        let problem = format!("storage ID mismatch ({} != {storage})", storage_of(&volid));
        return Err(Failure::parameter("volume", problem));
    }
    if content_of(&volid) == "images" && owner_of(&volid).is_none() {
        die!("unable to parse volume name '{volume}'");
    }
    Ok(volid)
}

pub fn volume(world: &mut World, call: &mut Call) -> Result<Answer> {
    let volid = volid(call)?;
    rights::volume(world, &volid)?;
    let Some(volume) = world.volume(call.node(), &volid) else {
        die!("volume_size_info on '{volid}' failed - no format");
    };
    let path = format!("/mnt/pve/{}", volid.replacen(':', "/", 1));
    data(
        json!({ "path": path, "format": format_of(&volid), "size": volume.virtual_size(), "used": volume.record.size }),
    )
}

pub fn allocate(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid, name) = (call.node(), call.vmid(), call.params.text("filename"));
    let storage = world.storage_on(node, call.params.text("storage"))?;
    let size = call.params.text("size");
    let size = parse_size(&if size.ends_with(['M', 'G']) {
        size.into()
    } else {
        format!("{size}K")
    });
    let size =
        size.ok_or_else(|| Failure::parameter("size", "value does not match the regex pattern"))?;
    if !storage.holds("images") {
        die!("storage '{}' does not support vm images", storage.name);
    }
    if !name.starts_with(&format!("vm-{vmid}-")) || name.contains(['/', ':']) {
        die!("illegal name '{name}' - should be 'vm-{vmid}-*'");
    }
    let folder = if storage.holds_files() {
        format!("{vmid}/")
    } else {
        String::new()
    };
    let (here, volid) = (node.to_owned(), format!("{}:{folder}{name}", storage.name));
    let script = world.on_storage(world.storage_lock(node, &volid)?, move |world, handler| {
        if world.volume(&here, &volid).is_some() {
            die!("disk image '{volid}' already exists");
        }
        world.write_volume(&here, &volid, size, Bytes::new())?;
        handler.reply = Some(volid);
        Ok(())
    });
    world.run_blocking(call.params.text("node"), script, call.responder.take());
    data(())
}

pub fn remove(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, volid) = (call.node().to_owned(), volid(call)?);
    let storage = storage_of(&volid);
    world.require(&format!("/storage/{storage}"), &["Datastore.Allocate"])?;
    let id =
        owner_of(&volid).map_or_else(|| storage.to_owned(), |owner| format!("{owner}@{storage}"));
    let free = world.on_storage(world.storage_lock(&node, &volid)?, move |world, worker| {
        world.free(&node, &volid);
        worker.log.push(format!("Removed volume '{volid}'"));
        Ok(())
    });
    let upid = world.spawn(
        call.node(),
        "imgdel",
        id,
        Script::default().work(world.timing.step).then(free),
    )?;
    if let Some(seconds) = call.params.number("delay") {
        world.answer_within(
            upid.clone(),
            Duration::from_secs(seconds),
            call.responder.take(),
        );
    }
    data(upid)
}
