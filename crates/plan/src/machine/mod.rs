//! A machine's next step, and its status.
//!
//! [`decide`] looks at [`Facts`] and gives one [`Step`]. When it needs something that costs a call,
//! the step is a [`Question`]; the manager puts the reply among the [`Answers`] and asks again.
//!
//! The step follows from what the VM is now and from the [record](crate::record), never from a
//! condition. So every step can be repeated, and a crash anywhere is harmless.

mod claims;
mod cloning;
mod configure;
mod conflicts;
mod copies;
mod create;
mod delete;
mod disks;
mod drives;
mod dynamic;
mod equipment;
mod facts;
mod guest;
mod ha;
mod leases;
mod living;
mod memory;
mod network;
mod pools;
mod rehearsal;
mod resize;
mod seed;
mod status;
mod step;
mod survey;
mod takeover;
#[cfg(test)]
mod tests;

pub use conflicts::VmCopy;
pub(crate) use delete::own_disks;
pub use facts::{Answers, Facts, Gateway, PoolFacts, Seat};
pub use guest::GuestReport;
pub use ha::{HaChange, HaFacts};
pub use leases::{Slot, machine_of_claim};
pub(crate) use memory::SETTLING_TIME;
pub use memory::{Job, Memory, Outcome, Sighting};
pub use rehearsal::{Rehearsal, rehearse, rehearse_network};
pub use seed::{Payload, Recipe, preview};
pub use status::{paused_status, status};
use step::Flow;
pub(crate) use step::seconds;
pub use step::{Action, CloneOrder, CloneSlot, Question, SeatRequest, Step, VmChange};

use crate::record::Stage;

/// The next step for a machine that is not paused.
pub fn decide(facts: &Facts<'_>) -> Step {
    next(facts).unwrap_or_else(|step| step)
}

fn next(facts: &Facts<'_>) -> Flow<Step> {
    copies::yield_to(
        facts,
        facts.record.and_then(|record| record.machine.as_ref()),
    )?;
    match (facts.record, facts.is_deleting()) {
        (_, true) => delete::next(facts),
        (Some(record), _) if record.stage == Stage::Started => living::next(facts, record),
        (Some(record), _) => create::next(facts, record),
        (None, _) => first_step(facts),
    }
}

fn first_step(facts: &Facts<'_>) -> Flow<Step> {
    takeover::adopt(facts)?;
    cloning::clone_afresh(facts, None)
}
