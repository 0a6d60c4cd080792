//! What the controllers see, for a program that runs none of them.

mod objects;
mod proxmox;

pub use objects::{ClusterObjects, Objects};
pub use proxmox::Proxmox;

pub use super::proxmox::{Destroy, Found, Query, facts};
