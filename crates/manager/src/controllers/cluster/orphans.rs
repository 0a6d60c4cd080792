//! Reports VMs and seeds that bear the cluster's mark but have no machine, and may remove them.

use std::{collections::BTreeMap, time::Duration};

use capve_plan::{
    Why,
    cluster::{self, Orphan, Residents, Search},
    mark::ClusterId,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::Pass;
use crate::controllers::{
    OrphanPolicy,
    context::Halt,
    proxmox::{Destroy, Leftovers},
    runtime::Severity,
    standing::AtSite,
};

const INTERVAL: Duration = Duration::from_hours(1);
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_mins(5);

/// One cluster's rounds: at start, and then hourly.
#[derive(Default)]
pub(super) struct Patrol {
    next: Option<Instant>,
    /// When each machine's leftovers were first seen by this process.
    known_since: BTreeMap<Uuid, Instant>,
}

impl Patrol {
    /// Makes a round if one is due, and says when the next is.
    pub(super) async fn make_round(&mut self, pass: &Pass<'_>) -> Duration {
        if self.next.is_none_or(|next| next <= Instant::now()) {
            let pause = Box::pin(self.round(pass)).await.unwrap_or_else(|halt| {
                tracing::warn!(cluster = %pass.key, ?halt, "the search for orphans failed");
                INTERVAL_AFTER_FAILURE
            });
            self.next = Some(Instant::now() + pause);
        }
        self.next.map_or(INTERVAL, |next| {
            next.saturating_duration_since(Instant::now())
        })
    }

    async fn round(&mut self, pass: &Pass<'_>) -> Result<Duration, Halt> {
        let (context, Some(id)) = (pass.context, cluster::id_of(&pass.infra)) else {
            return Ok(INTERVAL);
        };
        // The first round comes at every start of the manager, when there is more urgent work.
        let search = self.next.map_or(Search::Quick, |_| Search::Routine);
        let (mut all, mut failure) = (Vec::new(), None);
        for site in pass.sites() {
            match pass.leftovers(&site, id, search).await {
                Ok(found) => all.push(found),
                Err(halt) => failure = Some(halt),
            }
        }
        if all.is_empty() {
            return failure.map_or(Ok(INTERVAL), Err);
        }
        let count = |of: fn(&Leftovers) -> usize| all.iter().map(of).sum();
        context.metrics.objects.found_orphans(
            pass.key,
            count(|found| found.vms.len()),
            count(|found| found.seeds.len()),
        );
        let pause = self.deal_with(pass, &all).await?;
        failure.map_or(Ok(pause), Err)
    }

    async fn deal_with(&mut self, pass: &Pass<'_>, all: &[Leftovers]) -> Result<Duration, Halt> {
        let context = pass.context;
        let vms = all.iter().flat_map(|found| &found.vms).map(|orphan| {
            (
                orphan.uuid,
                format!("VM {} on {}", orphan.vm.vmid(), orphan.vm.host()),
            )
        });
        let seeds = all
            .iter()
            .flat_map(|found| &found.seeds)
            .map(|(uuid, file)| (*uuid, format!("seed {} on {}", file.volume, file.host)));
        let mut known_since = BTreeMap::new();
        for (uuid, what) in vms.chain(seeds) {
            known_since.insert(
                uuid,
                self.known_since
                    .get(&uuid)
                    .copied()
                    .unwrap_or_else(Instant::now),
            );
            pass.tell_of_orphan(&format!(
                "{what} bears this cluster's mark, but has no machine"
            ));
        }
        self.known_since = known_since;

        let grace = context.settings.orphan_grace_period;
        if context.settings.orphan_policy != OrphanPolicy::Delete || self.known_since.is_empty() {
            return Ok(INTERVAL);
        }
        let is_due = |uuid| {
            self.known_since
                .get(uuid)
                .is_some_and(|since| since.elapsed() >= grace)
        };
        for found in all {
            for orphan in found.vms.iter().filter(|orphan| is_due(&orphan.uuid)) {
                if let Err(why) = pass.destroy_if_stopped(found, orphan).await {
                    pass.tell_of_orphan(&why.message);
                }
            }
            for (_, seed) in found.loose_seeds().filter(|(uuid, _)| is_due(uuid)) {
                found.delete_seed(seed).await?;
            }
        }
        Ok(grace.clamp(INTERVAL_AFTER_FAILURE, INTERVAL))
    }
}

impl Pass<'_> {
    pub(super) async fn leftovers(
        &self,
        site: &AtSite,
        id: ClusterId,
        search: Search,
    ) -> Result<Leftovers, Halt> {
        let context = self.context;
        let cached = context.caches.machines.in_namespace(&self.key.namespace);
        let known = Residents::new(id, cached.iter().map(|machine| &machine.metadata));
        let connection = site.connection.clone()?;
        Ok(Leftovers::find(
            connection,
            &context.kubernetes,
            &self.cluster_key,
            known,
            search,
        )
        .await?)
    }

    /// Whether a destroy was begun.
    pub(super) async fn destroy_if_stopped(
        &self,
        found: &Leftovers,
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
