//! The in-cluster IPAM provider: it hands out the lowest free address, and reuses one at once.
//!
//! The real provider reads from a cache and writes without a resource version. This model loses the
//! same two races: see [`Ipam::reconcile`].

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::kubernetes::{Key, Kind, Object, Store, items, text};

const RELEASE_ADDRESS: &str = "ipam.cluster.x-k8s.io/ReleaseAddress";
const PROTECT_ADDRESS: &str = "ipam.cluster.x-k8s.io/ProtectAddress";
const PROTECT_POOL: &str = "ipam.cluster.x-k8s.io/ProtectPool";

/// The provider of one management cluster.
#[derive(Clone, Default)]
pub struct Ipam(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_behind: bool,
    /// How many of the API server's changes the provider has seen.
    seen: usize,
}

impl Ipam {
    /// While it is behind, the provider does nothing. It then goes on from what it saw last.
    pub fn set_behind(&self, is_behind: bool) {
        self.0.lock().is_behind = is_behind;
    }

    pub(super) fn is_behind(&self) -> bool {
        self.0.lock().is_behind
    }

    pub(super) fn reconcile(&self, store: &mut Store) {
        let mut state = self.0.lock();
        if state.is_behind {
            return;
        }
        let (mut lost, mut cached) = (Vec::new(), BTreeMap::new());
        for change in &store.history()[state.seen..] {
            let Some(before) = change.before.clone() else {
                continue;
            };
            let key = before.key().clone();
            match key.kind {
                Kind::IpAddressClaim if !change.remains && is_unseen(&before) => lost.push(before),
                Kind::IpAddress => drop(cached.entry(key).or_insert(before)),
                _ => {}
            }
        }
        // The API server removes a claim without finalizers even if the provider's own arrives
        // during the deletion. The provider takes its write for a success, and serves the claim.
        for claim in lost {
            if let Some(pool) = pool_of(&claim).and_then(|pool| store.get(&pool)) {
                allocate(store, &claim, &pool);
            }
        }
        for claim in store.list(Kind::IpAddressClaim) {
            reconcile_claim(store, &claim, &cached);
        }
        reconcile_pools(store);
        state.seen = store.history().len();
    }
}

fn is_unseen(claim: &Object) -> bool {
    !claim.is_deleting() && claim["status"]["addressRef"].is_null()
}

fn reconcile_pools(store: &mut Store) {
    for kind in [Kind::InClusterIpPool, Kind::GlobalInClusterIpPool] {
        for pool in store.list(kind) {
            store.hold(&pool, PROTECT_POOL);
            if pool.is_deleting() && addresses_of(store, &pool).is_empty() {
                store.release(pool.key(), PROTECT_POOL);
            }
        }
    }
}

fn pool_of(object: &Object) -> Option<Key> {
    let reference = &object["spec"]["poolRef"];
    Some(object.sibling(
        Kind::named(text(&reference["kind"]))?,
        text(&reference["name"]),
    ))
}

fn addresses_of(store: &Store, pool: &Object) -> Vec<Object> {
    let mut addresses = store.list(Kind::IpAddress);
    addresses.retain(|address| pool_of(address).as_ref() == Some(pool.key()));
    addresses
}

/// `cached` has the addresses that changed since the last reconcile, as they were before.
fn reconcile_claim(store: &mut Store, claim: &Object, cached: &BTreeMap<Key, Object>) {
    let labelled = &claim["metadata"]["labels"][super::CLUSTER_NAME];
    let cluster = claim["spec"].get("clusterName").unwrap_or(labelled);
    let cluster = store.get(&claim.sibling(Kind::Cluster, text(cluster)));
    if cluster.as_ref().map_or(!claim.is_deleting(), |cluster| {
        cluster["spec"]["paused"] == true
    }) {
        return;
    }
    let address = claim.sibling(Kind::IpAddress, claim.name());
    // The provider frees the address once the claim is being deleted, despite other finalizers.
    if claim.is_deleting() {
        // The provider writes the whole finalizer list from its cache, which restores removed ones.
        for finalizer in cached
            .get(&address)
            .into_iter()
            .flat_map(Object::finalizers)
        {
            if let Some(current) = store.get(&address) {
                store.hold(&current, finalizer);
            }
        }
        store.release(&address, PROTECT_ADDRESS);
        store.discard(&address);
        store.release(claim.key(), RELEASE_ADDRESS);
        return;
    }
    store.hold(claim, RELEASE_ADDRESS);
    let Some(pool) = pool_of(claim).and_then(|pool| store.get(&pool)) else {
        return;
    };
    let Some(address) = store
        .get(&address)
        .or_else(|| allocate(store, claim, &pool))
    else {
        return;
    };
    store.adopt(claim, &address);
    if claim["status"]["addressRef"].is_null() {
        store.merge(
            claim.key(),
            &json!({ "status": { "addressRef": { "name": claim.name() } } }),
        );
    }
}

fn allocate(store: &mut Store, claim: &Object, pool: &Object) -> Option<Object> {
    let spec = &pool["spec"];
    let taken = addresses_of(store, pool);
    let free = items(&spec["addresses"])
        .iter()
        .filter_map(|entry| range(text(entry)))
        .flatten()
        .map(|address| Value::from(address.to_string()))
        .find(|it| {
            *it != spec["gateway"]
                && !items(&spec["excludedAddresses"]).contains(it)
                && taken.iter().all(|used| used["spec"]["address"] != *it)
        })?;
    let mut address = json!({
        "metadata": { "finalizers": [PROTECT_ADDRESS], "labels": claim["metadata"]["labels"] },
        "spec": {
            "address": free, "prefix": spec["prefix"],
            "claimRef": { "name": claim.name() }, "poolRef": claim["spec"]["poolRef"],
        },
    });
    if let Some(gateway) = spec.get("gateway") {
        address["spec"]["gateway"] = gateway.clone();
    }
    store.ensure(&claim.sibling(Kind::IpAddress, claim.name()), address)
}

fn range(entry: &str) -> Option<IpAddrRange> {
    if let Ok(network) = entry.parse::<IpNet>() {
        return Some(network.hosts());
    }
    let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
    match (first.parse().ok()?, last.parse().ok()?) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4AddrRange::new(first, last).into()),
        (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6AddrRange::new(first, last).into()),
        _ => None,
    }
}
