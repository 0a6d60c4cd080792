//! Checks of a cluster's failure domains.

use std::collections::{BTreeMap, BTreeSet};

use super::Report;
use crate::{
    net::excerpt,
    v1alpha2::{DEFAULT_ZONE, DomainTemplate, FailureDomain, ProxmoxClusterSpec},
};

/// The failure domains of one site, and their hosts.
#[derive(Default)]
struct Site<'a> {
    domains: BTreeSet<&'a str>,
    domain_of_host: BTreeMap<&'a str, &'a str>,
}

fn site_of<'a>(domain: &'a FailureDomain, spec: &'a ProxmoxClusterSpec) -> Option<&'a str> {
    let site = domain.site_ref.as_ref().or(spec.site_ref.as_ref())?;
    Some(&site.name)
}

pub fn check(spec: &ProxmoxClusterSpec, report: &mut Report<'_>) {
    if spec.failure_domain_per_node == Some(true) && !spec.failure_domains.is_empty() {
        report
            .field("failureDomainPerNode")
            .error("must not be set together with failureDomains");
    }
    let zones: BTreeSet<_> = spec.zone_config.iter().map(|it| it.zone.as_str()).collect();
    let mut sites = BTreeMap::<_, Site<'_>>::new();
    for domain in &spec.failure_domains {
        let site = sites.entry(site_of(domain, spec)).or_default();
        site.domains.insert(&domain.name);
    }
    for (index, domain) in spec.failure_domains.iter().enumerate() {
        let mut report = report.item("failureDomains", index);
        let site = sites.entry(site_of(domain, spec)).or_default();
        if domain
            .site_ref
            .as_ref()
            .is_some_and(|site| site.name.is_empty())
        {
            report.field("siteRef.name").error("is required");
        }
        let shares_site = site.domains.len() > 1;
        if domain.nodes.is_empty() && (domain.site_ref.is_none() || shares_site) {
            report.field("nodes").error(
                "is required, unless the domain has a siteRef and is the only one in that site",
            );
        }
        for (index, host) in domain.nodes.iter().enumerate() {
            if let Some(other) = site.domain_of_host.insert(host.trim(), &domain.name) {
                report.item("nodes", index).error(format_args!(
                    "{} is already in the domain {}",
                    excerpt(host),
                    excerpt(other)
                ));
            }
        }
        if let Some(zone) = domain.zone.as_deref().filter(|zone| *zone != DEFAULT_ZONE)
            && !zones.contains(zone)
        {
            report
                .field("zone")
                .error(format_args!("zoneConfig has no zone {zone}"));
        }
        if let Some(template) = &domain.template {
            check_template(template, &mut report.field("template"));
        }
    }
}

fn check_template(template: &DomainTemplate, report: &mut Report<'_>) {
    let needs_id = template.template_selector.is_none();
    if [
        template.source_node.is_some(),
        template.template_id.is_some(),
    ] != [needs_id; 2]
    {
        report.error("needs sourceNode and templateID, or else templateSelector");
    }
}
