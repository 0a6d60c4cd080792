//! What the controllers count.

use capve_api::v1alpha2::{ProxmoxQuota, ProxmoxQuotaStatus};
use capve_plan::Key;
use capve_plan::quota::Usage;
use capve_proxmox::{CallReport, ErrorKind};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use std::{collections::BTreeMap, sync::Arc};

type Labels<const N: usize> = [(&'static str, String); N];

/// The controllers' metrics. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    calls: Family<Labels<3>, Counter>,
    orphans: Family<Labels<3>, Gauge>,
    machines: Family<Labels<2>, Gauge>,
    quota_used: Family<Labels<3>, Gauge>,
    quota_limits: Family<Labels<3>, Gauge>,
}

/// The kinds of thing that can be an orphan.
const ORPHAN_KINDS: [&str; 2] = ["vm", "seed"];

impl Metrics {
    /// Makes the metrics and adds them to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "controller_runtime_reconcile",
            "Passes of each controller",
            metrics.reconciles.clone(),
        );
        registry.register(
            "capve_proxmox_calls",
            "Requests sent to Proxmox",
            metrics.calls.clone(),
        );
        registry.register(
            "capve_orphans",
            "VMs and seeds that bear a cluster's mark but have no machine",
            metrics.orphans.clone(),
        );
        registry.register(
            "capve_tenant_machines",
            "Machines that have a VM, or are getting one",
            metrics.machines.clone(),
        );
        registry.register(
            "capve_quota_used",
            "What a quota's machines have",
            metrics.quota_used.clone(),
        );
        registry.register(
            "capve_quota_limit",
            "What a quota allows",
            metrics.quota_limits.clone(),
        );
        metrics
    }

    pub(super) fn reconciled(&self, controller: &str, has_failed: bool) {
        let result = if has_failed { "error" } else { "success" };
        self.reconciles
            .get_or_create(&[("controller", controller.into()), ("result", result.into())])
            .inc();
    }

    pub(super) fn called(&self, call: &CallReport) {
        let labels = [
            ("method", call.method.to_string()),
            ("route", call.route.into()),
            ("result", call.error.map_or("ok", ErrorKind::as_str).into()),
        ];
        self.calls.get_or_create(&labels).inc();
    }

    pub(super) fn found_orphans(&self, cluster: &Key, vms: usize, seeds: usize) {
        for (kind, count) in ORPHAN_KINDS.into_iter().zip([vms, seeds]) {
            let count = i64::try_from(count).unwrap_or(i64::MAX);
            self.orphans
                .get_or_create(&orphan_labels(cluster, kind))
                .set(count);
        }
    }

    /// Replaces all figures of tenants. `machines` is by tenant and site.
    pub(super) fn counted_tenants(
        &self,
        machines: &BTreeMap<(String, Option<String>), u64>,
        quotas: &[(Arc<ProxmoxQuota>, ProxmoxQuotaStatus)],
    ) {
        let gauge = |value: u64| i64::try_from(value).unwrap_or(i64::MAX);
        self.machines.clear();
        for ((tenant, site), &count) in machines {
            let labels = [
                ("tenant", escaped(tenant)),
                ("site", site.clone().unwrap_or_default()),
            ];
            self.machines.get_or_create(&labels).set(gauge(count));
        }
        self.quota_used.clear();
        self.quota_limits.clear();
        for (quota, status) in quotas {
            let figures = status
                .used
                .with(quota.spec.limits, |used, limit| (used, limit));
            for (resource, (used, limit)) in Usage::NAMES.into_iter().zip(figures.into_array()) {
                let labels = [
                    ("quota", Key::of(&quota.metadata).name),
                    ("tenant", escaped(quota.spec.tenant.trim())),
                    ("resource", resource.into()),
                ];
                self.quota_used.get_or_create(&labels).set(gauge(used));
                if let Some(limit) = limit {
                    self.quota_limits.get_or_create(&labels).set(gauge(limit));
                }
            }
        }
    }

    pub(super) fn forget_cluster(&self, cluster: &Key) {
        for kind in ORPHAN_KINDS {
            self.orphans.remove(&orphan_labels(cluster, kind));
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

fn orphan_labels(cluster: &Key, kind: &str) -> Labels<3> {
    [
        ("namespace", cluster.namespace.clone()),
        ("cluster", cluster.name.clone()),
        ("kind", kind.into()),
    ]
}
