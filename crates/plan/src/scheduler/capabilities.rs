//! The capabilities of a host, which are read only for the machines that depend on them.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, VmConfig};

use super::Source;
use crate::{Cause, Reason, vm};

/// Which parts of [`Capabilities`] to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CapabilityQuery {
    /// The CPU type to look for.
    pub cpu_type: Option<String>,
    /// Whether to read the MTUs.
    pub mtus: bool,
    /// The mappings whose mediated devices to count.
    pub mediated: BTreeSet<String>,
}

/// What a host reported. A capability that it did not report is left out, and stops no machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// The CPU types that the host offers.
    pub cpu_types: BTreeSet<String>,
    /// The path on which the credentials need `Mapping.Use` for the CPU type, and lack it.
    pub denied_cpu_mapping: Option<String>,
    /// The MTU of each interface.
    pub mtus: BTreeMap<String, u16>,
    /// How many more mediated devices the host can give, by mapping and then by type.
    pub free_mediated: BTreeMap<String, BTreeMap<String, u32>>,
}

/// The CPU type that the spec names, and its field. Proxmox has checked a template's own.
fn named_cpu_type(spec: &ProxmoxMachineSpec) -> Option<(&'static str, &str)> {
    let of_image = || spec.image.as_ref()?.cpu_type.as_deref();
    let of_machine = spec.cpu_type.as_deref().map(|kind| ("spec.cpuType", kind));
    of_machine.or_else(|| Some(("spec.image.cpuType", of_image()?)))
}

/// The number, bridge and MTU of each device whose MTU Proxmox checks against its bridge's.
fn with_mtu(config: &VmConfig) -> impl Iterator<Item = (u8, String, u16)> {
    let devices = config.nets().into_iter();
    devices
        .filter(|(_, device)| device.model == "virtio")
        // An MTU of 1 means "the same as the bridge's".
        .filter_map(|(number, device)| {
            Some((number, device.bridge?, device.mtu.filter(|&mtu| mtu > 1)?))
        })
}

impl CapabilityQuery {
    /// The capabilities that must be read for a machine, if any.
    pub(crate) fn of(spec: &ProxmoxMachineSpec, sources: &[Source<'_>]) -> Option<Self> {
        let configs = || sources.iter().map(|source| &source.desired.config);
        let query = Self {
            cpu_type: named_cpu_type(spec).map(|(_, kind)| kind.into()),
            mtus: configs().flat_map(with_mtu).next().is_some(),
            mediated: (configs().flat_map(vm::mapped_devices))
                .filter_map(|name| Some(vm::mediated(&name)?.0.into()))
                .collect(),
        };
        (query != Self::default()).then_some(query)
    }
}

impl Capabilities {
    /// What would keep a VM with this configuration from being configured or started on the host.
    pub(super) fn lacks(
        &self,
        spec: &ProxmoxMachineSpec,
        desired: &VmConfig,
        host: &NodeName,
    ) -> Vec<Cause> {
        let too_large = with_mtu(desired).filter_map(|(number, bridge, mtu)| {
            let max = self.mtus.get(&bridge).filter(|&&max| max < mtu)?;
            let message = format!(
                "spec.network.networkDevices: net{number} has the MTU {mtu}, but bridge {bridge} \
                 on {host} has {max}; set the device's mtu to that or less, or raise the bridge's"
            );
            Some(Cause::new(Reason::InvalidNetwork, message).at("spec.network.networkDevices"))
        });
        let wrong_cpu = self.check_cpu_type(spec, host).err();
        too_large.chain(wrong_cpu).collect()
    }

    fn check_cpu_type(&self, spec: &ProxmoxMachineSpec, host: &NodeName) -> Result<(), Cause> {
        let Some((field, kind)) = named_cpu_type(spec) else {
            return Ok(());
        };
        if let Some(path) = &self.denied_cpu_mapping {
            let message = format!("{field}: {kind} needs Mapping.Use on {path}");
            return Err(Cause::new(Reason::MissingPrivilege, message).at(field));
        }
        if self.cpu_types.is_empty() || self.cpu_types.contains(kind) {
            return Ok(());
        }
        let mut known = self.cpu_types.iter();
        let hint = match known.find(|known| known.to_lowercase().ends_with(&kind.to_lowercase())) {
            Some(similar) => format!("it has {similar}"),
            None => format!("`pvesh get /nodes/{host}/capabilities/qemu/cpu` lists them"),
        };
        let problem = format!("{host} has no CPU type {kind}; {hint}");
        Err(Cause::invalid(field, problem))
    }
}
