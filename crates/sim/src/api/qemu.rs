//! Listing and reading guests.

use serde_json::{Value, json};

use super::{Call, cluster::Auditor};
use crate::{
    config::Kind,
    wire::{Answer, Result, data, sparse},
    world::{Machine, World},
};

fn live_row(world: &World, vm: &Machine) -> Value {
    let usage = vm.usage(world.now);
    sparse(json!({
        "vmid": vm.record.vmid,
        "name": usage.name,
        "status": if vm.record.running { "running" } else { "stopped" },
        "type": (vm.record.kind == Kind::Container).then_some("lxc"),
        "template": (usage.template == 1).then_some(1),
        "lock": vm.record.get("lock"),
        "tags": vm.record.get("tags"),
        "pid": vm.run.as_ref().map(|run| run.pid),
        "cpus": usage.maxcpu,
        "cpu": usage.cpu,
        "maxmem": usage.maxmem,
        "mem": usage.mem,
        "maxdisk": usage.maxdisk,
        "uptime": usage.uptime,
    }))
}

fn list_guests(world: &World, node: &str, containers: bool) -> Result<Answer> {
    let auditor = Auditor::new(world);
    let here = world.vms.values().filter(|Machine { record, .. }| {
        record.node == node
            && (record.kind == Kind::Container) == containers
            && auditor.sees(record.vmid, record.pool.as_deref())
    });
    data(here.map(|vm| live_row(world, vm)).collect::<Vec<_>>())
}

pub fn list(world: &mut World, call: &mut Call) -> Result<Answer> {
    list_guests(world, call.node(), false)
}

pub fn list_containers(world: &mut World, call: &mut Call) -> Result<Answer> {
    list_guests(world, call.node(), true)
}

pub fn status(world: &mut World, call: &mut Call) -> Result<Answer> {
    let vm = world.qemu(call.node(), call.vmid())?;
    let mut row = live_row(world, vm);
    let paused = vm.run.as_ref().is_some_and(|run| run.paused);
    row["qmpstatus"] = if paused {
        "paused".into()
    } else {
        row["status"].clone()
    };
    row["ha"] =
        sparse(json!({ "managed": u8::from(vm.record.ha.is_some()), "state": vm.record.ha }));
    row["agent"] = super::agent::is_configured(vm).then_some(1).into();
    data(sparse(row))
}

pub fn snapshots(world: &mut World, call: &mut Call) -> Result<Answer> {
    let vm = world.qemu(call.node(), call.vmid())?;
    let taken = world.unix(vm.record.created.at);
    let rows = vm
        .snapshots
        .keys()
        .map(|name| json!({ "name": name, "description": "", "snaptime": taken, "vmstate": 0 }));
    let current = json!({
        "name": "current",
        "description": "You are here!",
        "digest": vm.digest(),
        "running": u8::from(vm.record.running),
    });
    data(rows.chain([current]).collect::<Vec<_>>())
}
