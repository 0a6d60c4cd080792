//! Garbage collection: finds and removes what a cluster has left in Proxmox.

mod collector;
mod disks;

pub(super) use collector::GarbageCollector;
pub(super) use disks::Disks;
