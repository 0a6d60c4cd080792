//! The status of a ProxmoxMachine.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, Initialization};
use crate::schema::{atomic_list, keyed_by, set};

/// What was last observed of a ProxmoxMachine. It is only a report, and is rebuilt if lost.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxMachineStatus {
    /// The machine's conditions. Ready gives the cause of any wait.
    #[schemars(length(max = 32), transform = keyed_by("type"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// How far the first provisioning has come.
    pub initialization: Option<Initialization>,
    /// The host name and addresses that Cluster API copies to the Machine.
    #[schemars(transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<MachineAddress>,
    /// "pending" until the machine is provisioned, then "ready".
    pub vm_status: Option<String>,
    /// Whether the VM runs.
    pub power_state: Option<PowerState>,
    /// True once the VM has been given its bootstrap data.
    pub bootstrap_data_provided: Option<bool>,
    /// The addresses of each network device. The entry "default" repeats those of the zone's pools.
    #[schemars(transform = keyed_by("net"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_addresses: Vec<DeviceAddresses>,
    /// The state of each network device.
    #[schemars(transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<DeviceStatus>,
    /// The Proxmox host that has the VM.
    pub proxmox_node: Option<String>,
    /// The ProxmoxSite that the VM is in.
    pub site: Option<String>,
    /// The failure domain that the VM is in.
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// The Proxmox task that the machine waits for.
    pub task_ref: Option<String>,
    /// When CAPMOX would have retried a failed task. capve does not set it.
    pub retry_after: Option<Time>,
}

/// Whether a VM runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PowerState {
    /// The VM is running.
    Running,
    /// The VM is off.
    Stopped,
    /// The VM is paused or suspended.
    Paused,
    /// The VM's host does not report its state.
    Unknown,
}

/// A name or address of a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MachineAddress {
    /// The type of the name or address.
    #[serde(rename = "type")]
    pub type_: AddressType,
    /// The name or address.
    #[schemars(length(min = 1, max = 256))]
    pub address: String,
}

/// The types of name and address that Cluster API knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AddressType {
    /// The host name.
    Hostname,
    /// An address that is reachable from outside the cluster.
    ExternalIP,
    /// An address that is reachable within the cluster.
    InternalIP,
    /// A DNS name that resolves outside the cluster.
    ExternalDNS,
    /// A DNS name that resolves within the cluster.
    InternalDNS,
}

/// The addresses of one network device, without prefix lengths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceAddresses {
    /// The device's name, or "default".
    pub net: String,
    /// The device's IPv4 addresses.
    #[schemars(transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv4: Vec<String>,
    /// The device's IPv6 addresses.
    #[schemars(transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ipv6: Vec<String>,
}

/// The state of one network device.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    /// Whether the device's link is up.
    pub connected: Option<bool>,
    /// The device's addresses.
    #[schemars(transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_addrs: Vec<String>,
    /// The device's MAC address.
    pub mac_addr: String,
    /// The device's name.
    pub network_name: Option<String>,
}
