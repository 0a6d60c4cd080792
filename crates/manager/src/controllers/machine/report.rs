//! The end of a reconcile: the status, a warning if something is wrong, and when to run again.

use std::time::Duration;

use capve_api::v1alpha2::{Initialization, ProxmoxMachineStatus};
use capve_backend::ReconcileError;
use capve_plan::{
    Cause, Reason,
    engine::{Observations, Outcome},
    machine,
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
        context
            .metrics
            .reconciles
            .machine
            .reconciled(matches!(end, End::BackingOff));
        let (cause, delay) = match end {
            End::Finished => return None,
            End::Conflict => return Some(AFTER_CONFLICT),
            End::Paused => {
                return self
                    .write(&machine::paused_status(
                        &self.scope.machine,
                        self.scope.cluster.is_some(),
                        now,
                    ))
                    .await;
            }
            End::BackingOff => {
                let retry = self.state.retry.as_ref();
                retry
                    .map(|retry| {
                        (
                            retry.cause.clone(),
                            retry.due.saturating_duration_since(Instant::now()),
                        )
                    })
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
                context
                    .writer()
                    .warn(&*self.scope.machine, &cause, &mut self.state.warned);
                (
                    Some(cause),
                    Some(
                        self.state
                            .backoff
                            .next(FIRST_RECHECK, &context.backend.entropy),
                    ),
                )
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
        self.warn_of_new_trouble(&status);
        self.warn_of_refused_tags(&status);
        self.end_timing(&status, cause.as_ref());
        self.write(&status).await.into_iter().chain(delay).min()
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
    fn warn_of_new_trouble(&mut self, status: &ProxmoxMachineStatus) {
        const TROUBLE: [Reason; 5] = [
            Reason::VMNotFound,
            Reason::VMStopped,
            Reason::AddressClaimLost,
            Reason::BootstrapFailed,
            Reason::BootstrapDegraded,
        ];
        let before = self
            .scope
            .machine
            .status
            .iter()
            .flat_map(|status| &status.conditions);
        let before: Vec<_> = before.map(|condition| condition.reason.as_str()).collect();
        for reason in TROUBLE
            .into_iter()
            .filter(|reason| !before.contains(&reason.as_str()))
        {
            if let Some(condition) = status
                .conditions
                .iter()
                .find(|condition| condition.reason == reason.as_str())
            {
                let cause = Cause::new(reason, &condition.message);
                self.context
                    .writer()
                    .warn(&*self.scope.machine, &cause, &mut self.state.warned);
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
            capve_plan::list(tags)
        );
        self.state.has_warned_of_tags = true;
        self.context.writer().warn(
            &*self.scope.machine,
            &Cause::new(Reason::TagsRefused, message),
            &mut None,
        );
    }

    /// Writes the status. A failure blocks no step, and returns when to try again.
    async fn write(&mut self, status: &ProxmoxMachineStatus) -> Option<Duration> {
        match self
            .context
            .writer()
            .report(
                &*self.scope.machine,
                self.scope.machine.status.as_ref(),
                status,
            )
            .await
        {
            Ok(_) => None,
            Err(KubernetesError::Conflict(_)) => Some(AFTER_CONFLICT),
            Err(error) => {
                self.context.writer().warn(
                    &*self.scope.machine,
                    &ReconcileError::from(error).into_cause(),
                    &mut self.state.warned,
                );
                Some(self.context.backend.entropy.jitter(FIRST_RECHECK))
            }
        }
    }
}
