//! Which of a VM's disks are the machine's own: those that the clone brought, and those that capve added.
//!
//! They are known by their slots, so that a disk that someone moves to another storage stays ours.

use std::collections::BTreeSet;

use capve_api::v1alpha2::CleanupPolicy;
use capve_proxmox::{Drive, StorageId, VmConfig};

use super::{Facts, Flow, Question, Step, facts::ask};
use crate::{
    Reason, Why, annotation,
    identity::OwnedVm,
    list, parsed, placement,
    provenance::{Disposable, Owned, freed_with},
    record::{Asked, Record, Stage},
};

/// The slots of the machine's own disks.
pub(super) fn own_slots(
    facts: &Facts<'_>,
    record: &Record,
    vm: &OwnedVm,
) -> Flow<BTreeSet<String>> {
    let all = || freed_with(vm).map(|(slot, _)| slot);
    if record.stage == Stage::Creating {
        return Ok(all().collect());
    }
    if !record.disks.is_empty() {
        return Ok(record.disks.clone());
    }
    // CAPMOX and the first release listed no disks. The spec and the template account for theirs.
    let boot = placement::first_disk(vm.config());
    let (explained, rest): (BTreeSet<_>, BTreeSet<_>) = all().partition(|slot| {
        record.asked.disks.contains_key(slot)
            || ["efidisk0", "tpmstate0"].contains(&slot.as_str())
            || vm.config().drive(slot) == boot
    });
    if rest.is_empty() {
        return Ok(explained);
    }
    let template = template(facts)?;
    let is_inherited = |slot: &String| {
        let drive = template.and_then(|config| config.drive(slot));
        !slot.starts_with("unused") && drive.is_some_and(|drive| !drive.is_cdrom)
    };
    Ok(explained
        .into_iter()
        .chain(rest.into_iter().filter(is_inherited))
        .collect())
}

/// The configuration of the template that the spec names, if that can still be read.
fn template<'a>(facts: &Facts<'a>) -> Flow<Option<&'a VmConfig>> {
    let inventory = facts.inventory()?;
    let mut copies = placement::select(facts.spec, inventory)
        .into_iter()
        .flatten();
    let Some(place) = copies.find(|(host, _)| inventory.reachable(host).is_ok()) else {
        return Ok(None);
    };
    let (host, vmid) = place.clone();
    let question = || Question::Template {
        host,
        vmid,
        snapshots: false,
    };
    let read = ask(facts.answers.templates.get(&place), question)?;
    Ok(read.as_ref().ok().map(|read| &read.config))
}

/// The slots that are the machine's own once the spec's disks are added or grown. Fails if one of
/// those holds someone else's disk.
pub(super) fn slots_after_edit(
    facts: &Facts<'_>,
    record: &Record,
    vm: &OwnedVm,
) -> Flow<BTreeSet<String>> {
    let mut edited = Asked::of(facts.spec).disks;
    edited.retain(|slot, gib| record.asked.disks.get(slot) != Some(gib));
    if edited.is_empty() {
        return Ok(record.disks.clone());
    }
    let mut slots = own_slots(facts, record, vm)?;
    for slot in edited.into_keys() {
        if let Some(drive) = vm.config().drive(&slot) {
            Owned::disk(vm, &slots, &slot)?;
            check_storage(facts, record, &slot, &drive)?;
        }
        slots.insert(slot);
    }
    Ok(slots)
}

/// The slots of the data volumes that are off the list once the spec's disks are `applied`.
pub(super) fn unlisted(record: &Record, vm: &OwnedVm, applied: &Asked) -> BTreeSet<String> {
    let boot = placement::first_disk(vm.config());
    let once_listed = record.asked.disks.keys().chain(&record.unlisted_disks);
    once_listed
        .filter(|slot| !applied.disks.contains_key(*slot) && vm.config().drive(slot) != boot)
        .cloned()
        .collect()
}

/// A data volume that was taken off the list stays in its slot, on its storage.
fn check_storage(facts: &Facts<'_>, record: &Record, slot: &str, drive: &Drive) -> Result<(), Why> {
    const FIELD: &str = "spec.disks.dataVolumes";
    let mut volumes = facts.spec.data_volumes().iter();
    let added = volumes.find(|it| it.disk == slot && !record.asked.disks.contains_key(slot));
    let wanted: Option<StorageId> = parsed(FIELD, added.and_then(|it| it.storage.as_deref()))?;
    match wanted.zip(drive.volume.as_ref()) {
        Some((wanted, has)) if wanted != has.storage() => Err(Why::invalid(
            FIELD,
            format_args!(
                "{slot} still holds the earlier volume {has}, which is not on {wanted}; choose another slot"
            ),
        )),
        _ => Ok(()),
    }
}

/// Succeeds unless destroying the VM would destroy a disk that is not the machine's own.
pub(super) fn spare_foreign(facts: &Facts<'_>, record: &Record, vm: &OwnedVm) -> Flow<Disposable> {
    let (vmid, cleanup) = (
        vm.vmid(),
        facts.infra.and_then(|infra| infra.spec.cleanup.as_ref()),
    );
    if cleanup.and_then(|cleanup| cleanup.foreign_disks) == Some(CleanupPolicy::Delete)
        || facts.person_says(annotation::DELETE_FOREIGN_DISKS, vmid)
    {
        return Ok(Disposable::whole(vm));
    }
    let own = own_slots(facts, record, vm)?;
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
    Err(Step::block(Reason::ForeignDisks, message))
}
