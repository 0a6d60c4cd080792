//! Which addresses a machine needs and has, under the claim names that CAPMOX gave them.

use capve_api::{
    capi::{IPAddress, IPAddressClaim, TypedRef},
    keys,
    net::parse_address,
    v1alpha2::{DEFAULT_ZONE, NetworkDevice},
};

use super::{Facts, Flow, PoolFacts, Question, Step, facts::ask};
use crate::{Key, Reason, annotation, cluster, list, record::Lease};

/// One address that a machine needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// The name of its claim.
    pub claim: String,
    /// The network device, such as `net0`.
    pub device: String,
    /// Its place among that device's addresses.
    pub position: usize,
    /// Where it comes from.
    pub pool: TypedRef,
    /// The pool's zone, if the pool is the cluster's for that zone.
    pub zone: Option<String>,
}

/// The addresses that the spec asks for: on each device the cluster's IPv4 and IPv6, then its own.
pub(super) fn slots(facts: &Facts<'_>) -> Flow<Vec<Slot>> {
    let mut network = facts.spec.network.clone();
    network.apply_defaults();
    let zone = network.zone();
    let infra = facts.infra()?;
    let zones = || {
        infra
            .spec
            .zone_config
            .iter()
            .map(|known| known.zone.as_str())
    };
    if zone != DEFAULT_ZONE && zones().all(|known| known != zone) {
        let zones = [DEFAULT_ZONE]
            .into_iter()
            .chain(zones().filter(|&zone| zone != DEFAULT_ZONE));
        let message = format!(
            "spec.network.zone: the ProxmoxCluster has no zone {zone}; it has {}",
            list(zones)
        );
        return Err(Step::block(Reason::IPPoolNotFound, message));
    }
    let of_zone = cluster::zone_pools(infra, zone);
    let mut slots = Vec::new();
    for device in &network.network_devices {
        let wants =
            |is_ipv6| default_flag(device, is_ipv6) == Some(true) && !device.is_dynamic(is_ipv6);
        let own = of_zone.iter().filter(|(is_ipv6, _)| wants(*is_ipv6));
        let own = own.map(|(_, pool)| (pool.typed(), Some(zone.into())));
        let extra = device.ip_pool_ref.iter().map(|pool| (pool.typed(), None));
        for (position, (pool, zone)) in own.chain(extra).enumerate() {
            let claim = claim_name(facts, &device.name, position, &pool, &slots);
            slots.push(Slot {
                claim,
                device: device.name.clone(),
                position,
                pool,
                zone,
            });
        }
    }
    Ok(slots)
}

fn default_flag(device: &NetworkDevice, is_ipv6: bool) -> Option<bool> {
    if is_ipv6 {
        device.default_ipv6
    } else {
        device.default_ipv4
    }
}

/// CAPMOX wrote a version into the group of some references, so the group is not compared.
pub(super) fn same_pool(first: &TypedRef, second: &TypedRef) -> bool {
    first.kind == second.kind && first.name == second.name
}

/// A claim that CAPMOX 0.7 made for this pool keeps its name, which has no position in it.
fn claim_name(
    facts: &Facts<'_>,
    device: &str,
    position: usize,
    pool: &TypedRef,
    earlier: &[Slot],
) -> String {
    let prefix = format!("{}-{device}", facts.key().name);
    let is_for_pool = |name: &String| {
        earlier.iter().all(|slot| slot.claim != *name)
            && claim(facts, name).is_some_and(|claim| same_pool(&claim.spec.pool_ref, pool))
    };
    let old_names = [format!("{prefix}-inet"), format!("{prefix}-inet6")];
    let old_name = old_names.into_iter().find(is_for_pool);
    old_name.unwrap_or_else(|| format!("{prefix}-{position:02}-inet"))
}

/// The machine, device and position in a claim's name.
fn split_claim_name(name: &str) -> Option<(&str, &str, usize)> {
    let (rest, position) = match name.rsplit_once('-')? {
        (rest, "inet6") => (rest, 1),
        (rest, "inet") => {
            let numbered = rest
                .rsplit_once('-')
                .and_then(|(rest, last)| Some((rest, last.parse().ok()?)));
            numbered.unwrap_or((rest, 0))
        }
        _ => return None,
    };
    let (machine, device) = rest.rsplit_once('-')?;
    device.strip_prefix("net")?.parse::<u8>().ok()?;
    Some((machine, device, position))
}

/// The name of the ProxmoxMachine that a claim is named for.
pub fn machine_of_claim(name: &str) -> Option<&str> {
    split_claim_name(name).map(|(machine, ..)| machine)
}

/// The device and position in the name of one of this machine's claims.
pub(super) fn parse_claim_name<'a>(machine: &str, name: &'a str) -> Option<(&'a str, usize)> {
    let (named, device, position) = split_claim_name(name)?;
    (named == machine).then_some((device, position))
}

/// What is known of each slot's pool. Fails for one that does not exist.
pub(super) fn pools(facts: &Facts<'_>, slots: &[Slot]) -> Flow<Vec<PoolFacts>> {
    let facts_of = |slot: &Slot| {
        let known = facts
            .answers
            .pools
            .iter()
            .find(|(pool, _)| *pool == slot.pool);
        let question = || Question::Pools(slots.iter().map(|slot| slot.pool.clone()).collect());
        let (TypedRef { kind, name, .. }, known) = ask(known, question)?;
        if known.is_missing {
            let message = format!(
                "{kind} {name}, from which {} takes an address, does not exist",
                slot.device
            );
            return Err(Step::block(Reason::IPPoolNotFound, message));
        }
        known.check_open(&slot.pool, &facts.key().namespace)?;
        Ok(*known)
    };
    slots.iter().map(facts_of).collect()
}

pub(super) fn claim<'a>(facts: &Facts<'a>, name: &str) -> Option<&'a IPAddressClaim> {
    let mut claims = facts.claims.iter().map(AsRef::as_ref);
    claims.find(|claim| claim.metadata.name.as_deref() == Some(name))
}

/// A claim's address. It is found by its own reference too, since a restore drops the claim's status.
pub(super) fn address<'a>(facts: &Facts<'a>, claim: &str) -> Option<&'a IPAddress> {
    let mut addresses = facts.addresses.iter().map(AsRef::as_ref);
    addresses.find(|address| address.spec.claim_ref.name == claim)
}

/// The kind and name of the claim's controller, unless that is this machine or nobody.
pub(super) fn other_controller(facts: &Facts<'_>, claim: &IPAddressClaim) -> Option<String> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    (owner.kind != "ProxmoxMachine" || owner.name != facts.key().name)
        .then(|| format!("{} {}", owner.kind, owner.name))
}

/// The names of the claims that are this machine's, or were and have left their address behind.
pub(super) fn own_claims(facts: &Facts<'_>) -> Vec<String> {
    let claims = facts
        .claims
        .iter()
        .map(|claim| Key::of(&claim.metadata).name);
    let orphaned = facts
        .addresses
        .iter()
        .map(|address| address.spec.claim_ref.name.clone());
    let machine = facts.key().name;
    let mut names: Vec<_> = claims.chain(orphaned).collect();
    names.retain(|name| {
        parse_claim_name(&machine, name).is_some()
            && claim(facts, name).is_none_or(|claim| other_controller(facts, claim).is_none())
    });
    names.sort();
    names.dedup();
    names
}

/// The addresses of a machine that was started without a record of them: its claims', and those in
/// the status that CAPMOX wrote.
pub(super) fn recover(facts: &Facts<'_>) -> Vec<Lease> {
    let machine = facts.key().name;
    let slots = slots(facts).unwrap_or_default();
    let of_claim = |name: String| {
        let (device, _) = parse_claim_name(&machine, &name)?;
        let address = address(facts, &name)?;
        let is_flagged = claim(facts, &name).is_some_and(|claim| {
            annotation::get(&claim.metadata, keys::annotation::DEFAULT_GATEWAY) == Some("true")
        });
        let is_own_pool =
            |slot: &Slot| slot.zone.is_some() && same_pool(&slot.pool, &address.spec.pool_ref);
        Some(Lease {
            device: device.into(),
            address: parse_address(&address.spec.address).ok()?,
            primary: is_flagged
                || slots
                    .iter()
                    .any(|slot| slot.device == device && is_own_pool(slot)),
            claim: Some(name.clone()),
            dynamic: false,
        })
    };
    let mut leases: Vec<_> = own_claims(facts).into_iter().filter_map(of_claim).collect();

    let reported = facts
        .machine
        .status
        .iter()
        .flat_map(|status| &status.ip_addresses);
    let (defaults, devices): (Vec<_>, Vec<_>) = reported
        .flat_map(|entry| {
            entry
                .ipv4
                .iter()
                .chain(&entry.ipv6)
                .map(|text| (&entry.net, text))
        })
        .filter_map(|(device, text)| Some((device, parse_address(text.split('/').next()?).ok()?)))
        .partition(|(device, _)| *device == "default");
    for (device, address) in devices {
        if leases.iter().all(|lease| lease.address != address) {
            let primary = defaults.iter().any(|(_, default)| *default == address);
            leases.push(Lease {
                device: device.clone(),
                address,
                primary,
                claim: None,
                dynamic: false,
            });
        }
    }
    complete_primaries(facts, &mut leases);
    leases
}

/// A machine that takes no address of a family from the cluster's pools has its first as the Node's.
pub(super) fn complete_primaries(facts: &Facts<'_>, leases: &mut [Lease]) {
    let has_none = leases.iter().all(|lease| !lease.primary);
    let first_device = facts.spec.network.network_devices.first();
    for is_ipv6 in [false, true] {
        let is_default = first_device.and_then(|device| default_flag(device, is_ipv6));
        let mut family: Vec<_> = leases
            .iter_mut()
            .filter(|lease| lease.address.is_ipv6() == is_ipv6)
            .collect();
        if (has_none || is_default == Some(false))
            && family.iter().all(|lease| !lease.primary)
            && let Some(first) = family.first_mut()
        {
            first.primary = true;
        }
    }
}
