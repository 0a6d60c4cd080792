//! The changes that a VM's configuration needs. Settings that the spec does not name stay.

use capve_proxmox::{ConfigUpdate, Tags, VmConfig};

use super::drives;
use crate::{
    Cause, Reason,
    engine::{
        Pending, Plan,
        Step::{Act, Done},
    },
    ipam::holders,
    machine::{Action, PlanningInput, VmChange},
    mark,
    mark::Marking,
    ownership::OwnedVm,
    record::{AssignedAddress, Record, RequestedSizes},
    vm,
};

/// Removes the protection that a clone has from its template, if it still has it. This needs a call
/// of its own, since Proxmox removes no drive in the call that ends the protection.
pub(crate) fn unprotect(record: &Record, config: &VmConfig) -> Option<ConfigUpdate> {
    let is_unconfigured = config.smbios_uuid() != Some(record.uuid) && record.clone_call.is_some();
    (config.is_protected() && is_unconfigured).then(|| {
        let mut update = ConfigUpdate::of(config);
        update.delete("protection");
        update
    })
}

/// Every other change that a new VM needs, in one update.
pub(crate) fn before_start(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
    desired: vm::Desired,
    addresses: &[AssignedAddress],
) -> Result<ConfigUpdate, Pending> {
    let (spec, config) = (input.spec, vm.config());
    let mut update = desired.update;
    vm::hardware::check(&desired.config)?;

    let mut tags = config.tags();
    tags.remove(mark::CAPMOX_SEED_TAG);
    let mut primaries = addresses.iter().filter(|it| it.primary);
    let node_address = primaries.find(|it| it.address.is_ipv4());
    let address_tag = node_address.map(|assigned| holders::tag(assigned.address));
    let own = [input.tenancy.tag(), mark::TAG.into()];
    for tag in spec.tags.iter().chain(&address_tag).chain(&own) {
        tags.insert(tag)
            .map_err(|error| Cause::invalid("spec.tags", error))?;
    }
    set_tags(&mut update, input, config, tags);
    set_mark(&mut update, input, record, config);

    if config.smbios_uuid() != Some(record.uuid) {
        let mut smbios = config.smbios();
        smbios.uuid = Some(record.uuid);
        if (smbios.other.get("serial")).is_some_and(vm::inheritance::names_data_source) {
            smbios.other.remove("serial");
        }
        let smbios = smbios.to_property().map_err(|error| {
            let message = format!("the template's smbios1: {error}");
            Cause::new(Reason::InvalidSpec, message)
        })?;
        update.set("smbios1", smbios);
    }

    drives::set_controller(&mut update, config, spec)?;
    drives::set_disks(&mut update, config, spec, &RequestedSizes::default())?;
    drives::eject(&mut update, config, |drive| {
        !drives::holds_seed(drive, record) && drives::is_harmful_medium(drive, input.state)
    });
    if let Some(seed) = &record.seed {
        drives::attach_seed(&mut update, config, spec, record, &seed.volume)?;
    }
    Ok(update)
}

/// What a started VM needs: its mark, and with `eject` the removal of its seeds.
pub(crate) fn after_start(
    input: &PlanningInput<'_>,
    record: &Record,
    vm: &OwnedVm,
    eject: bool,
) -> ConfigUpdate {
    let config = vm.config();
    let mut update = ConfigUpdate::of(config);
    let mut tags = config.tags();
    // The tag is added only with the mark. Asking for it at other times would repeat a refusal.
    if set_mark(&mut update, input, record, config) {
        tags.insert(mark::TAG).ok();
    }
    if eject {
        tags.remove(mark::CAPMOX_SEED_TAG);
        // An IDE drive cannot be unplugged from a running VM, but it can be emptied.
        drives::eject(&mut update, config, |it| drives::holds_seed(it, record));
    }
    set_tags(&mut update, input, config, tags);
    update
}

/// Adds the mark if it is missing, and returns whether it did. A description that has no room for
/// the mark stays as it is, since the UUID is proof enough.
fn set_mark(
    update: &mut ConfigUpdate,
    input: &PlanningInput<'_>,
    record: &Record,
    config: &VmConfig,
) -> bool {
    let mark = record.mark(input.key());
    let is_missing = Marking::of(config.description()) != Marking::Mark(mark.clone());
    let description = mark.below(config.description()).filter(|_| is_missing);
    description
        .map(|text| update.set("description", text))
        .is_some()
}

/// Writes the tags, but leaves each that Proxmox has refused to change as it is.
fn set_tags(
    update: &mut ConfigUpdate,
    input: &PlanningInput<'_>,
    config: &VmConfig,
    mut tags: Tags,
) {
    let has = config.tags();
    for refused in input.state.refused_tags() {
        if has.contains(refused) {
            tags.insert(refused).ok();
        } else {
            tags.remove(refused);
        }
    }
    if tags != has && !input.state.rejected.has_stuck_tags {
        update.set("tags", tags);
    }
}

/// Succeeds if the update is empty. Otherwise writes it, at most once in a reconcile.
pub(crate) fn write(input: &PlanningInput<'_>, vm: &OwnedVm, update: ConfigUpdate) -> Plan<Action> {
    if update.is_empty() {
        return Ok(Done(()));
    }
    vm.unlocked()?;
    if !input.observations.is_unwritten(&update) {
        let message = "the VM's configuration changed again right after it was written";
        return Err(Pending::block(Reason::ProxmoxCallFailed, message));
    }
    Ok(Act(Action::Change(vm.clone(), VmChange::Configure(update))))
}
