//! A machine's network devices and routing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::IntoStaticStr;

use super::DEFAULT_ZONE;
use crate::schema::{
    DEVICE_NAME, ZONE, atomic_list, atomic_map, keyed_by, mtu, rule_priority, set, vrf_table,
};

/// Network devices, addresses and routing. Addresses come from IPAM pools, DHCP or SLAAC.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkSpec {
    /// The entry of the cluster's zoneConfig whose pools this machine uses, if not "default".
    #[schemars(pattern(ZONE))]
    pub zone: Option<String>,
    /// The VM's network devices, named from net0 upwards without gaps.
    #[schemars(length(max = 32), transform = keyed_by("name"))]
    pub network_devices: Vec<NetworkDevice>,
    /// VRF devices in the guest.
    #[schemars(length(max = 64), transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vrfs: Vec<Vrf>,
}

impl NetworkSpec {
    /// The zone whose pools the machine uses.
    pub fn zone(&self) -> &str {
        self.zone.as_deref().unwrap_or(DEFAULT_ZONE)
    }

    /// Makes the first device the default one of each family that has none.
    ///
    /// An explicit `false` is overridden, as existing manifests expect, unless the device has pools
    /// of its own to take addresses from.
    pub fn apply_defaults(&mut self) {
        let devices = &mut self.network_devices;
        let has_ipv4 = devices
            .iter()
            .any(|device| device.default_ipv4 == Some(true));
        let has_ipv6 = devices
            .iter()
            .any(|device| device.default_ipv6 == Some(true));
        let Some(first) = devices.first_mut() else {
            return;
        };
        let may_opt_out = !first.ip_pool_ref.is_empty();
        for (flag, is_taken) in [
            (&mut first.default_ipv4, has_ipv4),
            (&mut first.default_ipv6, has_ipv6),
        ] {
            let opts_out = may_opt_out && *flag == Some(false);
            if !is_taken && !opts_out {
                *flag = Some(true);
            }
        }
    }
}

/// A network device of the VM.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkDevice {
    /// The device's key in the VM's configuration.
    #[serde(default = "first_device_name")]
    #[schemars(pattern(DEVICE_NAME))]
    pub name: String,
    /// The bridge or SDN VNet to attach to.
    #[schemars(length(min = 1))]
    pub bridge: Option<String>,
    /// Take an address from the zone's IPv4 pool, if it has one. At most one device may; if none
    /// does, the first is chosen, unless it says false and has an ipPoolRef.
    #[serde(rename = "defaultIPv4")]
    pub default_ipv4: Option<bool>,
    /// Take an address from the zone's IPv6 pool, if it has one. At most one device may; if none
    /// does, the first is chosen, unless it says false and has an ipPoolRef.
    #[serde(rename = "defaultIPv6")]
    pub default_ipv6: Option<bool>,
    /// The emulated hardware.
    #[serde(default)]
    pub model: DeviceModel,
    /// The MTU on the hypervisor's side: at least 1280, or 1 for the bridge's.
    #[schemars(transform = mtu)]
    pub mtu: Option<u16>,
    /// The VLAN tag.
    #[schemars(range(min = 1, max = 4094))]
    pub vlan: Option<u16>,
    /// The number of packet queues.
    #[schemars(range(min = 1))]
    pub queues: Option<u16>,
    /// Pools of any IPAM provider, each of which adds one address.
    #[schemars(length(max = 64), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_pool_ref: Vec<PoolRef>,
    /// Name servers, in place of the cluster's.
    #[schemars(length(min = 1, max = 64), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns_servers: Vec<String>,
    /// Routes through this device, besides the default route of each pool with a gateway.
    #[schemars(length(min = 1, max = 1024), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// Routing rules. Each needs a table.
    #[schemars(length(min = 1, max = 1024), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routing_policy: Vec<RoutingRule>,
    /// The MTU in the guest, at least 1280.
    #[schemars(transform = mtu)]
    pub link_mtu: Option<u16>,
    /// Whether Proxmox's firewall applies to the device. If unset, the template decides.
    pub firewall: Option<bool>,
    /// Get an IPv4 address by DHCP, in place of one from the zone's pool.
    pub dhcp4: Option<bool>,
    /// Get an IPv6 address by DHCPv6, in place of one from the zone's pool.
    pub dhcp6: Option<bool>,
    /// Form an IPv6 address from router advertisements, in place of one from the zone's pool.
    pub slaac: Option<bool>,
    /// DNS search domains, in place of the cluster's.
    #[schemars(length(max = 32), inner(length(max = 253)), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<String>,
}

impl NetworkDevice {
    /// Whether the guest gets an address of this family by DHCP or SLAAC.
    pub fn is_dynamic(&self, is_ipv6: bool) -> bool {
        if is_ipv6 {
            [self.dhcp6, self.slaac].contains(&Some(true))
        } else {
            self.dhcp4 == Some(true)
        }
    }
}

fn first_device_name() -> String {
    "net0".to_owned()
}

/// The hardware that a network device emulates.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DeviceModel {
    /// Intel E1000.
    E1000,
    /// The paravirtual device.
    #[default]
    Virtio,
    /// Realtek RTL8139.
    Rtl8139,
    /// VMware vmxnet3.
    Vmxnet3,
}

impl DeviceModel {
    /// The name that Proxmox uses.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A pool of an IPAM provider.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = atomic_map)]
pub struct PoolRef {
    /// The pool's API group, if not ipam.cluster.x-k8s.io.
    pub api_group: Option<String>,
    /// The pool's kind, such as InClusterIPPool or GlobalInClusterIPPool.
    pub kind: String,
    /// The pool's name.
    pub name: String,
}

/// A route in the guest.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The destination: a CIDR block, one address, or "default".
    pub to: Option<String>,
    /// The gateway's address.
    pub via: Option<String>,
    /// The route's metric. The lowest wins.
    pub metric: Option<u32>,
    /// The routing table, if not the main one or the VRF's.
    pub table: Option<i64>,
    /// Whether "default" means IPv6. Needed only without via.
    pub is6: Option<bool>,
}

/// A rule that chooses a routing table. It needs to, from or both.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RoutingRule {
    /// The destination to match: a CIDR block, one address, or "all".
    pub to: Option<String>,
    /// The source to match: a CIDR block, one address, or "all".
    pub from: Option<String>,
    /// The table to use. In a VRF it can only be the VRF's.
    pub table: Option<i64>,
    /// The rule's place in the order of all rules. The lowest comes first.
    #[schemars(transform = rule_priority)]
    pub priority: Option<u32>,
    /// Whether "all" means IPv6. Needed only if neither to nor from is an address.
    pub is6: Option<bool>,
}

/// A VRF device in the guest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Vrf {
    /// The device's name in the guest.
    #[schemars(length(min = 3))]
    pub name: String,
    /// The VRF's routing table.
    #[schemars(transform = vrf_table)]
    pub table: u32,
    /// The network devices in the VRF, by name.
    #[schemars(length(max = 32), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<String>,
    /// Routes in the VRF.
    #[schemars(length(min = 1, max = 1024), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
    /// Routing rules that lead to the VRF's table.
    #[schemars(length(min = 1, max = 1024), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routing_policy: Vec<RoutingRule>,
}
