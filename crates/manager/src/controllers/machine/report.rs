//! The end of a pass: the status, a warning if something is wrong, and when to look again.

use std::time::Duration;

use capve_api::v1alpha2::{Initialization, ProxmoxMachineStatus};
use capve_plan::{
    Reason, Why,
    machine::{self, Step},
};
use tokio::time::Instant;

use super::pass::{End, Pass};
use crate::controllers::runtime::KubernetesError;

/// A person mends most blocks in Proxmox, where nothing tells us of it.
const FIRST_RECHECK: Duration = Duration::from_secs(10);
/// In case the watch never brings the change that a write ran into.
const AFTER_CONFLICT: Duration = Duration::from_secs(5);

impl Pass<'_> {
    pub(super) async fn report(&mut self, end: End) -> Option<Duration> {
        let (context, now) = (self.context, self.context.clock.now());
        context
            .metrics
            .passes
            .machine
            .reconciled(matches!(end, End::BackingOff));
        let (why, delay) = match end {
            End::Finished => return None,
            End::Outdated => return Some(AFTER_CONFLICT),
            End::Paused => {
                return self
                    .write(&machine::paused_status(
                        &self.machine,
                        self.cluster.is_some(),
                        now,
                    ))
                    .await;
            }
            End::BackingOff => {
                let retry = self.state.retry.as_ref();
                retry
                    .map(|retry| {
                        (
                            retry.why.clone(),
                            retry.due.saturating_duration_since(Instant::now()),
                        )
                    })
                    .unzip()
            }
            // Every start of the manager begins so, and says nothing about the machine.
            End::At(Step::Wait(why, _))
                if why.reason == Reason::WaitingForProxmox && self.machine.status.is_some() =>
            {
                return None;
            }
            End::At(Step::Wait(why, delay)) => (Some(why), delay),
            End::At(Step::Block(why)) => {
                context.warn(&*self.machine, &why, &mut self.state.warned);
                (
                    Some(why),
                    Some(self.state.backoff.next(FIRST_RECHECK, &context.entropy)),
                )
            }
            End::At(Step::Rest(delay)) => {
                self.state.backoff.reset();
                self.state.warned = None;
                (None, delay)
            }
            End::At(Step::Look(_) | Step::Act(_)) => return Some(Duration::ZERO),
        };
        let retry_at = self.state.retry.as_ref().map(|retry| retry.shown);
        let status = self.with_facts(|facts| machine::status(facts, why.as_ref(), retry_at, now));
        self.warn_of_new_trouble(&status);
        self.warn_of_refused_tags(&status);
        self.end_timing(&status, why.as_ref());
        self.write(&status).await.into_iter().chain(delay).min()
    }

    fn end_timing(&mut self, status: &ProxmoxMachineStatus, why: Option<&Why>) {
        let is_provisioned = status.initialization == Some(Initialization::PROVISIONED);
        if let Some(timeline) = self.state.timeline.take_if(|_| is_provisioned) {
            timeline.provisioned(self.context, self.record.as_ref());
        } else if let Some(timeline) = &mut self.state.timeline {
            timeline.end_pass(self.context, why);
        }
    }

    /// Trouble with a started VM is no failure of a step, so it shows only in the conditions.
    fn warn_of_new_trouble(&mut self, status: &ProxmoxMachineStatus) {
        const TROUBLE: [Reason; 5] = [
            Reason::VMNotFound,
            Reason::VMStopped,
            Reason::AddressClaimLost,
            Reason::BootstrapFailed,
            Reason::BootstrapDegraded,
        ];
        let before = self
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
                let why = Why::new(reason, &condition.message);
                self.context
                    .warn(&*self.machine, &why, &mut self.state.warned);
            }
        }
    }

    /// Tags are for people, so a VM starts without those that it may not have.
    fn warn_of_refused_tags(&mut self, status: &ProxmoxMachineStatus) {
        let tags = self.state.memory.refused_tags();
        let is_provisioned = status.initialization == Some(Initialization::PROVISIONED);
        if tags.is_empty() || !is_provisioned || self.state.has_told_of_tags {
            return;
        }
        let message = format!(
            "the VM goes without the tags {}, which the datacenter's user-tag-access or \
             registered-tags keep from these credentials",
            capve_plan::list(tags)
        );
        self.state.has_told_of_tags = true;
        self.context.warn(
            &*self.machine,
            &Why::new(Reason::TagsRefused, message),
            &mut None,
        );
    }

    /// A status that cannot be written holds up no step. Says when to try it again.
    async fn write(&mut self, status: &ProxmoxMachineStatus) -> Option<Duration> {
        match self
            .context
            .report(&*self.machine, self.machine.status.as_ref(), status)
            .await
        {
            Ok(_) => None,
            Err(KubernetesError::Outdated(_)) => Some(AFTER_CONFLICT),
            Err(error) => {
                self.context
                    .warn(&*self.machine, &Why::from(&error), &mut self.state.warned);
                Some(self.context.entropy.jitter(FIRST_RECHECK))
            }
        }
    }
}
