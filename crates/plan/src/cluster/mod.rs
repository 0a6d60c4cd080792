//! A ProxmoxCluster as a whole: its id, its sites and its status.

mod phase;
mod status;

use std::collections::BTreeSet;

use capve_api::v1alpha2::ProxmoxCluster;
pub use phase::is_over_quota;
pub use status::{Report, paused_status, proxmox_notes, status};

use crate::{
    annotation,
    image::Builds,
    mark::ClusterId,
    tenancy::{home, site_of_domain},
};

/// The id in the cluster's marks, once it has one. Nothing is made in Proxmox before then.
pub fn id_of(cluster: &ProxmoxCluster) -> Option<ClusterId> {
    annotation::get(&cluster.metadata, annotation::CLUSTER_ID)?
        .parse()
        .ok()
}

/// Every site that a cluster names, or has an image at. Its home comes first.
pub fn sites_of(cluster: &ProxmoxCluster) -> Vec<Option<String>> {
    let (spec, builds) = (
        &cluster.spec,
        Builds::of(&cluster.metadata).unwrap_or_default(),
    );
    let named = spec
        .failure_domains
        .iter()
        .filter_map(|domain| site_of_domain(spec, domain));
    let built = builds.0.iter().filter_map(|build| build.site.as_deref());
    let ledger = crate::identity::Generations::of(&cluster.metadata);
    let others: BTreeSet<_> = named
        .chain(built)
        .chain(ledger.sites())
        .map(Some)
        .filter(|&site| site != home(spec))
        .collect();
    [home(spec)]
        .into_iter()
        .chain(others)
        .map(|site| site.map(Into::into))
        .collect()
}
