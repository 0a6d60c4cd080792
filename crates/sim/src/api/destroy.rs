//! Destroying a VM.

use std::collections::BTreeSet;

use super::{Call, rights};
use crate::{
    config::{Kind, Version},
    faults::Fault,
    wire::{Answer, Params, Result, data, die},
    world::{Script, Settings, World},
};

pub fn destroy(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (node, vmid, params) = (call.node(), call.vmid(), call.params.clone());
    let skip_lock = rights::skip_lock(world, &params)?;
    check(world, vmid, &params)?;
    let (duration, step) = (world.jittered(|timing| timing.destroy), world.timing.step);
    let script = world
        .locking(node, vmid)
        .run(move |world, worker| {
            check(world, vmid, &params)?;
            if !skip_lock {
                world.vm(vmid)?.check_lock()?;
            }
            world.require_writable(params.text("node"), vmid)?;
            worker.next(
                Script::default()
                    .work(duration)
                    .then(free_volumes(world, vmid, &params)?),
            );
            Ok(())
        })
        .run(move |world, _| {
            let stub = Settings::from([("lock".into(), "destroyed".into())]);
            world.edit(vmid, "config", |vm| {
                (vm.config, vm.pending) = (stub, [].into());
            })
        })
        .sleep(step)
        .run(move |world, _| {
            // An HA resource gets this far only with `purge`.
            world.purge_from_rules(vmid);
            world.remove_access(vmid)
        })
        .sleep(step)
        .run(move |world, _| {
            world.unregister(vmid);
            Ok(())
        });
    data(world.spawn(node, "qmdestroy", vmid, script)?)
}

fn check(world: &World, vmid: u32, params: &Params) -> Result<()> {
    let vm = world.qemu(params.text("node"), vmid)?;
    vm.check_protection(&format!("VM {vmid}"))?;
    if vm.record.ha.is_some() && !params.flag("purge") {
        die!("unable to remove VM {vmid} - used in HA resources and purge parameter not set.");
    }
    if vm.record.running {
        die!("VM {vmid} is running - destroy failed");
    }
    Ok(())
}

fn free_volumes(world: &World, vmid: u32, params: &Params) -> Result<Script> {
    let (node, vm) = (params.text("node"), world.vm(vmid)?);
    let mut volids = BTreeSet::from_iter(vm.owned_volumes());
    if params.flag("destroy-unreferenced-disks") {
        volids.extend(world.disks_named_for(node, vmid));
    }
    let mut script = Script::default();
    for volid in volids {
        if vm.record.kind == Kind::Template && world.volumes.has_clones(&volid) {
            die!("base volume '{volid}' is still in use by linked cloned");
        }
        let (lock, node) = (world.storage_lock(node, &volid)?, node.to_owned());
        script = script.then(world.on_storage(lock, move |world, worker| {
            let freed = match worker.fault {
                Some(Fault::DisksLeak) => Err(String::from("Input/output error").into()),
                _ => world.try_free(&node, &volid),
            };
            if let Err(cause) = freed {
                let text = format!(
                    "Could not remove disk '{volid}', check manually: {}",
                    cause.line()
                );
                match world.version {
                    Version::V8 => worker.log.push(text),
                    Version::V9 => worker.warn(&text),
                }
            }
            Ok(())
        }));
    }
    Ok(script)
}
