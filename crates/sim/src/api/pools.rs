//! Resource pools.

use serde_json::{Value, json};

use super::{Call, access};
use crate::{
    config::Version,
    state::Effect,
    wire::{Answer, Params, Result, data, die, sparse},
    world::{Pool, World, devices},
};

fn find<'a>(world: &'a World, id: &str) -> Result<&'a Pool> {
    world
        .pools
        .get(id)
        .ok_or_else(|| format!("pool '{id}' does not exist").into())
}

/// A pool that the query names is shown with its members, without any privilege.
fn describe(world: &World, params: &Params) -> Result<Value> {
    let id = params.text("poolid");
    let pool = find(world, id)?;
    let guests = world
        .vms
        .values()
        .filter(|vm| vm.record.pool.as_deref() == Some(id));
    let storages = pool
        .storages
        .iter()
        .map(|name| json!({ "id": format!("storage/{name}"), "type": "storage", "storage": name }));
    let guests = guests.map(|vm| {
        let mut row = json!(world.row(vm));
        for name in ["pool", "tags", "lock", "hastate"] {
            row[name] = Value::Null;
        }
        sparse(row)
    });
    let members = guests.chain(storages);
    let members: Vec<_> = members
        .filter(|row| params.get("type").is_none_or(|kind| row["type"] == kind))
        .collect();
    Ok(sparse(
        json!({ "poolid": id, "comment": pool.comment, "members": members }),
    ))
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    if call.params.get("poolid").is_some() {
        return data([describe(world, &call.params)?]);
    }
    let pools = world
        .pools
        .iter()
        .filter(|(id, _)| world.may(&format!("/pool/{id}"), &["Pool.Audit"]));
    data(
        pools
            .map(|(id, pool)| sparse(json!({ "poolid": id, "comment": pool.comment })))
            .collect::<Vec<_>>(),
    )
}

pub fn read(world: &mut World, call: &mut Call) -> Result<Answer> {
    data(describe(world, &call.params)?)
}

pub fn create(world: &mut World, call: &mut Call) -> Result<Answer> {
    let comment = call.params.get("comment").map(String::from);
    access::change(world, "create pool", |world| {
        let id = call.params.text("poolid");
        let name = id.rsplit('/').next().unwrap_or_default();
        if world.version == Version::V9 && !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            die!("pool name must start with a letter");
        }
        world.add_pool(id, comment)
    })
}

pub fn update(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (id, params) = (call.params.text("poolid"), &call.params);
    access::change(world, "update pool", |world| {
        find(world, id)?;
        let vmids = devices::list(params.text("vms")).map(|vmid| check_member(world, vmid, params));
        let vmids: Vec<_> = vmids.collect::<Result<_>>()?;
        for storage in devices::list(params.text("storage")) {
            world.storage(storage)?;
            world.require(
                &format!("/storage/{storage}"),
                &["Permissions.Modify", "Datastore.Allocate"],
            )?;
        }
        for vmid in vmids {
            world.edit(vmid, "pool", |vm| {
                vm.pool = (!params.flag("delete")).then(|| id.into());
            })?;
        }
        if let Some(pool) = world.pools.get_mut(id) {
            pool.comment = params
                .get("comment")
                .map(String::from)
                .or(pool.comment.take());
            for storage in devices::list(params.text("storage")) {
                if params.flag("delete") {
                    pool.storages.remove(storage);
                } else {
                    pool.storages.insert(storage.into());
                }
            }
        }
        world.note_pool(id, Effect::Changed);
        Ok(())
    })
}

fn check_member(world: &World, vmid: &str, params: &Params) -> Result<u32> {
    world.require(
        &format!("/vms/{vmid}"),
        &["Permissions.Modify", "VM.Allocate"],
    )?;
    let Some(vm) = vmid.parse().ok().and_then(|vmid| world.vms.get(&vmid)) else {
        die!("no such VMID '{vmid}'");
    };
    let is_member = vm.record.pool.as_deref() == params.get("poolid");
    match (params.flag("delete"), &vm.record.pool) {
        (true, _) if !is_member => die!("VM {vmid} is not a pool member"),
        (false, _) if is_member => die!("VM {vmid} is already a pool member"),
        (false, Some(other)) if !params.flag("allow-move") => {
            die!("VM {vmid} belongs already to pool '{other}' and 'allow-move' is not set")
        }
        _ => Ok(vm.record.vmid),
    }
}

pub fn remove(world: &mut World, call: &mut Call) -> Result<Answer> {
    let id = call.params.text("poolid");
    access::change(world, "delete pool", |world| {
        if let Some(storage) = find(world, id)?.storages.first() {
            die!("pool '{id}' is not empty (contains storage '{storage}')");
        }
        if let Some(vm) = world
            .vms
            .values()
            .find(|vm| vm.record.pool.as_deref() == Some(id))
        {
            die!("pool '{id}' is not empty (contains VM {})", vm.record.vmid);
        }
        if let Some(child) = world
            .pools
            .keys()
            .find(|other| other.starts_with(&format!("{id}/")))
        {
            die!("pool '{id}' is not empty (contains pool '{child}')");
        }
        world.note_pool(id, Effect::Removed);
        world.pools.remove(id);
        let path = format!("/pool/{id}");
        // Proxmox does not find the entries of a nested pool, and so leaves them.
        if !id.contains('/') {
            world.access.acls.retain(|acl| acl.path != path);
        }
        Ok(())
    })
}
