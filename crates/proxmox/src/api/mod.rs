//! The calls, grouped as Proxmox groups them. Each file holds its calls' types too.

pub mod access;
pub mod acl;
pub mod agent;
pub mod cluster;
pub mod ha;
pub mod node;
pub mod pools;
pub mod qemu;
pub mod resources;
pub mod storage;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod users;
