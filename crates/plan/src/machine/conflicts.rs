//! Keeps a machine from taking an address that another has, and from giving back one that a copy of
//! its VM still uses.

use capve_proxmox::{NodeName, Vmid};

use super::{Facts, Flow, Question, delete, facts::ask, leases};
use crate::{
    annotation,
    cluster::{Thing, endpoint},
    holders::{self, Holder, in_use},
    identity::OwnedVm,
    placement::Role,
    record::{Lease, Record, Stage},
    vm,
};

/// A VM at another id that has a machine's UUID, as a restored backup does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmCopy {
    /// Its host.
    pub host: NodeName,
    /// Its id.
    pub vmid: Vmid,
    /// Whether it runs.
    pub is_running: bool,
}

/// Succeeds once a VM that has never started has these addresses to itself.
pub(super) fn take(facts: &Facts<'_>, record: &Record, vm: &OwnedVm, addresses: &[Lease]) -> Flow {
    if record.stage != Stage::Creating {
        return Ok(());
    }
    check_own_endpoint(facts, addresses)?;
    let segments = holders::segments(&vm::desired(facts.spec, vm.config())?);
    let holder = Holder::new(record.cluster, addresses, &segments);
    match &facts.answers.addresses {
        Some((asked, answer)) if *asked == holder => Ok(answer.clone()?),
        _ => Err(Question::Addresses(vm.vmid(), holder).into()),
    }
}

fn check_own_endpoint(facts: &Facts<'_>, addresses: &[Lease]) -> Flow {
    let endpoint = endpoint::given(facts.infra()?, facts.cluster);
    let endpoint = endpoint.and_then(|endpoint| endpoint.host.parse().ok());
    let Some(lease) = addresses.iter().find(|it| Some(it.address) == endpoint) else {
        return Ok(());
    };
    let mut slots = leases::slots(facts)?.into_iter();
    let Some(slot) = slots.find(|slot| Some(&slot.claim) == lease.claim.as_ref()) else {
        return Ok(());
    };
    // A control plane of one machine may be given the endpoint on purpose, from a pool of its own.
    if slot.zone.is_none() && Role::of(facts.machine) == Role::ControlPlane {
        return Ok(());
    }
    Err(in_use(format_args!(
        "{} is the cluster's endpoint, but {} {} has handed it out; take it out of that pool, and \
         delete this Machine",
        lease.address, slot.pool.kind, slot.pool.name
    ))
    .into())
}

/// Succeeds once each copy of a deleted machine's VM is listed on the cluster, and none of them runs.
pub(super) fn release(facts: &Facts<'_>, record: &Record) -> Flow {
    if record.stage == Stage::Creating {
        return Ok(());
    }
    let copies = ask(facts.answers.copies.as_ref(), || {
        Question::Copies(record.clone().into())
    })?;
    let entry =
        |copy: &VmCopy| delete::leftover(record, Thing::Copy { vmid: copy.vmid }, &copy.host);
    delete::list_on_cluster(facts, copies.iter().map(entry))?;
    let is_in_the_way =
        |copy: &&VmCopy| copy.is_running && !facts.person_says(annotation::GIVE_UP_VM, copy.vmid);
    match copies.iter().find(is_in_the_way) {
        Some(VmCopy { host, vmid, .. }) => Err(in_use(format_args!(
            "VM {vmid} on {host} is a copy of this machine's VM, and runs with its addresses; stop \
             it, or annotate the ProxmoxMachine with {}={vmid} to release them all the same",
            annotation::GIVE_UP_VM
        ))
        .into()),
        None => Ok(()),
    }
}
