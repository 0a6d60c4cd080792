//! A machine's network devices and routing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    schema::{keyed_by, mtu, rule_priority, vrf_table},
    v1alpha2::{DeviceModel, PoolRef},
};

/// Network devices, addresses and routing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkSpec {
    /// The device net0, which is on vmbr0 if this is unset. Its addresses come from the cluster's
    /// pools, except in a family for which it names a pool.
    pub default: Option<NetworkDevice>,
    /// Further devices, named from net1 upwards without gaps.
    #[schemars(length(max = 31), transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_devices: Vec<AdditionalDevice>,
    /// VRF devices in the guest.
    #[schemars(length(max = 64), transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vrfs: Vec<Vrf>,
}

/// A network device of the VM.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkDevice {
    /// The bridge or SDN VNet to attach to.
    #[schemars(length(min = 1))]
    pub bridge: Option<String>,
    /// The emulated hardware.
    #[serde(default)]
    pub model: DeviceModel,
    /// The MTU on the hypervisor's side: at least 1280, or 1 for the bridge's.
    #[schemars(transform = mtu)]
    pub mtu: Option<u16>,
    /// The VLAN tag.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    /// Name servers, in place of the cluster's.
    #[schemars(length(min = 1, max = 64))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns_servers: Vec<String>,
    /// The pool of the device's IPv4 address.
    pub ipv4_pool_ref: Option<PoolRef>,
    /// The pool of the device's IPv6 address.
    pub ipv6_pool_ref: Option<PoolRef>,
}

/// A network device other than net0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AdditionalDevice {
    /// The device's key in the VM's configuration.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The fields that net0 has too.
    #[serde(flatten)]
    pub device: NetworkDevice,
    /// The device's routes and rules.
    #[serde(flatten)]
    pub routing: Routing,
    /// The MTU in the guest, at least 1280.
    #[schemars(transform = mtu)]
    pub link_mtu: Option<u16>,
}

/// The routes and rules of a device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Routing {
    /// Routes through this device.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// Routing rules.
    #[schemars(length(min = 1, max = 1024))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routing_policy: Vec<RoutingRule>,
}

/// A route in the guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The destination: a CIDR block, one address, or "default".
    pub to: Option<String>,
    /// The gateway's address.
    pub via: Option<String>,
    /// The route's metric. The lowest wins.
    pub metric: Option<u32>,
    /// The routing table, if not the main one or the VRF's.
    pub table: Option<i64>,
}

/// A rule that chooses a routing table. It needs to, from or both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoutingRule {
    /// The destination to match.
    pub to: Option<String>,
    /// The source to match.
    pub from: Option<String>,
    /// The table to use. In a VRF it can only be the VRF's.
    pub table: Option<i64>,
    /// The rule's place in the order of all rules. The lowest comes first.
    #[schemars(transform = rule_priority)]
    pub priority: Option<u32>,
}

/// A VRF device in the guest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Vrf {
    /// The device's name in the guest.
    #[schemars(length(min = 3))]
    pub name: String,
    /// The VRF's routing table.
    #[schemars(transform = vrf_table)]
    pub table: u32,
    /// The network devices in the VRF, by name.
    #[schemars(length(max = 32))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<String>,
    /// The VRF's routes and rules.
    #[serde(flatten)]
    pub routing: Routing,
}
