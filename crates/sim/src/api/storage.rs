//! Storages and their content.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Call, DIGEST, answer_after, rights};
use crate::{
    config::Storage,
    wire::{Answer, Failure, Params, Result, data, die, sparse},
    world::{
        Script, World,
        devices::{self, parse_size},
        volumes::{content_of, format_of, owner_of, storage_of},
    },
};

fn row(world: &World, storage: &Storage, node: &str) -> Value {
    let is_active = world.activate(node, &storage.name).is_ok();
    let (total, used) = if is_active {
        world.usage(storage, node)
    } else {
        (0, 0)
    };
    json!({
        "type": storage.kind,
        "content": storage.content.join(","),
        "enabled": u8::from(storage.is_enabled_on(node)),
        "active": u8::from(is_active),
        "shared": u8::from(storage.shared),
        "total": total,
        "used": used,
        "avail": total - used,
    })
}

fn is_visible(world: &World, storage: &Storage) -> bool {
    let path = format!("/storage/{}", storage.name);
    world.may(&path, &["Datastore.Audit", "Datastore.AllocateSpace"])
}

/// Lists the storages' definitions without probing any storage.
pub fn definitions(world: &mut World, call: &mut Call) -> Result<Answer> {
    let shown = world.storages.iter().filter(|storage| {
        is_visible(world, storage)
            && call
                .params
                .get("type")
                .is_none_or(|kind| kind == storage.kind)
    });
    let rows = shown.map(|storage| {
        sparse(json!({
            "storage": storage.name,
            "type": storage.kind,
            "content": storage.content.join(","),
            "nodes": (!storage.nodes.is_empty()).then(|| storage.nodes.join(",")),
            "digest": DIGEST,
            "shared": storage.shared.then_some(1),
            "sparse": storage.sparse.then_some(1),
            "disable": storage.disabled.then_some(1),
            "path": storage.holds_files().then(|| format!("/mnt/pve/{}", storage.name)),
        }))
    });
    data(rows.collect::<Vec<_>>())
}

/// The storages that a call probes. Only `content` leaves any out: asking for one by its name,
/// or having rights on few, does not.
fn probed<'a>(world: &'a World, params: &'a Params) -> impl Iterator<Item = &'a Storage> {
    world.storages.iter().filter(|storage| {
        params.get("content").is_none_or(|wanted| {
            storage.is_enabled_on(params.text("node"))
                && devices::list(wanted).any(|content| storage.holds(content))
        })
    })
}

fn named<'a>(world: &'a World, params: &'a Params) -> Result<&'a Storage> {
    probed(world, params)
        .find(|storage| storage.name == params.text("storage"))
        .ok_or_else(|| Failure::parameter("storage", "No such storage."))
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    let delay = world.probe_time(call.node(), probed(world, &call.params));
    answer_after(world, call, delay, |world, params| {
        let (node, name) = (params.text("node"), params.get("storage"));
        if name.is_some() {
            named(world, params)?;
        }
        let shown = probed(world, params).filter(|storage| {
            name.is_none_or(|name| name == storage.name)
                && params.get("target").is_none_or(|target| {
                    target == node || storage.shared && storage.is_on(node) && storage.is_on(target)
                })
                && !(storage.disabled && params.flag("enabled"))
                && is_visible(world, storage)
        });
        let rows = shown.map(|storage| {
            let mut row = row(world, storage, node);
            row["storage"] = storage.name.as_str().into();
            let fraction = row["used"].as_f64().zip(row["total"].as_f64());
            row["used_fraction"] = json!(fraction.map(|(used, total)| used / total));
            sparse(row)
        });
        data(rows.collect::<Vec<_>>())
    })
}

pub fn status(world: &mut World, call: &mut Call) -> Result<Answer> {
    let delay = world.probe_time(call.node(), &world.storages);
    answer_after(world, call, delay, |world, params| {
        data(row(world, named(world, params)?, params.text("node")))
    })
}

pub fn content(world: &mut World, call: &mut Call) -> Result<Answer> {
    let delay = world.probe_time(call.node(), world.storage(call.params.text("storage")));
    answer_after(world, call, delay, |world, params| volumes(world, params))
}

fn volumes(world: &World, params: &Params) -> Result<Answer> {
    let node = params.text("node");
    let storage = world.activate(node, params.text("storage"))?;
    let place = storage.place(node);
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
        let mut row = sparse(json!({
            "volid": volume.volid,
            "content": volume.content,
            "format": format_of(&volume.volid),
            "size": volume.size,
            "ctime": world.unix(volume.created.at),
            "vmid": volume.owner,
        }));
        if volume.owner.is_some() {
            row["used"] = storage.footprint(&volume.volid, volume.size).into();
            let mut parents = volume.volid.split([':', '/']).rev().skip(1);
            row["parent"] = json!(parents.find(|part| part.starts_with("base-")));
        }
        row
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
        let problem = format!(
            "storage ID mismatch ({} != {storage})\n",
            storage_of(&volid)
        );
        return Err(Failure::parameter("volume", problem));
    }
    if content_of(&volid) == "images" && owner_of(&volid).is_none() {
        let (_, name) = volid.split_once(':').unwrap_or_default();
        die!("unable to parse directory volume name '{name}'");
    }
    Ok(volid)
}

pub fn volume(world: &mut World, call: &mut Call) -> Result<Answer> {
    let volid = volid(call)?;
    rights::volume(world, &volid)?;
    world.activate(call.node(), storage_of(&volid))?;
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
            return Err(world.storage(storage_of(&volid))?.name_taken(&volid).into());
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
        world.try_free(&node, &volid)?;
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
            String::new(),
        );
    }
    data(upid)
}
