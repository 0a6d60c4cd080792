//! The in-cluster address pools that a ProxmoxCluster's spec describes, under CAPMOX's names.

use std::{collections::BTreeMap, net::IpAddr};

use capve_api::{
    capi::{IPAM_GROUP, InClusterIPPool, InClusterIPPoolSpec},
    keys,
    net::{AddressRange, parse_address},
    v1alpha2::{DEFAULT_ZONE, IpConfig, PoolRef, ProxmoxCluster},
};
use ipnet::IpNet;

use crate::{
    Key, annotation,
    ownership::{Owned, controller, proven},
};

/// The kind of a cluster's own pools.
pub const POOL_KIND: &str = "InClusterIPPool";
/// The kind of a pool that has no namespace.
pub const GLOBAL_POOL_KIND: &str = "GlobalInClusterIPPool";
/// Neighbours keep a MAC address in their caches for a while after its VM is gone.
const REUSE_GRACE_SECONDS: u32 = 60;

/// The pool for one IP family of one zone.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool<'a> {
    /// The pool object's name.
    pub name: String,
    /// The pool's zone.
    pub zone: &'a str,
    /// Whether the pool has IPv6 addresses.
    pub is_ipv6: bool,
    /// The pool's part of the ProxmoxCluster's spec.
    pub config: &'a IpConfig,
}

/// Every pool, IPv4 before IPv6 in each zone. An entry of `zoneConfig` named `default` takes the
/// place of the top-level fields.
pub fn pools(cluster: &ProxmoxCluster) -> Vec<Pool<'_>> {
    let (name, spec) = (Key::of(&cluster.metadata).name, &cluster.spec);
    let mut zones = Vec::new();
    if spec.zone_config.iter().all(|it| it.zone != DEFAULT_ZONE) {
        let configs = [&spec.ipv4_config, &spec.ipv6_config];
        zones.push((name.clone(), DEFAULT_ZONE, configs));
    }
    for zone in &spec.zone_config {
        let prefix = format!("{name}-{}", zone.name_in_pools());
        zones.push((prefix, &zone.zone, [&zone.ipv4_config, &zone.ipv6_config]));
    }

    let mut pools = Vec::new();
    for (prefix, zone, configs) in zones {
        let first = pools.len();
        for config in configs.into_iter().flatten() {
            let range = config.addresses.first().and_then(|text| parse_range(text));
            let is_ipv6 = range.is_some_and(|range| range.is_ipv6());
            let name = format!("{prefix}-{}-icip", if is_ipv6 { "v6" } else { "v4" });
            pools.push(Pool {
                name,
                zone,
                is_ipv6,
                config,
            });
        }
        pools[first..].sort_by_key(|pool| pool.is_ipv6);
    }
    pools
}

fn parse_range(text: &str) -> Option<AddressRange> {
    text.parse().ok()
}

/// The pools that a zone's machines take addresses from, the cluster's own or not, each with
/// whether it is IPv6. IPv4 comes first.
pub fn zone_pools(cluster: &ProxmoxCluster, zone: &str) -> Vec<(bool, PoolRef)> {
    let spec = &cluster.spec;
    let references = match spec.zone_config.iter().find(|known| known.zone == zone) {
        Some(zone) => [&zone.ipv4_pool_ref, &zone.ipv6_pool_ref],
        None if zone == DEFAULT_ZONE => [&spec.ipv4_pool_ref, &spec.ipv6_pool_ref],
        None => return Vec::new(),
    };
    let existing = [false, true].into_iter().zip(references);
    let existing = existing.filter_map(|(is_ipv6, pool)| Some((is_ipv6, pool.clone()?)));
    let own = pools(cluster).into_iter().filter(|pool| pool.zone == zone);
    let own = own.map(|pool| {
        let reference = PoolRef {
            api_group: Some(IPAM_GROUP.into()),
            kind: POOL_KIND.into(),
            name: pool.name,
        };
        (pool.is_ipv6, reference)
    });
    let mut all: Vec<_> = own.chain(existing).collect();
    all.sort_by_key(|(is_ipv6, _)| *is_ipv6);
    all
}

impl Pool<'_> {
    /// Whether each address is a /32 or a /128, and reaches all others through the gateway.
    pub fn is_routed(&self) -> bool {
        self.config.prefix == self.max_prefix()
    }

    fn max_prefix(&self) -> u8 {
        if self.is_ipv6 { 128 } else { 32 }
    }

    fn ranges(&self) -> impl Iterator<Item = AddressRange> {
        let texts = self.config.addresses.iter();
        texts.filter_map(|text| parse_range(text))
    }

    /// The IPAM provider needs all of a pool in one subnet, so a routed pool gets the smallest
    /// subnet that contains it.
    fn prefix(&self) -> u8 {
        let ends = self.ranges().flat_map(|it| [it.first(), it.last()]);
        let ends: Vec<_> = ends.collect();
        let holds_all = |&prefix: &u8| {
            let subnet = ends.first().and_then(|&it| IpNet::new(it, prefix).ok());
            subnet.is_some_and(|subnet| ends.iter().all(|end| subnet.contains(end)))
        };
        let smallest = (0..=self.config.prefix).rev().find(holds_all);
        (smallest.filter(|_| self.is_routed())).unwrap_or(self.config.prefix)
    }

    /// The annotations of the pool's object. `None` is for an annotation that it must not have.
    pub fn annotations(&self) -> BTreeMap<&'static str, Option<String>> {
        let metric = self.config.metric.map(|metric| metric.to_string());
        let metric = Some(metric.unwrap_or_default());
        let family = if self.is_ipv6 { "ipv6" } else { "ipv4" };
        BTreeMap::from([
            (keys::annotation::IP_FAMILY, Some(family.into())),
            (keys::annotation::GATEWAY_METRIC, metric.clone()),
            (keys::annotation::LEGACY_METRIC, metric),
            (annotation::ROUTED, self.is_routed().then(|| "true".into())),
        ])
    }

    /// The pool's object, without its namespace, labels and owner.
    pub fn object(&self) -> InClusterIPPool {
        let mut object = InClusterIPPool::new(&self.name, self.spec(false));
        let annotations = self.annotations().into_iter();
        let given = annotations.filter_map(|(key, value)| Some((key.into(), value?)));
        object.metadata.annotations = Some(given.collect());
        object
    }

    /// Whether the pool would hand out this address.
    pub fn contains(&self, address: IpAddr) -> bool {
        self.ranges().any(|range| range.contains(address))
    }

    /// The pool's spec, in the forms that the IPAM provider reads. Once the cluster is being
    /// deleted, no address is reused, so none needs a grace period.
    pub fn spec(&self, is_ending: bool) -> InClusterIPPoolSpec {
        let range = |text: &String| parse_range(text).map_or(text.clone(), |it| it.to_string());
        let gateway = self.config.gateway.as_deref();
        let gateway = gateway.and_then(|text| parse_address(text).ok());
        InClusterIPPoolSpec {
            addresses: self.config.addresses.iter().map(range).collect(),
            prefix: self.prefix(),
            // Neither a lone address nor a point-to-point link has a network or broadcast address.
            allocate_reserved_ip_addresses: self.config.prefix >= self.max_prefix() - 1,
            gateway: gateway.map(|gateway| gateway.to_string()),
            excluded_addresses: Vec::new(),
            address_reuse_grace_period_seconds: (!is_ending).then_some(REUSE_GRACE_SECONDS),
        }
    }
}

impl<'a> Owned<&'a InClusterIPPool> {
    /// A pool that the cluster controls. A restore may drop the owner; then the pool must have the
    /// name that the spec gives it, and capve's label or CAPMOX's annotation.
    pub fn pool(pool: &'a InClusterIPPool, infra: &ProxmoxCluster, cluster: &Key) -> Option<Self> {
        let metadata = &pool.metadata;
        if let Some(owner) = controller(metadata) {
            let ours = ("ProxmoxCluster", infra.metadata.name.as_deref()?);
            return proven(pool, owner == ours);
        }
        let is_named = |it: &Pool<'_>| Some(&it.name) == metadata.name.as_ref();
        let is_marked = match annotation::label(metadata, keys::label::CLUSTER_NAME) {
            Some(name) => name == cluster.name,
            None => annotation::get(metadata, keys::annotation::LEGACY_METRIC).is_some(),
        };
        let is_ours = is_marked && pools(infra).iter().any(is_named);
        proven(pool, is_ours)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pools_have_capmoxs_names_and_canonical_addresses() {
        let config = |range: &str, gateway: &str| json!({"addresses": [range], "prefix": 24, "gateway": gateway});
        let cluster: ProxmoxCluster = serde_json::from_value(json!({
            "metadata": {"name": "c"},
            "spec": {
                "dnsServers": ["192.0.2.53"],
                "ipv4Config": config("192.0.2.10 - 192.0.2.20", "192.0.2.1"),
                "zoneConfig": [{"zone": "dmz", "dnsServers": [], "ipv6Config": config("2001:DB8::10", "2001:DB8::1")}],
            },
        }))
        .unwrap();
        let pools = pools(&cluster);
        assert_eq!(
            pools.iter().map(|pool| &pool.name).collect::<Vec<_>>(),
            ["c-v4-icip", "c-dmz-v6-icip"]
        );
        assert_eq!(pools[0].spec(false).addresses, ["192.0.2.10-192.0.2.20"]);
        assert_eq!(pools[1].spec(false).gateway.as_deref(), Some("2001:db8::1"));
    }
}
