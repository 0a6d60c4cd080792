//! Picks the best of the hosts that have room, counting machines that Proxmox does not show yet.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::{AntiAffinity, Balance, SchedulerHints};
use capve_proxmox::{NodeName, NodeRow, Vmid};

use super::{
    Berth, Booking, Candidate, Group, Role, Supply,
    load::{Load, loads},
};
use crate::{Inventory, Reason, Why, record::Sizes};

/// What a new machine needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The machines that it is spread among.
    pub group: Group,
    /// The site that it is for.
    pub site: Option<String>,
    /// Those of them that a rollout is replacing, and that it therefore need not avoid.
    pub outgoing: BTreeSet<Vmid>,
    /// The hosts for which making its VM has failed. They are tried only if no other has room.
    pub failed_hosts: BTreeSet<NodeName>,
    /// Its cluster's wishes.
    pub hints: SchedulerHints,
    /// The allowed hosts.
    pub candidates: Vec<Candidate>,
}

/// What a started VM is to have from now on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Growth {
    /// The VM.
    pub vmid: Vmid,
    /// Its host.
    pub host: NodeName,
    /// What it has.
    pub from: Sizes,
    /// What it is to have.
    pub to: Sizes,
    /// The GiB that its disks are to have.
    pub disk_gib: u64,
    /// Its cluster's wishes.
    pub hints: SchedulerHints,
}

type Loads<'a> = BTreeMap<&'a NodeName, Load<'a>>;

/// The best host that has room, or the one that the machine `holds` already if that still has. With
/// none, a line for each host says why not.
pub fn place<'a, 'b>(
    demand: &'a Demand,
    inventory: &'b Inventory,
    bookings: impl Iterator<Item = &'b Booking>,
    holds: Option<&NodeName>,
) -> Result<&'a Berth, Why> {
    let loads = loads(inventory, bookings);
    let mut in_domain = BTreeMap::<_, u64>::new();
    for berth in demand.candidates.iter().flatten() {
        let peers = loads.get(&berth.host).map_or(0, |load| peers(demand, load));
        *in_domain.entry(&berth.domain).or_default() += peers;
    }
    let (fit, unfit) = crate::sift(demand.candidates.iter().map(|candidate| {
        let berth = candidate.as_ref().map_err(Clone::clone)?;
        let in_domain = in_domain.get(&berth.domain).copied().unwrap_or(0);
        Ok((
            rank(
                demand,
                berth,
                row(inventory, &berth.host)?,
                &loads,
                in_domain,
            )?,
            berth,
        ))
    }));
    let best = fit.into_iter().min_by_key(|(rank, berth)| {
        let has_failed = demand.failed_hosts.contains(&berth.host);
        (holds != Some(&berth.host), has_failed, *rank, &berth.host)
    });
    best.map(|(_, berth)| berth).ok_or_else(|| no_host(&unfit))
}

/// Fails if the VM's host has no room for what it gains. `others` are the other machines' bookings.
pub fn check_growth<'a>(
    growth: &Growth,
    inventory: &'a Inventory,
    others: impl Iterator<Item = &'a Booking>,
) -> Result<(), Why> {
    let Growth {
        host,
        from,
        to,
        hints,
        ..
    } = growth;
    let mut rest = inventory.clone();
    rest.resources.vms.retain(|row| row.vmid != growth.vmid);
    let others: Vec<_> = others.collect();
    let load = loads(&rest, others.into_iter())
        .remove(host)
        .unwrap_or_default();
    if to.memory_mib > from.memory_mib {
        load.free_mib(row(inventory, host)?, to.memory_mib, hints)?;
    }
    if to.cpus() > from.cpus() {
        load.cpu_share(row(inventory, host)?, to.cpus(), hints)?;
    }
    Ok(())
}

fn row<'a>(inventory: &'a Inventory, host: &NodeName) -> Result<&'a NodeRow, Why> {
    let missing = || Why::new(Reason::HostNotFound, format!("host {host} does not exist"));
    inventory.host(host.as_str()).ok_or_else(missing)
}

fn count(load: &Load<'_>, counts: impl Fn(&Booking, &Group) -> bool) -> u64 {
    let counted = |booking: &&Booking| !booking.is_leaving && counts(booking, &booking.group);
    load.bookings
        .iter()
        .map(|booking| u64::from(counted(booking)))
        .sum()
}

fn peers(demand: &Demand, load: &Load<'_>) -> u64 {
    count(load, |booking, group| {
        *group == demand.group && !demand.outgoing.contains(&booking.vmid)
    })
}

/// Lower is better.
fn rank(
    demand: &Demand,
    berth: &Berth,
    host: &NodeRow,
    loads: &Loads<'_>,
    in_domain: u64,
) -> Result<[u64; 6], Why> {
    let (idle, Demand { group, hints, .. }) = (Load::default(), demand);
    let load = loads.get(&berth.host).unwrap_or(&idle);
    let memory = u64::MAX - load.free_mib(host, berth.sizes.memory_mib, hints)?;
    let cpu = load.cpu_share(host, berth.sizes.cpus(), hints)?;
    let space = u64::MAX - free_bytes(berth, loads)?;
    check_devices(berth, load)?;
    let (peers, is_control_plane) = (peers(demand, load), group.role == Role::ControlPlane);
    if is_control_plane
        && peers > 0
        && hints.control_plane_anti_affinity == Some(AntiAffinity::Required)
    {
        let message = format!(
            "{} has a control plane machine already, and the ProxmoxCluster's \
             spec.schedulerHints.controlPlaneAntiAffinity is Required",
            berth.host
        );
        return Err(Why::new(Reason::AntiAffinityUnmet, message));
    }
    let of_role = count(load, |_, other| {
        (other.cluster, other.role) == (group.cluster, group.role)
    });
    Ok(match hints.balance.unwrap_or_default() {
        Balance::Memory => [in_domain, peers, of_role, memory, cpu, space],
        Balance::Cpu if is_control_plane => [in_domain, peers, of_role, cpu, memory, space],
        Balance::Cpu => [cpu, in_domain, peers, of_role, memory, space],
    })
}

/// What is free on the fullest of the machine's storages, if its disks fit.
fn free_bytes(berth: &Berth, loads: &Loads<'_>) -> Result<u64, Why> {
    let mut least = u64::MAX;
    for (storage, needed) in &berth.space {
        let users = loads
            .iter()
            .filter(|(host, _)| storage.is_shared || ***host == berth.host);
        let booked = users.fold(0, |sum: u64, (_, load)| {
            sum.saturating_add(load.space_booked(&storage.id))
        });
        let free = storage
            .available_bytes
            .unwrap_or(u64::MAX)
            .saturating_sub(booked);
        if free < *needed {
            let message = format!(
                "storage {} on {} has less than the {} GiB free that the machine's disks need",
                storage.id,
                berth.host,
                needed.div_ceil(1 << 30)
            );
            return Err(Why::new(Reason::StorageFull, message));
        }
        least = least.min(free);
    }
    Ok(least)
}

fn check_devices(berth: &Berth, load: &Load<'_>) -> Result<(), Why> {
    for (mapping, &supply) in &berth.devices_on_host {
        let (total, devices) = match supply {
            Supply::Total(count) => (count, "devices of the mapping"),
            Supply::Free(count) => (count, "free mediated devices"),
        };
        let needed = berth.devices.iter().filter(|name| *name == mapping).count();
        let taken = load.devices_taken(mapping, supply);
        if u32::try_from(taken + needed).is_ok_and(|wanted| wanted <= total) {
            continue;
        }
        let message = format!(
            "{} has {total} {devices} {mapping}; other machines have {taken}, and this \
             one needs {needed}",
            berth.host
        );
        return Err(Why::new(Reason::InsufficientDevices, message));
    }
    Ok(())
}

pub(crate) fn no_host(unfit: &[Why]) -> Why {
    // A host that is merely down, or was never meant for this machine, says least about what it lacks.
    let bystanders = [
        Reason::DeviceNotFound,
        Reason::HostInMaintenance,
        Reason::HostOffline,
    ];
    let reasons = unfit.iter().map(|why| why.reason);
    let reason = reasons.min_by_key(|reason| bystanders.iter().position(|known| known == reason));
    let mut lines: Vec<_> = unfit.iter().map(|why| why.message.as_str()).collect();
    lines.dedup();
    Why::new(reason.unwrap_or(Reason::HostOffline), lines.join("\n"))
}

#[cfg(test)]
mod tests;
