//! The ProxmoxCluster controller: credentials, address pools, the endpoint, images, orphans,
//! and cleaning up.

mod admission;
mod cleaners;
mod disks;
mod endpoint;
mod identity;
mod images;
mod networks;
mod orphans;
mod pools;
mod scoped;
mod secret;
mod volumes;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capve_api::{capi::Cluster, keys, v1alpha2::ProxmoxCluster, validate};
use capve_plan::{
    Key, Reason, Why, annotation,
    cluster::{self, Leftovers, Report},
    conditions::stays_paused,
    list, tenancy,
};
use capve_proxmox::Trust;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    context::{Context, Halt, is_paused},
    runtime::{Backoff, Edit, KubernetesError},
    standing::AtSite,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Controller<'a> {
    context: &'a Context,
    turns: Semaphore,
    states: Mutex<BTreeMap<Key, State>>,
}

/// What is kept of a cluster between its passes.
#[derive(Default)]
struct State {
    uid: Option<String>,
    backoff: Backoff,
    warned: Option<Why>,
    orphans: orphans::Patrol,
    volumes: volumes::Volumes,
    images: images::Images,
    identity: scoped::Identity,
    disks: disks::Disks,
    sweep: cleaners::Sweep,
    /// When it was first seen with its finalizer.
    held_since: Option<Instant>,
}

/// One pass over a cluster.
struct Pass<'a> {
    context: &'a Context,
    key: &'a Key,
    infra: Arc<ProxmoxCluster>,
    /// The key of its Cluster, which may be gone.
    cluster_key: Key,
    cluster: Option<Arc<Cluster>>,
    /// Its own site.
    site: AtSite,
    volumes: volumes::Volumes,
    images: images::Images,
    identity: scoped::Identity,
    /// The outcome of the check of its networks, once this pass has made it.
    networks: Option<Result<(), Why>>,
    disks: disks::Disks,
    sweep: cleaners::Sweep,
}

impl<'a> Controller<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        let turns = Semaphore::new(
            context
                .settings
                .cluster_concurrency
                .get()
                .min(Semaphore::MAX_PERMITS),
        );
        Self {
            context,
            turns,
            states: Mutex::default(),
        }
    }

    /// One pass. Says when the next is due if nothing wakes the cluster before.
    pub(super) async fn reconcile(&self, key: Key) -> Option<Duration> {
        let context = self.context;
        let in_line = context.metrics.passes.cluster.in_line();
        let _turn = self.turns.acquire().await;
        let _at_work = in_line.begin();
        let state = self.states.lock().remove(&key);
        let Some(infra) = context.caches.infras.get(&key) else {
            context.connections.forget(&key);
            context.metrics.objects.forget_orphans(&key);
            return None;
        };
        let metadata = &infra.metadata;
        let is_finished = metadata.deletion_timestamp.is_some()
            && !annotation::is_held(metadata, keys::finalizer::CLUSTER);
        // Nobody else would clear away what capve made, or take its finalizer off.
        let is_managed_elsewhere = metadata.deletion_timestamp.is_none()
            && annotation::get(metadata, keys::annotation::MANAGED_BY).is_some();
        if is_finished || is_managed_elsewhere || !context.settings.selects(metadata) {
            return None;
        }
        let uid = metadata.uid.clone();
        let mut state = state.filter(|state| state.uid == uid).unwrap_or(State {
            uid,
            ..State::default()
        });
        let cluster_key = context
            .caches
            .cluster_key(&infra)
            .unwrap_or_else(|| key.clone());
        let mut pass = Pass {
            context,
            key: &key,
            cluster: context.caches.clusters.get(&cluster_key),
            cluster_key,
            site: context.at_site(&infra, tenancy::home(&infra.spec)),
            infra,
            volumes: std::mem::take(&mut state.volumes),
            images: std::mem::take(&mut state.images),
            identity: std::mem::take(&mut state.identity),
            networks: None,
            disks: std::mem::take(&mut state.disks),
            sweep: state.sweep,
        };
        let delay = Box::pin(pass.run(&mut state)).await;
        (state.volumes, state.images, state.identity) = (pass.volumes, pass.images, pass.identity);
        (state.disks, state.sweep) = (pass.disks, pass.sweep);
        if let Ok(leftovers) = Leftovers::of(&pass.infra.metadata) {
            context.metrics.objects.found_orphans(&key, &leftovers);
        }
        self.states.lock().insert(key, state);
        let resync = context.entropy.jitter(context.settings.sync_period);
        Some(delay.map_or(resync, |delay| delay.min(resync)))
    }
}

impl Pass<'_> {
    async fn run(&mut self, state: &mut State) -> Option<Duration> {
        let context = self.context;
        let worked = self.work(state).await;
        context
            .metrics
            .passes
            .cluster
            .reconciled(matches!(worked, Err(Halt::Failed(_))));
        match worked {
            Ok(delay) => {
                (state.warned, state.backoff) = (None, Backoff::default());
                return delay;
            }
            Err(Halt::Failed(why)) if !is_routine(why.reason) => {
                context.warn(&*self.infra, &why, &mut state.warned);
            }
            Err(_) => {}
        }
        Some(state.backoff.next(FIRST_RETRY, &context.entropy))
    }

    async fn work(&mut self, state: &mut State) -> Result<Option<Duration>, Halt> {
        let (metadata, status) = (&self.infra.metadata, self.infra.status.as_ref());
        let conditions = status.map_or(&[][..], |status| &status.conditions);
        let has_cluster = self.cluster.is_some();
        if is_paused(metadata, self.cluster.as_deref())
            || stays_paused(metadata, conditions, has_cluster)
        {
            let status = cluster::paused_status(&self.infra, has_cluster, self.context.clock.now());
            self.context
                .report(&*self.infra, self.infra.status.as_ref(), &status)
                .await?;
            return Ok(None);
        }
        self.forget_copied().await?;
        self.record_volumes().await?;
        let is_deleting = self.infra.metadata.deletion_timestamp.is_some();
        let outcome = if is_deleting {
            self.delete().await.map(|()| None)
        } else {
            self.provide(&mut state.held_since).await
        };
        match outcome {
            Ok(_) if is_deleting => Ok(None),
            Ok(delay) => {
                self.report(None).await?;
                let next_round = Some(state.orphans.make_round(self).await);
                // A disk that stays is on the list, and holds nothing up.
                Box::pin(self.remove_disks()).await.ok();
                self.report(None).await?;
                Ok([delay, next_round, self.next_disk_try()]
                    .into_iter()
                    .flatten()
                    .min())
            }
            Err(Halt::Failed(why)) => {
                self.report(Some(&why)).await?;
                Err(why.into())
            }
            Err(Halt::Outdated) => Err(Halt::Outdated),
        }
    }

    /// Says when to look again.
    async fn provide(
        &mut self,
        held_since: &mut Option<Instant>,
    ) -> Result<Option<Duration>, Halt> {
        let is_owned = annotation::capi_owner(&self.infra.metadata, "Cluster").is_some()
            || self.infra.is_provisioned();
        let cluster = self.cluster.clone().filter(|_| is_owned);
        let cluster = cluster.ok_or_else(|| {
            Why::new(
                Reason::WaitingForOwner,
                "no Cluster owns this ProxmoxCluster yet",
            )
        })?;
        self.edit(|edit| edit.hold(keys::finalizer::CLUSTER))
            .await?;
        if cluster::id_of(&self.infra).is_none()
            && let Some((why, _)) = self.context.settings.finalizer_wait(held_since)
        {
            return Err(why.into());
        }
        self.hold_secret().await?;
        // With its own site away, a cluster that has an id still has work at the others.
        let identified = self.identify().await;
        let Some(id) = cluster::id_of(&self.infra) else {
            return identified.map(|()| None);
        };
        Why::check(&validate::cluster_spec(&self.infra.spec))?;
        let welcomed = self.check_sites();
        if !self.infra.is_provisioned() && !cluster.is_infrastructure_provisioned() {
            welcomed.clone()?;
        }
        Box::pin(self.check_networks(&cluster)).await?;
        let admitted = Box::pin(self.admit(&cluster, id)).await?;
        self.keep_pools(cluster.metadata.deletion_timestamp.is_some())
            .await?;
        // None of these needs another, so trouble with one holds up no other.
        let endpoint = self.keep_endpoint(&cluster).await;
        let identity = Box::pin(self.keep_identity()).await;
        let images = Box::pin(self.keep_images()).await;
        identified.and(endpoint)?;
        welcomed?;
        Ok([admitted, identity?, images?].into_iter().flatten().min())
    }

    /// Every Proxmox that the cluster uses, its own first.
    fn sites(&self) -> Vec<AtSite> {
        let names = tenancy::sites_of(&self.infra).into_iter();
        names
            .map(|name| self.context.at_site(&self.infra, name.as_deref()))
            .collect()
    }

    /// Fails for a site that does not exist or does not admit the namespace; not for one that is away.
    fn check_sites(&self) -> Result<(), Why> {
        for site in self.sites() {
            if let Some(why) = site
                .connection
                .err()
                .filter(|why| why.reason == Reason::SiteNotFound)
            {
                return Err(why);
            }
            site.tenancy.access()?;
        }
        Ok(())
    }

    /// The finalizer and the credentials stay until the machines are gone and the cleaners are done.
    async fn delete(&mut self) -> Result<(), Halt> {
        if annotation::get(&self.infra.metadata, annotation::CLEANED).is_none() {
            self.hold_secret().await?;
            let machines = self.remaining_machines().await?;
            if !machines.is_empty() {
                // Machines that CAPMOX made need the id to be taken over, even for their deletion.
                self.identify().await?;
                // A full list would hold the machines up.
                Box::pin(self.remove_disks()).await.ok();
                let message = format!(
                    "waiting for the ProxmoxMachines {} to be deleted",
                    list(machines)
                );
                return Err(Why::new(Reason::WaitingForMachines, message).into());
            }
            self.clean().await?;
            self.edit(|edit| edit.annotation(annotation::CLEANED, Some("true")))
                .await?;
        }
        self.release_secret().await?;
        Ok(self
            .edit(|edit| edit.release(keys::finalizer::CLUSTER))
            .await?)
    }

    async fn report(&mut self, waiting: Option<&Why>) -> Result<(), KubernetesError> {
        let at_home = self.site.view(&self.infra);
        let proxmox = self.site.connection.clone().and_then(|connection| {
            let is_insecure = connection.access.trust == Trust::Insecure;
            Ok(cluster::proxmox_notes(
                &at_home,
                &*connection.inventory()?,
                is_insecure,
            ))
        });
        let inventory = self
            .site
            .connection
            .as_ref()
            .ok()
            .and_then(|connection| connection.inventory().ok());
        let report = Report {
            waiting,
            proxmox: Some(proxmox).filter(
                |proxmox| !matches!(proxmox, Err(why) if why.reason == Reason::WaitingForProxmox),
            ),
            volumes: self.volumes.standing.clone(),
            networks: self.networks.clone(),
            was_provisioned: self
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.is_infrastructure_provisioned()),
            machines: &self.context.caches.machines_of(&self.cluster_key),
            inventory: inventory.as_deref(),
            at_home: &at_home.spec,
            is_ending: self
                .cluster
                .as_ref()
                .is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some()),
            images: self.images.status.clone(),
        };
        let status = cluster::status(&self.infra, &report, self.context.clock.now());
        let written = self
            .context
            .report(&*self.infra, self.infra.status.as_ref(), &status)
            .await?;
        if let Some(infra) = written {
            self.infra = infra;
        }
        Ok(())
    }

    async fn edit(
        &mut self,
        change: impl FnOnce(Edit<'_>) -> Edit<'_>,
    ) -> Result<(), KubernetesError> {
        self.infra = self
            .context
            .edit(&self.infra, change(Edit::of(&self.infra.metadata)))
            .await?;
        Ok(())
    }
}

/// Whether every cluster waits for this at some time, so that it is worth no warning.
fn is_routine(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::WaitingForOwner
            | Reason::WaitingForFinalizer
            | Reason::WaitingForProxmox
            | Reason::WaitingForAdmission
            | Reason::WaitingForMachines
            | Reason::WaitingForStaticIPAllocation
            | Reason::Deleting
    )
}
