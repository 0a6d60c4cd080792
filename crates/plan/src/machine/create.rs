//! From the first clone call to the first start.
//!
//! The addresses and the seed are made beside the clone. What is left in sequence is one config
//! call, a resize if needed, and the start.

use capve_proxmox::{ConfigUpdate, PowerState};

use super::{
    Action, Facts, Flow, Step, VmChange, cloning, configure, conflicts, delete, disks, drives,
    facts::vanished, memory::CloneEnd, resize, seed, step::beside,
};
use crate::{
    Reason, domain, holders,
    identity::{OwnedVm, Verdict},
    record::{Asked, Lease, Record, Sizes, Stage, Transit},
};

pub(super) fn next(facts: &Facts<'_>, record: &Record) -> Flow<Step> {
    let vm = beside(stopped_vm(facts, record))?;
    if let Err(step @ Step::Block(_)) = vm {
        return Err(step);
    }
    check_domain(facts, record)?;
    let seed = beside(seed::stored(facts, record, vm.as_ref().ok()))?;
    let (vm, addresses) = match (vm, seed) {
        (Ok(vm), Ok(addresses)) => (vm, addresses),
        // A mistake says more than a clone that is going well.
        (_, Err(mistake @ Step::Block(_))) => return Err(mistake),
        (Err(step), _) | (_, Err(step)) => return Err(step),
    };

    // The spec may have been edited since the VM was placed.
    facts.tenancy.check_spec(facts.spec)?;
    facts.tenancy.check_devices(facts.spec, vm.config())?;
    drives::check_storages(facts, vm.config())?;
    conflicts::take(facts, record, &vm, &addresses)?;
    resize::reserve(facts, record, &vm, Sizes::wanted(facts.spec, vm.config()))?;
    let update = match configure::unprotect(record, vm.config()) {
        Some(update) => update,
        None => configure::before_start(facts, record, &vm, &addresses)?,
    };
    if facts.answers.is_unwritten(&update) {
        return Ok(VmChange::Configure(update).of(vm));
    }
    let asked = Asked::of(facts.spec);
    let mut slots = disks::own_slots(facts, record, &vm)?;
    slots.extend(asked.disks.keys().cloned());
    drives::grow(facts, &vm, &slots, &Asked::default())?;
    let starting = Record {
        asked,
        disks: slots,
        ..advanced(record, Stage::Starting, &vm, addresses)
    };
    if *record != starting {
        return Ok(Action::Remember(starting).into());
    }
    facts.power(&vm)?;
    Ok(VmChange::Start.of(vm))
}

/// The machine's VM, unlocked and not yet started; or the step towards having one, or past it.
fn stopped_vm(facts: &Facts<'_>, record: &Record) -> Flow<OwnedVm> {
    facts.vm_is_idle()?;
    let clone = beside(cloning::latest_clone(facts, record))?;
    let is_free = match facts.verdict(record)? {
        Verdict::Ours(vm) => return ready_to_start(facts, record, vm, clone),
        Verdict::Free => true,
        Verdict::Foreign => false,
        Verdict::Unsure(why) => {
            let is_anothers = clone.clone()? == CloneEnd::Nothing || facts.memory.has_destroyed();
            if !is_anothers {
                return Err(why.into());
            }
            false
        }
    };
    clone?;
    // A machine that came with a VM has no clone call, and nothing says that the VM never ran.
    if record.stage != Stage::Creating || record.clone_call.is_none() {
        return Err(vanished(record.vmid).into());
    }
    delete::leftover_disks(facts, record)?;
    Err(cloning::clone_afresh(facts, Some((record, is_free)))?)
}

fn ready_to_start(
    facts: &Facts<'_>,
    record: &Record,
    vm: OwnedVm,
    clone: Flow<CloneEnd>,
) -> Flow<OwnedVm> {
    // A record from a backup can be older than the start.
    let row = facts.inventory()?.vm(record.vmid);
    let may_run =
        record.stage == Stage::Starting || row.is_some_and(|row| row.power == PowerState::Running);
    let is_configured = vm.config().smbios_uuid() == Some(record.uuid);
    if facts.memory.has_started
        || (may_run && is_configured && facts.power(&vm)?.power == PowerState::Running)
    {
        let started = Record {
            seed_expiry: Some(facts.now + seed::LIFETIME),
            ..advanced(record, Stage::Started, &vm, record.addresses.clone())
        };
        return Err(Action::Remember(started).into());
    }
    if let Err(locked) = vm.unlocked() {
        clone?;
        return Err(locked.into());
    }
    // A clone that fails in its last step leaves a VM whose disks it has freed.
    if clone == Ok(CloneEnd::Debris) || !record.doomed_disks.is_empty() {
        return Err(delete::dispose(facts, record, vm)?);
    }
    if let Some(transit) = record
        .transit
        .as_ref()
        .filter(|_| *vm.host() != record.host)
    {
        // A VM may be unlocked before its clone task has ended, and a move would race with that.
        clone?;
        return Err(move_to_host(facts, record, transit, vm)?);
    }
    if *vm.host() != record.host {
        let host = vm.host().clone();
        return Err(Action::Remember(Record {
            host,
            ..record.clone()
        })
        .into());
    }
    Ok(vm)
}

fn move_to_host(facts: &Facts<'_>, record: &Record, transit: &Transit, vm: OwnedVm) -> Flow<Step> {
    let inventory = facts.inventory()?;
    // The VM has never run, so it is made again for a host that it can reach.
    if inventory.reachable(&record.host).is_err() || facts.memory.has_given_up_moving() {
        return delete::dispose(facts, record, vm);
    }
    let storages = &inventory.resources.storages;
    let is_shared = |id| storages.iter().any(|row| row.id == id && row.is_shared);
    // A medium on this host keeps the VM from moving.
    let mut eject = ConfigUpdate::of(vm.config());
    drives::eject(&mut eject, vm.config(), |drive| {
        drive.is_host_cdrom || (drive.volume.as_ref()).is_some_and(|it| !is_shared(it.storage()))
    });
    Ok(if facts.answers.is_unwritten(&eject) {
        VmChange::Configure(eject).of(vm)
    } else {
        VmChange::Migrate(record.host.clone(), transit.storage.clone()).of(vm)
    })
}

/// Without its domain, the machine would get another zone's addresses on that domain's host.
fn check_domain(facts: &Facts<'_>, record: &Record) -> Flow {
    match (&record.domain, facts.infra) {
        (Some(name), Some(infra)) if domain::hosts(&infra.spec, name).is_none() => {
            let message = format!(
                "the machine was placed in the failure domain {name}, which the ProxmoxCluster no \
                 longer has; put it back, or delete the Machine"
            );
            Err(Step::block(Reason::FailureDomainNotFound, message))
        }
        _ => Ok(()),
    }
}

fn advanced(record: &Record, stage: Stage, vm: &OwnedVm, addresses: Vec<Lease>) -> Record {
    Record {
        stage,
        sizes: Sizes::of(vm.config()),
        clone_call: None,
        transit: None,
        space: std::collections::BTreeMap::new(),
        addresses,
        networks: holders::segments(vm.config()),
        ..record.clone()
    }
}
