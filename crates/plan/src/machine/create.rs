//! From the first clone call to the first start.
//!
//! The addresses and the seed are made beside the clone. What is left in sequence is one config
//! call, a resize if needed, and the start.

use capve_proxmox::PowerState;

use super::{
    Action, Facts, Flow, Step, VmChange, cloning, configure, delete, facts::vanished,
    memory::CloneEnd, seed, step::beside,
};
use crate::{
    identity::{OwnedVm, Verdict},
    placement::BootDisk,
    record::{Lease, Record, Sizes, Stage},
};

pub(super) fn next(facts: &Facts<'_>, record: &Record) -> Flow<Step> {
    let vm = beside(stopped_vm(facts, record))?;
    if let Err(step @ Step::Block(_)) = vm {
        return Err(step);
    }
    let seed = beside(seed::stored(facts, record, vm.as_ref().ok()))?;
    let (vm, addresses) = match (vm, seed) {
        (Ok(vm), Ok(addresses)) => (vm, addresses),
        // A mistake says more than a clone that is going well.
        (_, Err(mistake @ Step::Block(_))) => return Err(mistake),
        (Err(step), _) | (_, Err(step)) => return Err(step),
    };

    let update = configure::before_start(facts, record, &vm, &addresses)?;
    if !update.is_empty() && !facts.answers.configured {
        return Ok(VmChange::Configure(update).of(vm));
    }
    if let Some(disk) = BootDisk::of(facts.spec(), vm.vmid(), vm.config())?
        && disk.has_bytes.is_none_or(|has| has < disk.wants_bytes)
        && facts.memory.resized_to != Some(disk.wants_bytes)
    {
        return Ok(VmChange::Resize(disk.key.into(), disk.wants_bytes).of(vm));
    }
    let starting = advanced(record, Stage::Starting, &vm, addresses);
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
    if is_free {
        delete::leftover_disks(facts, record)?;
    }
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
        let started = advanced(record, Stage::Started, &vm, record.addresses.clone());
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

fn advanced(record: &Record, stage: Stage, vm: &OwnedVm, addresses: Vec<Lease>) -> Record {
    Record {
        stage,
        sizes: Sizes::of(vm.config()),
        clone_call: None,
        addresses,
        ..record.clone()
    }
}
