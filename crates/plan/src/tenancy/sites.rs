//! Which sites a cluster spans, and what it looks like from one of them.
//!
//! A site is known by its name. `None` is the Proxmox of a cluster's own credentials.

use std::sync::Arc;

use capve_api::v1alpha2::{
    FailureDomain, ProxmoxCluster, ProxmoxClusterSpec, ProxmoxClusterStatus,
};

use super::Tenancy;
use crate::{Inventory, domain, record::Record};

/// The home site, which a cluster's `spec.siteRef` names.
pub fn home(cluster: &ProxmoxClusterSpec) -> Option<&str> {
    Some(&cluster.site_ref.as_ref()?.name)
}

pub(crate) fn site_of_domain<'a>(
    cluster: &'a ProxmoxClusterSpec,
    domain: &'a FailureDomain,
) -> Option<&'a str> {
    let named = domain.site_ref.as_ref().map(|site| site.name.as_str());
    named.or(home(cluster))
}

/// A machine's site: the one in its record, or else its failure domain's. A machine that names no
/// domain stays at the home site if any domain is there.
pub fn site_of_machine<'a>(
    cluster: &'a ProxmoxClusterSpec,
    record: Option<&'a Record>,
    pinned: Option<&str>,
) -> Option<&'a str> {
    if let Some(record) = record {
        return record.site.as_deref().or(home(cluster));
    }
    let pinned = pinned.and_then(|name| domain::declared(cluster, name));
    let is_away = |domain: &&FailureDomain| site_of_domain(cluster, domain) != home(cluster);
    let domain = pinned.or_else(|| cluster.failure_domains.iter().min_by_key(is_away));
    domain.map_or(home(cluster), |domain| site_of_domain(cluster, domain))
}

impl Tenancy {
    /// The cluster with only the hosts and failure domains of this site, and with the site's
    /// defaults filled in.
    pub fn view(
        &self,
        cluster: &Arc<ProxmoxCluster>,
        inventory: Option<&Inventory>,
    ) -> Arc<ProxmoxCluster> {
        let whole = &cluster.spec;
        let mut domains = whole.failure_domains.iter();
        if self.site.is_none() && domains.all(|domain| domain.site_ref.is_none()) {
            return cluster.clone();
        }

        let mut spec = whole.clone();
        spec.failure_domains
            .retain(|domain| site_of_domain(whole, domain) == self.site_name());
        if self.site_name() != home(whole) {
            (spec.allowed_nodes, spec.maintenance_nodes) = (Vec::new(), Vec::new());
        }
        let offered = self.offered_hosts();
        let domains = spec.failure_domains.iter_mut();
        for domain in domains.filter(|domain| domain.nodes.is_empty()) {
            domain.nodes = match inventory.filter(|_| offered.is_empty()) {
                Some(inventory) => inventory.hosts().map(ToString::to_string).collect(),
                None => offered.clone(),
            };
        }
        if spec.failure_domains.is_empty() && spec.allowed_nodes.is_empty() {
            spec.allowed_nodes = offered;
        }
        // Of the status, a machine reads only the images, and the rest grows with the cluster.
        let status = cluster.status.as_ref().map(|status| ProxmoxClusterStatus {
            images: status.images.clone(),
            ..ProxmoxClusterStatus::default()
        });
        Arc::new(ProxmoxCluster {
            metadata: cluster.metadata.clone(),
            spec,
            status,
        })
    }

    /// The site's default hosts, as far as the namespace may use them, or else all that it may.
    fn offered_hosts(&self) -> Vec<String> {
        let access = self.access().ok().flatten();
        let permitted = access.map(|access| &access.nodes[..]).unwrap_or_default();
        let defaults = self.site.iter().flat_map(|site| &site.spec.allowed_nodes);
        let mut hosts: Vec<_> = defaults.cloned().collect();
        hosts.retain(|host| permitted.is_empty() || permitted.contains(host));
        if hosts.is_empty() {
            permitted.into()
        } else {
            hosts
        }
    }
}
