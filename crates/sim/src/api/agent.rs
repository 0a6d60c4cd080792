//! The calls that reach into a guest through its agent.

use serde_json::{Value, json};

use super::Call;
use crate::{
    guests::{Behaviour, Guest, agent},
    wire::{Answer, Result, data, die},
    world::{
        Machine, Script, World,
        devices::{is_true, nics, property},
    },
};

pub fn is_configured(vm: &Machine) -> bool {
    vm.record
        .get("agent")
        .and_then(|agent| property(agent, "enabled", "enabled"))
        .is_some_and(is_true)
}

/// Answers from the guest if its agent is up. A silent agent blocks the worker for a while.
fn ask(
    world: &mut World,
    call: &mut Call,
    answer: impl FnOnce(&mut World, &Call, &Guest) -> Result<Value>,
) -> Result<Answer> {
    let vm = world.qemu(call.node(), call.vmid())?;
    if !is_configured(vm) {
        die!("No QEMU guest agent configured");
    }
    let Some(run) = &vm.run else {
        die!("VM {} is not running", call.vmid())
    };
    if let Some(guest) = vm
        .guest()
        .filter(|_| !run.paused && world.behaviour(vm) != Behaviour::NoAgent)
    {
        return data(answer(world, call, &guest)?);
    }
    let script = Script::default()
        .sleep(world.timing.penalty)
        .run(|_, _| die!("QEMU guest agent is not running"));
    world.run_blocking(call.params.text("node"), script, call.responder.take());
    data(())
}

fn require_enabled(world: &World, guest: &Guest, command: &str) -> Result<()> {
    if world.behaviour(world.vm(guest.vmid)?) == Behaviour::NoExec {
        die!("Agent error: Command {command} has been disabled");
    }
    Ok(())
}

pub fn ping(world: &mut World, call: &mut Call) -> Result<Answer> {
    ask(world, call, |_, _, _| Ok(json!({ "result": {} })))
}

pub fn os_info(world: &mut World, call: &mut Call) -> Result<Answer> {
    ask(world, call, |_, _, guest| {
        Ok(json!({ "result": agent::os_info(guest) }))
    })
}

pub fn interfaces(world: &mut World, call: &mut Call) -> Result<Answer> {
    ask(world, call, |world, _, guest| {
        let macs = nics(&world.vm(guest.vmid)?.record.config)
            .into_iter()
            .filter_map(|nic| nic.mac);
        Ok(json!({ "result": agent::interfaces(guest, &macs.collect::<Vec<_>>()) }))
    })
}

pub fn exec(world: &mut World, call: &mut Call) -> Result<Answer> {
    ask(world, call, |world, call, guest| {
        require_enabled(world, guest, "guest-exec")?;
        let command = call.params.0.get("command").cloned().unwrap_or_default();
        agent::run(guest, &command).map_err(|cause| format!("Agent error: {cause}"))?;
        let pid = world.next_id();
        world.run_mut(guest.vmid)?.programs.insert(pid, command);
        Ok(json!({ "pid": pid }))
    })
}

pub fn exec_status(world: &mut World, call: &mut Call) -> Result<Answer> {
    ask(world, call, |world, call, guest| {
        require_enabled(world, guest, "guest-exec-status")?;
        let pid = call.params.number("pid").unwrap_or_default();
        let programs = &mut world.run_mut(guest.vmid)?.programs;
        let Some(command) = programs.get(&pid) else {
            die!("Agent error: PID {pid} does not exist")
        };
        let Some((code, output)) = agent::run(guest, command)? else {
            return Ok(json!({ "exited": 0 }));
        };
        programs.remove(&pid);
        Ok(json!({ "exited": 1, "exitcode": code, "out-data": output }))
    })
}

pub fn file_read(world: &mut World, call: &mut Call) -> Result<Answer> {
    ask(world, call, |world, call, guest| {
        require_enabled(world, guest, "guest-file-open")?;
        let path = call.params.text("file");
        let Some(content) = agent::read(guest, path) else {
            die!(
                "Agent error: failed to open file '{path}' (mode: 'r'): No such file or directory"
            );
        };
        Ok(json!({ "bytes-read": content.len(), "content": content }))
    })
}
