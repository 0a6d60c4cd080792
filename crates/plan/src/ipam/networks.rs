//! Checks a Cluster's pod and service networks against the addresses that its nodes must reach.

use std::{collections::BTreeSet, net::IpAddr};

use capve_api::{
    capi::{Cluster, TypedRef},
    net::{AddressRange, parse_address},
    v1alpha2::{ApiEndpoint, NetworkSpec, ProxmoxCluster, ProxmoxMachine},
};
use ipnet::IpNet;

use super::{Gateway, PoolInfo, endpoint, pools};
use crate::{Cause, Reason, list};

/// The networks of a cluster's nodes.
pub struct NodeNetworks<'a> {
    /// The ProxmoxCluster.
    pub infra: &'a ProxmoxCluster,
    /// The Cluster that owns it.
    pub owner: &'a Cluster,
    /// The networks of the cluster's machines, and of those that it is going to have.
    pub specs: Vec<&'a NetworkSpec>,
    /// The cluster's machines.
    pub machines: Vec<&'a ProxmoxMachine>,
}

impl NodeNetworks<'_> {
    /// Whether nothing of the cluster has been provisioned. A move or a restore drops status, so
    /// what provisioning writes into specs counts too.
    pub fn is_new(&self) -> bool {
        let endpoint = &self.owner.spec.control_plane_endpoint;
        let is_endpoint_copied = endpoint.as_ref().is_some_and(ApiEndpoint::is_complete)
            && *endpoint == self.infra.spec.control_plane_endpoint;
        let has_vm = |machine: &&ProxmoxMachine| machine.spec.provider_id.is_some();
        !(self.infra.is_provisioned()
            || self.owner.is_infrastructure_provisioned()
            || is_endpoint_copied
            || self.machines.iter().any(has_vm))
    }

    /// The pools that the cluster does not create itself, which [`Self::check`] needs read.
    pub fn other_pools(&self) -> Vec<TypedRef> {
        let spec = &self.infra.spec;
        let zones = spec.zone_config.iter();
        let of_zones = zones.flat_map(|zone| [&zone.ipv4_pool_ref, &zone.ipv6_pool_ref]);
        let of_cluster = of_zones.chain([&spec.ipv4_pool_ref, &spec.ipv6_pool_ref]);
        let devices = self.specs.iter().flat_map(|it| &it.network_devices);
        let of_devices = devices.flat_map(|device| &device.ip_pool_ref);
        let mut all = Vec::new();
        for pool in of_cluster.flatten().chain(of_devices) {
            if !all.contains(&pool.typed()) {
                all.push(pool.typed());
            }
        }
        all
    }

    /// Fails with every overlap. A node routes those networks to its own pods and services, and may
    /// take an address in them for a bridge.
    pub fn check(&self, other_pools: &[(TypedRef, PoolInfo)]) -> Result<(), Cause> {
        let Some(networks) = &self.owner.spec.cluster_network else {
            return Ok(());
        };
        let needed = self.needed(other_pools);
        let mut overlaps = Vec::new();
        for (field, blocks) in [("pods", &networks.pods), ("services", &networks.services)] {
            let blocks = blocks.cidr_blocks.iter();
            for block in blocks.filter_map(|text| text.trim().parse::<IpNet>().ok()) {
                let hit = needed.iter().filter(|it| it.overlaps(block));
                let mut names: BTreeSet<_> = hit.map(|it| it.name.as_str()).collect();
                // A DHCP network shows only in the addresses that the machines have got.
                if names.is_empty() && self.reported().any(|address| block.contains(&address)) {
                    names.insert("the addresses of its machines");
                }
                if !names.is_empty() {
                    overlaps.push(format!(
                        "the Cluster's spec.clusterNetwork.{field} has {block}, which overlaps {}",
                        list(names)
                    ));
                }
            }
        }
        if overlaps.is_empty() {
            return Ok(());
        }
        Err(Cause::new(Reason::NetworksOverlap, overlaps.join("; ")))
    }

    fn needed(&self, other_pools: &[(TypedRef, PoolInfo)]) -> Vec<Needed> {
        let (spec, mut all) = (&self.infra.spec, Vec::new());
        for pool in pools(self.infra) {
            let config = pool.config;
            let ranges = config.addresses.iter();
            for range in ranges.filter_map(|text| text.parse::<AddressRange>().ok()) {
                all.push(match IpNet::new(range.first(), config.prefix) {
                    Ok(subnet) if !pool.is_routed() => Needed::subnet(subnet),
                    _ => Needed {
                        name: format!("the nodes' addresses {range}"),
                        first: range.first(),
                        last: range.last(),
                    },
                });
            }
            let gateway = config.gateway.as_deref();
            let gateway = gateway.and_then(|text| parse_address(text).ok());
            all.extend(gateway.map(|it| Needed::address("the gateway", it)));
        }
        for (_, pool) in other_pools {
            all.extend(pool.subnet.map(Needed::subnet));
            if let Gateway::At(gateway) = pool.gateway {
                all.push(Needed::address("the gateway", gateway));
            }
        }

        let devices = self.specs.iter().flat_map(|it| &it.network_devices);
        let servers = (spec.dns_servers.iter())
            .chain(spec.zone_config.iter().flat_map(|zone| &zone.dns_servers))
            .chain(devices.flat_map(|device| &device.dns_servers));
        let servers = servers.filter_map(|text| parse_address(text).ok());
        all.extend(servers.map(|it| Needed::address("the DNS server", it)));
        let endpoint = endpoint::given(self.infra, Some(self.owner));
        let endpoint = endpoint.and_then(|it| it.host.parse().ok());
        all.extend(endpoint.map(|it| Needed::address("the endpoint", it)));
        all
    }

    fn reported(&self) -> impl Iterator<Item = IpAddr> {
        let statuses = self.machines.iter().flat_map(|machine| &machine.status);
        let addresses = statuses.flat_map(|status| &status.addresses);
        addresses.filter_map(|it| it.address.parse().ok())
    }
}

/// Addresses that a node has, or must reach.
struct Needed {
    name: String,
    first: IpAddr,
    last: IpAddr,
}

impl Needed {
    fn address(role: &str, address: IpAddr) -> Self {
        Self {
            name: format!("{role} {address}"),
            first: address,
            last: address,
        }
    }

    fn subnet(subnet: IpNet) -> Self {
        Self {
            name: format!("the nodes' network {}", subnet.trunc()),
            first: subnet.network(),
            last: subnet.broadcast(),
        }
    }

    /// Every IPv4 address sorts before every IPv6 address, so two families never overlap.
    fn overlaps(&self, block: IpNet) -> bool {
        self.first <= block.broadcast() && block.network() <= self.last
    }
}
