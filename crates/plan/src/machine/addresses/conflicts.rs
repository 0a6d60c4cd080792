//! Keeps a machine from taking an address that is in use, and from releasing one that a copy of its
//! VM still uses.

use capve_proxmox::VmConfig;

use super::slots;
use crate::{
    annotation,
    engine::{Pending, Plan, Step::Done, VmCopy, done, query},
    ipam::{
        endpoint,
        holders::{Holder, in_use},
    },
    machine::{Action, PlanningInput, leftovers},
    record,
    record::{AssignedAddress, Record, Stage},
    scheduler::Role,
    teardown::Thing,
};

/// Succeeds once a VM that has never started has these addresses to itself.
pub(crate) fn reserve(
    input: &PlanningInput<'_>,
    record: &Record,
    config: &VmConfig,
    addresses: &[AssignedAddress],
) -> Result<(), Pending> {
    if record.stage != Stage::Creating {
        return Ok(());
    }
    check_own_endpoint(input, addresses)?;
    let holder = Holder::new(record.cluster, addresses, &record::segments(config));
    let vmid = record.vmid;
    Ok(input.get(query::Addresses { holder, vmid })?.clone()?)
}

fn check_own_endpoint(
    input: &PlanningInput<'_>,
    addresses: &[AssignedAddress],
) -> Result<(), Pending> {
    let endpoint = endpoint::given(input.infra()?, input.cluster);
    let endpoint = endpoint.and_then(|endpoint| endpoint.host.parse().ok());
    let Some(assigned) = addresses.iter().find(|it| Some(it.address) == endpoint) else {
        return Ok(());
    };
    let mut slots = slots::slots(input)?.into_iter();
    let Some(slot) = slots.find(|slot| Some(&slot.claim) == assigned.claim.as_ref()) else {
        return Ok(());
    };
    // A control plane of one machine may be given the endpoint on purpose, from a pool of its own.
    if slot.zone.is_none() && Role::of(input.machine) == Role::ControlPlane {
        return Ok(());
    }
    Err(in_use(format_args!(
        "{} is the cluster's endpoint, but {} {} has handed it out; take it out of that pool, and \
         delete this Machine",
        assigned.address, slot.pool.kind, slot.pool.name
    ))
    .into())
}

/// Succeeds once each copy of a deleted machine's VM is listed on the cluster, and none runs.
pub(crate) fn release(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    if record.stage == Stage::Creating {
        return Ok(Done(()));
    }
    let copies = input.get(query::Copies {
        name: input.key().name,
        record: record.clone().into(),
    })?;
    let entry =
        |copy: &VmCopy| leftovers::entry(record, Thing::Copy { vmid: copy.vmid }, &copy.host);
    done!(leftovers::list_on_cluster(input, copies.iter().map(entry)));
    let is_in_the_way =
        |copy: &&VmCopy| copy.is_running && !input.is_annotated(annotation::GIVE_UP_VM, copy.vmid);
    let Some(VmCopy { host, vmid, .. }) = copies.iter().find(is_in_the_way) else {
        return Ok(Done(()));
    };
    let cause = in_use(format_args!(
        "VM {vmid} on {host} is a copy of this machine's VM, and runs with its addresses; stop \
         it, or annotate the ProxmoxMachine with {}={vmid} to release them all the same",
        annotation::GIVE_UP_VM
    ));
    Err(cause.into())
}
