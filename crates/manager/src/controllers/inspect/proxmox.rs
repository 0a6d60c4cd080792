//! A connection like a controller's.

use std::sync::Arc;

use capve_plan::{
    Inventory, Key, Reason, Why, cluster::Search, credentials::Access, machine::Outcome,
};
use capve_proxmox::{Reader, Upid};
use tokio::sync::{Mutex, mpsc};

use super::{Found, Query};
use crate::controllers::{
    Metrics, Platform, Settings,
    proxmox::{Connection, ConnectionId, Signal, Waiter},
    runtime::Kubernetes,
};

/// One Proxmox, whose inventory is kept current until this is dropped.
pub struct Proxmox {
    connection: Arc<Connection>,
    kubernetes: Kubernetes,
    signals: Mutex<mpsc::UnboundedReceiver<Signal>>,
}

impl Proxmox {
    /// Begins to connect. `kube` is the management cluster.
    pub fn open(access: Access, kube: &kube::Client) -> Result<Self, Why> {
        let (sender, signals) = mpsc::unbounded_channel();
        let (settings, platform) = (
            Settings::default(),
            Platform::new(kube.clone(), Metrics::default()),
        );
        let connection = Connection::open(ConnectionId(0), access, &settings, &platform, sender)?;
        Ok(Self {
            connection: Arc::new(connection),
            kubernetes: Kubernetes::new(kube.clone()),
            signals: Mutex::new(signals),
        })
    }

    /// Where it is, and who calls.
    pub fn access(&self) -> &Access {
        &self.connection.access
    }

    /// Its client.
    pub fn client(&self) -> &Reader {
        &self.connection.client
    }

    /// The latest inventory, or why Proxmox cannot be used. Waits only for the first answer.
    pub async fn inventory(&self) -> Result<Arc<Inventory>, Why> {
        self.when(|| match self.connection.inventory() {
            Err(why) if why.reason == Reason::WaitingForProxmox => None,
            answer => Some(answer),
        })
        .await
    }

    /// Waits for a task that was begun for the Cluster with this key.
    pub async fn outcome(&self, task: &Upid, cluster: &Key) -> Outcome {
        self.when(|| (self.connection.tasks).outcome(task, Waiter::Cluster(cluster.clone())))
            .await
    }

    /// Searches for a cluster's leftovers.
    pub async fn search(&self, query: Query<'_>) -> Result<Found, Why> {
        self.inventory().await?;
        Found::search(
            self.connection.clone(),
            &self.kubernetes,
            query,
            Search::Thorough,
        )
        .await
    }

    async fn when<T>(&self, look: impl Fn() -> Option<T>) -> T {
        let mut signals = self.signals.lock().await;
        while signals.try_recv().is_ok() {}
        loop {
            match look() {
                Some(found) => return found,
                // The connection holds a sender, so this never ends for want of one.
                None => drop(signals.recv().await),
            }
        }
    }
}
