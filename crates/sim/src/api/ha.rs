//! HA resources. Only their requested state, group and comment are kept.

use serde_json::{Value, json};

use super::{Call, DIGEST};
use crate::{
    config::Kind,
    state::Vm,
    wire::{Answer, Result, data, die, sparse},
    world::{World, devices},
};

fn row(vm: &Vm) -> Option<Value> {
    let kind = if vm.kind == Kind::Container {
        "ct"
    } else {
        "vm"
    };
    Some(sparse(json!({
        "sid": format!("{kind}:{}", vm.vmid),
        "type": kind,
        "digest": DIGEST,
        "state": vm.ha.as_ref()?,
        "group": vm.ha_group,
        "comment": vm.ha_comment,
    })))
}

fn named<'a>(world: &'a World, call: &Call) -> Option<&'a Vm> {
    let vmid = call.params.text("sid").rsplit(':').next()?.parse().ok()?;
    world.vms.get(&vmid).map(|vm| &vm.record)
}

fn managed<'a>(world: &'a World, call: &Call) -> Result<&'a Vm> {
    let vm = named(world, call).filter(|vm| vm.ha.is_some());
    vm.ok_or_else(|| format!("no such resource '{}'", call.params.text("sid")).into())
}

fn set_state(world: &mut World, call: &Call, vmid: u32, default: &str) -> Result<Answer> {
    world.require_quorum()?;
    let params = &call.params;
    if params.get("group").is_some() && !world.has_ha_groups {
        die!("invalid parameter 'group': ha groups have been migrated to rules");
    }
    let record = &mut world.vm_mut(vmid)?.record;
    for (name, value) in [
        ("group", &mut record.ha_group),
        ("comment", &mut record.ha_comment),
    ] {
        if devices::list(params.text("delete")).any(|deleted| deleted == name) {
            *value = None;
        } else if let Some(new) = params.get(name) {
            *value = (!new.is_empty()).then(|| new.into());
        }
    }
    let state = call.params.get("state").unwrap_or(default);
    data(world.request_ha(vmid, if state == "enabled" { "started" } else { state })?)
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    let rows = world.vms.values().filter_map(|vm| row(&vm.record));
    data(
        rows.filter(|row| {
            call.params
                .get("type")
                .is_none_or(|kind| row["type"] == kind)
        })
        .collect::<Vec<_>>(),
    )
}

pub fn read(world: &mut World, call: &mut Call) -> Result<Answer> {
    data(row(managed(world, call)?))
}

pub fn add(world: &mut World, call: &mut Call) -> Result<Answer> {
    match named(world, call) {
        None => die!(
            "resource '{}' does not exist in cluster",
            call.params.text("sid")
        ),
        Some(Vm {
            ha: Some(_), vmid, ..
        }) => die!("create resource failed: resource ID 'vm:{vmid}' already defined"),
        Some(&Vm { vmid, .. }) => set_state(world, call, vmid, "started"),
    }
}

pub fn update(world: &mut World, call: &mut Call) -> Result<Answer> {
    // Only an update checks this: a new resource may name a group that does not exist.
    if let Some(group) = call.params.get("group")
        && world.has_ha_groups
        && !world.ha_confinements.contains_key(group)
    {
        die!("HA group '{group}' does not exist");
    }
    let vm = managed(world, call)
        .map_err(|failure| format!("update resources config failed: {}", failure.message))?;
    let (vmid, state) = (vm.vmid, vm.ha.clone().unwrap_or_default());
    set_state(world, call, vmid, &state)
}

pub fn remove(world: &mut World, call: &mut Call) -> Result<Answer> {
    world.require_quorum()?;
    let Ok(&Vm { vmid, .. }) = managed(world, call) else {
        die!(
            "cannot delete service '{}', not HA managed!",
            call.params.text("sid")
        );
    };
    if call.params.get("purge") != Some("0") {
        world.purge_from_rules(vmid);
    }
    data(world.leave_ha(vmid)?)
}
