//! The PCI devices that a machine takes of its host.
//!
//! A device is named by its mapping, and a mediated one by `<mapping>/<type>`, as in the record.

use std::collections::BTreeMap;

use capve_proxmox::NodeName;

use super::Capabilities;
use crate::{Cause, Reason, list, vm::mediated};

/// How many devices each resource mapping has on each host.
pub type Mappings = BTreeMap<String, BTreeMap<NodeName, u32>>;

/// How many devices of one name a host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// The host has this many, whether or not they are in use.
    Total(u32),
    /// The host has this many besides those of running VMs.
    Free(u32),
}

/// The host's supply of these devices. A mediated device that it did not count is left out.
pub(super) fn on_host(
    devices: &[String],
    mappings: &Mappings,
    (host, capabilities): (&NodeName, &Capabilities),
) -> Result<BTreeMap<String, Supply>, Cause> {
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

fn cards(name: &str, mappings: &Mappings, host: &NodeName) -> Result<u32, Cause> {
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
    Err(Cause::new(Reason::DeviceNotFound, message).at("spec.pciDevices"))
}
