//! One endpoint and credential: its client, its watchers, and the answers that machines share.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_plan::{
    Cause, Inventory, Reason,
    credentials::Access,
    privileges::HomePool,
    scheduler::{Capabilities, CapabilityQuery, HostInfo, IdSpace, Mappings, TemplateInfo},
};
use capve_proxmox::{
    Client, Error, NodeName, Permissions, Reader, StorageId, Upid, VmStatus, Vmid,
};
use capve_runtime::Clock;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    ConnectionId, ConnectionOptions, Signals, changes::Changes, foreign_vms::ForeignVms,
    inventory::InventoryWatch, reads, tasks::TaskTracker, ttl_cache::TtlCache,
};

/// Answers are kept long enough to serve a scale-up, but a fix in Proxmox is still seen soon.
const ANSWER_LIFETIME: Duration = Duration::from_secs(10);
/// Listing a large storage keeps one of its host's three workers busy for seconds.
const CONTENT_LIFETIME: Duration = Duration::from_mins(1);
const TASKS_LIFETIME: Duration = Duration::from_secs(1);

/// The connection that all clusters with the same endpoint and credentials share.
pub struct Connection {
    /// The id in this connection's signals.
    pub id: ConnectionId,
    /// The endpoint and the credentials.
    pub access: Access,
    /// The calls that only read.
    pub client: Reader,
    /// The calls that change Proxmox.
    pub changes: Changes,
    /// The tasks that are being followed.
    pub tasks: Arc<TaskTracker>,
    /// Limits how many machines are reconciled at once.
    pub reconciles: Semaphore,
    pub(super) uploader: Uploader,
    pub(crate) foreign_vms: ForeignVms,
    pub(super) inventory: Arc<InventoryWatch>,
    hosts: TtlCache<NodeName, Result<HostInfo, Error>>,
    capabilities: TtlCache<(NodeName, CapabilityQuery), Capabilities>,
    bridges_in_use: TtlCache<(), BTreeSet<String>>,
    privileges: TtlCache<String, Result<Permissions, Error>>,
    mappings: TtlCache<(), Result<Mappings, Error>>,
    templates: TtlCache<(NodeName, Vmid, bool), Result<TemplateInfo, Error>>,
    next_ids: TtlCache<(), Result<IdSpace, Error>>,
    home_pool: TtlCache<(), Result<HomePool, Error>>,
    pub(super) owners: TtlCache<(Option<NodeName>, StorageId), BTreeSet<Vmid>>,
    pub(super) uploads: TtlCache<NodeName, Result<Vec<Upid>, Error>>,
    _watchers: JoinSet<()>,
}

impl Connection {
    pub(crate) fn open(
        id: ConnectionId,
        access: Access,
        options: &ConnectionOptions,
        signals: Signals,
    ) -> Result<Self, Cause> {
        let dial = |endpoint, trust| {
            (options.dialer)(endpoint, trust).map_err(|detail| {
                Cause::new(Reason::InvalidCredentials, format!("{endpoint}: {detail}"))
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
        let mut client_options = options.client.clone();
        if let Some(instruments) = options.instruments.clone() {
            client_options.observer = Some(Arc::new(move |call| instruments.call_ended(call)));
        }
        let client = Client::new(transport, access.credentials.clone(), client_options);
        let (client, changes) = Changes::split(client);
        let inventory = Arc::new(InventoryWatch::new(
            id,
            client.clone(),
            access.endpoint.clone(),
            signals.clone(),
        ));
        let (tasks, tracking) =
            TaskTracker::new(client.clone(), signals, options.instruments.clone());
        let mut watchers = JoinSet::new();
        if let Some(interval) = options.inventory_interval {
            watchers.spawn(inventory.clone().poll(interval));
        }
        watchers.spawn(tracking);
        Ok(Self {
            id,
            access,
            client,
            changes,
            tasks,
            reconciles: Semaphore::new(options.max_reconciles.min(Semaphore::MAX_PERMITS)),
            inventory,
            uploader: Uploader::default(),
            foreign_vms: ForeignVms::default(),
            hosts: TtlCache::new(ANSWER_LIFETIME).keeping_slow(Result::is_ok),
            capabilities: TtlCache::new(ANSWER_LIFETIME),
            bridges_in_use: TtlCache::new(ANSWER_LIFETIME),
            privileges: TtlCache::new(ANSWER_LIFETIME),
            mappings: TtlCache::new(ANSWER_LIFETIME),
            templates: TtlCache::new(ANSWER_LIFETIME),
            next_ids: TtlCache::new(ANSWER_LIFETIME),
            home_pool: TtlCache::new(ANSWER_LIFETIME),
            owners: TtlCache::new(CONTENT_LIFETIME),
            uploads: TtlCache::new(TASKS_LIFETIME),
            _watchers: watchers,
        })
    }

    /// The latest inventory, or why Proxmox cannot be used.
    pub fn inventory(&self) -> Result<Arc<Inventory>, Cause> {
        self.inventory.latest()
    }

    /// An inventory that was asked for after this call began.
    pub async fn fresh_inventory(&self) -> Result<Arc<Inventory>, Cause> {
        self.inventory.refresh().await
    }

    pub(crate) async fn host(&self, host: &NodeName) -> Result<HostInfo, Error> {
        let held_on = move |path: String| async move { self.privileges(&path).await };
        let read = reads::host(&self.client, host, held_on);
        self.hosts.get(host.clone(), Box::pin(read)).await
    }

    pub(crate) async fn capabilities(
        &self,
        host: &NodeName,
        query: &CapabilityQuery,
    ) -> Capabilities {
        let read = Box::pin(reads::capabilities(&self.client, host, query));
        // Each start takes a mediated device, so an earlier count would be too high.
        if !query.mediated.is_empty() {
            return read.await;
        }
        self.capabilities
            .get((host.clone(), query.clone()), read)
            .await
    }

    pub(crate) async fn bridges_in_use(&self) -> Result<BTreeSet<String>, Cause> {
        let inventory = self.inventory()?;
        let read = reads::bridges_in_use(&self.client, &inventory);
        Ok(self.bridges_in_use.get((), read).await)
    }

    /// A template's configuration, which is read once for many machines.
    pub async fn template(
        &self,
        host: &NodeName,
        vmid: Vmid,
        with_snapshots: bool,
    ) -> Result<TemplateInfo, Error> {
        let read = reads::template(&self.client, host, vmid, with_snapshots);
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

    pub(crate) async fn home_pool(&self) -> Result<HomePool, Cause> {
        let read = async { Ok(HomePool::of(&self.client.permissions(None).await?)) };
        let pool = self.home_pool.get((), Box::pin(read)).await;
        pool.map_err(|error| Cause::call_failed("ask for the privileges", &error))
    }

    pub(crate) async fn power(&self, host: &NodeName, vmid: Vmid) -> Result<VmStatus, Cause> {
        let status = self.client.vm_status(host, vmid).await;
        status
            .map_err(|error| Cause::call_failed(format_args!("ask whether VM {vmid} runs"), &error))
    }

    pub(crate) async fn mappings(&self) -> Result<Mappings, Error> {
        self.mappings.get((), self.client.pci_mappings()).await
    }

    pub(crate) async fn privileges(&self, path: &str) -> Result<Permissions, Error> {
        self.privileges
            .get(path.into(), self.client.permissions(Some(path)))
            .await
    }

    /// Whether the credentials have this privilege on this path. The answer is never cached,
    /// because a list that they cannot see in full would be taken for proof of absence.
    pub async fn may(&self, path: &str, privilege: &str) -> Result<bool, Cause> {
        let held = self.client.permissions(Some(path)).await;
        let held = held.map_err(|error| Cause::call_failed("read the privileges", &error))?;
        Ok(held.allows(path, privilege))
    }

    /// Unix seconds on Proxmox's clock, which dates its tasks. Until Proxmox answers, ours is used.
    pub fn now(&self, clock: &Clock) -> i64 {
        self.client
            .server_time()
            .unwrap_or_else(|| clock.now().as_second())
    }
}

#[derive(Default)]
pub(super) struct Uploader {
    /// This lock is held during an upload for another host. Such an upload blocks a worker while it
    /// runs SSH, and Proxmox drops an upload that has waited five seconds behind others.
    pub(super) relay: tokio::sync::Mutex<()>,
    /// Where the last upload was refused.
    pub(super) refusing: Mutex<BTreeSet<(NodeName, StorageId)>>,
}
