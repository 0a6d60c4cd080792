//! Watching Proxmox, which has no watch API and three workers on each host.
//!
//! All clusters with the same endpoint and credentials share one [`Connection`], so the cost of
//! watching does not grow with the number of machines, and one dead site slows no other.

mod changes;
mod connection;
mod connections;
mod copies;
mod foreign_vms;
mod inventory;
mod occupant;
mod options;
pub mod reads;
mod running;
mod schedule;
mod search;
mod secret_watch;
mod signal;
mod tasks;
mod ttl_cache;
mod uploads;
mod volumes;

pub use changes::Changes;
pub use connection::Connection;
pub use connections::Connections;
pub use options::{ConnectionOptions, Dialer, Instruments, TaskInstrument};
pub use search::{Destroy, Found, SearchScope};
pub use signal::{ConnectionId, Signal, Signals, Waiter};
pub use tasks::TaskTracker;
