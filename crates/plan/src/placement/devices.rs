//! The PCI devices that a machine takes of its host.

use std::collections::BTreeMap;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, PropertyString, VmConfig};

use crate::{Reason, Why, list};

/// How many devices each resource mapping has on each host.
pub type Mappings = BTreeMap<String, BTreeMap<NodeName, u32>>;

const MOST_DEVICES: usize = 16;

/// The mapping of each device: the spec's, and the template's in the places that it leaves.
pub(crate) fn mapped_devices(spec: &ProxmoxMachineSpec, template: &VmConfig) -> Vec<String> {
    let inherited = (spec.pci_devices.len()..MOST_DEVICES).filter_map(|number| {
        let device: PropertyString = template.get(&format!("hostpci{number}"))?.parse().ok()?;
        device.get("mapping").map(Into::into)
    });
    let own = spec.pci_devices.iter().map(|device| device.mapping.clone());
    own.chain(inherited).collect()
}

/// How many devices the host has of each of these mappings.
pub(super) fn on_host(
    devices: &[String],
    mappings: &Mappings,
    host: &NodeName,
) -> Result<BTreeMap<String, u32>, Why> {
    let count = |name: &String| {
        let message = match mappings.get(name).map(|hosts| (hosts, hosts.get(host))) {
            Some((_, Some(&count))) => return Ok((name.clone(), count)),
            Some((hosts, None)) => {
                format!(
                    "{host} has no device of the mapping {name}; it is on {}",
                    list(hosts.keys())
                )
            }
            None => format!(
                "spec.pciDevices: the mapping {name} does not exist, or lacks Mapping.Use on \
                 /mapping/pci/{name}; there are {}",
                list(mappings.keys())
            ),
        };
        Err(Why::new(Reason::DeviceNotFound, message))
    };
    devices.iter().map(count).collect()
}
