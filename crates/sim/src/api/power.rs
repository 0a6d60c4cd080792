//! Start, stop, shutdown and resume.

use std::time::Duration;

use super::{Call, rights};
use crate::{
    faults::Fault,
    guests::Behaviour,
    wire::{Answer, Failure, Result, data, die},
    world::{Script, World, qemu_exits},
};

const SHUTDOWN_SECONDS: u32 = 60;

pub fn is_under_ha(world: &World, vmid: u32) -> bool {
    world.vm(vmid).is_ok_and(|vm| {
        vm.record
            .ha
            .as_ref()
            .is_some_and(|state| state != "ignored")
    })
}

/// Starts a task that only files an HA request, so its `OK` says nothing about the VM.
fn ask_ha(world: &mut World, call: &Call, kind: &str, state: &'static str) -> Result<Answer> {
    let vmid = call.vmid();
    let script = Script::default()
        .work(world.timing.step)
        .run(move |world, _| {
            world.require_quorum()?;
            world.request_ha(vmid, state)
        });
    data(world.spawn(call.node(), kind, vmid, script)?)
}

/// A script that locks the VM and runs `rest` if the VM is running.
fn if_running(
    world: &World,
    call: &Call,
    rest: impl FnOnce(&mut World) -> Result<Script> + Send + 'static,
) -> Result<Script> {
    let (node, vmid, skip_lock) = (
        call.node().to_owned(),
        call.vmid(),
        rights::skip_lock(world, &call.params)?,
    );
    Ok(world.locking(&node, vmid).run(move |world, worker| {
        let vm = world.qemu_to_run(&node, vmid)?;
        if vm.record.running {
            if !skip_lock {
                vm.check_lock()?;
            }
            worker.next(rest(world)?);
        }
        Ok(())
    }))
}

fn power_off_after(duration: Duration, vmid: u32) -> Script {
    Script::default().work(duration).run(move |world, _| {
        world.stop(vmid);
        Ok(())
    })
}

pub fn start(world: &mut World, call: &mut Call) -> Result<Answer> {
    rights::skip_lock(world, &call.params)?;
    world.require_quorum()?;
    if is_under_ha(world, call.vmid()) {
        return ask_ha(world, call, "hastart", "started");
    }
    data(spawn_start(world, call.node(), call.vmid())?)
}

pub fn spawn_start(world: &mut World, node: &str, vmid: u32) -> Result<String> {
    let (here, duration) = (node.to_owned(), world.jittered(|timing| timing.start));
    let script = world
        .locking(node, vmid)
        .run(move |world, _| {
            world
                .qemu(&here, vmid)
                .and_then(|_| world.check_startable(vmid))
        })
        .work(duration)
        .run(move |world, worker| {
            if matches!(worker.fault, Some(Fault::QemuExits)) {
                let cause = "kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory";
                return Err(qemu_exits([cause.into()]));
            }
            world.power_on(vmid)?;
            if matches!(worker.fault, Some(Fault::LateCleanup)) {
                let node = world.vm(vmid)?.record.node.clone();
                let cleanup = world.locking(&node, vmid).sleep(world.timing.lock_wait * 3);
                world.run_blocking(&node, cleanup, None);
            }
            Ok(())
        });
    world.spawn(node, "qmstart", vmid, script)
}

pub fn stop(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (vmid, overrule) = (call.vmid(), call.params.flag("overrule-shutdown"));
    if is_under_ha(world, vmid) {
        if overrule {
            return Err(Failure::parameter(
                "overrule-shutdown",
                "Not applicable for HA resources.",
            ));
        }
        return ask_ha(world, call, "hastop", "stopped");
    }
    let script = if_running(world, call, move |world| {
        Ok(power_off_after(world.jittered(|timing| timing.stop), vmid))
    })?;
    if overrule {
        for worker in world.workers_on(call.node(), "qmshutdown", vmid)? {
            world.interrupt(worker);
        }
    }
    data(world.spawn(call.node(), "qmstop", vmid, script)?)
}

pub fn shutdown(world: &mut World, call: &mut Call) -> Result<Answer> {
    let (vmid, force) = (call.vmid(), call.params.flag("forceStop"));
    let paused = world
        .vm(vmid)
        .is_ok_and(|vm| vm.run.as_ref().is_some_and(|run| run.paused));
    if paused && !force {
        die!("VM is paused - cannot shutdown");
    }
    if is_under_ha(world, vmid) {
        return ask_ha(world, call, "hastop", "stopped");
    }
    let timeout = Duration::from_secs(
        call.params
            .number("timeout")
            .unwrap_or(SHUTDOWN_SECONDS)
            .into(),
    );
    let script = if_running(world, call, move |world| {
        let needed = world.jittered(|timing| if paused { timing.stop } else { timing.shutdown });
        let obeys = world.behaviour(world.vm(vmid)?) != Behaviour::IgnoresShutdown;
        if paused || (obeys && needed <= timeout) {
            return Ok(power_off_after(needed, vmid));
        }
        Ok(Script::default().work(timeout).run(move |world, worker| {
            if !force && world.vm(vmid)?.record.running {
                die!("VM quit/powerdown failed - got timeout");
            }
            worker
                .log
                .push("VM quit/powerdown failed - terminating now with SIGTERM".into());
            world.stop(vmid);
            Ok(())
        }))
    })?;
    data(world.spawn(call.node(), "qmshutdown", vmid, script)?)
}

pub fn resume(world: &mut World, call: &mut Call) -> Result<Answer> {
    rights::skip_lock(world, &call.params)?;
    let (node, vmid, duration) = (
        call.node().to_owned(),
        call.vmid(),
        world.jittered(|timing| timing.stop),
    );
    let script = world
        .locking(&node, vmid)
        .work(duration)
        .run(move |world, _| {
            world.qemu(&node, vmid)?;
            world.set_paused(vmid, false)
        });
    data(world.spawn(call.node(), "qmresume", vmid, script)?)
}
