//! Lists the VMs and seeds that bear the cluster's mark but have no machine, and may remove them.

use std::{collections::BTreeMap, time::Duration};

use capve_plan::{
    Reason, Why,
    cluster::{self, Leftovers, Orphan, Residents, Search, Thing},
    mark::ClusterId,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::Pass;
use crate::controllers::{
    OrphanPolicy,
    context::Halt,
    proxmox::{Destroy, Found, Query},
    runtime::Severity,
    standing::AtSite,
};

const INTERVAL: Duration = Duration::from_hours(1);
const SHORT_INTERVAL: Duration = Duration::from_mins(5);

/// One cluster's rounds: at start, hourly, and when a machine has gone without cleaning up.
#[derive(Default)]
pub(super) struct Patrol {
    next: Option<Instant>,
    last: Option<Instant>,
    /// Whether such a machine's VM may be yet to be found.
    is_alerted: bool,
    /// When each machine's leftovers were first seen by this process.
    known_since: BTreeMap<Uuid, Instant>,
}

impl Patrol {
    /// Makes a round if one is due, and says when the next is.
    pub(super) async fn make_round(&mut self, pass: &mut Pass<'_>) -> Duration {
        let is_requested = pass.context.to_search.lock().remove(pass.key);
        self.is_alerted |= is_requested;
        let is_outdated = self
            .last
            .is_some_and(|last| last.elapsed() >= SHORT_INTERVAL)
            && pass.misses_a_listed_vm();
        if is_requested || is_outdated || self.next.is_none_or(|next| next <= Instant::now()) {
            self.last = Some(Instant::now());
            let pause = Box::pin(self.round(pass)).await.unwrap_or_else(|halt| {
                tracing::warn!(cluster = %pass.key, ?halt, "the search for orphans failed");
                SHORT_INTERVAL
            });
            self.next = Some(Instant::now() + pause);
        }
        self.next.map_or(INTERVAL, |next| {
            next.saturating_duration_since(Instant::now())
        })
    }

    async fn round(&mut self, pass: &mut Pass<'_>) -> Result<Duration, Halt> {
        let Some(id) = cluster::id_of(&pass.infra) else {
            return Ok(INTERVAL);
        };
        let search = match self.next {
            _ if self.is_alerted => Search::Thorough,
            // The first round comes at every start of the manager, when there is more urgent work.
            None => Search::Quick,
            Some(_) => Search::Routine,
        };
        let (mut all, mut failure, mut is_cloning) = (Vec::new(), None, false);
        for site in pass.sites() {
            is_cloning |=
                self.is_alerted && pass.await_clones(&site, Instant::now()).await.is_err();
            match pass.search(&site, id, search).await {
                Ok(found) => all.push(found),
                Err(halt) => failure = Some(halt),
            }
        }
        self.is_alerted &= is_cloning || failure.is_some();
        let pause = self.remove_due(pass, &all, failure.is_none()).await?;
        failure.map_or(Ok(if is_cloning { SHORT_INTERVAL } else { pause }), Err)
    }

    /// A half-made clone and a seed that no VM needs hold nobody's work, so they go whatever the policy.
    async fn remove_due(
        &mut self,
        pass: &Pass<'_>,
        all: &[Found],
        is_complete: bool,
    ) -> Result<Duration, Halt> {
        let settings = &pass.context.settings;
        let may_go = |orphan: &&Orphan| {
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
                .filter(may_go)
                .filter(|orphan| is_due(orphan.uuid));
            vms.extend(due.map(|orphan| (found, orphan)));
            let due = found.loose_seeds().filter(|(uuid, _)| is_due(*uuid));
            seeds.extend(due.map(|(_, seed)| (found, seed)));
        }
        for (found, orphan) in vms {
            if let Err(why) = pass.destroy_if_stopped(found, orphan).await {
                pass.tell_of_orphan(&why.message);
            }
        }
        for (found, seed) in seeds {
            found.delete_seed(seed).await?;
        }
        Ok(pause)
    }
}

impl Pass<'_> {
    /// Whether a VM on the cluster's list has left the inventory, as when a person has removed it.
    fn misses_a_listed_vm(&self) -> bool {
        let listed = Leftovers::of(&self.infra.metadata).unwrap_or_default();
        listed.0.iter().any(|entry| {
            let (Thing::Vm { vmid } | Thing::Copy { vmid }) = entry.thing else {
                return false;
            };
            let site = self.context.at_site(&self.infra, entry.site.as_deref());
            let inventory = site
                .connection
                .and_then(|connection| connection.inventory());
            inventory.is_ok_and(|inventory| inventory.vm(vmid).is_none())
        })
    }

    /// Searches one site, and makes the cluster's list say what is there.
    pub(super) async fn search(
        &mut self,
        site: &AtSite,
        id: ClusterId,
        search: Search,
    ) -> Result<Found, Halt> {
        let context = self.context;
        let cached = context.caches.machines.in_namespace(&self.key.namespace);
        let query = Query {
            cluster: &self.cluster_key,
            site: site.name.clone(),
            residents: Residents::new(id, cached.iter().map(|machine| &machine.metadata)),
            listed: Leftovers::of(&self.infra.metadata)?.at(site.name.as_deref()),
        };
        let found =
            Found::search(site.connection.clone()?, &context.kubernetes, query, search).await?;
        let entries = found.entries().collect();
        self.infra = context
            .edit_leftovers(&self.infra, |it| it.site == site.name, entries)
            .await?;
        Ok(found)
    }

    /// Fails while a clone runs that began by this time, and whose machine may be gone. Its VM shows
    /// no mark until it has ended.
    pub(super) async fn await_clones(&self, site: &AtSite, began_by: Instant) -> Result<(), Why> {
        /// By how many seconds our reckoning of Proxmox's clock may be behind.
        const CLOCK_LAG: i64 = 3;
        let (context, connection) = (self.context, site.connection.clone()?);
        let exists = |machine: &_| context.caches.machines.get(machine).is_some();
        let age = i64::try_from(began_by.elapsed().as_secs()).unwrap_or(0);
        let latest = connection.now(&context.clock) - age + CLOCK_LAG;
        let clones = connection.stray_clones(exists).await?;
        match clones.iter().find(|upid| upid.start_time() <= latest) {
            Some(upid) => {
                let message =
                    format!("waiting for the clone {upid}, which may be of a machine that is gone");
                Err(Why::new(Reason::Deleting, message))
            }
            None => Ok(()),
        }
    }

    /// Whether a destroy was begun.
    pub(super) async fn destroy_if_stopped(
        &self,
        found: &Found,
        orphan: &Orphan,
    ) -> Result<bool, Why> {
        let is_begun = matches!(found.destroy(orphan).await?, Destroy::Begun(_));
        if is_begun {
            let (vmid, host) = (orphan.vm.vmid(), orphan.vm.host());
            let note = format!("destroying the orphan VM {vmid} on {host}");
            self.context.tell(&*self.infra, "Destroying", &note);
        }
        Ok(is_begun)
    }

    pub(super) fn tell_of_orphan(&self, note: &str) {
        use kube::Resource;
        self.context.events.tell(
            self.infra.object_ref(&()),
            Severity::Warning,
            "Orphan",
            note,
        );
    }
}
