//! The one place that answers the planners' queries.

mod bootstrap;
mod management;
mod pools;
mod proxmox;

pub use bootstrap::invalid_bootstrap;
pub use management::Observer;
pub use pools::pool_info;
