//! Decides whether the VM at a machine's VMID is that machine's.
//!
//! A record, a provider ID and an annotation can all be copied. So while the machine that a record
//! or a VM's mark names still exists, no other machine acts on that VM, whatever the operator says.

use uuid::Uuid;

use super::{Action, ObservedVm, PlanningInput, observed_vm::VmState};
use crate::{
    Key, Reason, annotation,
    engine::{
        Pending, Plan,
        Step::{Act, Done},
        query,
    },
    mark::Marking,
    ownership,
    ownership::{Occupant, OwnedVm, Proof, Verdict},
    record::{Record, Stage},
};

/// Decides who owns the VM that is now at the recorded VMID.
pub(crate) fn verdict(input: &PlanningInput<'_>, record: &Record) -> Result<Verdict, Pending> {
    let inventory = input.inventory()?;
    let likely_host = match inventory.vm(record.vmid) {
        _ if input.state.vm.is_destroyed => None,
        // A clone's row names the template's host until the inventory catches up.
        Some(row) if record.stage != Stage::Creating => Some(&row.node),
        _ if record.transit.is_some() && !input.state.vm.has_moved => {
            record.clone_call.as_ref().map(|call| &call.host)
        }
        _ => Some(&record.host),
    };
    let occupant = input.occupant(record.vmid, likely_host)?;
    check_mark(input, record.uuid, occupant)?;
    let verdict = ownership::judge(&record.mark(input.key()), proof(input, record), occupant);
    if inventory.installation != record.installation && !matches!(verdict, Verdict::Ours(_)) {
        let message = format!(
            "VM {} was made in the Proxmox installation whose root CA is {}, but the credentials \
             lead to {}; correct them, or delete the machine and {}",
            record.vmid,
            record.installation,
            inventory.installation,
            ownership::give_up(record.vmid)
        );
        return Err(Pending::block(Reason::WrongInstallation, message));
    }
    Ok(match verdict {
        Verdict::Unsure(_) if input.is_annotated(annotation::GIVE_UP_VM, record.vmid) => {
            Verdict::Foreign
        }
        verdict => verdict,
    })
}

fn proof(input: &PlanningInput<'_>, record: &Record) -> Proof {
    if input.is_annotated(annotation::VM_IS_OURS, record.vmid) {
        Proof::Either
    } else if record.stage == Stage::Creating {
        Proof::Mark
    } else {
        Proof::Uuid
    }
}

/// Reads the VM of a started machine. If the VM is not there, the step notes that instead.
pub(super) fn started(input: &PlanningInput<'_>, record: &Record) -> Plan<Action, OwnedVm> {
    let state = match verdict(input, record)? {
        Verdict::Ours(vm) => return Ok(Done(vm)),
        Verdict::Free | Verdict::Foreign => {
            VmState::Gone(input.inventory()?.vm(record.vmid).cloned().map(Box::new))
        }
        Verdict::Unsure(cause) => VmState::Unsure(cause),
    };
    let at = input.now;
    Ok(Act(Action::Note(ObservedVm { at, state })))
}

/// Blocks if `named` is another machine that exists.
pub(super) fn check_original(
    input: &PlanningInput<'_>,
    named: Option<&Key>,
) -> Result<(), Pending> {
    if let Some(other) = named.filter(|named| **named != input.key())
        && *input.get(query::MachineExists { key: other.clone() })?
    {
        let message = format!(
            "the VM that this machine names belongs to ProxmoxMachine {other}, which exists; \
             deleting this one changes nothing in Proxmox"
        );
        return Err(Pending::block(Reason::NotAllowed, message));
    }
    Ok(())
}

/// Blocks if the VM has this UUID, and its mark names another machine that exists.
pub(super) fn check_mark(
    input: &PlanningInput<'_>,
    uuid: Uuid,
    occupant: &Occupant,
) -> Result<(), Pending> {
    if let Occupant::Vm(_, config) = occupant
        && let Marking::Mark(mark) = Marking::of(config.description())
        && (mark.uuid == uuid || config.smbios_uuid() == Some(uuid))
    {
        check_original(input, Some(&mark.machine))?;
    }
    Ok(())
}

/// Whether the machine has been found to be a copy of another one that exists.
pub(super) fn is_copy(input: &PlanningInput<'_>) -> bool {
    let mut originals = input.observations.all::<query::MachineExists>();
    originals.any(|(_, &exists)| exists)
}

/// Whether the record may be another machine's, so that the status must not repeat it.
pub(super) fn may_be_copy(input: &PlanningInput<'_>) -> bool {
    let named = input.record.and_then(|record| record.machine.as_ref());
    named.is_some_and(|named| *named != input.key()) || is_copy(input)
}
