//! The phases of a machine's life: adopt or create, run, and delete.

pub(super) mod adopt;
mod cloning;
mod create;
mod delete;
mod destroy;
mod run;

use std::time::Duration;

use super::{Action, PlanningInput, owned_vm};
use crate::{
    engine::{Plan, Step::Act, done},
    record::Stage,
};

/// The next step for a machine that is not paused. `Done` holds the delay until its next reconcile.
pub fn decide(input: &PlanningInput<'_>) -> Plan<Action, Option<Duration>> {
    // A copy has nothing of its own in Proxmox, so it can go at once.
    if input.is_deleting() && owned_vm::is_copy(input) {
        return Ok(Act(delete::finish(input)));
    }
    let original = input.record.and_then(|record| record.machine.as_ref());
    owned_vm::check_original(input, original)?;

    match input.record {
        _ if input.is_deleting() => delete::next(input).map(Act),
        Some(record) if record.stage == Stage::Started => run::next(input, record),
        Some(record) => create::next(input, record).map(Act),
        None => {
            done!(adopt::next(input)?);
            cloning::order(input, None).map(Act)
        }
    }
}
