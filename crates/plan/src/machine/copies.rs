//! Keeps a copy of a ProxmoxMachine off the original's VM, seed and HA entries.
//!
//! A record, a provider ID and an annotation can all be copied. So while the machine that a record
//! or a VM's mark names exists, no other acts on it, whatever a person has said.

use super::{Facts, Flow, Question, Step, delete, facts::ask};
use crate::{Key, Reason, identity::Occupant, mark::Marking};

/// Succeeds unless `named` is another machine that exists. A copy that is being deleted just goes.
pub(super) fn yield_to(facts: &Facts<'_>, named: Option<&Key>) -> Flow {
    let Some(other) = named.filter(|named| **named != facts.key()) else {
        return Ok(());
    };
    if !ask(facts.answers.machines.get(other).copied(), || {
        Question::Machine(other.clone())
    })? {
        return Ok(());
    }
    if facts.is_deleting() {
        return Err(delete::finish(facts));
    }
    let message = format!(
        "the VM that this machine names belongs to ProxmoxMachine {other}, which exists; deleting \
         this one changes nothing in Proxmox"
    );
    Err(Step::block(Reason::NotAllowed, message))
}

/// The same for the machine in the mark of a VM that a person may call this one's.
pub(super) fn yield_to_mark(facts: &Facts<'_>, uuid: uuid::Uuid, occupant: &Occupant) -> Flow {
    match occupant {
        Occupant::Vm(_, config) => match Marking::of(config.description()) {
            Marking::Mark(mark) if mark.uuid == uuid || config.smbios_uuid() == Some(uuid) => {
                yield_to(facts, Some(&mark.machine))
            }
            _ => Ok(()),
        },
        _ => Ok(()),
    }
}

/// Whether the machine's record is not known to be its own, so that its status must not repeat it.
pub(super) fn is_suspected(facts: &Facts<'_>) -> bool {
    let named = facts.record.and_then(|record| record.machine.as_ref());
    named.is_some_and(|named| *named != facts.key())
        || facts.answers.machines.values().any(|&exists| exists)
}
