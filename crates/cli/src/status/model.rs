//! The result of `capve status`. The fields are those of its JSON.

use capve_api::v1alpha2::{Amounts, NodeHealth, Phase, PowerState};
use capve_plan::Cause;
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) clusters: Vec<Cluster>,
    /// The machines whose ProxmoxCluster is not found.
    pub(super) machines_without_cluster: Vec<Machine>,
    /// The namespaces that were covered, for the message of an empty report.
    #[serde(skip)]
    pub(super) place: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cluster {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) phase: Option<Phase>,
    pub(super) paused: bool,
    pub(super) endpoint: Option<String>,
    /// Why the ProxmoxCluster is not ready.
    pub(super) waits_for: Option<Explanation>,
    pub(super) sites: Vec<Site>,
    pub(super) quotas: Vec<Quota>,
    /// Why the cluster's quotas are not known.
    pub(super) quotas_unavailable: Option<Explanation>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Explanation {
    pub(super) reason: String,
    pub(super) message: String,
}

impl From<Cause> for Explanation {
    fn from(cause: Cause) -> Self {
        Self {
            reason: cause.reason.to_string(),
            message: cause.message,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Site {
    /// The ProxmoxSite, if there is one.
    pub(super) name: Option<String>,
    pub(super) url: Option<String>,
    /// Why Proxmox could not be read. The other fields then hold what the manager last reported.
    pub(super) unavailable: Option<Explanation>,
    pub(super) hosts: Vec<Host>,
    /// The machines that have no host yet.
    pub(super) unplaced: Vec<Machine>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) health: Option<NodeHealth>,
    /// The vCPUs allocated to all guests of the host, not only to this cluster's.
    pub(super) vcpus: Option<Gauge>,
    #[serde(rename = "memoryMiB")]
    pub(super) memory_mib: Option<Gauge>,
    pub(super) machines: Vec<Machine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(super) struct Gauge {
    pub(super) used: u64,
    pub(super) total: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Machine {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) vmid: Option<u32>,
    pub(super) addresses: Vec<String>,
    pub(super) power_state: Option<PowerState>,
    pub(super) ready: bool,
    /// The reason of the most relevant condition.
    pub(super) step: String,
    pub(super) waits_for: Option<String>,
    /// How long the machine has been provisioning, deleting, or in its present failure.
    pub(super) elapsed_seconds: Option<i64>,
    /// How long provisioning took.
    pub(super) provisioned_in_seconds: Option<i64>,
    pub(super) failed_task: Option<FailedTask>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct FailedTask {
    pub(super) upid: String,
    /// The last lines of the task's log.
    pub(super) log: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct Quota {
    pub(super) name: String,
    pub(super) site: Option<String>,
    pub(super) limits: Amounts<Option<u64>>,
    pub(super) used: Amounts<u64>,
    pub(super) reserved: Amounts<u64>,
}

impl Site {
    pub(super) fn machines(&self) -> impl Iterator<Item = &Machine> {
        let placed = self.hosts.iter().flat_map(|host| &host.machines);
        placed.chain(&self.unplaced)
    }
}

impl Report {
    /// A copy without the elapsed times, so that `--watch` can tell whether anything changed.
    pub(super) fn without_elapsed(&self) -> Self {
        let mut report = self.clone();
        let sites = report.clusters.iter_mut().flat_map(|it| &mut it.sites);
        let machines = sites.flat_map(|site| {
            let placed = site.hosts.iter_mut().flat_map(|host| &mut host.machines);
            placed.chain(&mut site.unplaced)
        });
        for machine in machines.chain(&mut report.machines_without_cluster) {
            machine.elapsed_seconds = None;
        }
        report
    }
}
