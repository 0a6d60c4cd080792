//! Metrics of each tenant's usage and quotas.

use std::{collections::BTreeMap, sync::Arc};

use capve_api::v1alpha2::{ProxmoxQuota, ProxmoxQuotaStatus};
use capve_plan::{Key, quota::Usage};
use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::catalogue::{Catalogue, Labels, gauge_value};

#[derive(Debug)]
pub(crate) struct Tenants {
    machines: Family<Labels<2>, Gauge>,
    quota_used: Family<Labels<3>, Gauge>,
    quota_limits: Family<Labels<3>, Gauge>,
}

impl Tenants {
    pub(super) fn new(catalogue: &mut Catalogue<'_>) -> Self {
        Self {
            machines: catalogue.add(
                "capve_tenant_machines",
                "Machines that have a VM, or are getting one",
            ),
            quota_used: catalogue.add("capve_quota_used", "What a quota's machines have"),
            quota_limits: catalogue.add("capve_quota_limit", "What a quota allows"),
        }
    }

    /// Replaces all tenant metrics. The keys of `machines` are a tenant and a site.
    pub(crate) fn counted(
        &self,
        machines: &BTreeMap<(String, Option<String>), u64>,
        quotas: &[(Arc<ProxmoxQuota>, ProxmoxQuotaStatus)],
    ) {
        self.machines.clear();
        for ((tenant, site), &count) in machines {
            let labels = [
                ("tenant", escaped(tenant)),
                ("site", site.clone().unwrap_or_default()),
            ];
            set(&self.machines, &labels, count);
        }

        self.quota_used.clear();
        self.quota_limits.clear();
        for (quota, status) in quotas {
            let limits = quota.spec.limits;
            let figures = status.used.with(limits, |used, limit| (used, limit));
            for (resource, (used, limit)) in Usage::NAMES.into_iter().zip(figures.into_array()) {
                let labels = [
                    ("quota", Key::of(&quota.metadata).name),
                    ("tenant", escaped(quota.spec.tenant.trim())),
                    ("resource", resource.into()),
                ];
                set(&self.quota_used, &labels, used);
                if let Some(limit) = limit {
                    set(&self.quota_limits, &labels, limit);
                }
            }
        }
    }
}

/// An annotation may hold any text, and the encoder writes a label's value as it is.
fn escaped(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

fn set<const N: usize>(
    family: &Family<Labels<N>, Gauge>,
    labels: &Labels<N>,
    value: impl TryInto<i64>,
) {
    family.get_or_create(labels).set(gauge_value(value));
}
