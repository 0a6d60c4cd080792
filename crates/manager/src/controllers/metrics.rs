//! What the controllers count.

use capve_plan::Key;
use capve_proxmox::{CallReport, ErrorKind};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, String); N];

/// The controllers' metrics. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    reconciles: Family<Labels<2>, Counter>,
    calls: Family<Labels<3>, Counter>,
    orphans: Family<Labels<3>, Gauge>,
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

    pub(super) fn forget_cluster(&self, cluster: &Key) {
        for kind in ORPHAN_KINDS {
            self.orphans.remove(&orphan_labels(cluster, kind));
        }
    }
}

fn orphan_labels(cluster: &Key, kind: &str) -> Labels<3> {
    [
        ("namespace", cluster.namespace.clone()),
        ("cluster", cluster.name.clone()),
        ("kind", kind.into()),
    ]
}
