//! Looks for VMs and seeds that bear the cluster's mark but have no machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Why,
    cluster::{self, Orphan, Residents},
    identity::Occupant,
    mark::ClusterId,
    record::File,
};
use capve_proxmox::{ErrorKind, PowerState};
use tokio::time::Instant;
use uuid::Uuid;

use super::Pass;
use crate::controllers::standing::AtSite;
use crate::controllers::{OrphanPolicy, context::Halt, proxmox::Connection, runtime::Severity};
use std::sync::Arc;

const INTERVAL: Duration = Duration::from_hours(1);
const INTERVAL_AFTER_FAILURE: Duration = Duration::from_mins(5);

/// What no machine looks after.
pub(super) struct Leftovers {
    connection: Arc<Connection>,
    residents: Residents,
    pub(super) vms: Vec<Orphan>,
    pub(super) seeds: Vec<(Uuid, File)>,
}

impl Leftovers {
    /// The seeds that no VM needs in order to start.
    pub(super) fn loose_seeds(&self) -> impl Iterator<Item = &(Uuid, File)> {
        self.seeds
            .iter()
            .filter(|(uuid, _)| self.vms.iter().all(|orphan| orphan.uuid != *uuid))
    }
}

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
        let (mut all, mut failure) = (Vec::new(), None);
        for site in pass.sites() {
            match pass.leftovers(&site, id).await {
                Ok(found) => all.push(found),
                Err(halt) => failure = Some(halt),
            }
        }
        if all.is_empty() {
            return failure.map_or(Ok(INTERVAL), Err);
        }
        let count = |of: fn(&Leftovers) -> usize| all.iter().map(of).sum();
        context.metrics.found_orphans(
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
                pass.delete_seed(found, seed).await?;
            }
        }
        Ok(grace.clamp(INTERVAL_AFTER_FAILURE, INTERVAL))
    }
}

impl Pass<'_> {
    pub(super) async fn leftovers(&self, site: &AtSite, id: ClusterId) -> Result<Leftovers, Halt> {
        let connection = site.connection.clone()?;
        let inventory = connection.fresh_inventory().await?;
        let cached = self
            .context
            .caches
            .machines
            .in_namespace(&self.key.namespace);

        let residents = Residents::new(id, cached.iter().map(|machine| &machine.metadata));

        let mut suspects = Vec::new();
        for row in &inventory.resources.vms {
            let is_suspect = cluster::is_suspect(row, &self.cluster_key.name)
                && !residents.has_vmid(&inventory.installation, row.vmid);
            if is_suspect && inventory.reachable(&row.node).is_ok() {
                let occupant = connection.occupant(row.vmid, Some(&row.node)).await?;
                if residents
                    .orphan(&self.key.namespace, row.vmid, &occupant)
                    .is_some()
                {
                    suspects.push((row.vmid, occupant));
                }
            }
        }
        let mut seeds = seeds(&connection).await?;
        seeds.retain(|file| residents.orphan_seed(&file.volume).is_some());

        // A machine's record is stored before anything is made for it. So a list that is read after
        // Proxmox, and past the cache, has the machine of all that has one.
        let residents = if suspects.is_empty() && seeds.is_empty() {
            residents
        } else {
            Residents::new(
                id,
                &self
                    .context
                    .kubernetes
                    .list_metadata::<ProxmoxMachine>(&self.key.namespace)
                    .await?,
            )
        };
        let orphan = |(vmid, occupant): &(_, Occupant)| {
            residents.orphan(&self.key.namespace, *vmid, occupant)
        };
        Ok(Leftovers {
            vms: suspects.iter().filter_map(orphan).collect(),
            seeds: seeds
                .into_iter()
                .filter_map(|file| Some((residents.orphan_seed(&file.volume)?, file)))
                .collect(),
            residents,
            connection,
        })
    }

    /// Whether a destroy was begun. The proof of ownership is read again right before it.
    pub(super) async fn destroy_if_stopped(
        &self,
        found: &Leftovers,
        orphan: &Orphan,
    ) -> Result<bool, Why> {
        let (connection, host, vmid) = (&found.connection, orphan.vm.host(), orphan.vm.vmid());
        let failed = |error| Why::call_failed(format_args!("remove the orphan VM {vmid}"), &error);
        if connection
            .client
            .vm_status(host, vmid)
            .await
            .map_err(failed)?
            .power
            != PowerState::Stopped
        {
            return Ok(false);
        }
        let occupant = connection.occupant(vmid, Some(host)).await?;
        let Some(Orphan { vm, .. }) = found.residents.orphan(&self.key.namespace, vmid, &occupant)
        else {
            return Ok(false);
        };
        vm.unlocked()?;
        connection
            .client
            .destroy_vm(vm.host(), vm.vmid(), true)
            .await
            .map_err(failed)?;
        self.context.tell(
            &*self.infra,
            "Destroying",
            &format!("destroying the orphan VM {vmid} on {host}"),
        );
        Ok(true)
    }

    pub(super) async fn delete_seed(&self, found: &Leftovers, seed: &File) -> Result<(), Why> {
        let deleted = found
            .connection
            .client
            .delete_volume(&seed.host, &seed.volume)
            .await;
        deleted
            .map(drop)
            .map_err(|error| Why::call_failed(format_args!("delete {}", seed.volume), &error))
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

/// The ISO images wherever a seed may have gone, on the hosts that are online.
async fn seeds(connection: &Connection) -> Result<Vec<File>, Why> {
    let (inventory, mut files, mut shared) = (connection.inventory()?, Vec::new(), BTreeSet::new());
    for host in inventory.online_hosts() {
        let failed = |error| Why::call_failed(format_args!("look for seeds on {host}"), &error);
        let facts = match connection.host(host).await {
            Err(error) if error.kind() == ErrorKind::HostUnreachable => continue,
            other => other.map_err(failed)?,
        };
        for storage in facts
            .storages
            .iter()
            .filter(|storage| storage.is_available && facts.seed_rights.contains(&storage.id))
        {
            if storage.is_shared && !shared.insert(storage.id.clone()) {
                continue;
            }
            let volumes = connection
                .client
                .storage_content(host, &storage.id, "iso", None)
                .await
                .map_err(failed)?;
            files.extend(volumes.into_iter().map(|volume| File {
                host: host.clone(),
                volume: volume.id,
                shared: storage.is_shared,
            }));
        }
    }
    Ok(files)
}
