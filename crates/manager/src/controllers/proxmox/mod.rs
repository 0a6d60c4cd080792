//! Watching Proxmox, which has no watch API and three workers on each host.
//!
//! All clusters with the same endpoint and credentials share one [`Connection`], so the cost of
//! watching does not grow with the number of machines, and one dead site slows no other.

mod address_book;
mod changes;
mod connection;
mod connections;
pub mod facts;
mod inventory;
mod ledger;
mod memo;
mod occupant;
mod pace;
mod search;
mod secret_watch;
mod slots;
mod tasks;
mod uploads;
mod volumes;

use std::collections::BTreeSet;

pub(super) use address_book::AddressBook;
use capve_plan::Key;
use capve_proxmox::Vmid;
pub(super) use connection::{Connection, ConnectionId};
pub(super) use connections::Connections;
pub(super) use ledger::Ledger;
pub use search::{Destroy, Found, Query};
pub(super) use slots::CloneSlots;
use tokio::sync::mpsc;

/// Something that a connection has noticed.
#[derive(Debug)]
pub(crate) enum Signal {
    /// This credentials Secret has changed.
    Secret(Key),
    /// The connection has begun or ceased to work, or one of its hosts has.
    Health(ConnectionId),
    /// The rows of these guests have changed.
    Rows {
        installation: String,
        changed: BTreeSet<Vmid>,
        has_more_room: bool,
    },
    /// A task has ended.
    TaskEnded(Waiter),
    /// What is known of this ProxmoxCluster's workload cluster has changed.
    Workload(Key),
}

/// Who waits for a task.
#[derive(Debug)]
pub(crate) enum Waiter {
    /// A ProxmoxMachine.
    Machine(Key),
    /// A ProxmoxCluster.
    Cluster(Key),
}

pub(super) type Signals = mpsc::UnboundedSender<Signal>;
