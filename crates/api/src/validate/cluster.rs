//! Checks of a cluster's spec.

use std::{collections::BTreeMap, net::IpAddr};

use super::{FieldError, Report, domains, guest, is_host_name};
use crate::{
    net::{AddressRange, excerpt, family_name, parse_address},
    v1alpha2::{ApiEndpoint, IpConfig, PoolRef, ProxmoxClusterSpec},
};

/// Returns every error in the spec of a ProxmoxCluster.
///
/// A missing control plane endpoint is no error: the Cluster or the control plane may supply it.
pub fn cluster_spec(spec: &ProxmoxClusterSpec) -> Vec<FieldError> {
    Report::collect("spec", |report| check(spec, report))
}

/// Returns every error in `spec.template.spec` of a ProxmoxClusterTemplate.
pub fn cluster_template_spec(spec: &ProxmoxClusterSpec) -> Vec<FieldError> {
    Report::collect("spec.template.spec", |report| check(spec, report))
}

fn check(spec: &ProxmoxClusterSpec, report: &mut Report<'_>) {
    let endpoint = spec
        .control_plane_endpoint
        .as_ref()
        .filter(|_| spec.external_managed_control_plane != Some(true))
        .and_then(|endpoint| check_endpoint(endpoint, &mut report.field("controlPlaneEndpoint")));

    // An endpoint that was claimed lies in its pool.
    let endpoint = endpoint.filter(|_| spec.control_plane_endpoint_pool_ref.is_none());
    if let Some(pool) = &spec.control_plane_endpoint_pool_ref {
        let mut report = report.field("controlPlaneEndpointPoolRef");
        report.pool_ref(pool);
        if spec.external_managed_control_plane == Some(true) {
            report.error("must not be set together with externalManagedControlPlane");
        }
    }
    let (configs, references) = (
        [&spec.ipv4_config, &spec.ipv6_config],
        [&spec.ipv4_pool_ref, &spec.ipv6_pool_ref],
    );
    let has_pool =
        configs.iter().any(|pool| pool.is_some()) || references.iter().any(|pool| pool.is_some());
    if has_pool && spec.dns_servers.is_empty() {
        report.field("dnsServers").error("is required with a pool");
    }
    check_pools(configs, references, endpoint, report);
    match &spec.site_ref {
        Some(_) if spec.credentials_ref.is_some() => report
            .field("siteRef")
            .error("must not be set together with credentialsRef"),
        Some(site) if site.name.is_empty() => report.field("siteRef.name").error("is required"),
        _ => {}
    }
    domains::check(spec, report);
    guest::check(
        &spec.ssh_authorized_keys,
        spec.vendor_data_ref.as_ref(),
        report,
    );
    guest::check_search_domains(&spec.search_domains, report);
    report.dns_servers(&spec.dns_servers);

    let mut names = BTreeMap::new();
    for (index, zone) in spec.zone_config.iter().enumerate() {
        let mut report = report.item("zoneConfig", index);
        let has_pool = zone.ipv4_config.is_some() || zone.ipv6_config.is_some();
        if has_pool && let Some(other) = names.insert(zone.name_in_pools(), &zone.zone) {
            report.field("zone").error(format_args!(
                "would share its pools' names with the zone {other}; tell them apart by more than case, _ and -"
            ));
        }
        check_pools(
            [&zone.ipv4_config, &zone.ipv6_config],
            [&zone.ipv4_pool_ref, &zone.ipv6_pool_ref],
            endpoint,
            &mut report,
        );
        report.dns_servers(&zone.dns_servers);
    }

    if spec
        .credentials_ref
        .as_ref()
        .is_some_and(|secret| secret.name.is_empty())
    {
        report.field("credentialsRef.name").error("is required");
    }
}

/// Returns the endpoint's address, unless it is given by name.
fn check_endpoint(endpoint: &ApiEndpoint, report: &mut Report<'_>) -> Option<IpAddr> {
    let host = &endpoint.host;
    // The host is not trimmed, unlike other addresses: Cluster API copies it into kubeconfigs.
    let address = host.parse().ok();
    if !host.is_empty() {
        if address.is_none() && !is_host_name(host) {
            report.field("host").error(format_args!(
                "{:?} is not a host name or an IP address; leave out any scheme, port or space",
                excerpt(host)
            ));
        }
        if !endpoint.is_complete() {
            report.field("port").error("is required with host");
        }
    }
    address
}

/// `configs` and `references` each hold IPv4 and then IPv6.
fn check_pools(
    configs: [&Option<IpConfig>; 2],
    references: [&Option<PoolRef>; 2],
    endpoint: Option<IpAddr>,
    report: &mut Report<'_>,
) {
    for ((family, config), reference) in ["ipv4", "ipv6"].into_iter().zip(configs).zip(references) {
        if let Some(pool) = config {
            check_pool(
                pool,
                family == "ipv6",
                endpoint,
                &mut report.field(format_args!("{family}Config")),
            );
        }
        if let Some(pool) = reference {
            let mut report = report.field(format_args!("{family}PoolRef"));
            report.pool_ref(pool);
            if config.is_some() {
                report.error(format_args!("must not be set together with {family}Config"));
            }
        }
    }
}

fn check_pool(pool: &IpConfig, is_ipv6: bool, endpoint: Option<IpAddr>, report: &mut Report<'_>) {
    let family = family_name(is_ipv6);
    if pool.addresses.is_empty() {
        report.field("addresses").error("must not be empty");
    }
    for (index, text) in pool.addresses.iter().enumerate() {
        let mut report = report.item("addresses", index);
        let Some(range) = report.parsed(text.parse::<AddressRange>()) else {
            continue;
        };
        if range.is_ipv6() != is_ipv6 {
            report.error(format_args!("{range} is not {family}"));
        } else if let Some(endpoint) = endpoint.filter(|&endpoint| range.contains(endpoint)) {
            report.error(format_args!(
                "{range} contains the control plane endpoint {endpoint}, which a machine could then be given"
            ));
        }
    }

    let longest = if is_ipv6 { 128 } else { 32 };
    if !(1..=longest).contains(&pool.prefix) {
        report.field("prefix").error(format_args!(
            "{} is not an {family} prefix length (1 to {longest})",
            pool.prefix
        ));
    }

    if let Some(text) = pool.gateway.as_deref().filter(|text| !text.is_empty()) {
        let mut report = report.field("gateway");
        if let Some(gateway) = report.parsed(parse_address(text))
            && gateway.is_ipv6() != is_ipv6
        {
            report.error(format_args!("{gateway} is not {family}"));
        }
    }
}
