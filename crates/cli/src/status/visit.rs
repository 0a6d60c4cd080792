//! Reads the live state of a cluster's machines at one Proxmox, and groups them by host.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capve_api::v1alpha2::{PowerState, ProxmoxCluster, ProxmoxMachine, SiteNode};
use capve_backend::{ClusterObjects, Session};
use capve_plan::{Cause, Inventory, Reason, site};
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;

use super::{
    machine::{self, record},
    model::{Gauge, Host, Machine, Site},
    tasks,
};
use crate::connect::SiteCredentials;

/// How long a Proxmox that does not respond may delay the report.
const TIMEOUT: Duration = Duration::from_secs(10);

/// With these reasons, the VM at a machine's VMID may belong to someone else.
const UNSURE_OF_VM: [Reason; 3] = [
    Reason::VMNotFound,
    Reason::OwnershipUnsure,
    Reason::WrongInstallation,
];

/// A cluster's machines at one Proxmox, and the session through which to read them.
pub(super) struct Visit {
    pub(super) credentials: SiteCredentials,
    pub(super) proxmox: Result<Arc<Session>, Cause>,
    pub(super) machines: Vec<Arc<ProxmoxMachine>>,
}

impl Visit {
    pub(super) async fn site(&self, cluster: &ClusterObjects, now: Timestamp) -> Site {
        let describe = |object: &Arc<ProxmoxMachine>| {
            let record = record(object);
            let host = machine::host(object, record.as_ref());
            (host, machine::describe(object, record.as_ref(), now))
        };
        let mut machines: Vec<_> = self.machines.iter().map(describe).collect();
        let observed = timeout(TIMEOUT, self.observe(&cluster.infra, &mut machines)).await;
        let inventory = observed.unwrap_or_else(|_| {
            let message = format!("Proxmox has not answered within {} s", TIMEOUT.as_secs());
            Err(Cause::new(Reason::ProxmoxUnreachable, message))
        });

        let tenancy = &self.credentials.tenancy;
        let reported = tenancy.site.as_ref().and_then(|site| site.status.as_ref());
        let nodes = match &inventory {
            Ok(inventory) => site::hosts(inventory),
            Err(_) => reported.map_or(Vec::new(), |status| status.nodes.clone()),
        };
        let view = tenancy.view(&cluster.infra, inventory.as_deref().ok());
        let in_domains = view.spec.failure_domains.iter().flat_map(|it| &it.nodes);
        let allowed: Vec<_> = view.spec.allowed_nodes.iter().chain(in_domains).collect();
        let mut hosts: BTreeMap<_, _> = (nodes.iter())
            .filter(|node| {
                allowed.is_empty() || allowed.iter().any(|name| name.trim() == node.name)
            })
            .map(|node| (node.name.clone(), host(&node.name, &nodes)))
            .collect();

        let mut unplaced = Vec::new();
        for (name, machine) in machines {
            let Some(name) = name else {
                unplaced.push(machine);
                continue;
            };
            let entry = hosts.entry(name).or_insert_with_key(|it| host(it, &nodes));
            entry.machines.push(machine);
        }
        Site {
            name: self.credentials.site_name.clone(),
            url: (self.credentials.access.as_ref().ok()).map(|access| access.endpoint.to_string()),
            unavailable: inventory.err().map(Into::into),
            hosts: hosts.into_values().collect(),
            unplaced,
        }
    }

    /// Updates each machine's failed task, power state and host from Proxmox.
    async fn observe(
        &self,
        infra: &ProxmoxCluster,
        machines: &mut [(Option<String>, Machine)],
    ) -> Result<Arc<Inventory>, Cause> {
        let proxmox = self.proxmox.clone()?;
        let inventory = proxmox.inventory().await?;

        let pairs = self.machines.iter().zip(machines);
        let reads = pairs.map(async |(object, (host, machine))| {
            machine.failed_task = tasks::failure_of(proxmox.client(), infra, object, machine).await;
            if record(object).is_none_or(|record| record.installation == inventory.installation) {
                locate(&proxmox, &inventory, host, machine).await;
            }
        });
        join_all(reads).await;
        Ok(inventory.clone())
    }
}

/// Proxmox's list lags, so the VM's status is read where the list and the manager disagree.
async fn locate(
    proxmox: &Session,
    inventory: &Inventory,
    host: &mut Option<String>,
    machine: &mut Machine,
) -> Option<()> {
    let is_unsure = Reason::from_name(&machine.step).is_some_and(|it| UNSURE_OF_VM.contains(&it));
    let vmid = i64::from(machine.vmid?).try_into().ok()?;
    let row = inventory.vm(vmid).filter(|_| !is_unsure)?;
    inventory.reachable(&row.node).ok()?;
    if row.name.as_ref().is_some_and(|name| *name != machine.name) {
        return None;
    }
    let is_settled =
        machine.power_state == Some(power(row.power)) && host.as_deref() == Some(row.node.as_str());
    if !is_settled {
        let status = proxmox.client().vm_status(&row.node, row.vmid).await.ok()?;
        machine.power_state = Some(match status.qemu_state.as_deref() {
            Some("paused" | "suspended") => PowerState::Paused,
            _ => power(status.power),
        });
        // A clone may be made on its template's host, and moved afterwards.
        if machine.provisioned_in_seconds.is_some() {
            *host = Some(row.node.to_string());
        }
    }
    Some(())
}

fn power(state: capve_proxmox::PowerState) -> PowerState {
    match state {
        capve_proxmox::PowerState::Running => PowerState::Running,
        capve_proxmox::PowerState::Stopped => PowerState::Stopped,
        capve_proxmox::PowerState::Unknown => PowerState::Unknown,
    }
}

fn host(name: &str, nodes: &[SiteNode]) -> Host {
    let node = nodes.iter().find(|node| node.name == name);
    let vcpus = |node: &SiteNode| {
        let (used, total) = (node.allocated_cpus, node.cpus?.into());
        Some(Gauge { used, total })
    };
    let memory = |node: &SiteNode| {
        let total = node.memory_mib?;
        let used = total.saturating_sub(node.free_memory_mib?);
        Some(Gauge { used, total })
    };
    Host {
        name: name.into(),
        health: node.map(|node| node.health),
        vcpus: node.and_then(vcpus),
        memory_mib: node.and_then(memory),
        machines: Vec::new(),
    }
}
