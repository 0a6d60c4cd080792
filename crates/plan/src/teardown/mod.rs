//! What a cluster leaves in Proxmox when its machines go, and which of it capve may remove.

mod leftovers;
mod orphans;
pub mod volumes;

pub use leftovers::{Leftover, Leftovers, Thing, Unfreed};
pub use orphans::{KnownMachines, Orphan, Search, Suspicion};
