//! Whether a host has what a machine needs, apart from room.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{Error, NodeName, StorageId, VmConfig};

use super::{
    Candidate, Capabilities, HostInfo, HostVerdict, Mappings, Route, Source, devices, host_info,
    route, seed_storage,
};
use crate::{Cause, Reason, domain, list, tenancy::Tenancy, vm, vm::first_disk};

/// The spec and the observations that hosts are filtered by.
pub(crate) struct HostFilter<'a> {
    pub(crate) spec: &'a ProxmoxMachineSpec,
    pub(crate) cluster: &'a ProxmoxClusterSpec,
    pub(crate) hosts: BTreeMap<NodeName, &'a Result<HostInfo, Error>>,
    pub(crate) mappings: &'a Mappings,
    pub(crate) capabilities: BTreeMap<NodeName, &'a Capabilities>,
    /// The bridges that work, though no host lists them.
    pub(crate) unlisted_bridges: BTreeSet<String>,
    pub(crate) tenancy: &'a Tenancy,
}

impl HostFilter<'_> {
    fn info(&self, host: &NodeName) -> Result<&HostInfo, Cause> {
        let read = self.hosts.get(host).ok_or_else(|| Cause::offline(host))?;
        host_info(host, read)
    }

    fn capabilities_of(&self, host: &NodeName) -> Capabilities {
        let read = self.capabilities.get(host).copied();
        read.cloned().unwrap_or_default()
    }

    /// Checks an open host for a clone of this template, and fails with the first thing it lacks.
    pub(crate) fn judge(&self, host: &NodeName, source: &Source<'_>) -> HostVerdict {
        let (spec, info) = (self.spec, self.info(host)?);
        let at_source = self.info(&source.host).ok();
        let capabilities = self.capabilities_of(host);
        let devices = vm::mapped_devices(&source.desired.config);
        let devices_on_host = devices::on_host(&devices, self.mappings, (host, &capabilities))?;
        let mut lacks = self.missing_bridges(&source.desired.config, true, (host, info));
        lacks.extend(capabilities.lacks(spec, &source.desired.config, host));
        if let Some(cause) = lacks.into_iter().next() {
            return Err(cause);
        }

        let route = route::route(spec, source, at_source, (host, info), self.tenancy)?;
        let of_template = || Some(first_disk(source.config)?.volume?.storage());
        let written_to = route.clone_to.clone().or_else(of_template);
        let is_local = |id: &StorageId| at_source.is_some_and(|info| info.is_local(id));
        Ok(Candidate {
            host: host.clone(),
            domain: domain::of_host(self.cluster, host.as_str()).map(Into::into),
            template: (source.host.clone(), source.vmid),
            shared_storage: written_to.filter(|id| !is_local(id)),
            seed_storage: seed_storage(spec, host, info)?.clone(),
            sizes: source.desired.sizes,
            disk_gib: source.desired.disk_gib,
            devices,
            devices_on_host,
            space: route::space(spec, (source, at_source), &route, (host, info))?,
            route,
        })
    }

    /// Everything that the host lacks, where [`Self::judge`] stops at the first. Without the
    /// template, `stand_in` shows what the spec itself needs there.
    pub(crate) fn lacks(
        &self,
        host: &NodeName,
        source: Option<&Source<'_>>,
        stand_in: &Source<'_>,
    ) -> Vec<Cause> {
        let info = match self.info(host) {
            Ok(info) => info,
            Err(cause) => return vec![cause],
        };
        let (spec, here) = (self.spec, (host, info));
        let desired = &source.unwrap_or(stand_in).desired.config;
        let capabilities = self.capabilities_of(host);
        let devices = vm::mapped_devices(desired);
        let others = [
            self.tenancy.check_host(host).err(),
            devices::on_host(&devices, self.mappings, (host, &capabilities)).err(),
            route::route(spec, stand_in, Some(info), here, self.tenancy).err(),
            route::space(spec, (stand_in, None), &Route::default(), here).err(),
            seed_storage(spec, host, info).err(),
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
        (host, info): (&NodeName, &HostInfo),
    ) -> Vec<Cause> {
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
                    if info.bridges.contains(bridge) || self.unlisted_bridges.contains(bridge) =>
                {
                    continue;
                }
                Some(bridge) if info.bridges.is_empty() => {
                    format!("{field}: bridge {bridge} is not on {host}, or lacks SDN.Use")
                }
                Some(bridge) => {
                    let known = list(&info.bridges);
                    format!("{field}: bridge {bridge} is not on {host}; it has {known}")
                }
                None if !is_template_known || index.is_none() => continue,
                None => format!("{field} is needed: the template has no {key}"),
            };
            missing.push(Cause {
                field: index.map(|_| field.as_str().into()),
                ..Cause::new(Reason::BridgeNotFound, message)
            });
        }
        missing
    }
}
