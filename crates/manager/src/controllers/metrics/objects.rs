//! Counts of machines, clusters and orphans. They follow each change, so a scrape walks no cache.

use capve_api::{
    keys,
    v1alpha2::{Condition, ProxmoxCluster, ProxmoxMachine},
};
use capve_plan::{
    Key, Reason, annotation, conditions,
    teardown::{Leftover, Leftovers, Thing},
};
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use strum::{IntoStaticStr, VariantArray};

use super::{
    Activity,
    catalogue::{Catalogue, Labels, gauge_value},
};

/// The label for a reason or a phase that is missing, or that another writer made up.
const UNKNOWN: &str = "Unknown";

#[derive(Debug)]
pub(crate) struct Objects {
    machines: Family<Labels<4>, Gauge>,
    clusters: Family<Labels<4>, Gauge>,
    orphans: Family<Labels<3>, Gauge>,
}

impl Objects {
    pub(super) fn new(catalogue: &mut Catalogue<'_>) -> Self {
        Self {
            machines: catalogue.add("capve_machines", "ProxmoxMachines by state and reason"),
            clusters: catalogue.add("capve_clusters", "ProxmoxClusters by phase and reason"),
            orphans: catalogue.add(
                "capve_orphans",
                "What is left of a cluster in Proxmox that no machine looks after",
            ),
        }
    }

    /// Updates the counts, given the old and the new version of a machine.
    pub(crate) fn machine_changed(&self, versions: [Option<&ProxmoxMachine>; 2]) {
        shift(&self.machines, versions.map(|it| it.map(machine_labels)));
    }

    /// Updates the counts, given the old and the new version of a cluster.
    pub(crate) fn cluster_changed(&self, versions: [Option<&ProxmoxCluster>; 2]) {
        shift(&self.clusters, versions.map(|it| it.map(cluster_labels)));
    }

    pub(crate) fn found_orphans(&self, cluster: &Key, leftovers: &Leftovers) {
        for kind in Thing::KINDS {
            let is_of_kind = |entry: &&Leftover| entry.thing.kind() == kind;
            let count = gauge_value(leftovers.0.iter().filter(is_of_kind).count());
            let labels = orphan_labels(cluster, kind);
            self.orphans.get_or_create(&labels).set(count);
        }
    }

    pub(crate) fn forget_orphans(&self, cluster: &Key) {
        for kind in Thing::KINDS {
            self.orphans.remove(&orphan_labels(cluster, kind));
        }
    }
}

/// Moves one object between series. A series is removed with its last object.
fn shift(counts: &Family<Labels<4>, Gauge>, [from, to]: [Option<Labels<4>>; 2]) {
    if from == to {
        return;
    }
    if let Some(to) = to {
        counts.get_or_create(&to).inc();
    }
    if let Some(from) = from {
        let before = counts.get_or_create(&from).dec();
        if before <= 1 {
            counts.remove(&from);
        }
    }
}

/// A machine's state in one word.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub(super) enum State {
    Waiting,
    Provisioning,
    Blocked,
    Ready,
    Unready,
    Deleting,
    Paused,
}

impl State {
    fn of(machine: &ProxmoxMachine, stored: &[Condition]) -> Self {
        let is_true = |kind| conditions::find(stored, kind).is_some_and(|it| it.status == "True");
        match ready_reason(stored).map(Activity::of_wait) {
            _ if is_true(conditions::PAUSED) => Self::Paused,
            _ if machine.metadata.deletion_timestamp.is_some() => Self::Deleting,
            _ if is_true(conditions::READY) => Self::Ready,
            _ if machine.is_provisioned() => Self::Unready,
            None | Some(Some(Activity::Cluster | Activity::BootstrapData)) => Self::Waiting,
            Some(Some(Activity::Blocked)) => Self::Blocked,
            Some(_) => Self::Provisioning,
        }
    }
}

fn ready_reason(stored: &[Condition]) -> Option<Reason> {
    Reason::from_name(&conditions::find(stored, conditions::READY)?.reason)
}

fn reason_label(stored: &[Condition]) -> (&'static str, String) {
    let reason = ready_reason(stored).map_or(UNKNOWN, Reason::as_str);
    ("reason", reason.into())
}

fn machine_labels(machine: &ProxmoxMachine) -> Labels<4> {
    let stored = (machine.status.as_ref()).map_or(&[][..], |status| &status.conditions);
    let cluster = annotation::label(&machine.metadata, keys::label::CLUSTER_NAME);
    [
        ("namespace", Key::of(&machine.metadata).namespace),
        ("cluster", cluster.unwrap_or_default().into()),
        ("state", State::of(machine, stored).into_str().into()),
        reason_label(stored),
    ]
}

fn cluster_labels(infra: &ProxmoxCluster) -> Labels<4> {
    let (key, status) = (Key::of(&infra.metadata), infra.status.as_ref());
    let phase = status.and_then(|status| status.phase);
    let phase = phase.map_or_else(|| UNKNOWN.into(), |phase| format!("{phase:?}"));
    [
        ("namespace", key.namespace),
        ("cluster", key.name),
        ("phase", phase),
        reason_label(status.map_or(&[][..], |status| &status.conditions)),
    ]
}

fn orphan_labels(cluster: &Key, kind: &str) -> Labels<3> {
    [
        ("namespace", cluster.namespace.clone()),
        ("cluster", cluster.name.clone()),
        ("kind", kind.into()),
    ]
}

#[cfg(test)]
mod tests {
    use prometheus_client::{encoding::text::encode, registry::Registry};
    use serde_json::json;

    use super::*;

    fn machine(reason: &str, is_provisioned: bool) -> ProxmoxMachine {
        let ready = json!({
            "type": "Ready",
            "status": if reason == "Ready" { "True" } else { "False" },
            "reason": reason,
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let object = json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2",
            "kind": "ProxmoxMachine",
            "metadata": { "name": "a", "namespace": "ns", "labels": { keys::label::CLUSTER_NAME: "one" } },
            "spec": { "network": { "networkDevices": [] } },
            "status": { "conditions": [ready], "initialization": { "provisioned": is_provisioned } },
        });
        serde_json::from_value(object).unwrap()
    }

    #[test]
    fn the_state_separates_waits_from_errors_and_an_unknown_reason_is_no_label() {
        for (reason, is_provisioned, expected) in [
            ("WaitingForBootstrapData", false, "waiting"),
            ("WaitingForCloneSlot", false, "provisioning"),
            ("Cloning", false, "provisioning"),
            ("BridgeNotFound", false, "blocked"),
            ("Ready", true, "ready"),
            ("VMStopped", true, "unready"),
        ] {
            let [.., (_, state), (_, shown)] = machine_labels(&machine(reason, is_provisioned));
            assert_eq!((&*state, &*shown), (expected, reason));
        }
        assert_eq!(machine_labels(&machine("Made\"Up", false))[3].1, UNKNOWN);
    }

    #[test]
    fn machines_share_series_and_the_last_one_takes_its_series_along() {
        let mut registry = Registry::default();
        let objects = Objects::new(&mut Catalogue::new(&mut registry));
        let series = || {
            let mut text = String::new();
            encode(&mut text, &registry).unwrap();
            let prefix = r#"capve_machines{namespace="ns",cluster="one","#;
            let lines = text.lines().filter_map(|line| line.strip_prefix(prefix));
            lines.map(String::from).collect::<Vec<_>>()
        };
        let (cloning, ready) = (machine("Cloning", false), machine("Ready", true));
        let twice = |versions| (0..2).for_each(|_| objects.machine_changed(versions));

        twice([None, Some(&cloning)]);
        assert_eq!(series(), [r#"state="provisioning",reason="Cloning"} 2"#]);
        twice([Some(&cloning), Some(&ready)]);
        assert_eq!(series(), [r#"state="ready",reason="Ready"} 2"#]);
        twice([Some(&ready), None]);
        assert_eq!(series(), [""; 0]);
    }
}
