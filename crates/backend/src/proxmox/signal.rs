//! What a connection tells the controllers.

use std::collections::BTreeSet;

use capve_plan::Key;
use capve_proxmox::Vmid;
use tokio::sync::mpsc;

/// Tells one connection from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(pub u64);

/// Something that a connection has noticed.
#[derive(Debug)]
pub enum Signal {
    /// This credentials Secret has changed.
    Secret(Key),
    /// The connection has begun or ceased to work, or one of its hosts has.
    Health(ConnectionId),
    /// The rows of these guests have changed.
    Rows {
        /// Their installation.
        installation: String,
        /// Their VMIDs.
        changed: BTreeSet<Vmid>,
        /// Whether a host has memory free that it did not have before.
        has_more_room: bool,
    },
    /// A task has ended.
    TaskEnded(Waiter),
    /// What is known of this ProxmoxCluster's workload cluster has changed.
    Workload(Key),
}

/// Who waits for a task.
#[derive(Debug)]
pub enum Waiter {
    /// A ProxmoxMachine.
    Machine(Key),
    /// A ProxmoxCluster.
    Cluster(Key),
}

/// Where connections send their signals.
pub type Signals = mpsc::UnboundedSender<Signal>;
