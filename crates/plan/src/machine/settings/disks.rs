//! Tells a machine's own disks, which the clone brought or capve added, from other disks.
//!
//! Disks are known by their slots, so that a disk that is moved to another storage stays ours.

use std::collections::BTreeSet;

use capve_api::v1alpha2::CleanupPolicy;
use capve_proxmox::{Drive, StorageId, VmConfig};

use super::drives::DATA_VOLUMES;
use crate::{
    Cause, Reason, annotation,
    cause::parsed,
    engine::{Pending, query},
    list,
    machine::PlanningInput,
    ownership::{Disposable, Owned, OwnedVm, freed_with},
    record::{Record, RequestedSizes, Stage},
    scheduler, vm,
};

/// The slots of the machine's own disks.
pub(crate) fn own_slots(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
) -> Result<BTreeSet<String>, Pending> {
    let all = || freed_with(vm).map(|(slot, _)| slot);
    if record.stage == Stage::Creating {
        return Ok(all().collect());
    }
    if !record.disks.is_empty() {
        return Ok(record.disks.clone());
    }
    // CAPMOX and the first release recorded no disks, so we infer them from spec and template.
    let boot = vm::first_disk(vm.config());
    let (mut explained, rest): (BTreeSet<_>, BTreeSet<_>) = all().partition(|slot| {
        record.asked.disks.contains_key(slot)
            || ["efidisk0", "tpmstate0"].contains(&slot.as_str())
            || vm.config().drive(slot) == boot
    });
    if rest.is_empty() {
        return Ok(explained);
    }
    let template = template(input)?;
    let is_inherited = |slot: &String| {
        let drive = template.and_then(|config| config.drive(slot));
        !slot.starts_with("unused") && drive.is_some_and(|drive| !drive.is_cdrom)
    };
    explained.extend(rest.into_iter().filter(is_inherited));
    Ok(explained)
}

/// The configuration of the template that the spec names, if that can still be read.
fn template<'a>(input: &PlanningInput<'a>) -> Result<Option<&'a VmConfig>, Pending> {
    let inventory = input.inventory()?;
    let copies = scheduler::select(input.spec, inventory).unwrap_or_default();
    let mut copies = copies.into_iter();
    let Some((host, vmid)) = copies.find(|(host, _)| inventory.reachable(host).is_ok()) else {
        return Ok(None);
    };
    let read = input.get(query::Template {
        host,
        vmid,
        snapshots: false,
    })?;
    Ok(read.as_ref().ok().map(|read| &read.config))
}

/// The slots that are the machine's own once the spec's disks are added or grown. Fails if one of
/// those holds someone else's disk.
pub(crate) fn slots_after_edit(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
) -> Result<BTreeSet<String>, Pending> {
    let mut edited = RequestedSizes::of(input.spec).disks;
    edited.retain(|slot, gib| record.asked.disks.get(slot) != Some(gib));
    if edited.is_empty() {
        return Ok(record.disks.clone());
    }
    let mut slots = own_slots(input, record, vm)?;
    for slot in edited.into_keys() {
        if let Some(drive) = vm.config().drive(&slot) {
            Owned::disk(vm, &slots, &slot)?;
            check_storage(input, record, &slot, &drive)?;
        }
        slots.insert(slot);
    }
    Ok(slots)
}

/// The slots of the data volumes that are off the list once the spec's disks are `applied`.
pub(crate) fn unlisted(
    record: &Record,
    vm: &OwnedVm,
    applied: &RequestedSizes,
) -> BTreeSet<String> {
    let boot = vm::first_disk(vm.config());
    let once_listed = record.asked.disks.keys().chain(&record.unlisted_disks);
    once_listed
        .filter(|slot| !applied.disks.contains_key(*slot) && vm.config().drive(slot) != boot)
        .cloned()
        .collect()
}

/// A data volume that was taken off the list stays in its slot, on its storage.
fn check_storage(
    input: &PlanningInput<'_>,
    record: &Record,
    slot: &str,
    drive: &Drive,
) -> Result<(), Cause> {
    let mut volumes = input.spec.data_volumes().iter();
    let added = volumes.find(|it| it.disk == slot && !record.asked.disks.contains_key(slot));
    let named = added.and_then(|it| it.storage.as_deref());
    if let Some(desired) = parsed::<StorageId>(DATA_VOLUMES, named)?
        && let Some(volume) = &drive.volume
        && desired != volume.storage()
    {
        let problem = format!(
            "{slot} still holds the earlier volume {volume}, which is not on {desired}; choose \
             another slot"
        );
        return Err(Cause::invalid(DATA_VOLUMES, problem));
    }
    Ok(())
}

/// Succeeds unless destroying the VM would destroy a disk that is not the machine's own.
pub(crate) fn check_foreign(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
) -> Result<Disposable, Pending> {
    let vmid = vm.vmid();
    let cleanup = input.infra.and_then(|infra| infra.spec.cleanup.as_ref());
    if cleanup.and_then(|cleanup| cleanup.foreign_disks) == Some(CleanupPolicy::Delete)
        || input.is_annotated(annotation::DELETE_FOREIGN_DISKS, vmid)
    {
        return Ok(Disposable::whole(vm));
    }
    let own = own_slots(input, record, vm)?;
    let foreign = match Disposable::check(vm, |slot| own.contains(slot)) {
        Ok(disposable) => return Ok(disposable),
        Err(foreign) => foreign,
    };
    let message = format!(
        "destroying VM {vmid} would destroy {}, which capve did not make; give that to another VM or \
         remove it, or annotate the ProxmoxMachine with {}={vmid} to have it destroyed",
        list(foreign),
        annotation::DELETE_FOREIGN_DISKS
    );
    Err(Pending::block(Reason::ForeignDisks, message))
}
