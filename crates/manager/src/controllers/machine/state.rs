//! What the controller keeps of a machine between reconciles.

use std::time::Duration;

use capve_api::v1alpha2::ProxmoxMachine;
use capve_backend::proxmox::{ConnectionId, Waiter};
use capve_plan::{Cause, Key, annotation, engine::CallOutcome, machine::InFlightState};
use capve_proxmox::Upid;
use capve_runtime::Backoff;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{events::Removal, scope::MachineScope, timeline::Timeline};
use crate::controllers::context::Context;

const FIRST_RETRY: Duration = Duration::from_secs(1);

/// The state of a machine between reconciles. Losing it costs time, and nothing else.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub(super) struct State {
    pub(super) uid: Option<String>,
    pub(super) in_flight: InFlightState,
    /// Whether `in_flight` was begun on Proxmox's clock.
    pub(super) has_reached_proxmox: bool,
    pub(super) inputs: Inputs,
    pub(super) retry: Option<Retry>,
    pub(super) backoff: Backoff,
    pub(super) warned: Option<Cause>,
    /// Whether the scheduler cache may have a reservation that is not in the record.
    pub(super) has_reservation: bool,
    pub(super) timeline: Option<Box<Timeline>>,
    /// The last milestone of the VM's removal that was published.
    pub(super) removal: Option<Removal>,
    pub(super) has_warned_of_tags: bool,
    /// When the machine was first seen with its finalizer.
    pub(super) finalizer_since: Option<Instant>,
    /// The machine's ProxmoxCluster, once something may have been made in Proxmox.
    pub(super) infra: Option<Key>,
    /// Whether the machine's deletion has removed everything that was made for it.
    pub(super) has_cleaned_up: bool,
}

/// What the operator changes to fix a failure. A change ends the backoff.
#[derive(Default, PartialEq)]
pub(super) struct Inputs {
    pub(super) generation: Option<i64>,
    pub(super) is_deleting: bool,
    pub(super) connection: Option<ConnectionId>,
    pub(super) overrides: [Option<String>; 3],
}

/// A failure, and when to try again.
pub(super) struct Retry {
    pub(super) cause: Cause,
    pub(super) due: Instant,
    pub(super) shown: Timestamp,
}

impl Inputs {
    pub(super) fn of(scope: &MachineScope<'_>) -> Self {
        let metadata = &scope.machine.metadata;
        let overrides = [
            annotation::VM_IS_OURS,
            annotation::GIVE_UP_VM,
            annotation::DELETE_FOREIGN_DISKS,
        ];
        Self {
            generation: metadata.generation,
            is_deleting: metadata.deletion_timestamp.is_some(),
            connection: scope.site.connection().ok().map(|it| it.id),
            overrides: overrides.map(|key| annotation::get(metadata, key).map(Into::into)),
        }
    }
}

impl State {
    /// Records the outcome of a task, if it has ended. Fails if the task failed.
    pub(super) fn follow_task(
        &mut self,
        context: &Context,
        scope: &MachineScope<'_>,
        upid: &Upid,
    ) -> Result<(), Cause> {
        let waiter = Waiter::Machine(scope.key.clone());
        let Some(outcome) = scope.site.connection()?.tasks.outcome(upid, waiter) else {
            return Ok(());
        };
        let cause = self.in_flight.task_ended(upid, &outcome, scope.now());
        if let Some(timeline) = &mut self.timeline {
            let failure = cause.as_ref().filter(|_| outcome != CallOutcome::Done);
            timeline.task_ended(context, upid, failure);
        }
        cause.map_or(Ok(()), Err)
    }

    /// Warns of a failure, and sets the time of the next try.
    pub(super) fn back_off(&mut self, context: &Context, machine: &ProxmoxMachine, cause: Cause) {
        let delay = self.backoff.next(FIRST_RETRY, &context.backend.entropy);
        context.writer().warn(machine, &cause, &mut self.warned);
        let now = context.backend.clock.now();
        self.retry = Some(Retry {
            cause,
            due: Instant::now() + delay,
            shown: now.saturating_add(delay).unwrap_or(now),
        });
    }
}
