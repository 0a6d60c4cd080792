//! What is read from an address pool's object.

use std::{collections::BTreeSet, net::IpAddr};

use capve_api::{
    capi::{InClusterIPPool, TypedRef},
    keys::annotation::{GATEWAY_METRIC, LEGACY_METRIC},
    net::{AddressRange, parse_address},
};
use ipnet::IpNet;
use kube::core::ObjectMeta;

use crate::{Cause, Reason, annotation};

/// What is known of an address pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub struct PoolInfo {
    /// Whether the pool is known not to exist.
    pub is_missing: bool,
    /// Whether the pool is global and does not serve the machine's namespace.
    pub is_closed: bool,
    /// Whether the pool is known to have no free address.
    pub is_full: bool,
    /// The metric of the default route through the pool's gateway.
    pub metric: Option<u32>,
    /// The gateway that the pool's addresses come with.
    pub gateway: Gateway,
    /// Whether a guest gets each address as a /32 or a /128, whatever the pool's prefix.
    pub is_routed: bool,
    /// The subnet of the pool's addresses, if that is known and they share one.
    pub subnet: Option<IpNet>,
}

/// What is known of a pool's gateway before the pool has served a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gateway {
    /// Only the pool's provider can read its spec.
    #[default]
    Unknown,
    /// The pool has no gateway.
    None,
    /// The pool has this gateway.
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

    /// Whether a global pool is closed to a namespace. A pool serves the namespaces that its
    /// annotation admits, and its `users`, which have an address. With neither, it serves any.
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
        let (TypedRef { kind, name, .. }, key) = (pool, annotation::ALLOWED_NAMESPACES);
        let message = format!(
            "{kind} {name} serves other namespaces; its owner can annotate it with \
             {key}={namespace}"
        );
        Err(Cause::new(Reason::NotAllowed, message))
    }

    /// The metric in a pool's annotations, which any provider's pool may have.
    pub fn metric_of(pool: &TypedRef, metadata: &ObjectMeta) -> Result<Option<u32>, Cause> {
        let value = |key| annotation::get(metadata, key).filter(|text| !text.is_empty());
        let given = |key| Some((key, value(key)?));
        let Some((key, text)) = given(GATEWAY_METRIC).or(given(LEGACY_METRIC)) else {
            return Ok(None);
        };
        let TypedRef { kind, name, .. } = pool;
        text.parse().map(Some).map_err(|_| {
            let message = format!("annotation {key} of {kind} {name} is {text:?}, not a metric");
            Cause::new(Reason::InvalidNetwork, message)
        })
    }
}
