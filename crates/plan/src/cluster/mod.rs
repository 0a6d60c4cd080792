//! Decisions about a ProxmoxCluster: its address pools, its status, and what is left over of it.

pub mod addresses;
pub mod endpoint;
mod leftovers;
mod networks;
mod orphans;
mod phase;
mod pools;
mod status;
pub mod volumes;

use capve_api::v1alpha2::ProxmoxCluster;
pub use leftovers::{Leftover, Leftovers, Thing, Unfreed};
pub use networks::NodeNetworks;
pub use orphans::{Orphan, Residents, Search, Suspicion};
pub use phase::is_over_quota;
pub use pools::{GLOBAL_POOL_KIND, POOL_KIND, Pool, pools, zone_pools};
pub use status::{Report, paused_status, proxmox_notes, status};

use crate::{annotation, mark::ClusterId};

/// The id in the cluster's marks, once it has one. Nothing is made in Proxmox before then.
pub fn id_of(cluster: &ProxmoxCluster) -> Option<ClusterId> {
    annotation::get(&cluster.metadata, annotation::CLUSTER_ID)?
        .parse()
        .ok()
}
