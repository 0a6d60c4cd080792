//! Checks of a cluster's failure domains.

use std::collections::BTreeMap;

use super::Report;
use crate::{
    net::excerpt,
    v1alpha2::{DEFAULT_ZONE, DomainTemplate, FailureDomain, ProxmoxClusterSpec},
};

pub fn check(spec: &ProxmoxClusterSpec, report: &mut Report<'_>) {
    if spec.failure_domain_per_node == Some(true) && !spec.failure_domains.is_empty() {
        report
            .field("failureDomainPerNode")
            .error("must not be set together with failureDomains");
    }
    let mut domain_of_host = BTreeMap::new();
    let site_of =
        |domain: &FailureDomain| domain.site_ref.clone().or_else(|| spec.site_ref.clone());
    for (index, domain) in spec.failure_domains.iter().enumerate() {
        let mut report = report.item("failureDomains", index);
        let site = site_of(domain).map(|site| site.name);
        if domain
            .site_ref
            .as_ref()
            .is_some_and(|site| site.name.is_empty())
        {
            report.field("siteRef.name").error("is required");
        }
        let shares_site = spec
            .failure_domains
            .iter()
            .any(|other| other.name != domain.name && site_of(other) == site_of(domain));
        if domain.nodes.is_empty() && (domain.site_ref.is_none() || shares_site) {
            report.field("nodes").error(
                "is required, unless the domain has a siteRef and is the only one in that site",
            );
        }
        for (index, host) in domain.nodes.iter().enumerate() {
            if let Some(other) = domain_of_host.insert((site.clone(), host.trim()), &domain.name) {
                report.item("nodes", index).error(format_args!(
                    "{} is already in the domain {other}",
                    excerpt(host)
                ));
            }
        }
        if let Some(zone) = domain.zone.as_deref().filter(|zone| *zone != DEFAULT_ZONE)
            && spec.zone_config.iter().all(|known| known.zone != zone)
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
