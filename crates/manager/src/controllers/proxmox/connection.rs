//! One endpoint and credential: its client, its watchers, and the answers that machines share.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_plan::{
    Inventory, Key, Reason, Why,
    credentials::Access,
    placement::{Capabilities, CapabilityQuery, HostFacts, IdSpace, Mappings, TemplateFacts},
    privileges::HomePool,
};
use capve_proxmox::{
    Client, Error, ErrorKind, NodeName, Options, Permissions, Reader, StorageId, TaskFilter,
    TaskSource, Upid, Vmid,
};
use futures::future::join_all;
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    Signals, changes::Changes, facts, inventory::InventoryWatch, memo::Memo, search::Strangers,
    tasks::TaskTracker, uploads::Uploader,
};
use crate::controllers::{Clock, Platform, Settings};

/// Long enough to serve a whole scale-up, short enough that a correction in Proxmox is soon seen.
const FACTS_LIFETIME: Duration = Duration::from_secs(10);
/// Listing a large storage keeps one of its host's three workers busy for seconds.
const CONTENT_LIFETIME: Duration = Duration::from_mins(1);
const TASKS_LIFETIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionId(pub(crate) u64);

pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) access: Access,
    pub(crate) client: Reader,
    pub(crate) changes: Changes,
    pub(crate) tasks: Arc<TaskTracker>,
    /// Limits the machines that are worked on at once.
    pub(crate) passes: Semaphore,
    pub(super) uploader: Uploader,
    pub(crate) strangers: Strangers,
    pub(super) inventory: Arc<InventoryWatch>,
    hosts: Memo<NodeName, Result<HostFacts, Error>>,
    capabilities: Memo<(NodeName, CapabilityQuery), Capabilities>,
    bridges_in_use: Memo<(), BTreeSet<String>>,
    privileges: Memo<String, Result<Permissions, Error>>,
    mappings: Memo<(), Result<Mappings, Error>>,
    templates: Memo<(NodeName, Vmid, bool), Result<TemplateFacts, Error>>,
    next_ids: Memo<(), Result<IdSpace, Error>>,
    home_pool: Memo<(), Result<HomePool, Error>>,
    pub(super) owners: Memo<(Option<NodeName>, StorageId), BTreeSet<Vmid>>,
    uploads: Memo<NodeName, Result<Vec<Upid>, Error>>,
    _watchers: JoinSet<()>,
}

impl Connection {
    pub(crate) fn open(
        id: ConnectionId,
        access: Access,
        settings: &Settings,
        platform: &Platform,
        signals: Signals,
    ) -> Result<Self, Why> {
        let dial = |endpoint, trust| {
            (platform.dialer)(endpoint, trust).map_err(|cause| {
                Why::new(Reason::InvalidCredentials, format!("{endpoint}: {cause}"))
            })
        };
        let mut transport = dial(&access.endpoint, &access.trust)?;
        if !access.fallbacks.is_empty() {
            let others = access
                .fallbacks
                .iter()
                .map(|(endpoint, trust)| dial(endpoint, trust));
            let all = [Ok(transport)]
                .into_iter()
                .chain(others)
                .collect::<Result<_, _>>()?;
            transport = Arc::new(capve_proxmox::Failover::new(all));
        }
        let metrics = platform.metrics.proxmox.clone();
        let options = Options {
            max_in_flight: settings.proxmox_concurrency,
            observer: Some(Arc::new(move |call| metrics.called(call))),
            ..Options::default()
        };
        let (client, changes) =
            Changes::split(Client::new(transport, access.credentials.clone(), options));
        let inventory = Arc::new(InventoryWatch::new(
            id,
            client.clone(),
            access.endpoint.clone(),
            signals.clone(),
        ));
        let (tasks, tracking) = TaskTracker::new(client.clone(), signals, platform.metrics.clone());
        let mut watchers = JoinSet::new();
        watchers.spawn(inventory.clone().poll(settings.inventory_interval));
        watchers.spawn(tracking);
        Ok(Self {
            id,
            access,
            client,
            changes,
            tasks,
            passes: Semaphore::new(
                settings
                    .machine_concurrency
                    .get()
                    .min(Semaphore::MAX_PERMITS),
            ),
            inventory,
            uploader: Uploader::default(),
            strangers: Strangers::default(),
            hosts: Memo::new(FACTS_LIFETIME).keeping_slow(Result::is_ok),
            capabilities: Memo::new(FACTS_LIFETIME),
            bridges_in_use: Memo::new(FACTS_LIFETIME),
            privileges: Memo::new(FACTS_LIFETIME),
            mappings: Memo::new(FACTS_LIFETIME),
            templates: Memo::new(FACTS_LIFETIME),
            next_ids: Memo::new(FACTS_LIFETIME),
            home_pool: Memo::new(FACTS_LIFETIME),
            owners: Memo::new(CONTENT_LIFETIME),
            uploads: Memo::new(TASKS_LIFETIME),
            _watchers: watchers,
        })
    }

    /// The latest inventory, or why Proxmox cannot be used.
    pub(crate) fn inventory(&self) -> Result<Arc<Inventory>, Why> {
        self.inventory.latest()
    }

    /// An inventory that was asked for after this call began.
    pub(crate) async fn fresh_inventory(&self) -> Result<Arc<Inventory>, Why> {
        self.inventory.refresh().await
    }

    pub(crate) async fn host(&self, host: &NodeName) -> Result<HostFacts, Error> {
        let held_on = move |path: String| async move { self.privileges(&path).await };
        let read = facts::host(&self.client, host, held_on);
        self.hosts.get(host.clone(), Box::pin(read)).await
    }

    pub(crate) async fn capabilities(
        &self,
        host: &NodeName,
        query: &CapabilityQuery,
    ) -> Capabilities {
        let read = Box::pin(facts::capabilities(&self.client, host, query));
        // Each start takes a mediated device, so an earlier count would be too high.
        if !query.mediated.is_empty() {
            return read.await;
        }
        self.capabilities
            .get((host.clone(), query.clone()), read)
            .await
    }

    pub(crate) async fn bridges_in_use(&self) -> Result<BTreeSet<String>, Why> {
        let inventory = self.inventory()?;
        let read = facts::bridges_in_use(&self.client, &inventory);
        Ok(self.bridges_in_use.get((), read).await)
    }

    pub(crate) async fn template(
        &self,
        host: &NodeName,
        vmid: Vmid,
        with_snapshots: bool,
    ) -> Result<TemplateFacts, Error> {
        let read = facts::template(&self.client, host, vmid, with_snapshots);
        self.templates
            .get((host.clone(), vmid, with_snapshots), read)
            .await
    }

    pub(super) async fn next_ids(&self) -> Result<IdSpace, Error> {
        let read = async {
            let (next, range) =
                futures::try_join!(self.client.next_id(), self.client.next_id_range())?;
            Ok(IdSpace::Above(next, *range.end()))
        };
        self.next_ids.get((), Box::pin(read)).await
    }

    pub(crate) async fn home_pool(&self) -> Result<HomePool, Why> {
        let read = async { Ok(HomePool::of(&self.client.permissions(None).await?)) };
        let pool = self.home_pool.get((), Box::pin(read)).await;
        pool.map_err(|error| Why::call_failed("ask for the privileges", &error))
    }

    /// Our clones that run, and that no machine which `exists` is known to wait for.
    pub(crate) async fn stray_clones(
        &self,
        exists: impl Fn(&Key) -> bool,
    ) -> Result<Vec<Upid>, Why> {
        let (inventory, mut clones) = (self.inventory()?, Vec::new());
        let hosts = inventory.online_hosts();
        for running in join_all(hosts.map(|host| self.running(host, "qmclone", None))).await {
            match running {
                Ok(running) => clones.extend(running),
                Err(error) if error.kind() == ErrorKind::HostUnreachable => {}
                Err(error) => return Err(Why::call_failed("list the running clones", &error)),
            }
        }
        clones.retain(|upid| {
            upid.user() == self.client.user()
                && !self.tasks.machine_of(upid).is_some_and(|key| exists(&key))
        });
        Ok(clones)
    }

    /// The uploads that run on a host.
    pub(crate) async fn uploads(&self, host: &NodeName) -> Result<Vec<Upid>, Error> {
        self.uploads
            .get(host.clone(), self.running(host, "imgcopy", None))
            .await
    }

    /// The running tasks of one kind that these credentials may see. They may have changed since a
    /// task was begun, so the user is not compared.
    pub(crate) async fn running(
        &self,
        host: &NodeName,
        kind: &str,
        vmid: Option<Vmid>,
    ) -> Result<Vec<Upid>, Error> {
        let filter = TaskFilter {
            source: TaskSource::Active,
            kind: Some(kind.into()),
            vmid,
            limit: Some(u32::from(u16::MAX)),
            ..TaskFilter::default()
        };
        let tasks = self.client.tasks(host, &filter).await?.into_iter();
        Ok(tasks
            .filter(|task| task.state.is_running())
            .map(|task| task.upid)
            .collect())
    }

    pub(crate) async fn mappings(&self) -> Result<Mappings, Error> {
        self.mappings.get((), self.client.pci_mappings()).await
    }

    pub(crate) async fn privileges(&self, path: &str) -> Result<Permissions, Error> {
        self.privileges
            .get(path.into(), self.client.permissions(Some(path)))
            .await
    }

    /// Whether the credentials have this privilege on this path. It is asked afresh, since a list
    /// that they may not see in full would be taken for proof of absence.
    pub(crate) async fn may(&self, path: &str, privilege: &str) -> Result<bool, Why> {
        let held = self.client.permissions(Some(path)).await;
        let held = held.map_err(|error| Why::call_failed("read the privileges", &error))?;
        Ok(held.allows(path, privilege))
    }

    /// Unix seconds on Proxmox's clock, by which its tasks are dated; on ours until it has answered.
    pub(crate) fn now(&self, clock: &Clock) -> i64 {
        self.client
            .server_time()
            .unwrap_or_else(|| clock.now().as_second())
    }
}
