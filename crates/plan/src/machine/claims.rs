//! Gets a machine its addresses, and keeps them reserved for as long as its VM may run.

use capve_api::{
    capi::{IPAddress, IPAddressClaim},
    net::parse_address,
};
use capve_seed::Address;
use ipnet::IpNet;

use super::{
    Action, Facts, Flow, PoolFacts, Slot, Step, leases,
    step::{beside, seconds},
};
use crate::{
    Reason, Why,
    annotation::{ADDRESS_HOLD, is_held},
    cluster::addresses::is_given_back,
    conditions,
    record::{Lease, Record, Stage},
};

/// Seconds for the watch to show a claim that was just created or released.
const WATCH_LAG: i64 = 5;

/// Every address that the spec asks for, each of them held.
pub(super) fn obtain(facts: &Facts<'_>, record: &Record) -> Flow<Vec<(Lease, Address)>> {
    let slots = leases::slots(facts)?;
    let pools = leases::pools(facts, &slots)?;

    // Once the VM may have started, an address is never given back.
    let mut unwanted = leases::own_claims(facts);
    unwanted.retain(|name| record.stage == Stage::Creating && is_unwanted(facts, name, &slots));
    if !unwanted.is_empty() {
        not_just_touched(facts, unwanted.iter())?;
        return Err(Action::ReleaseClaims(unwanted).into());
    }
    create(facts, slots.iter().cloned())?;

    let served = slots
        .iter()
        .zip(&pools)
        .map(|(slot, pool)| beside(served(facts, slot, pool)));
    let served = served.collect::<Flow<Vec<_>>>()?.into_iter();
    Ok(with_primaries(facts, served.collect::<Flow<_>>()?))
}

/// Every address that the spec asks for, with nothing claimed or held.
pub(super) fn read(facts: &Facts<'_>) -> Flow<Vec<(Lease, Address)>> {
    let slots = leases::slots(facts)?;
    let pools = leases::pools(facts, &slots)?;
    let served = slots.iter().zip(&pools).map(|(slot, pool)| {
        let address = leases::address(facts, &slot.claim);
        let missing = || unserved(slot, pool, leases::claim(facts, &slot.claim));
        lease(slot, pool, address.ok_or_else(missing)?)
    });
    Ok(with_primaries(facts, served.collect::<Flow<_>>()?))
}

fn with_primaries(facts: &Facts<'_>, served: Vec<(Lease, Address)>) -> Vec<(Lease, Address)> {
    let (mut leases, addresses): (Vec<_>, Vec<_>) = served.into_iter().unzip();
    leases::complete_primaries(facts, &mut leases);
    let paired = leases.into_iter().zip(addresses);
    paired
        .map(|(lease, address)| {
            let primary = lease.primary;
            (lease, Address { primary, ..address })
        })
        .collect()
}

/// Mends the owners and holds of a started machine's claims, and makes again a claim that a restore
/// has lost. Says so if an address is not reserved any more.
pub(super) fn keep(facts: &Facts<'_>, record: &Record) -> Flow<Option<Why>> {
    let mut orphaned = Vec::new();
    for name in leases::own_claims(facts) {
        let address = leases::address(facts, &name);
        match (leases::claim(facts, &name), address) {
            (Some(claim), _) => hold_claim(facts, claim)?,
            (None, Some(address)) => orphaned.extend(slot_of(facts, address)),
            (None, None) => {}
        }
        address.map(hold_address).transpose()?;
    }
    beside(create(facts, orphaned.into_iter()))?.ok();

    let is_lost = |lease: &&Lease| {
        let address = lease
            .claim
            .as_ref()
            .and_then(|claim| leases::address(facts, claim));
        address.and_then(|address| parse_address(&address.spec.address).ok()) != Some(lease.address)
    };
    Ok(record
        .addresses
        .iter()
        .filter(|lease| !lease.dynamic)
        .find(is_lost)
        .map(|lease| {
            let message = format!(
                "no IPAddress reserves {} any more, so its pool may hand it out again; delete the \
             Machine to have it replaced",
                lease.address
            );
            Why::new(Reason::AddressClaimLost, message)
        }))
}

/// Whether a claim of ours is for an address that the spec no longer asks for, or is being deleted
/// and waits for us.
fn is_unwanted(facts: &Facts<'_>, name: &str, slots: &[Slot]) -> bool {
    let is_address_held = leases::address(facts, name)
        .is_some_and(|address| is_held(&address.metadata, ADDRESS_HOLD));
    let slot = slots.iter().find(|slot| slot.claim == name);
    match leases::claim(facts, name) {
        Some(claim) if claim.metadata.deletion_timestamp.is_some() => {
            is_address_held || is_held(&claim.metadata, ADDRESS_HOLD)
        }
        Some(claim) => slot.is_none_or(|slot| !leases::same_pool(&slot.pool, &claim.spec.pool_ref)),
        None => is_address_held && slot.is_none(),
    }
}

fn create(facts: &Facts<'_>, slots: impl Iterator<Item = Slot>) -> Flow {
    let missing: Vec<_> = slots
        .filter(|slot| leases::claim(facts, &slot.claim).is_none())
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    not_just_touched(facts, missing.iter().map(|slot| &slot.claim))?;
    Err(Action::Claim(missing).into())
}

fn not_just_touched<'a>(facts: &Facts<'_>, mut names: impl Iterator<Item = &'a String>) -> Flow {
    let touched = &facts.memory.claims_touched;
    match names.find(|name| {
        touched
            .get(*name)
            .is_some_and(|at| facts.now < at + WATCH_LAG)
    }) {
        Some(name) => {
            let why = Why::new(
                Reason::WaitingForStaticIPAllocation,
                format!("waiting for IPAddressClaim {name}"),
            );
            Err(Step::Wait(why, Some(seconds(WATCH_LAG))))
        }
        None => Ok(()),
    }
}

fn served(facts: &Facts<'_>, slot: &Slot, pool: &PoolFacts) -> Flow<(Lease, Address)> {
    let name = &slot.claim;
    let claim = leases::claim(facts, name).ok_or_else(|| unserved(slot, pool, None))?;
    if let Some(controller) = leases::other_controller(facts, claim) {
        let message =
            format!("IPAddressClaim {name} belongs to {controller}; delete it if that is wrong");
        return Err(Step::block(Reason::AddressClaimConflict, message));
    }
    hold_claim(facts, claim)?;
    let is_current = |address: &&IPAddress| {
        is_held(&address.metadata, ADDRESS_HOLD)
            || (claim.metadata.deletion_timestamp.is_none()
                && claim.address_name() == address.metadata.name.as_deref())
    };
    let address = leases::address(facts, name).filter(is_current);
    let address = address.filter(|address| !is_given_back(address));
    let address = address.ok_or_else(|| unserved(slot, pool, Some(claim)))?;
    hold_address(address)?;
    lease(slot, pool, address)
}

fn lease(slot: &Slot, pool: &PoolFacts, address: &IPAddress) -> Flow<(Lease, Address)> {
    let name = &slot.claim;
    let unusable = |error: &dyn std::fmt::Display| {
        Why::new(
            Reason::InvalidNetwork,
            format!("the IPAddress of claim {name}: {error}"),
        )
    };
    let ip = parse_address(&address.spec.address).map_err(|error| unusable(&error))?;
    let gateway = address
        .spec
        .gateway
        .as_deref()
        .filter(|text| !text.is_empty());
    let primary = slot.zone.is_some();
    let subnet = IpNet::new(ip, address.spec.prefix).map_err(|error| unusable(&error))?;
    let address = Address {
        address: if pool.is_routed { ip.into() } else { subnet },
        gateway: gateway
            .map(parse_address)
            .transpose()
            .map_err(|error| unusable(&error))?,
        metric: pool.metric,
        primary,
    };
    let (device, claim) = (slot.device.clone(), Some(name.clone()));
    Ok((
        Lease {
            device,
            address: ip,
            primary,
            claim,
            dynamic: false,
        },
        address,
    ))
}

/// The in-cluster provider says nothing on a claim that it cannot serve, so the pool is named here.
fn unserved(slot: &Slot, pool: &PoolFacts, claim: Option<&IPAddressClaim>) -> Step {
    let status = claim.and_then(|claim| claim.status.as_ref());
    let ready = status.and_then(|status| conditions::find(&status.conditions, conditions::READY));
    let cause = match ready.filter(|ready| ready.status == "False") {
        _ if claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_some()) => {
            ": an earlier claim of that name is still being deleted".into()
        }
        Some(ready) => format!(": {} {}", ready.reason, ready.message),
        None if pool.is_full => ": the pool has no free address".into(),
        None => String::new(),
    };
    let (kind, pool, claim) = (&slot.pool.kind, &slot.pool.name, &slot.claim);
    let message = format!("waiting for {kind} {pool} to serve IPAddressClaim {claim}{cause}");
    Step::wait(Reason::WaitingForStaticIPAllocation, message)
}

fn hold_claim(facts: &Facts<'_>, claim: &IPAddressClaim) -> Flow {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let is_owned = owners.any(|owner| {
        Some(&owner.uid) == facts.machine.metadata.uid.as_ref()
            && owner.controller == Some(true)
            && owner.api_version
                == <capve_api::v1alpha2::ProxmoxMachine as kube::Resource>::api_version(&())
    });
    if claim.metadata.deletion_timestamp.is_some()
        || (is_owned && is_held(&claim.metadata, ADDRESS_HOLD))
    {
        return Ok(());
    }
    Err(Action::HoldClaim(claim.clone()).into())
}

fn hold_address(address: &IPAddress) -> Flow {
    if address.metadata.deletion_timestamp.is_some() || is_held(&address.metadata, ADDRESS_HOLD) {
        return Ok(());
    }
    Err(Action::HoldAddress(address.clone()).into())
}

/// The slot whose claim would reserve this address again.
fn slot_of(facts: &Facts<'_>, address: &IPAddress) -> Option<Slot> {
    let claim = &address.spec.claim_ref.name;
    let (device, position) = leases::parse_claim_name(&facts.key().name, claim)?;
    let wanted = leases::slots(facts)
        .unwrap_or_default()
        .into_iter()
        .find(|slot| slot.claim == *claim);
    Some(Slot {
        claim: claim.clone(),
        device: device.into(),
        position,
        pool: address.spec.pool_ref.clone(),
        zone: wanted.and_then(|slot| slot.zone),
    })
}
