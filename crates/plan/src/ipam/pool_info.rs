//! What an address pool's object says of it.

use std::{collections::BTreeSet, net::IpAddr};

use capve_api::{
    capi::{InClusterIPPool, TypedRef},
    keys,
    net::{AddressRange, parse_address},
};
use ipnet::IpNet;
use kube::core::ObjectMeta;

use crate::{Cause, Reason, annotation};

/// What is known of an address pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub struct PoolInfo {
    /// Whether it is known not to exist.
    pub is_missing: bool,
    /// Whether it is a global pool that does not serve the machine's namespace.
    pub is_closed: bool,
    /// Whether it is known to have no free address.
    pub is_full: bool,
    /// The metric of the default route through its gateway.
    pub metric: Option<u32>,
    /// The gateway that its addresses come with.
    pub gateway: Gateway,
    /// Whether a guest gets each of its addresses alone, whatever the pool's prefix.
    pub is_routed: bool,
    /// The subnet of its addresses, if that is known and they share one.
    pub subnet: Option<ipnet::IpNet>,
}

/// What is known of a pool's gateway before the pool has served a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gateway {
    /// Nothing: only the pool's provider can read its spec.
    #[default]
    Unknown,
    /// It has none.
    None,
    /// It has this one.
    At(IpAddr),
}

impl PoolInfo {
    /// Reads a pool of the in-cluster IPAM provider.
    pub fn of(reference: &TypedRef, pool: &InClusterIPPool) -> Result<Self, Cause> {
        let usage = (pool.status.as_ref()).and_then(|status| status.ip_addresses.as_ref());
        let is_routed = annotation::get(&pool.metadata, annotation::ROUTED) == Some("true");
        let first = pool.spec.addresses.first();
        let first = first.and_then(|text| text.parse::<AddressRange>().ok());
        Ok(Self {
            is_missing: false,
            is_closed: false,
            is_full: usage.is_some_and(|usage| usage.free == 0),
            is_routed,
            subnet: first
                .and_then(|range| IpNet::new(range.first(), pool.spec.prefix).ok())
                .filter(|subnet| !is_routed && subnet.prefix_len() > 0),
            metric: Self::metric_of(reference, &pool.metadata)?,
            gateway: match pool.spec.gateway.as_deref() {
                None | Some("") => Gateway::None,
                Some(text) => parse_address(text).map_or(Gateway::Unknown, Gateway::At),
            },
        })
    }

    /// Whether a global pool is closed to a namespace. It serves those that its annotation admits,
    /// and its `users`: those that have an address from it. With neither, it serves the first to ask.
    pub fn is_closed_to(namespace: &str, pool: &ObjectMeta, users: &BTreeSet<String>) -> bool {
        let is_anyones =
            users.is_empty() && annotation::get(pool, annotation::ALLOWED_NAMESPACES).is_none();
        !(is_anyones || users.contains(namespace) || annotation::admits(pool, namespace))
    }

    /// Fails for a pool that is closed to this namespace.
    pub fn check_open(&self, pool: &TypedRef, namespace: &str) -> Result<(), Cause> {
        if !self.is_closed {
            return Ok(());
        }
        let message = format!(
            "{} {} serves other namespaces; its owner can annotate it with {}={namespace}",
            pool.kind,
            pool.name,
            annotation::ALLOWED_NAMESPACES
        );
        Err(Cause::new(Reason::NotAllowed, message))
    }

    /// The metric that any provider's pool is annotated with.
    pub fn metric_of(pool: &TypedRef, metadata: &ObjectMeta) -> Result<Option<u32>, Cause> {
        let names = [
            keys::annotation::GATEWAY_METRIC,
            keys::annotation::LEGACY_METRIC,
        ];
        let mut given = names
            .into_iter()
            .filter_map(|name| Some((name, annotation::get(metadata, name)?)));
        let metric = given
            .find(|(_, text)| !text.is_empty())
            .map(|(name, text)| {
                text.parse().map_err(|_| {
                    let message = format!(
                        "annotation {name} of {} {} is {text:?}, not a metric",
                        pool.kind, pool.name
                    );
                    Cause::new(Reason::InvalidNetwork, message)
                })
            });
        metric.transpose()
    }
}
