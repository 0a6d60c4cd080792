//! Lists the VMs and seeds that have the cluster's mark but no machine, and may remove them.

use std::{collections::BTreeMap, time::Duration};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_backend::{
    ReconcileError, SiteContext,
    proxmox::{Destroy, Found, SearchScope},
};
use capve_plan::{
    Cause, Reason, cluster, list,
    mark::ClusterId,
    teardown::{KnownMachines, Leftover, Leftovers, Orphan, Search, Thing},
};
use tokio::time::Instant;
use uuid::Uuid;

use crate::controllers::{OrphanPolicy, scope::ClusterScope};

const INTERVAL: Duration = Duration::from_hours(1);
const SHORT_INTERVAL: Duration = Duration::from_mins(5);

/// Searches for one cluster's orphans: at start, hourly, and when a machine leaves without cleanup.
#[derive(Default)]
pub(crate) struct GarbageCollector {
    next: Option<Instant>,
    last: Option<Instant>,
    /// Whether the VM of a machine that left without cleanup may not have been found yet.
    is_alerted: bool,
    /// Whether a search is wanted at once.
    is_requested: bool,
    /// When the last search of a deleted cluster began. Every machine was gone by then.
    sweep_began: Option<Instant>,
    /// Whether a deleted cluster's search has found nothing to remove, and need not be repeated.
    is_swept: bool,
    /// When this process first saw each orphan, by its UUID.
    known_since: BTreeMap<Uuid, Instant>,
}

impl GarbageCollector {
    /// Asks for a thorough search at once, because a machine has left without cleanup.
    pub(crate) fn request_search(&mut self) {
        (self.is_requested, self.is_alerted) = (true, true);
    }

    /// Removes a deleted cluster's half-made VMs and loose seeds. A whole VM without a machine was
    /// given up or lost its finalizer by the operator's choice, so it stays, with its seed.
    pub(crate) async fn sweep(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<(), ReconcileError> {
        let Some(id) = cluster::id_of(&scope.infra).filter(|_| !self.is_swept) else {
            return Ok(());
        };
        let began = *self.sweep_began.get_or_insert_with(Instant::now);
        let mut removing = Vec::new();
        for site in scope.sites().iter().filter(|site| !site.is_missing()) {
            check_no_clones(scope, site, began).await?;
            let found = search(scope, site, id, Search::Thorough).await?;
            for orphan in found.vms.iter().filter(|orphan| orphan.is_half_made) {
                if destroy_if_stopped(scope, &found, orphan).await? {
                    removing.push(format!("VM {}", orphan.vm.vmid()));
                }
            }
            for (_, seed) in found.loose_seeds() {
                found.delete_seed(seed).await?;
                removing.push(seed.volume.to_string());
            }
        }
        self.is_swept = removing.is_empty();
        if self.is_swept {
            return Ok(());
        }
        let message = format!("waiting for Proxmox to remove {}", list(removing));
        Err(Cause::new(Reason::Deleting, message).into())
    }

    /// Collects garbage if that is due, and returns the time until the next collection.
    pub(crate) async fn reconcile(&mut self, scope: &mut ClusterScope<'_>) -> Duration {
        let is_requested = std::mem::take(&mut self.is_requested);
        let may_repeat = self.last.is_some_and(|it| it.elapsed() >= SHORT_INTERVAL);
        let is_outdated = may_repeat && misses_a_listed_vm(scope);
        if is_requested || is_outdated || self.next.is_none_or(|next| next <= Instant::now()) {
            self.last = Some(Instant::now());
            let pause = Box::pin(self.collect(scope)).await.unwrap_or_else(|error| {
                tracing::warn!(cluster = %scope.key, ?error, "the search for orphans failed");
                SHORT_INTERVAL
            });
            self.next = Some(Instant::now() + pause);
        }
        self.next.map_or(INTERVAL, |next| next - Instant::now())
    }

    async fn collect(&mut self, scope: &mut ClusterScope<'_>) -> Result<Duration, ReconcileError> {
        let Some(id) = cluster::id_of(&scope.infra) else {
            return Ok(INTERVAL);
        };
        let depth = match self.next {
            _ if self.is_alerted => Search::Thorough,
            // The first search runs at every start of the manager, when other work is more urgent.
            None => Search::Quick,
            Some(_) => Search::Routine,
        };
        let (mut all, mut failure, mut is_cloning) = (Vec::new(), None, false);
        for site in scope.sites() {
            is_cloning |=
                self.is_alerted && check_no_clones(scope, &site, Instant::now()).await.is_err();
            match search(scope, &site, id, depth).await {
                Ok(found) => all.push(found),
                Err(error) => failure = Some(error),
            }
        }
        self.is_alerted &= is_cloning || failure.is_some();
        let pause = self.remove_due(scope, &all, failure.is_none()).await?;
        failure.map_or(Ok(if is_cloning { SHORT_INTERVAL } else { pause }), Err)
    }

    /// Half-made clones and unused seeds hold nobody's data, so they are removed under any policy.
    async fn remove_due(
        &mut self,
        scope: &ClusterScope<'_>,
        all: &[Found],
        is_complete: bool,
    ) -> Result<Duration, ReconcileError> {
        let settings = &scope.settings;
        let may_remove = |orphan: &&Orphan| {
            (orphan.is_half_made && !orphan.is_renamed)
                || settings.orphan_policy == OrphanPolicy::Delete
        };
        let (before, mut pause) = (std::mem::take(&mut self.known_since), INTERVAL);
        if !is_complete {
            self.known_since.clone_from(&before);
        }
        let mut is_due = |uuid: Uuid| {
            let since = before.get(&uuid).copied().unwrap_or_else(Instant::now);
            self.known_since.insert(uuid, since);
            let left = settings.orphan_grace_period.saturating_sub(since.elapsed());
            pause = pause.min(left.max(SHORT_INTERVAL));
            left.is_zero()
        };

        let (mut vms, mut seeds) = (Vec::new(), Vec::new());
        for found in all {
            let due = found
                .vms
                .iter()
                .filter(may_remove)
                .filter(|it| is_due(it.uuid));
            vms.extend(due.map(|orphan| (found, orphan)));
            let due = found.loose_seeds().filter(|(uuid, _)| is_due(*uuid));
            seeds.extend(due.map(|(_, seed)| (found, seed)));
        }
        for (found, orphan) in vms {
            if let Err(cause) = destroy_if_stopped(scope, found, orphan).await {
                scope.publish_warning("Orphan", &cause.message);
            }
        }
        for (found, seed) in seeds {
            found.delete_seed(seed).await?;
        }
        Ok(pause)
    }
}

/// Whether a VM among the leftovers has left the inventory, as when the operator has removed it.
fn misses_a_listed_vm(scope: &ClusterScope<'_>) -> bool {
    let listed = Leftovers::of(&scope.infra.metadata).unwrap_or_default();
    listed.0.iter().any(|entry| {
        let (Thing::Vm { vmid } | Thing::Copy { vmid }) = entry.thing else {
            return false;
        };
        let site = scope.backend.at_site(&scope.infra, entry.site.as_deref());
        site.inventory().is_ok_and(|it| it.vm(vmid).is_none())
    })
}

/// Searches one site, and updates the cluster's leftovers to match.
async fn search(
    scope: &mut ClusterScope<'_>,
    site: &SiteContext,
    id: ClusterId,
    depth: Search,
) -> Result<Found, ReconcileError> {
    let cached = scope.all_cached::<ProxmoxMachine>();
    let query = SearchScope {
        cluster: &scope.cluster_key,
        site: site.name.clone(),
        known_machines: KnownMachines::new(id, cached.iter().map(|machine| &machine.metadata)),
        listed: Leftovers::of(&scope.infra.metadata)?.at(site.name.as_deref()),
    };
    let found = Found::search(site.connection()?, scope.kubernetes(), query, depth).await?;
    let entries = found.entries().collect();
    let is_here = |entry: &Leftover| entry.site == site.name;
    scope.edit_leftovers(is_here, entries).await?;
    Ok(found)
}

/// Fails while a clone runs that began by `began_by`, and whose machine may be gone. A VM shows no
/// mark until its clone has ended.
async fn check_no_clones(
    scope: &ClusterScope<'_>,
    site: &SiteContext,
    began_by: Instant,
) -> Result<(), Cause> {
    /// The seconds by which our estimate of Proxmox's clock may be behind.
    const CLOCK_LAG: i64 = 3;
    let connection = site.connection()?;
    let exists = |machine: &_| scope.backend.caches.machines.get(machine).is_some();
    let age = i64::try_from(began_by.elapsed().as_secs()).unwrap_or(0);
    let latest = connection.now(&scope.backend.clock) - age + CLOCK_LAG;
    let clones = connection.stray_clones(exists).await?;
    match clones.iter().find(|upid| upid.start_time() <= latest) {
        Some(upid) => {
            let message =
                format!("waiting for the clone {upid}, which may be of a machine that is gone");
            Err(Cause::new(Reason::Deleting, message))
        }
        None => Ok(()),
    }
}

/// Returns whether a destroy task was started.
async fn destroy_if_stopped(
    scope: &ClusterScope<'_>,
    found: &Found,
    orphan: &Orphan,
) -> Result<bool, Cause> {
    let is_begun = matches!(found.destroy(orphan).await?, Destroy::Begun(_));
    if is_begun {
        let (vmid, host) = (orphan.vm.vmid(), orphan.vm.host());
        let note = format!("destroying the orphan VM {vmid} on {host}");
        scope.publish("Destroying", &note);
    }
    Ok(is_begun)
}
