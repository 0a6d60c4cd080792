//! Listing, reading and creating guests.

use serde_json::{Value, json};

use super::{Call, cluster::Auditor, config, power, rights};
use crate::{
    config::Kind,
    wire::{Answer, Result, data, sparse},
    world::{Machine, Settings, World},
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

pub fn create(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid, params) = (call.node().to_owned(), call.vmid(), call.params.clone());
    let settings = config::settings(&params);
    rights::pool_exists(world, params.get("pool"))?;
    world.require_quorum()?;
    rights::allocate(world, params.text("vmid"), params.get("pool"))?;
    for (key, value) in &settings {
        rights::device(world, &node, key, value)?;
        if key != "tags" {
            rights::key(world, vmid, params.get("pool"), key, Some(value))?;
        }
    }
    if params.flag("ha-managed") {
        world.require("/", &["Sys.Console"])?;
    }
    let reserved = Settings::from([("lock".into(), "create".into())]);
    world.register(&node, vmid, reserved, params.flatten())?;

    let duration = world.jittered(|timing| timing.config);
    let script = crate::world::Script::default()
        .run(move |_, worker| {
            worker.on_failure(move |world, failure| {
                world.discard(vmid);
                format!("unable to create VM {vmid} - {}", failure.line()).into()
            });
            Ok(())
        })
        .then(world.locking(&node, vmid))
        .work(duration)
        .run(move |world, _| {
            if let Some(tags) = params.get("tags") {
                rights::key(world, vmid, params.get("pool"), "tags", Some(tags))?;
            }
            if params.flag("template") {
                world.vm_mut(vmid)?.record.kind = Kind::Template;
            }
            world.install(vmid, settings)?;
            if let Some(pool) = params.get("pool") {
                world.join_pool(vmid, pool)?;
            }
            if params.flag("ha-managed") {
                world.request_ha(
                    vmid,
                    if params.flag("start") {
                        "started"
                    } else {
                        "stopped"
                    },
                )?;
            } else if params.flag("start") {
                power::spawn_start(world, params.text("node"), vmid)?;
            }
            Ok(())
        });
    data(world.spawn(&node, "qmcreate", vmid, script)?)
}
