//! The PCI devices that a machine takes of its host.
//!
//! A device is named by its mapping, and a mediated one by `<mapping>/<type>`. Records store that name.

use std::collections::BTreeMap;

use capve_proxmox::{NodeName, PropertyString, VmConfig};

use super::Capabilities;
use crate::{Reason, Why, list};

/// How many devices each resource mapping has on each host.
pub type Mappings = BTreeMap<String, BTreeMap<NodeName, u32>>;

/// How many devices of one name a host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// This many, whether or not they are in use.
    Total(u32),
    /// This many besides those of the VMs that run.
    Free(u32),
}

pub(crate) const MOST_DEVICES: usize = 16;

/// The name of each of a VM's mapped devices.
pub(crate) fn mapped_devices(config: &VmConfig) -> Vec<String> {
    let name = |number| {
        let device: PropertyString = config.get(&format!("hostpci{number}"))?.parse().ok()?;
        let mapping = device.get("mapping")?;
        Some(
            device
                .get("mdev")
                .map_or(mapping.into(), |kind| format!("{mapping}/{kind}")),
        )
    };
    (0..MOST_DEVICES).filter_map(name).collect()
}

/// The mapping and the type in the name of a mediated device.
pub(super) fn mediated(name: &str) -> Option<(&str, &str)> {
    name.split_once('/')
}

/// What the host has of these devices. A mediated one that it did not count is left out.
pub(super) fn on_host(
    devices: &[String],
    mappings: &Mappings,
    (host, capabilities): (&NodeName, &Capabilities),
) -> Result<BTreeMap<String, Supply>, Why> {
    let mut supplies = BTreeMap::new();
    for name in devices {
        let Some((mapping, kind)) = mediated(name) else {
            supplies.insert(name.clone(), Supply::Total(cards(name, mappings, host)?));
            continue;
        };
        cards(mapping, mappings, host)?;
        if let Some(kinds) = capabilities.free_mediated.get(mapping) {
            // A card that is full may list no type at all.
            let free = kinds.get(kind).copied().unwrap_or(0);
            supplies.insert(name.clone(), Supply::Free(free));
        }
    }
    Ok(supplies)
}

fn cards(name: &str, mappings: &Mappings, host: &NodeName) -> Result<u32, Why> {
    let message = match mappings.get(name).map(|hosts| (hosts, hosts.get(host))) {
        Some((_, Some(&count))) => return Ok(count),
        Some((hosts, None)) => format!(
            "{host} has no device of the mapping {name}; it is on {}",
            list(hosts.keys())
        ),
        None => format!(
            "spec.pciDevices: the mapping {name} does not exist, or lacks Mapping.Use on \
             /mapping/pci/{name}; there are {}",
            list(mappings.keys())
        ),
    };
    Err(Why::new(Reason::DeviceNotFound, message))
}
