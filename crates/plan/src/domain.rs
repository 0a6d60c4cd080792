//! Failure domains: which a cluster has, and what one changes in a machine's spec.

use std::borrow::Cow;

use capve_api::v1alpha2::{
    FailureDomain, FailureDomainStatus, ProxmoxClusterSpec, ProxmoxMachineSpec,
};

use crate::Inventory;

/// The most failure domains that Cluster API accepts.
const MAX_DOMAINS: usize = 100;

pub(crate) fn is_per_host(cluster: &ProxmoxClusterSpec) -> bool {
    cluster.failure_domain_per_node == Some(true)
}

pub(crate) fn declared<'a>(
    cluster: &'a ProxmoxClusterSpec,
    name: &str,
) -> Option<&'a FailureDomain> {
    let mut domains = cluster.failure_domains.iter();
    domains.find(|domain| domain.name == name)
}

/// The hosts of the domain of this name, if there is one.
pub(crate) fn hosts<'a>(cluster: &'a ProxmoxClusterSpec, name: &'a str) -> Option<Vec<&'a str>> {
    if is_per_host(cluster) {
        return Some(vec![name]);
    }
    let hosts = declared(cluster, name)?.nodes.iter();
    Some(hosts.map(|host| host.trim()).collect())
}

/// The name of the domain that a host is in.
pub(crate) fn of_host<'a>(cluster: &'a ProxmoxClusterSpec, host: &'a str) -> Option<&'a str> {
    let mut domains = cluster.failure_domains.iter();
    let found = domains.find(|domain| domain.nodes.iter().any(|name| name.trim() == host));
    let name = found.map(|domain| domain.name.as_str());
    name.or(is_per_host(cluster).then_some(host))
}

/// Whether the cluster's spec marks the host for maintenance.
pub(crate) fn is_in_maintenance(cluster: &ProxmoxClusterSpec, host: &str) -> bool {
    let mut names = cluster.maintenance_nodes.iter();
    names.any(|name| name.trim() == host)
}

/// Every failure domain, or `None` if the list depends on an inventory and there is none.
///
/// The control plane is kept out of a domain whose hosts are all marked for maintenance, since a
/// machine that is sent there would wait, and the rollout with it.
pub fn all(
    cluster: &ProxmoxClusterSpec,
    inventory: Option<&Inventory>,
) -> Option<Vec<FailureDomainStatus>> {
    let is_open = |host: &str| !is_in_maintenance(cluster, host.trim());
    let of_host = |host: &str| FailureDomainStatus {
        name: host.trim().into(),
        control_plane: is_open(host),
    };
    let of_domain = |domain: &FailureDomain| FailureDomainStatus {
        name: domain.name.clone(),
        control_plane: domain.control_plane != Some(false)
            && (domain.site_ref.is_some() || domain.nodes.iter().any(|host| is_open(host))),
    };
    let mut domains: Vec<_> = match &cluster.allowed_nodes[..] {
        _ if !is_per_host(cluster) => cluster.failure_domains.iter().map(of_domain).collect(),
        [] => inventory?.hosts().map(|it| of_host(it.as_str())).collect(),
        allowed => allowed.iter().map(|host| of_host(host)).collect(),
    };
    domains.retain(|domain| !domain.name.is_empty());
    domains.sort_by(|first, second| first.name.cmp(&second.name));
    domains.dedup();
    domains.truncate(MAX_DOMAINS);
    Some(domains)
}

/// A machine's spec with the overrides of the failure domain of this name.
pub fn spec_in<'a>(
    spec: &'a ProxmoxMachineSpec,
    cluster: &ProxmoxClusterSpec,
    name: Option<&str>,
) -> Cow<'a, ProxmoxMachineSpec> {
    let mut spec = Cow::Borrowed(spec);
    let Some(domain) = name.and_then(|name| declared(cluster, name)) else {
        return spec;
    };
    if domain.zone.is_some() {
        spec.to_mut().network.zone.clone_from(&domain.zone);
    }
    if domain.storage.is_some() && spec.is_full_clone() {
        spec.to_mut().storage.clone_from(&domain.storage);
    }
    if domain.bridge.is_some() {
        let mut devices = spec.to_mut().network.network_devices.iter_mut();
        if let Some(first) = devices.find(|device| device.name == "net0") {
            first.bridge.clone_from(&domain.bridge);
        }
    }
    if let Some(template) = &domain.template {
        let spec = spec.to_mut();
        spec.source_node.clone_from(&template.source_node);
        spec.template_selector
            .clone_from(&template.template_selector);
        (spec.template_id, spec.image) = (template.template_id, None);
    }
    spec
}
