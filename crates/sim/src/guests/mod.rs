//! What runs inside the VMs. A guest knows only what its seed and its virtual hardware tell it.

pub(crate) mod agent;
pub(crate) mod boot;
mod cloud_config;
mod external;
mod ignition;
mod iso9660;
mod mime;
mod network;

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::external::{Card, Hardware};

/// How a guest behaves, given a good seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Behaviour {
    /// The guest boots, bootstraps and answers.
    #[default]
    Ok,
    /// cloud-init ends with recoverable errors.
    Degraded,
    /// The bootstrap command fails.
    Failed,
    /// The guest has no guest agent.
    NoAgent,
    /// The guest's agent refuses to run programs and to read files.
    NoExec,
    /// The guest ignores requests to shut down.
    IgnoresShutdown,
    /// The guest does not give back memory, so a memory module cannot be unplugged.
    KeepsMemory,
    /// The guest's kernel has no AHCI driver, so it sees no CD on SATA or on q35's IDE slots.
    NoAhci,
    /// Another program runs the guest on the VM's [`Hardware`]. The guest is silent until that
    /// program calls [`Simulator::report_boot`](crate::Simulator::report_boot).
    External,
}

/// The guest of a running VM, once it has tried its seed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guest {
    /// The guest's VM's id.
    pub vmid: u32,
    /// The guest's VM's incarnation.
    pub serial: u64,
    /// The guest's VM's host.
    pub node: String,
    /// The SMBIOS UUID that the guest was started with.
    pub uuid: String,
    /// How far the guest got.
    pub status: Status,
    /// The system that the guest built from its seed; `None` if the seed was missing or wrong.
    pub system: Option<System>,
}

impl Guest {
    /// The system, if bootstrap has succeeded, so that a Node would join.
    pub fn ready(&self) -> Option<&System> {
        self.system
            .as_ref()
            .filter(|_| matches!(self.status, Status::Done | Status::Degraded(_)))
    }
}

/// How far a guest's bootstrap got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "cause", rename_all = "snake_case")]
pub enum Status {
    /// The bootstrap is under way.
    Running,
    /// The bootstrap succeeded.
    Done,
    /// The bootstrap succeeded, with this warning.
    Degraded(String),
    /// The bootstrap failed, for this cause.
    Failed(String),
}

/// The kind of user-data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// cloud-init's cloud-config.
    CloudConfig,
    /// Ignition 2.x or 3.x.
    Ignition,
    /// A Talos machine config.
    Talos,
}

/// A guest's settings, all taken from its seed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct System {
    /// The kind of the guest's user-data.
    pub format: Format,
    /// The guest's hostname.
    pub hostname: String,
    /// The instance id of its meta-data, or of Ignition's `/etc/proxmox-env`.
    pub instance_id: String,
    /// The provider id from the same place.
    pub provider_id: Option<String>,
    /// The guest's static and leased addresses, in the order of its NICs.
    pub addresses: Vec<IpNet>,
    /// The next hops of the guest's default routes.
    pub gateways: Vec<IpAddr>,
    /// The guest's NICs.
    pub interfaces: Vec<Interface>,
    /// The files that the guest's user-data wrote, by path, after templating. Ignition's units are
    /// under `/etc/systemd/`; a Talos config is `/system/state/config.yaml`. cloud-init also writes
    /// its network-config to `/etc/netplan/50-cloud-init.yaml`.
    pub files: BTreeMap<String, String>,
    /// The `runcmd` lines of a cloud-config.
    pub commands: Vec<String>,
    /// The parts of the guest's vendor-data, decoded. Vendor-data that is not MIME is one part.
    pub vendor_data: Vec<String>,
}

/// A NIC as the guest sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    /// The kernel's name for the NIC.
    pub name: String,
    /// The NIC's MAC address, in lower case.
    pub mac: String,
    /// The NIC's static addresses.
    pub addresses: Vec<IpNet>,
    /// The next hops of the NIC's default routes.
    pub gateways: Vec<IpAddr>,
    /// Whether the NIC asks for an address by DHCP, in either family.
    pub dhcp: bool,
    /// Whether the NIC asks for an IPv4 address.
    pub dhcp4: bool,
    /// Whether the NIC asks for an IPv6 address.
    pub dhcp6: bool,
    /// Whether the NIC takes addresses from router advertisements, which it does by default.
    pub accept_ra: Option<bool>,
    /// The addresses that the NIC got by DHCP and SLAAC.
    pub leased: Vec<IpNet>,
    /// The routers that the NIC learnt from DHCP and SLAAC.
    pub routers: Vec<IpAddr>,
}
