//! The controllers' settings, and the platform that they run on.

use std::{num::NonZeroUsize, time::Duration};

use capve_api::keys;
use capve_backend::{
    ManagerCredentials,
    proxmox::{ConnectionOptions, Dialer},
};
use capve_plan::{Cause, Reason, annotation};
use capve_runtime::Clock;
use kube::api::ObjectMeta;
use tokio::time::Instant;

use super::{Metrics, Traces};

/// The tunable behaviour of the controllers. The defaults are those of the flags.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The only namespace to watch, if not all of them.
    pub namespace: Option<String>,
    /// Reconcile only objects whose `cluster.x-k8s.io/watch-filter` label has this value.
    pub watch_filter: Option<String>,
    /// How often every object is reconciled even if nothing changed.
    pub sync_period: Duration,
    /// ProxmoxClusters reconciled at once.
    pub cluster_concurrency: NonZeroUsize,
    /// ProxmoxMachines reconciled at once for each Proxmox endpoint.
    pub machine_concurrency: NonZeroUsize,
    /// Proxmox calls in flight for each endpoint and credential.
    pub proxmox_concurrency: NonZeroUsize,
    /// Clones that run at once on one host, which is the template's.
    pub clones_per_node: NonZeroUsize,
    /// Clones that write to one storage at once.
    pub clones_per_storage: NonZeroUsize,
    /// How often the list of all VMs is read.
    pub inventory_interval: Duration,
    /// What happens to VMs and seeds that have a cluster's mark but no machine.
    pub orphan_policy: OrphanPolicy,
    /// How long something must have been an orphan before it is removed.
    pub orphan_grace_period: Duration,
    /// The manager's own credentials, and who may use them.
    pub credentials: ManagerCredentials,
    /// Whether webhooks give new objects their finalizers.
    pub has_webhooks: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let at_most = |limit| NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN);
        Self {
            namespace: None,
            watch_filter: None,
            sync_period: Duration::from_mins(10),
            cluster_concurrency: at_most(50),
            machine_concurrency: at_most(100),
            proxmox_concurrency: at_most(8),
            clones_per_node: at_most(20),
            clones_per_storage: at_most(20),
            inventory_interval: Duration::from_secs(5),
            orphan_policy: OrphanPolicy::Report,
            orphan_grace_period: Duration::from_hours(24),
            credentials: ManagerCredentials::default(),
            has_webhooks: true,
        }
    }
}

impl Settings {
    /// Whether this manager may act on a watched object. An object that `clusterctl move` is
    /// deleting lives on in another management cluster, and so do its VMs.
    pub(crate) fn selects(&self, metadata: &ObjectMeta) -> bool {
        let label = annotation::label(metadata, keys::label::WATCH_FILTER);
        let filter = self.watch_filter.as_deref();
        filter.is_none_or(|filter| label == Some(filter))
            && annotation::get(metadata, keys::annotation::DELETE_FOR_MOVE).is_none()
    }

    /// Why a new object that has its finalizer must wait before anything is made, and for how long.
    ///
    /// A deletion sees only the finalizers that existed when it began, so only one from a webhook
    /// is sure to count. Any other counts once the API server would have timed out such a request.
    pub(crate) fn finalizer_wait(
        &self,
        finalizer_since: &mut Option<Instant>,
    ) -> Option<(Cause, Duration)> {
        const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
        let left =
            REQUEST_TIMEOUT.checked_sub(finalizer_since.get_or_insert_with(Instant::now).elapsed());
        let left = left.filter(|left| !left.is_zero() && !self.has_webhooks)?;
        let message = "without webhooks, waiting 35 s to be sure that no deletion is under way";
        Some((Cause::new(Reason::WaitingForFinalizer, message), left))
    }
}

/// What to do with an orphan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OrphanPolicy {
    /// Report it. Only a half-made clone or a seed that no VM needs is removed after the grace period.
    Report,
    /// Report it, and remove it after the grace period unless it is a VM that runs.
    Delete,
}

/// Everything through which the controllers reach the world, so that a test can supply its own.
#[derive(Clone)]
#[non_exhaustive]
pub struct Platform {
    /// The management cluster.
    pub kube: kube::Client,
    /// Opens connections to Proxmox.
    pub dialer: Dialer,
    /// The time of day.
    pub clock: Clock,
    /// Makes UUIDs, VMIDs and jitter repeatable. Without it they come from the operating system.
    pub seed: Option<u64>,
    /// Where the controllers count what they do.
    pub metrics: Metrics,
    /// Where the controllers send the spans of each machine's creation.
    pub(crate) traces: Traces,
}

impl Platform {
    /// The real world: HTTPS, the system's clock and its randomness.
    pub fn new(kube: kube::Client, metrics: Metrics) -> Self {
        Self {
            kube,
            dialer: ConnectionOptions::default().dialer,
            clock: Clock::System,
            seed: None,
            metrics,
            traces: Traces::default(),
        }
    }
}
