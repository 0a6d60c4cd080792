//! Gets a machine its addresses, and keeps them reserved for as long as its VM may run.

use capve_api::{
    capi::{IPAddress, IPAddressClaim},
    net::parse_address,
    v1alpha2::ProxmoxMachine,
};
use capve_seed::Address;
use ipnet::IpNet;
use kube::Resource;

use super::slots;
use crate::{
    Cause, Reason,
    annotation::{ADDRESS_FINALIZER, has_finalizer},
    conditions,
    engine::{
        Outcome, Pending, Plan, Step,
        Step::{Act, Done},
        defer, done,
    },
    ipam::{AddressSlot, PoolInfo, parse_claim_name, unclaimed::is_released},
    machine::{Action, PlanningInput},
    record::{AssignedAddress, Record, Stage},
};

/// Seconds for the watch to show a claim that was just created or released.
const WATCH_LAG: i64 = 5;

/// An address as the record stores it, and as the guest is given it.
type Served = (AssignedAddress, Address);

/// Claims every address that the spec asks for, and protects each with a finalizer.
pub(crate) fn obtain(input: &PlanningInput<'_>, record: &Record) -> Plan<Action, Vec<Served>> {
    let slots = slots::slots(input)?;
    let pools = slots::pools(input, &slots)?;

    // Once the VM may have started, an address is never released.
    let mut unwanted = slots::own_claims(input);
    unwanted.retain(|name| record.stage == Stage::Creating && is_unwanted(input, name, &slots));
    if !unwanted.is_empty() {
        wait_for_watch(input, unwanted.iter())?;
        return Ok(Act(Action::ReleaseClaims(unwanted)));
    }
    done!(create(input, slots.iter().cloned())?);

    // Each address gets its finalizer once it is served, even while an earlier one is pending.
    let mut outcomes = Vec::new();
    for (slot, pool) in slots.iter().zip(&pools) {
        outcomes.push(done!(defer(served(input, slot, pool))?));
    }
    let served = outcomes.into_iter().map(Outcome::require);
    with_primaries(input, served).map(Done)
}

/// Reads every address that the spec asks for, without claiming or changing anything.
pub(crate) fn read(input: &PlanningInput<'_>) -> Result<Vec<Served>, Pending> {
    let slots = slots::slots(input)?;
    let pools = slots::pools(input, &slots)?;
    let served = slots.iter().zip(&pools).map(|(slot, pool)| {
        let address = slots::address(input, &slot.claim);
        let missing = || unserved(slot, pool, slots::claim(input, &slot.claim));
        parse(slot, pool, address.ok_or_else(missing)?)
    });
    with_primaries(input, served)
}

fn with_primaries(
    input: &PlanningInput<'_>,
    served: impl Iterator<Item = Result<Served, Pending>>,
) -> Result<Vec<Served>, Pending> {
    let (mut recorded, mut of_guest): (Vec<_>, Vec<_>) = served.collect::<Result<_, _>>()?;
    slots::complete_primaries(input, &mut recorded);
    for (address, recorded) in of_guest.iter_mut().zip(&recorded) {
        address.primary = recorded.primary;
    }
    Ok(recorded.into_iter().zip(of_guest).collect())
}

/// Fixes the owners and finalizers of a started machine's claims, and recreates a claim that a
/// restore has lost. Returns a cause if an address is no longer reserved.
pub(crate) fn reconcile(input: &PlanningInput<'_>, record: &Record) -> Plan<Action, Option<Cause>> {
    let mut orphaned = Vec::new();
    for name in slots::own_claims(input) {
        let address = slots::address(input, &name);
        match (slots::claim(input, &name), address) {
            (Some(claim), _) => done!(protect_claim(input, claim)),
            (None, Some(address)) => orphaned.extend(slot_of(input, address)),
            (None, None) => {}
        }
        done!(address.map_or(Done(()), protect_address));
    }
    done!(defer(create(input, orphaned.into_iter()))?);

    let is_lost = |assigned: &&AssignedAddress| {
        let claim = assigned.claim.as_ref();
        let address = claim.and_then(|claim| slots::address(input, claim));
        address.and_then(|it| parse_address(&it.spec.address).ok()) != Some(assigned.address)
    };
    let mut claimed = record.addresses.iter().filter(|assigned| !assigned.dynamic);
    Ok(Done(claimed.find(is_lost).map(|assigned| {
        let message = format!(
            "no IPAddress reserves {} any more, so its pool may hand it out again; delete the \
             Machine to have it replaced",
            assigned.address
        );
        Cause::new(Reason::AddressClaimLost, message)
    })))
}

/// Whether a claim of ours is for an address that the spec no longer asks for, or is being deleted
/// and waits for our finalizer.
fn is_unwanted(input: &PlanningInput<'_>, name: &str, slots: &[AddressSlot]) -> bool {
    let is_address_held = slots::address(input, name)
        .is_some_and(|address| has_finalizer(&address.metadata, ADDRESS_FINALIZER));
    let slot = slots.iter().find(|slot| slot.claim == name);
    match slots::claim(input, name) {
        Some(claim) if claim.metadata.deletion_timestamp.is_some() => {
            is_address_held || has_finalizer(&claim.metadata, ADDRESS_FINALIZER)
        }
        Some(claim) => slot.is_none_or(|slot| !slots::same_pool(&slot.pool, &claim.spec.pool_ref)),
        None => is_address_held && slot.is_none(),
    }
}

fn create(input: &PlanningInput<'_>, slots: impl Iterator<Item = AddressSlot>) -> Plan<Action> {
    let missing: Vec<_> = slots
        .filter(|slot| slots::claim(input, &slot.claim).is_none())
        .collect();
    if missing.is_empty() {
        return Ok(Done(()));
    }
    wait_for_watch(input, missing.iter().map(|slot| &slot.claim))?;
    Ok(Act(Action::Claim(missing)))
}

fn wait_for_watch<'a>(
    input: &PlanningInput<'_>,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<(), Pending> {
    let touched = &input.state.claims_touched;
    let is_recent = |at: &i64| input.now < at + WATCH_LAG;
    let Some(name) = names.find(|name| touched.get(*name).is_some_and(is_recent)) else {
        return Ok(());
    };
    let message = format!("waiting for IPAddressClaim {name}");
    let reason = Reason::WaitingForStaticIPAllocation;
    Err(Pending::wait_for(WATCH_LAG, reason, message))
}

fn served(input: &PlanningInput<'_>, slot: &AddressSlot, pool: &PoolInfo) -> Plan<Action, Served> {
    let name = &slot.claim;
    let claim = slots::claim(input, name).ok_or_else(|| unserved(slot, pool, None))?;
    if let Some(controller) = slots::other_controller(input, claim) {
        let message =
            format!("IPAddressClaim {name} belongs to {controller}; delete it if that is wrong");
        return Err(Pending::block(Reason::AddressClaimConflict, message));
    }
    done!(protect_claim(input, claim));
    let is_current = |address: &&IPAddress| {
        has_finalizer(&address.metadata, ADDRESS_FINALIZER)
            || (claim.metadata.deletion_timestamp.is_none()
                && claim.address_name() == address.metadata.name.as_deref())
    };
    let address = slots::address(input, name).filter(is_current);
    let address = address.filter(|address| !is_released(address));
    let address = address.ok_or_else(|| unserved(slot, pool, Some(claim)))?;
    done!(protect_address(address));
    parse(slot, pool, address).map(Done)
}

fn parse(slot: &AddressSlot, pool: &PoolInfo, address: &IPAddress) -> Result<Served, Pending> {
    let (name, spec) = (&slot.claim, &address.spec);
    let unusable = |error: &dyn std::fmt::Display| {
        let message = format!("the IPAddress of claim {name}: {error}");
        Cause::new(Reason::InvalidNetwork, message)
    };
    let ip = parse_address(&spec.address).map_err(|error| unusable(&error))?;
    let subnet = IpNet::new(ip, spec.prefix).map_err(|error| unusable(&error))?;
    let gateway = spec.gateway.as_deref().filter(|text| !text.is_empty());
    let gateway = gateway.map(parse_address).transpose();

    let primary = slot.zone.is_some();
    let of_guest = Address {
        address: if pool.is_routed { ip.into() } else { subnet },
        gateway: gateway.map_err(|error| unusable(&error))?,
        metric: pool.metric,
        primary,
    };
    let recorded = AssignedAddress {
        device: slot.device.clone(),
        address: ip,
        primary,
        claim: Some(name.clone()),
        dynamic: false,
    };
    Ok((recorded, of_guest))
}

/// The in-cluster provider says nothing on a claim that it cannot serve, so the pool is named here.
fn unserved(slot: &AddressSlot, pool: &PoolInfo, claim: Option<&IPAddressClaim>) -> Pending {
    let status = claim.and_then(|claim| claim.status.as_ref());
    let ready = status.and_then(|status| conditions::find(&status.conditions, conditions::READY));
    let detail = match ready.filter(|ready| ready.status == "False") {
        _ if claim.is_some_and(|claim| claim.metadata.deletion_timestamp.is_some()) => {
            ": an earlier claim of that name is still being deleted".into()
        }
        Some(ready) => format!(": {} {}", ready.reason, ready.message),
        None if pool.is_full => ": the pool has no free address".into(),
        None => String::new(),
    };
    let (kind, pool, claim) = (&slot.pool.kind, &slot.pool.name, &slot.claim);
    let message = format!("waiting for {kind} {pool} to serve IPAddressClaim {claim}{detail}");
    Pending::wait(Reason::WaitingForStaticIPAllocation, message)
}

fn protect_claim(input: &PlanningInput<'_>, claim: &IPAddressClaim) -> Step<Action> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let is_owned = owners.any(|owner| {
        Some(&owner.uid) == input.machine.metadata.uid.as_ref()
            && owner.controller == Some(true)
            && owner.api_version == ProxmoxMachine::api_version(&())
    });
    if claim.metadata.deletion_timestamp.is_some()
        || (is_owned && has_finalizer(&claim.metadata, ADDRESS_FINALIZER))
    {
        return Done(());
    }
    Act(Action::ProtectClaim(claim.clone()))
}

fn protect_address(address: &IPAddress) -> Step<Action> {
    if address.metadata.deletion_timestamp.is_some()
        || has_finalizer(&address.metadata, ADDRESS_FINALIZER)
    {
        return Done(());
    }
    Act(Action::ProtectAddress(address.clone()))
}

/// The slot whose claim would reserve this address again.
fn slot_of(input: &PlanningInput<'_>, address: &IPAddress) -> Option<AddressSlot> {
    let claim = &address.spec.claim_ref.name;
    let (device, position) = parse_claim_name(&input.key().name, claim)?;
    let slots = slots::slots(input).unwrap_or_default();
    let wanted = slots.into_iter().find(|slot| slot.claim == *claim);
    Some(AddressSlot {
        claim: claim.clone(),
        device: device.into(),
        position,
        pool: address.spec.pool_ref.clone(),
        zone: wanted.and_then(|slot| slot.zone),
    })
}
