//! Picks the best of the hosts that have room, counting machines that Proxmox does not show yet.

use std::collections::BTreeMap;

use capve_api::v1alpha2::{AntiAffinity, Balance, SchedulerHints};
use capve_proxmox::{NodeName, NodeRow, Vmid};

use super::{
    Candidate, Group, Requirements, Reservation, Role, Supply,
    load::{Load, loads},
};
use crate::{Cause, Field, Inventory, Reason, record::Sizes};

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
    requirements: &'a Requirements,
    inventory: &'b Inventory,
    reservations: impl Iterator<Item = &'b Reservation>,
    holds: Option<&NodeName>,
) -> Result<&'a Candidate, Cause> {
    let loads = loads(inventory, reservations);
    let mut in_domain = BTreeMap::<_, u64>::new();
    for candidate in requirements.candidates.iter().flatten() {
        let peers = loads
            .get(&candidate.host)
            .map_or(0, |load| peers(requirements, load));
        *in_domain.entry(&candidate.domain).or_default() += peers;
    }
    let (fit, unfit) = crate::partition(requirements.candidates.iter().map(|candidate| {
        let candidate = candidate.as_ref().map_err(Clone::clone)?;
        let in_domain = in_domain.get(&candidate.domain).copied().unwrap_or(0);
        Ok((
            rank(
                requirements,
                candidate,
                row(inventory, &candidate.host)?,
                &loads,
                in_domain,
            )?,
            candidate,
        ))
    }));
    let best = fit.into_iter().min_by_key(|(rank, candidate)| {
        let has_failed = requirements.failed_hosts.contains(&candidate.host);
        (
            holds != Some(&candidate.host),
            has_failed,
            *rank,
            &candidate.host,
        )
    });
    best.map(|(_, candidate)| candidate)
        .ok_or_else(|| no_host(&unfit))
}

/// Fails if the VM's host has no room for what it gains. `others` are the other machines' bookings.
pub fn check_growth<'a>(
    growth: &Growth,
    inventory: &'a Inventory,
    others: impl Iterator<Item = &'a Reservation>,
) -> Result<(), Cause> {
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

fn row<'a>(inventory: &'a Inventory, host: &NodeName) -> Result<&'a NodeRow, Cause> {
    let missing = || Cause::new(Reason::HostNotFound, format!("host {host} does not exist"));
    inventory.host(host.as_str()).ok_or_else(missing)
}

fn count(load: &Load<'_>, counts: impl Fn(&Reservation, &Group) -> bool) -> u64 {
    let counted = |reservation: &&Reservation| {
        !reservation.is_leaving && counts(reservation, &reservation.group)
    };
    load.reservations
        .iter()
        .map(|reservation| u64::from(counted(reservation)))
        .sum()
}

fn peers(requirements: &Requirements, load: &Load<'_>) -> u64 {
    count(load, |reservation, group| {
        *group == requirements.group && !requirements.outgoing.contains(&reservation.vmid)
    })
}

/// Lower is better.
fn rank(
    requirements: &Requirements,
    candidate: &Candidate,
    host: &NodeRow,
    loads: &Loads<'_>,
    in_domain: u64,
) -> Result<[u64; 6], Cause> {
    let (idle, Requirements { group, hints, .. }) = (Load::default(), requirements);
    let load = loads.get(&candidate.host).unwrap_or(&idle);
    let memory = u64::MAX - load.free_mib(host, candidate.sizes.memory_mib, hints)?;
    let cpu = load.cpu_share(host, candidate.sizes.cpus(), hints)?;
    let space = u64::MAX - free_bytes(candidate, loads)?;
    check_devices(candidate, load)?;
    let (peers, is_control_plane) = (peers(requirements, load), group.role == Role::ControlPlane);
    if is_control_plane
        && peers > 0
        && hints.control_plane_anti_affinity == Some(AntiAffinity::Required)
    {
        let message = format!(
            "{} has a control plane machine already, and the ProxmoxCluster's \
             spec.schedulerHints.controlPlaneAntiAffinity is Required",
            candidate.host
        );
        let field = Field::of_cluster("spec.schedulerHints.controlPlaneAntiAffinity");
        return Err(Cause::new(Reason::AntiAffinityUnmet, message).at(field));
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
fn free_bytes(candidate: &Candidate, loads: &Loads<'_>) -> Result<u64, Cause> {
    let mut least = u64::MAX;
    for (storage, needed) in &candidate.space {
        let users = loads
            .iter()
            .filter(|(host, _)| storage.is_shared || ***host == candidate.host);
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
                candidate.host,
                needed.div_ceil(1 << 30)
            );
            return Err(Cause::new(Reason::StorageFull, message));
        }
        least = least.min(free);
    }
    Ok(least)
}

fn check_devices(candidate: &Candidate, load: &Load<'_>) -> Result<(), Cause> {
    for (mapping, &supply) in &candidate.devices_on_host {
        let (total, devices) = match supply {
            Supply::Total(count) => (count, "devices of the mapping"),
            Supply::Free(count) => (count, "free mediated devices"),
        };
        let needed = candidate
            .devices
            .iter()
            .filter(|name| *name == mapping)
            .count();
        let taken = load.devices_taken(mapping, supply);
        if u32::try_from(taken + needed).is_ok_and(|wanted| wanted <= total) {
            continue;
        }
        let message = format!(
            "{} has {total} {devices} {mapping}; other machines have {taken}, and this \
             one needs {needed}",
            candidate.host
        );
        return Err(Cause::new(Reason::InsufficientDevices, message));
    }
    Ok(())
}

pub(crate) fn no_host(unfit: &[Cause]) -> Cause {
    // A host that is merely down, or was never meant for this machine, says least about what it lacks.
    let bystanders = [
        Reason::DeviceNotFound,
        Reason::HostInMaintenance,
        Reason::HostOffline,
    ];
    let reasons = unfit.iter().map(|cause| cause.reason);
    let reason = reasons.min_by_key(|reason| bystanders.iter().position(|known| known == reason));
    let mut lines: Vec<_> = unfit.iter().map(|cause| cause.message.as_str()).collect();
    lines.dedup();
    Cause {
        field: unfit.iter().find_map(|cause| cause.field.clone()),
        ..Cause::new(reason.unwrap_or(Reason::HostOffline), lines.join("\n"))
    }
}

#[cfg(test)]
mod tests;
