//! An operator on call, who also stands in for a MachineHealthCheck.
//!
//! The operator acts only on what an object reports, and only if the simulator shows a cause that
//! no token can fix. A provider that blocks for any other reason gets no help, and fails the run.

use std::{sync::Arc, time::Duration};

use capve_sim::{
    config::VM_POOL,
    faults::Action,
    state::{OPERATOR, State, Vm},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    check::GIVE_UP,
    kubernetes::{Kind, Object, items, text},
    recorder,
    world::{Management, Reach, World},
};

const ROUND: Duration = Duration::from_secs(30);

pub(crate) async fn attend(world: Arc<World>) {
    loop {
        sleep(ROUND).await;
        for management in world.managements() {
            for object in [Kind::ProxmoxMachine, Kind::ProxmoxCluster]
                .into_iter()
                .flat_map(|kind| management.list(kind))
            {
                if let Some(deed) = help(&world, management, &object) {
                    recorder::note(|| format!("PERSON {deed} for {}", object.key()));
                    recorder::count(&format!("Person: {deed}"), 1);
                }
            }
        }
    }
}

fn help(world: &World, management: &Management, object: &Object) -> Option<&'static str> {
    let images = items(&object["status"]["images"]).iter();
    let of_images = images.map(|image| (text(&image["reason"]), text(&image["message"])));
    let mut complaints = [(object.reason(), object.message())]
        .into_iter()
        .chain(of_images);
    complaints.find_map(|complaint| answer(world, management, object, complaint))
}

fn answer(
    world: &World,
    management: &Management,
    object: &Object,
    (reason, message): (&str, &str),
) -> Option<&'static str> {
    let named_vm = || world.site.vm(first_number(message)?);
    match reason {
        "VMNotFound" | "VMStopped" => replace(management, object),
        "Ready" if has_a_twin(world, object) => replace(management, object),
        "VMLocked" => unlock(world, &named_vm()?, message),
        "VMProtected" => {
            let vm = named_vm().filter(|vm| vm.get("protection") == Some("1"))?;
            world
                .act(Action::Protect {
                    vmid: vm.vmid,
                    on: false,
                })
                .ok()?;
            Some("lifts protection")
        }
        "ForeignDisks" => take_disks_away(world, &named_vm()?),
        "AddressInUse" => {
            let has_no_machine = |vm: &Vm| {
                vm.created.caller == OPERATOR
                    || management
                        .checker
                        .lock()
                        .is_written_off(vm.created_with.get("name").map_or("", String::as_str))
            };
            let vmid = named_vm()
                .filter(|vm| vm.running && has_no_machine(vm))?
                .vmid;
            world.act(Action::Stop { vmid }).ok()?;
            Some("stops a restored copy or an orphan")
        }
        "OwnershipUnsure" => {
            let is_hidden = |vm: &Vm| {
                world.layout().reach == Reach::Pool && vm.pool.as_deref() != Some(VM_POOL)
            };
            let vm =
                named_vm().filter(|vm| is_hidden(vm) && !is_worked_on(vm, &world.site.state()))?;
            settle_hidden(world, management, object, &vm)
        }
        _ => None,
    }
}

/// Whether a foreign VM has replaced a machine's VM, with an identical row in Proxmox's list. Only
/// the loss of the Node reveals that.
fn has_a_twin(world: &World, machine: &Object) -> bool {
    let vmid = machine["spec"]["virtualMachineID"]
        .as_u64()
        .and_then(|id| id.try_into().ok());
    vmid.and_then(|vmid| world.site.vm(vmid)).is_some_and(|vm| {
        vm.created.caller == OPERATOR
            && vm.running
            && vm.get("tags").is_some_and(|tags| tags.contains("capve"))
            && machine["status"]["proxmoxNode"] == vm.node
    })
}

/// The VMID that a message is about.
fn first_number(message: &str) -> Option<u32> {
    let (_, rest) = message
        .split_once("VM ")
        .or_else(|| message.split_once("VMID "))?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn is_worked_on(vm: &Vm, site: &State) -> bool {
    let mut running = site.tasks.iter().filter(|task| task.end.is_none());
    running.any(|task| task.origin == vm.created || task.id == vm.vmid.to_string())
}

fn replace(management: &Management, machine: &Object) -> Option<&'static str> {
    if machine.is_deleting() || !management.checker.lock().was_struck(machine.name()) {
        return None;
    }
    management.delete(Kind::Machine, machine.name());
    management
        .add_machine(&format!("{}r", machine.name()), &json!({}))
        .ok();
    Some("replaces a machine")
}

/// Removes the disks that an administrator added.
fn take_disks_away(world: &World, vm: &Vm) -> Option<&'static str> {
    let mut deed = None;
    for key in ["virtio9", "unused9"] {
        if let Some(volid) = vm.get(key).map(str::to_owned) {
            let (vmid, key) = (vm.vmid, key.to_owned());
            world
                .act(Action::SetConfig {
                    vmid,
                    key,
                    value: None,
                })
                .ok()?;
            world.act(Action::DeleteVolume { volid }).ok()?;
            deed = Some("takes added disks away");
        }
    }
    deed
}

/// Runs the commands that the message gives, if a dead task left the lock.
fn unlock(world: &World, vm: &Vm, message: &str) -> Option<&'static str> {
    let vmid = vm.vmid;
    let is_left_behind = vm.get("lock")? != "backup" && !is_worked_on(vm, &world.site.state());
    if !is_left_behind || !message.contains(&format!("qm unlock {vmid}")) {
        return None;
    }
    if message.contains(&format!("qm destroy {vmid}")) {
        destroy(world, vmid)?;
    } else {
        world.act(Action::Unlock { vmid }).ok()?;
    }
    Some("clears a lock")
}

/// Runs `qm unlock` and `qm destroy`, and removes the half-copied disk.
fn destroy(world: &World, vmid: u32) -> Option<()> {
    world.act(Action::Delete { vmid }).ok()?;
    for disk in world
        .site
        .volumes()
        .into_iter()
        .filter(|volume| volume.owner == Some(vmid))
    {
        world.act(Action::DeleteVolume { volid: disk.volid }).ok()?;
    }
    Some(())
}

/// Inspects, as an administrator, a VM that the provider's token may not read.
fn settle_hidden(
    world: &World,
    management: &Management,
    machine: &Object,
    vm: &Vm,
) -> Option<&'static str> {
    let mut own = management
        .vm_of(machine.name())
        .into_iter()
        .chain(management.templates());
    if own.any(|own| own.serial == vm.serial) {
        // Only an interrupted clone or destroy leaves a machine's own VM outside the pool.
        return destroy(world, vm.vmid).map(|()| "destroys a hidden stub");
    }
    let annotations = json!({ "metadata": { "annotations": { GIVE_UP: vm.vmid.to_string() } } });
    management.merge(machine.key().kind, machine.name(), &annotations);
    Some("gives up a hidden stranger")
}
