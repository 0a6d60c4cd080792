//! Which addresses a machine needs and has, under the claim names that CAPMOX gave them.

use std::iter::repeat;

use capve_api::{
    capi::{IPAddress, IPAddressClaim, TypedRef},
    keys,
    net::parse_address,
    v1alpha2::{DEFAULT_ZONE, NetworkDevice},
};

use crate::{
    Cause, Key, Reason, annotation,
    engine::{Pending, query},
    ipam,
    ipam::{AddressSlot, PoolInfo, parse_claim_name},
    list,
    machine::PlanningInput,
    record::AssignedAddress,
};

/// The addresses that the spec asks for: on each device the cluster's IPv4 and IPv6, then its own.
pub(crate) fn slots(input: &PlanningInput<'_>) -> Result<Vec<AddressSlot>, Pending> {
    let mut network = input.spec.network.clone();
    network.apply_defaults();
    let zone = network.zone();
    let infra = input.infra()?;
    let configured = infra.spec.zone_config.iter().map(|it| it.zone.as_str());
    let mut zones = vec![DEFAULT_ZONE];
    zones.extend(configured.filter(|&zone| zone != DEFAULT_ZONE));
    if !zones.contains(&zone) {
        let known = list(zones);
        let problem = format!("the ProxmoxCluster has no zone {zone}; it has {known}");
        return Err(Cause::about(Reason::IPPoolNotFound, "spec.network.zone", problem).into());
    }

    let of_zone = ipam::zone_pools(infra, zone);
    let mut slots = Vec::new();
    for device in &network.network_devices {
        let wants =
            |is_ipv6| default_flag(device, is_ipv6) == Some(true) && !device.is_dynamic(is_ipv6);
        let own = of_zone.iter().filter(|(is_ipv6, _)| wants(*is_ipv6));
        let own = own.map(|(_, pool)| (pool.typed(), Some(zone.into())));
        let extra = device.ip_pool_ref.iter().map(|pool| (pool.typed(), None));
        for (position, (pool, zone)) in own.chain(extra).enumerate() {
            let claim = claim_name(input, &device.name, position, &pool, &slots);
            slots.push(AddressSlot {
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
pub(crate) fn same_pool(first: &TypedRef, second: &TypedRef) -> bool {
    first.kind == second.kind && first.name == second.name
}

/// A claim that CAPMOX 0.7 made for this pool keeps its name, which has no position in it.
fn claim_name(
    input: &PlanningInput<'_>,
    device: &str,
    position: usize,
    pool: &TypedRef,
    earlier: &[AddressSlot],
) -> String {
    let prefix = format!("{}-{device}", input.key().name);
    let is_for_pool = |name: &String| {
        earlier.iter().all(|slot| slot.claim != *name)
            && claim(input, name).is_some_and(|claim| same_pool(&claim.spec.pool_ref, pool))
    };
    let old_names = [format!("{prefix}-inet"), format!("{prefix}-inet6")];
    let old_name = old_names.into_iter().find(is_for_pool);
    old_name.unwrap_or_else(|| format!("{prefix}-{position:02}-inet"))
}

/// What is known of each slot's pool. Blocks if a pool does not exist.
pub(crate) fn pools(
    input: &PlanningInput<'_>,
    slots: &[AddressSlot],
) -> Result<Vec<PoolInfo>, Pending> {
    let check = |slot: &AddressSlot| {
        let pool = slot.pool.clone();
        let known = input.get(query::Pool { pool })?;
        if known.is_missing {
            let (TypedRef { kind, name, .. }, device) = (&slot.pool, &slot.device);
            let message =
                format!("{kind} {name}, from which {device} takes an address, does not exist");
            return Err(Pending::block(Reason::IPPoolNotFound, message));
        }
        known.check_open(&slot.pool, &input.key().namespace)?;
        Ok(*known)
    };
    slots.iter().map(check).collect()
}

pub(crate) fn claim<'a>(input: &PlanningInput<'a>, name: &str) -> Option<&'a IPAddressClaim> {
    let mut claims = input.claims.iter().map(AsRef::as_ref);
    claims.find(|claim| claim.metadata.name.as_deref() == Some(name))
}

/// A claim's address, found by its `claimRef`, since a restore drops the claim's status.
pub(crate) fn address<'a>(input: &PlanningInput<'a>, claim: &str) -> Option<&'a IPAddress> {
    let mut addresses = input.addresses.iter().map(AsRef::as_ref);
    addresses.find(|address| address.spec.claim_ref.name == claim)
}

/// The kind and name of the claim's controller, unless that is this machine or nobody.
pub(crate) fn other_controller(
    input: &PlanningInput<'_>,
    claim: &IPAddressClaim,
) -> Option<String> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    (owner.kind != "ProxmoxMachine" || owner.name != input.key().name)
        .then(|| format!("{} {}", owner.kind, owner.name))
}

/// The names of the claims that are this machine's, or were and have left their address behind.
pub(crate) fn own_claims(input: &PlanningInput<'_>) -> Vec<String> {
    let claims = input.claims.iter().map(|it| Key::of(&it.metadata).name);
    let of_addresses = input.addresses.iter().map(|it| &it.spec.claim_ref.name);
    let machine = input.key().name;
    let mut names: Vec<_> = claims.chain(of_addresses.cloned()).collect();
    names.retain(|name| parse_claim_name(&machine, name).is_some());
    without_foreign(input, names)
}

/// Sorts these claim names, and drops duplicates and claims that have another controller.
pub(crate) fn without_foreign(input: &PlanningInput<'_>, mut names: Vec<String>) -> Vec<String> {
    names.retain(|name| claim(input, name).is_none_or(|it| other_controller(input, it).is_none()));
    names.sort();
    names.dedup();
    names
}

/// The addresses of a machine that was started without a record of them: its claims', and those in
/// the status that CAPMOX wrote.
pub(crate) fn recover(input: &PlanningInput<'_>) -> Vec<AssignedAddress> {
    let machine = input.key().name;
    let slots = slots(input).unwrap_or_default();
    let of_claim = |name: String| {
        let (device, _) = parse_claim_name(&machine, &name)?;
        let address = address(input, &name)?;
        let is_flagged = claim(input, &name).is_some_and(|claim| {
            annotation::get(&claim.metadata, keys::annotation::DEFAULT_GATEWAY) == Some("true")
        });
        let pool = &address.spec.pool_ref;
        let is_own_pool = |slot: &AddressSlot| {
            slot.device == device && slot.zone.is_some() && same_pool(&slot.pool, pool)
        };
        Some(AssignedAddress {
            device: device.into(),
            address: parse_address(&address.spec.address).ok()?,
            primary: is_flagged || slots.iter().any(is_own_pool),
            claim: Some(name.clone()),
            dynamic: false,
        })
    };
    let mut addresses: Vec<_> = own_claims(input).into_iter().filter_map(of_claim).collect();

    let status = input.machine.status.iter();
    let (defaults, devices): (Vec<_>, Vec<_>) = status
        .flat_map(|status| &status.ip_addresses)
        .flat_map(|entry| repeat(&entry.net).zip(entry.ipv4.iter().chain(&entry.ipv6)))
        .filter_map(|(device, text)| Some((device, parse_address(text.split('/').next()?).ok()?)))
        .partition(|(device, _)| *device == "default");
    for (device, address) in devices {
        if addresses.iter().all(|assigned| assigned.address != address) {
            let primary = defaults.iter().any(|(_, default)| *default == address);
            addresses.push(AssignedAddress {
                device: device.clone(),
                address,
                primary,
                claim: None,
                dynamic: false,
            });
        }
    }
    complete_primaries(input, &mut addresses);
    addresses
}

/// Makes the first address of a family the Node's, if the cluster's pools give none of that family.
pub(crate) fn complete_primaries(input: &PlanningInput<'_>, addresses: &mut [AssignedAddress]) {
    let has_none = addresses.iter().all(|assigned| !assigned.primary);
    let first_device = input.spec.network.network_devices.first();
    for is_ipv6 in [false, true] {
        let is_default = first_device.and_then(|device| default_flag(device, is_ipv6));
        let is_of_family = |it: &&mut AssignedAddress| it.address.is_ipv6() == is_ipv6;
        let mut family: Vec<_> = addresses.iter_mut().filter(is_of_family).collect();
        if (has_none || is_default == Some(false))
            && family.iter().all(|assigned| !assigned.primary)
            && let Some(first) = family.first_mut()
        {
            first.primary = true;
        }
    }
}
