//! Leader election on a Lease, compatible with client-go's.
//!
//! No two clocks are compared. The leader stops `renew_deadline` after it *sent* its last successful
//! write; a rival waits the longer `lease_duration` after it *saw* that write.

#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::Clock;

/// CAPMOX's name, so that the two managers never run at once.
const LEASE_NAME: &str = "controller-leader-elect-capmox";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// The durations of an election. Each must be longer than the next.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long rivals respect a Lease that is not renewed.
    pub lease_duration: Duration,
    /// How long the leader goes on without a renewal.
    pub renew_deadline: Duration,
    /// The time between attempts.
    pub retry_period: Duration,
}

/// Why a leader had to stop.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LeadershipLost {
    /// The API server did not confirm a renewal in time.
    #[error("leadership lost: the Lease {LEASE_NAME} could not be renewed for {0:?}")]
    Expired(Duration),
    /// The Lease names someone else.
    #[error("leadership lost: the Lease {LEASE_NAME} is now held by {0:?}")]
    Taken(String),
}

/// One replica's part in the election.
pub struct Candidate {
    addresses: Api<Lease>,
    identity: String,
    timing: Timing,
    clock: Clock,
}

/// A rival's Lease as it was last seen to change.
struct ObservedLease {
    assigned: Lease,
    at: Instant,
}

impl Candidate {
    /// A candidate whose `identity` no other process has or had.
    pub fn new(
        client: Client,
        namespace: &str,
        identity: String,
        timing: Timing,
        clock: Clock,
    ) -> Self {
        Self {
            addresses: Api::namespaced(client, namespace),
            identity,
            timing,
            clock,
        }
    }

    /// Waits to be elected, then runs `work` until it ends, `stop` fires or leadership is lost.
    /// `work` is dropped before anyone else can be elected.
    pub async fn lead(
        &self,
        work: impl Future<Output = ()>,
        stop: &CancellationToken,
    ) -> Result<(), LeadershipLost> {
        let term = async {
            let elected = self.acquire().await;
            info!(identity = self.identity, "elected leader");
            // The deadline comes first, so that a process that was frozen does no more work.
            tokio::select! {
                biased;
                lost = self.hold(elected) => Err(lost),
                () = work => Ok(()),
            }
        };
        stop.run_until_cancelled(term).await.unwrap_or(Ok(()))?;

        if let Err(error) = flatten(timeout(RELEASE_TIMEOUT, self.release()).await) {
            warn!("cannot release the Lease, which must now expire: {error:#}");
        }
        Ok(())
    }

    /// Returns when the successful attempt began.
    async fn acquire(&self) -> Instant {
        info!(assigned = LEASE_NAME, "waiting to be elected");
        let mut observed = None;
        loop {
            let began = Instant::now();
            match flatten(timeout(self.attempt_timeout(), self.try_acquire(&mut observed)).await) {
                Ok(true) => return began,
                Ok(false) => {}
                Err(error) => warn!("cannot take part in the leader election: {error:#}"),
            }
            sleep(self.timing.retry_period).await;
        }
    }

    async fn try_acquire(&self, observed: &mut Option<ObservedLease>) -> kube::Result<bool> {
        let assigned = self.addresses.get_opt(LEASE_NAME).await?;
        // If the Lease was deleted the sighting stands: its holder may not have noticed yet.
        if let Some(assigned) = &assigned {
            if holder(assigned).is_none_or(|holder| holder == self.identity) {
                *observed = None;
            } else if observed
                .as_ref()
                .is_none_or(|seen| seen.assigned.spec != assigned.spec)
            {
                *observed = Some(ObservedLease {
                    assigned: assigned.clone(),
                    at: Instant::now(),
                });
            }
        }
        if observed
            .as_ref()
            .is_some_and(|seen| seen.at.elapsed() < self.duration_of(&seen.assigned))
        {
            return Ok(false);
        }
        match self.claim(assigned).await {
            Ok(()) => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Renews the Lease for as long as it can.
    async fn hold(&self, mut renewed: Instant) -> LeadershipLost {
        loop {
            match timeout_at(renewed + self.timing.renew_deadline, self.renew()).await {
                Ok(Ok(began)) => renewed = began,
                Ok(Err(lost)) => return lost,
                Err(_) => return LeadershipLost::Expired(self.timing.renew_deadline),
            }
        }
    }

    /// Returns when the successful attempt began.
    async fn renew(&self) -> Result<Instant, LeadershipLost> {
        loop {
            sleep(self.timing.retry_period).await;
            let began = Instant::now();
            let attempt = async {
                let assigned = self.addresses.get_opt(LEASE_NAME).await?;
                if let Some(rival) = assigned
                    .as_ref()
                    .and_then(holder)
                    .filter(|holder| *holder != self.identity)
                {
                    return Ok(Err(LeadershipLost::Taken(rival.to_owned())));
                }
                self.claim(assigned).await.map(|()| Ok(began))
            };
            match flatten(timeout(self.attempt_timeout(), attempt).await) {
                Ok(outcome) => return outcome,
                Err(error) => warn!("cannot renew the Lease: {error:#}"),
            }
        }
    }

    /// Writes our name into the Lease, unless it has changed since `current` was read.
    async fn claim(&self, current: Option<Lease>) -> kube::Result<()> {
        let exists = current.is_some();
        let mut assigned = current.unwrap_or_default();
        assigned.metadata.name = Some(LEASE_NAME.to_owned());
        let now = MicroTime(self.clock.now());
        let spec = assigned.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        let seconds = self.timing.lease_duration.as_millis().div_ceil(1000);
        spec.lease_duration_seconds = Some(seconds.try_into().unwrap_or(i32::MAX));
        spec.renew_time = Some(now);

        if exists {
            self.addresses
                .replace(LEASE_NAME, &PostParams::default(), &assigned)
                .await?;
        } else {
            self.addresses
                .create(&PostParams::default(), &assigned)
                .await?;
        }
        Ok(())
    }

    async fn release(&self) -> kube::Result<()> {
        while let Some(mut assigned) = self.addresses.get_opt(LEASE_NAME).await?
            && holder(&assigned) == Some(&self.identity)
        {
            assigned.spec.get_or_insert_default().holder_identity = None;
            match self
                .addresses
                .replace(LEASE_NAME, &PostParams::default(), &assigned)
                .await
            {
                // A renewal that was cut short has landed meanwhile.
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                result => return result.map(drop),
            }
        }
        Ok(())
    }

    /// Leaves time for another attempt after one that hangs.
    fn attempt_timeout(&self) -> Duration {
        self.timing.renew_deadline / 2
    }

    /// The holder's duration counts, as its deadline goes with that and not with ours.
    fn duration_of(&self, assigned: &Lease) -> Duration {
        let seconds = assigned
            .spec
            .as_ref()
            .and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        seconds.map_or(self.timing.lease_duration, Duration::from_secs)
    }
}

fn holder(assigned: &Lease) -> Option<&str> {
    assigned
        .spec
        .as_ref()?
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())
}

fn flatten<T>(result: Result<kube::Result<T>, tokio::time::error::Elapsed>) -> anyhow::Result<T> {
    Ok(result??)
}
