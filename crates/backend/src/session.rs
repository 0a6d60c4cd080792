//! A connection for a command that runs once.

use std::sync::Arc;

use capve_plan::{Cause, Inventory, Key, Reason, credentials::Access, engine::CallOutcome};
use capve_proxmox::{Reader, Upid};
use tokio::sync::{Mutex, mpsc};

use crate::proxmox::{Connection, ConnectionId, ConnectionOptions, Signal, Waiter};

/// One Proxmox. Its inventory is read on demand, and not in the background.
pub struct Session {
    /// The connection, which is the same kind as a controller's.
    pub connection: Arc<Connection>,
    signals: Mutex<mpsc::UnboundedReceiver<Signal>>,
}

impl Session {
    /// Sets the connection up. No call is made yet.
    pub fn open(access: Access, options: &ConnectionOptions) -> Result<Self, Cause> {
        let (sender, signals) = mpsc::unbounded_channel();
        Ok(Self {
            connection: Connection::open(ConnectionId(0), access, options, sender)?.into(),
            signals: Mutex::new(signals),
        })
    }

    /// The client, which can only read.
    pub fn client(&self) -> &Reader {
        &self.connection.client
    }

    /// The inventory, which is read at the first call, or why Proxmox cannot be used.
    pub async fn inventory(&self) -> Result<Arc<Inventory>, Cause> {
        match self.connection.inventory() {
            Err(cause) if cause.reason == Reason::WaitingForProxmox => {
                self.connection.fresh_inventory().await
            }
            known => known,
        }
    }

    /// Waits for a task that was begun for the Cluster with this key.
    pub async fn outcome(&self, task: &Upid, cluster: &Key) -> CallOutcome {
        let mut signals = self.signals.lock().await;
        loop {
            let waiter = Waiter::Cluster(cluster.clone());
            if let Some(outcome) = self.connection.tasks.outcome(task, waiter) {
                return outcome;
            }
            // The connection holds a sender, so the channel never closes.
            signals.recv().await;
        }
    }
}
