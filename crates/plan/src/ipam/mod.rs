//! A cluster's addresses: its pools, its endpoint, its claims, and conflicts between them.

mod claim_names;
pub mod endpoint;
pub mod holders;
mod networks;
mod pool_info;
mod pools;
pub mod unclaimed;

pub(crate) use claim_names::parse_claim_name;
pub use claim_names::{AddressSlot, machine_of_claim};
pub use networks::NodeNetworks;
pub use pool_info::{Gateway, PoolInfo};
pub use pools::{GLOBAL_POOL_KIND, POOL_KIND, Pool, pools, zone_pools};
