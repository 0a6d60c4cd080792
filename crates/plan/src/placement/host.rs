//! Whether a host has what a machine needs, room aside.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{Error, NodeName, NodeState, Storage, StorageId, VmConfig, Vmid};

use super::{
    Capabilities, Mappings, Route, Source, Supply, devices, first_disk, route, seed_storage,
};
use crate::{Inventory, Reason, Why, domain, list, record::Sizes};

/// What was read of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFacts {
    /// The bridges and vnets that the credentials may use.
    pub bridges: Vec<String>,
    /// The storages that they may see.
    pub storages: Vec<Storage>,
    /// The ZFS storages among them that reserve a disk's whole size.
    pub thick_zfs: BTreeSet<StorageId>,
    /// The storages to which they may upload an ISO, and from which they may delete it.
    pub seed_rights: BTreeSet<StorageId>,
}

/// A host that is fit for a machine, with all that follows from choosing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Berth {
    /// The host.
    pub host: NodeName,
    /// Its failure domain.
    pub domain: Option<String>,
    /// The host and id of the template.
    pub template: (NodeName, Vmid),
    /// How the template's disks get there.
    pub route: Route,
    /// The shared storage that the clone writes to, whose lock it then takes.
    pub shared_storage: Option<StorageId>,
    /// The storage for the seed.
    pub seed_storage: Storage,
    /// The VM's CPUs and memory.
    pub sizes: Sizes,
    /// The GiB of all its disks.
    pub disk_gib: u64,
    /// The mapping of each of its PCI devices.
    pub devices: Vec<String>,
    /// How many devices the host has of those mappings.
    pub devices_on_host: BTreeMap<String, Supply>,
    /// The bytes that its disks need free on each storage.
    pub space: Vec<(Storage, u64)>,
}

impl Berth {
    pub(crate) fn space_by_id(&self) -> BTreeMap<StorageId, u64> {
        self.space
            .iter()
            .map(|(storage, bytes)| (storage.id.clone(), *bytes))
            .collect()
    }
}

/// An allowed host: fit, or why it is not.
pub type Candidate = Result<Berth, Why>;

/// The names of the hosts that the machine is limited to, and the field that says so.
pub(crate) fn allowed_hosts<'a>(
    machine: &'a ProxmoxMachineSpec,
    cluster: &'a ProxmoxClusterSpec,
) -> Option<(&'static str, Vec<&'a str>)> {
    let names = |list: &'a [String]| list.iter().map(|name| name.trim()).collect();
    match (&machine.allowed_nodes[..], &cluster.allowed_nodes[..]) {
        ([], []) => None,
        ([], hosts) => Some(("the ProxmoxCluster's spec.allowedNodes", names(hosts))),
        (hosts, _) => Some(("spec.allowedNodes", names(hosts))),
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
    inventory
        .hosts()
        .map(NodeName::as_str)
        .filter(is_used)
        .collect()
}

/// The host that `field` names, if it takes new VMs.
pub(crate) fn open_host<'a>(
    field: &str,
    name: &str,
    cluster: &ProxmoxClusterSpec,
    inventory: &'a Inventory,
) -> Result<&'a NodeName, Why> {
    let row = inventory.host(name).ok_or_else(|| {
        let hosts = list(inventory.hosts());
        let message = format!("{field}: host {name} does not exist; there are {hosts}");
        Why::new(Reason::HostNotFound, message)
    })?;
    let marked_in = if row.state != NodeState::Online {
        return Err(Why::offline(&row.name));
    } else if row.is_in_maintenance {
        "Proxmox's HA manager"
    } else if cluster
        .maintenance_nodes
        .iter()
        .any(|host| host.trim() == name)
    {
        "the ProxmoxCluster's spec.maintenanceNodes"
    } else {
        return Ok(&row.name);
    };
    let message = format!("host {name} is marked for maintenance in {marked_in}");
    Err(Why::new(Reason::HostInMaintenance, message))
}

pub(crate) fn looked_at<'a>(
    host: &NodeName,
    read: &'a Result<HostFacts, Error>,
) -> Result<&'a HostFacts, Why> {
    (read.as_ref()).map_err(|error| Why::call_failed(format_args!("look at host {host}"), error))
}

/// What hosts are judged by.
pub(crate) struct Survey<'a> {
    pub(crate) spec: &'a ProxmoxMachineSpec,
    pub(crate) cluster: &'a ProxmoxClusterSpec,
    pub(crate) hosts: &'a BTreeMap<NodeName, Result<HostFacts, Error>>,
    pub(crate) mappings: &'a Mappings,
    pub(crate) capabilities: &'a BTreeMap<NodeName, Capabilities>,
    /// The bridges that work, though no host lists them.
    pub(crate) unlisted_bridges: &'a BTreeSet<String>,
    pub(crate) tenancy: &'a crate::tenancy::Tenancy,
}

impl Survey<'_> {
    /// Judges an open host for a clone of this template.
    pub(crate) fn judge(&self, host: &NodeName, source: &Source<'_>) -> Candidate {
        let spec = self.spec;
        let facts = looked_at(
            host,
            self.hosts.get(host).ok_or_else(|| Why::offline(host))?,
        )?;
        let at_source = self
            .hosts
            .get(&source.host)
            .and_then(|facts| facts.as_ref().ok());
        let capabilities = self.capabilities.get(host).cloned().unwrap_or_default();
        let devices = devices::mapped_devices(&source.desired);
        let devices_on_host = devices::on_host(&devices, self.mappings, (host, &capabilities))?;
        let mut lacks = self.missing_bridges(&source.desired, true, (host, facts));
        lacks.extend(capabilities.lacks(spec, &source.desired, host));
        if let Some(why) = lacks.into_iter().next() {
            return Err(why);
        }
        let route = route::route(spec, source, at_source, (host, facts), self.tenancy)?;
        let of_template = || Some(first_disk(source.config)?.volume?.storage());
        let is_local = |id: &StorageId| at_source.is_some_and(|facts| facts.is_local(id));
        Ok(Berth {
            host: host.clone(),
            domain: domain::of_host(self.cluster, host.as_str()).map(Into::into),
            template: (source.host.clone(), source.vmid),
            shared_storage: route
                .clone_to
                .clone()
                .or_else(of_template)
                .filter(|id| !is_local(id)),
            seed_storage: seed_storage(spec, host, facts)?.clone(),
            sizes: Sizes::wanted(spec, source.config),
            disk_gib: route::disk_gib(spec, source.config),
            devices,
            devices_on_host,
            space: route::space(spec, (source, at_source), &route, (host, facts))?,
            route,
        })
    }

    /// All that [`Self::judge`] would find, one after the other. Without the template, `stand_in`
    /// shows what the spec itself lacks there.
    pub(crate) fn lacks(
        &self,
        host: &NodeName,
        source: Option<&Source<'_>>,
        stand_in: &Source<'_>,
    ) -> Vec<Why> {
        let read = self.hosts.get(host).ok_or_else(|| Why::offline(host));
        let facts = match read.and_then(|read| looked_at(host, read)) {
            Ok(facts) => facts,
            Err(why) => return vec![why],
        };
        let (spec, here) = (self.spec, (host, facts));
        let desired = &source.unwrap_or(stand_in).desired;
        let capabilities = self.capabilities.get(host).cloned().unwrap_or_default();
        let devices = devices::mapped_devices(desired);
        let others = [
            self.tenancy.check_host(host).err(),
            devices::on_host(&devices, self.mappings, (host, &capabilities)).err(),
            route::route(spec, stand_in, Some(facts), here, self.tenancy).err(),
            route::space(spec, (stand_in, None), &Route::default(), here).err(),
            seed_storage(spec, host, facts).err(),
        ];
        let mut lacks = self.missing_bridges(desired, source.is_some(), here);
        lacks.extend(capabilities.lacks(spec, desired, host));
        lacks.extend(others.into_iter().flatten());
        lacks
    }

    /// Checks the bridge of each of the VM's devices, the template's further ones included.
    fn missing_bridges(
        &self,
        desired: &VmConfig,
        is_template_known: bool,
        (host, facts): (&NodeName, &HostFacts),
    ) -> Vec<Why> {
        let named = &self.spec.network.network_devices;
        let mut missing = Vec::new();
        for (number, device) in desired.nets() {
            let key = format!("net{number}");
            let index = named.iter().position(|device| device.name == key);
            let field = match index {
                Some(index) => format!("spec.network.networkDevices[{index}].bridge"),
                None => format!("the template's {key}"),
            };
            let message = match &device.bridge {
                Some(bridge)
                    if facts.bridges.contains(bridge) || self.unlisted_bridges.contains(bridge) =>
                {
                    continue;
                }
                Some(bridge) if facts.bridges.is_empty() => {
                    format!("{field}: bridge {bridge} is not on {host}, or lacks SDN.Use")
                }
                Some(bridge) => {
                    let known = list(&facts.bridges);
                    format!("{field}: bridge {bridge} is not on {host}; it has {known}")
                }
                None if !is_template_known || index.is_none() => continue,
                None => format!("{field} is needed: the template has no {key}"),
            };
            missing.push(Why::new(Reason::BridgeNotFound, message));
        }
        missing
    }
}
