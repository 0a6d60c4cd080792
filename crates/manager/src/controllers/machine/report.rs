//! The end of a reconcile: the status, a warning if something is wrong, and when to run again.

use std::time::Duration;

use capve_api::v1alpha2::{Condition, Initialization, ProxmoxMachineStatus};
use capve_backend::ReconcileError;
use capve_plan::{
    Cause, Reason,
    engine::{Observations, Outcome},
    list, machine,
};
use capve_runtime::KubernetesError;
use tokio::time::Instant;

use super::{execute::MachineOutcome, scope::MachineScope, state::State};
use crate::controllers::context::Context;

/// The operator fixes most blocks in Proxmox, where no watch reports the fix.
const FIRST_RECHECK: Duration = Duration::from_secs(10);
/// A retry in case the watch never delivers the change that a write conflicted with.
const AFTER_CONFLICT: Duration = Duration::from_secs(5);

/// How a reconcile ended.
pub(super) enum End {
    /// The planner has no action left.
    At(MachineOutcome),
    /// A failure, in this reconcile or an earlier one, is not yet due for another try.
    BackingOff,
    Conflict,
    Paused,
    /// The finalizer is gone.
    Finished,
}

pub(super) struct Reporter<'a> {
    pub(super) context: &'a Context,
    pub(super) scope: &'a MachineScope<'a>,
    pub(super) state: &'a mut State,
}

impl Reporter<'_> {
    pub(super) async fn report(
        &mut self,
        end: End,
        observations: &Observations,
    ) -> Option<Duration> {
        let (context, now) = (self.context, self.context.backend.clock.now());
        let has_failed = matches!(end, End::BackingOff);
        context.metrics.reconciles.machine.reconciled(has_failed);

        let (cause, delay) = match end {
            End::Finished => return None,
            End::Conflict => return Some(AFTER_CONFLICT),
            End::Paused => {
                let has_cluster = self.scope.cluster.is_some();
                let status = machine::paused_status(&self.scope.machine, has_cluster, now);
                return self.write(&status).await;
            }
            End::BackingOff => {
                let retry = self.state.retry.as_ref();
                retry
                    .map(|it| (it.cause.clone(), it.due - Instant::now()))
                    .unzip()
            }
            // Every machine waits like this when the manager starts, so its status stays as it is.
            End::At(Outcome::Wait(cause, _))
                if cause.reason == Reason::WaitingForProxmox
                    && self.scope.machine.status.is_some() =>
            {
                return None;
            }
            End::At(Outcome::Wait(cause, delay)) => (Some(cause), delay),
            End::At(Outcome::Block(cause)) => {
                self.warn(&cause);
                let backoff = &mut self.state.backoff;
                let delay = backoff.next(FIRST_RECHECK, &context.backend.entropy);
                (Some(cause), Some(delay))
            }
            End::At(Outcome::Done(delay)) => {
                self.state.backoff.reset();
                self.state.warned = None;
                (None, delay)
            }
        };

        let retry_at = self.state.retry.as_ref().map(|retry| retry.shown);
        let status = self
            .scope
            .with_input(&self.state.in_flight, observations, |input| {
                machine::status(input, cause.as_ref(), retry_at, now)
            });
        self.warn_of_new_problems(&status);
        self.warn_of_refused_tags(&status);
        self.end_timing(&status, cause.as_ref());
        self.write(&status).await.into_iter().chain(delay).min()
    }

    fn warn(&mut self, cause: &Cause) {
        let writer = self.context.writer();
        writer.warn(&*self.scope.machine, cause, &mut self.state.warned);
    }

    fn end_timing(&mut self, status: &ProxmoxMachineStatus, cause: Option<&Cause>) {
        let is_provisioned = status.initialization == Some(Initialization::PROVISIONED);
        if let Some(timeline) = self.state.timeline.take_if(|_| is_provisioned) {
            timeline.provisioned(self.context, self.scope.record.as_ref());
        } else if let Some(timeline) = &mut self.state.timeline {
            timeline.end_reconcile(self.context, cause);
        }
    }

    /// A problem with a started VM fails no step, so it can be found only in the conditions.
    fn warn_of_new_problems(&mut self, status: &ProxmoxMachineStatus) {
        const PROBLEMS: [Reason; 5] = [
            Reason::VMNotFound,
            Reason::VMStopped,
            Reason::AddressClaimLost,
            Reason::BootstrapFailed,
            Reason::BootstrapDegraded,
        ];
        let old = self.scope.machine.status.as_ref();
        let before = old.map_or(&[][..], |status| &status.conditions);
        for reason in PROBLEMS {
            let has_reason = |condition: &&Condition| condition.reason == reason.as_str();
            if !before.iter().any(|it| has_reason(&it))
                && let Some(condition) = status.conditions.iter().find(has_reason)
            {
                self.warn(&Cause::new(reason, &condition.message));
            }
        }
    }

    /// Tags are only informative, so a VM starts without those that Proxmox refuses.
    fn warn_of_refused_tags(&mut self, status: &ProxmoxMachineStatus) {
        let tags = self.state.in_flight.refused_tags();
        let is_provisioned = status.initialization == Some(Initialization::PROVISIONED);
        if tags.is_empty() || !is_provisioned || self.state.has_warned_of_tags {
            return;
        }
        let message = format!(
            "the VM goes without the tags {}, which the datacenter's user-tag-access or \
             registered-tags keep from these credentials",
            list(tags)
        );
        self.state.has_warned_of_tags = true;
        let (writer, cause) = (
            self.context.writer(),
            Cause::new(Reason::TagsRefused, message),
        );
        writer.warn(&*self.scope.machine, &cause, &mut None);
    }

    /// Writes the status. A failure blocks no step, and returns when to try again.
    async fn write(&mut self, status: &ProxmoxMachineStatus) -> Option<Duration> {
        let (writer, machine) = (self.context.writer(), &*self.scope.machine);
        let old = machine.status.as_ref();
        match writer.write_status(machine, old, status).await {
            Ok(_) => None,
            Err(KubernetesError::Conflict(_)) => Some(AFTER_CONFLICT),
            Err(error) => {
                self.warn(&ReconcileError::from(error).into_cause());
                Some(self.context.backend.entropy.jitter(FIRST_RECHECK))
            }
        }
    }
}
