//! The hosts that a machine may use, and what was read of each.

use std::collections::BTreeSet;

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{Error, NodeName, NodeState, Storage, StorageId};

use crate::{Cause, Field, Inventory, Reason, domain, list};

/// What was read of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostInfo {
    /// The bridges and vnets that the credentials may use.
    pub bridges: Vec<String>,
    /// The storages that the credentials may see.
    pub storages: Vec<Storage>,
    /// The ZFS storages among them that reserve a disk's whole size.
    pub thick_zfs: BTreeSet<StorageId>,
    /// The storages on which the credentials may upload and delete an ISO.
    pub seed_rights: BTreeSet<StorageId>,
}

/// The names of the hosts that the machine is limited to, and the field that says so.
pub(crate) fn allowed_hosts<'a>(
    machine: &'a ProxmoxMachineSpec,
    cluster: &'a ProxmoxClusterSpec,
) -> Option<(Field, Vec<&'a str>)> {
    let names = |list: &'a [String]| list.iter().map(|name| name.trim()).collect();
    match (&machine.allowed_nodes[..], &cluster.allowed_nodes[..]) {
        ([], []) => None,
        ([], hosts) => Some((Field::of_cluster("spec.allowedNodes"), names(hosts))),
        (hosts, _) => Some(("spec.allowedNodes".into(), names(hosts))),
    }
}

/// The hosts on which the template of a machine's image may be built.
pub(crate) fn hosts_for_image<'a>(
    machine: &'a ProxmoxMachineSpec,
    cluster: &'a ProxmoxClusterSpec,
    inventory: &'a Inventory,
) -> Vec<&'a str> {
    if let Some((_, hosts)) = allowed_hosts(machine, cluster) {
        return hosts;
    }
    let is_used = |host: &&str| {
        cluster.failure_domains.is_empty() || domain::of_host(cluster, host).is_some()
    };
    let hosts = inventory.hosts().map(NodeName::as_str);
    hosts.filter(is_used).collect()
}

/// The host that `field` names, if it takes new VMs.
pub(crate) fn open_host<'a>(
    field: &Field,
    name: &str,
    cluster: &ProxmoxClusterSpec,
    inventory: &'a Inventory,
) -> Result<&'a NodeName, Cause> {
    let row = inventory.host(name).ok_or_else(|| {
        let hosts = list(inventory.hosts());
        let problem = format!("host {name} does not exist; there are {hosts}");
        Cause::about(Reason::HostNotFound, field.clone(), problem)
    })?;
    let marked_in = |place: &dyn std::fmt::Display| {
        let message = format!("host {name} is marked for maintenance in {place}");
        Cause::new(Reason::HostInMaintenance, message)
    };
    if row.state != NodeState::Online {
        Err(Cause::offline(&row.name))
    } else if row.is_in_maintenance {
        Err(marked_in(&"Proxmox's HA manager"))
    } else if domain::is_in_maintenance(cluster, name) {
        let field = Field::of_cluster("spec.maintenanceNodes");
        Err(marked_in(&field).at(field))
    } else {
        Ok(&row.name)
    }
}

pub(crate) fn host_info<'a>(
    host: &NodeName,
    read: &'a Result<HostInfo, Error>,
) -> Result<&'a HostInfo, Cause> {
    (read.as_ref()).map_err(|error| Cause::call_failed(format_args!("look at host {host}"), error))
}
