//! A ProxmoxCluster as a whole: its id, its sites and its status.

mod phase;
mod status;

use std::collections::BTreeSet;

use capve_api::v1alpha2::ProxmoxCluster;
pub use phase::is_over_quota;
pub use status::{Report, paused_status, proxmox_notes, status};

use crate::{
    annotation,
    identity::Generations,
    image::Builds,
    mark::ClusterId,
    tenancy::{home, site_of_domain},
};

/// The id in the cluster's marks, once it has one. Nothing is created in Proxmox before then.
pub fn id_of(cluster: &ProxmoxCluster) -> Option<ClusterId> {
    let id = annotation::get(&cluster.metadata, annotation::CLUSTER_ID)?;
    id.parse().ok()
}

/// Every site that a cluster names, or has an image or an identity at. The home site comes first.
pub fn sites_of(cluster: &ProxmoxCluster) -> Vec<Option<String>> {
    let spec = &cluster.spec;
    let builds = Builds::of(&cluster.metadata).unwrap_or_default();
    let generations = Generations::of(&cluster.metadata);

    let domains = spec.failure_domains.iter();
    let named = domains.filter_map(|domain| site_of_domain(spec, domain));
    let built = builds.0.iter().filter_map(|build| build.site.as_deref());
    let mut others: BTreeSet<_> = named.chain(built).map(Some).collect();
    others.extend(generations.sites().map(Some));
    others.remove(&home(spec));
    let sites = [home(spec)].into_iter().chain(others);
    sites.map(|site| site.map(Into::into)).collect()
}
