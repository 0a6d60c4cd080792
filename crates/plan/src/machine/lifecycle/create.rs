//! Takes a machine from its first clone call to its first start.
//!
//! The addresses and the seed are made while the clone runs. After the clone, there is only one
//! configuration call, a resize if needed, and the start.

use std::collections::BTreeMap;

use capve_proxmox::{ConfigUpdate, PowerState};

use super::{cloning, destroy};
use crate::{
    Reason, domain,
    engine::{
        Outcome, Pending, Plan,
        Step::{Act, Done},
        defer, done,
    },
    machine::{
        Action, PlanningInput, VmChange,
        action::persist,
        addresses::conflicts,
        input::vanished,
        leftovers, owned_vm, seed,
        settings::{configure, disks, drives, resize},
        state::CloneEnd,
    },
    ownership::{OwnedVm, Verdict},
    record,
    record::{AssignedAddress, Record, RequestedSizes, Sizes, Stage, Transit},
    vm,
};

pub(super) fn next(input: &PlanningInput<'_>, record: &Record) -> Result<Action, Pending> {
    let vm = done!(defer(stopped_vm(input, record))?);
    let stopped = match &vm {
        Outcome::Done(vm) => Some(vm),
        Outcome::Wait(..) => None,
        Outcome::Block(cause) => return Err(cause.clone().into()),
    };
    check_domain(input, record)?;
    let addresses = done!(defer(seed::store(input, record, stopped))?);
    // An error in the seed matters more to the operator than a clone that is going well.
    if let Outcome::Block(cause) = addresses {
        return Err(cause.into());
    }
    configure_and_start(input, record, vm.require()?, addresses.require()?)
}

fn configure_and_start(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: OwnedVm,
    addresses: Vec<AssignedAddress>,
) -> Result<Action, Pending> {
    // The spec may have been edited since the VM was placed.
    input.tenancy.check_spec(input.spec)?;
    input.tenancy.check_devices(input.spec, vm.config())?;
    drives::check_storages(input, vm.config())?;
    let desired = vm::desired(input.spec, vm.config(), Some(record.uuid))?;
    conflicts::reserve(input, record, &desired.config, &addresses)?;
    done!(resize::reserve(input, record, &vm, desired.sizes)?);

    let update = match configure::unprotect(record, vm.config()) {
        Some(update) => update,
        None => configure::before_start(input, record, &vm, desired, &addresses)?,
    };
    if input.observations.is_unwritten(&update) {
        return Ok(Action::Change(vm, VmChange::Configure(update)));
    }
    let asked = RequestedSizes::of(input.spec);
    let mut slots = disks::own_slots(input, record, &vm)?;
    slots.extend(asked.disks.keys().cloned());
    let none_applied = RequestedSizes::default();
    done!(drives::grow(input, &vm, &slots, &none_applied)?);

    let starting = Record {
        asked,
        disks: slots,
        ..advanced(record, Stage::Starting, &vm, addresses)
    };
    if *record != starting {
        return Ok(Action::Persist(starting));
    }
    input.power(&vm)?;
    Ok(Action::Change(vm, VmChange::Start))
}

/// Returns the machine's VM once it is unlocked and on its host. Otherwise the step makes the VM,
/// moves it, or records that it has started.
fn stopped_vm(input: &PlanningInput<'_>, record: &Record) -> Plan<Action, OwnedVm> {
    input.vm_is_idle()?;
    let clone = Outcome::of(cloning::latest_clone(input, record))?;
    let verdict = owned_vm::verdict(input, record)?;
    let is_free = matches!(verdict, Verdict::Free);
    if let Verdict::Ours(vm) = verdict {
        return ready_to_start(input, record, vm, clone);
    }
    let may_be_ours = clone.require()? != CloneEnd::Nothing && !input.state.vm.is_destroyed;
    if may_be_ours && let Verdict::Unsure(cause) = verdict {
        return Err(cause.into());
    }
    // A machine that came with a VM has no clone call, and nothing says that the VM never ran.
    if record.stage != Stage::Creating || record.clone_call.is_none() {
        return Err(vanished(record.vmid).into());
    }
    done!(leftovers::unfreed_disks(input, record)?);
    cloning::order(input, Some((record, is_free))).map(Act)
}

fn ready_to_start(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: OwnedVm,
    clone: Outcome<CloneEnd>,
) -> Plan<Action, OwnedVm> {
    // A record from a backup can be older than the start.
    let row = input.inventory()?.vm(record.vmid);
    let may_run =
        record.stage == Stage::Starting || row.is_some_and(|row| row.power == PowerState::Running);
    let is_configured = vm.config().smbios_uuid() == Some(record.uuid);
    if input.state.has_started
        || (may_run && is_configured && input.power(&vm)?.power == PowerState::Running)
    {
        let started = Record {
            seed_expiry: Some(input.now + seed::LIFETIME),
            ..advanced(record, Stage::Started, &vm, record.addresses.clone())
        };
        return Ok(Act(Action::Persist(started)));
    }
    cloning::check_unlocked(&vm, &clone)?;
    // A clone that fails in its last step leaves a VM whose disks it has freed.
    if clone == Outcome::Done(CloneEnd::Debris) || !record.doomed_disks.is_empty() {
        return destroy::next(input, record, vm).map(Act);
    }
    if *vm.host() == record.host {
        return Ok(Done(vm));
    }
    let Some(transit) = &record.transit else {
        return Ok(persist(record, |it| it.host = vm.host().clone()));
    };
    // A VM may be unlocked before its clone task has ended, and a move would race with that.
    clone.require()?;
    move_to_host(input, record, transit, vm).map(Act)
}

fn move_to_host(
    input: &PlanningInput<'_>,
    record: &Record,
    transit: &Transit,
    vm: OwnedVm,
) -> Result<Action, Pending> {
    let inventory = input.inventory()?;
    // The VM has never run, so it is made again for a host that it can reach.
    if inventory.reachable(&record.host).is_err() || input.state.vm.has_given_up_moving() {
        return destroy::next(input, record, vm);
    }
    let storages = &inventory.resources.storages;
    let is_shared = |id| storages.iter().any(|row| row.id == id && row.is_shared);
    // A medium on this host keeps the VM from moving.
    let mut eject = ConfigUpdate::of(vm.config());
    drives::eject(&mut eject, vm.config(), |drive| {
        drive.is_host_cdrom || (drive.volume.as_ref()).is_some_and(|it| !is_shared(it.storage()))
    });
    let change = if input.observations.is_unwritten(&eject) {
        VmChange::Configure(eject)
    } else {
        VmChange::Migrate(record.host.clone(), transit.storage.clone())
    };
    Ok(Action::Change(vm, change))
}

/// Without its domain, the machine would get another zone's addresses on that domain's host.
fn check_domain(input: &PlanningInput<'_>, record: &Record) -> Result<(), Pending> {
    match (&record.domain, input.infra) {
        (Some(name), Some(infra)) if domain::hosts(&infra.spec, name).is_none() => {
            let message = format!(
                "the machine was placed in the failure domain {name}, which the ProxmoxCluster no \
                 longer has; put it back, or delete the Machine"
            );
            Err(Pending::block(Reason::FailureDomainNotFound, message))
        }
        _ => Ok(()),
    }
}

fn advanced(
    record: &Record,
    stage: Stage,
    vm: &OwnedVm,
    addresses: Vec<AssignedAddress>,
) -> Record {
    Record {
        stage,
        sizes: Sizes::of(vm.config()),
        clone_call: None,
        transit: None,
        space: BTreeMap::new(),
        addresses,
        networks: record::segments(vm.config()),
        ..record.clone()
    }
}
