//! Picks the best of the hosts that have room, counting machines that Proxmox does not show yet.

use std::collections::BTreeMap;

use capve_api::v1alpha2::{AntiAffinity, Balance, SchedulerHints};
use capve_proxmox::{NodeName, NodeRow, Vmid};

use super::{
    Candidate, Requirements, Reservation, Role, Supply,
    load::{Load, Loads, loads},
};
use crate::{Cause, Field, Inventory, Reason, partition, record::Sizes};

/// The new sizes of a started VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Growth {
    /// The VM.
    pub vmid: Vmid,
    /// The VM's host.
    pub host: NodeName,
    /// The sizes that the VM has.
    pub from: Sizes,
    /// The sizes that the VM is to have.
    pub to: Sizes,
    /// The GiB that the VM's disks are to have.
    pub disk_gib: u64,
    /// The cluster's scheduler hints.
    pub hints: SchedulerHints,
}

/// The best host that has room. The host already `reserved` for the machine wins if it has room. If
/// none has, the cause has a line for each host.
pub fn place<'a, 'b>(
    requirements: &'a Requirements,
    inventory: &'b Inventory,
    reservations: impl Iterator<Item = &'b Reservation>,
    reserved: Option<&NodeName>,
) -> Result<&'a Candidate, Cause> {
    let loads = loads(inventory, reservations);
    let mut in_domain = BTreeMap::<_, u64>::new();
    for candidate in requirements.candidates.iter().flatten() {
        let load = loads.get(&candidate.host);
        let peers = load.map_or(0, |load| peers(requirements, load));
        *in_domain.entry(&candidate.domain).or_default() += peers;
    }

    let (fit, unfit) = partition(requirements.candidates.iter().map(|candidate| {
        let candidate = candidate.as_ref().map_err(Clone::clone)?;
        let in_domain = in_domain.get(&candidate.domain).copied().unwrap_or(0);
        let host = row(inventory, &candidate.host)?;
        let rank = rank(requirements, candidate, host, &loads, in_domain)?;
        Ok((rank, candidate))
    }));
    let best = fit.into_iter().min_by_key(|(rank, candidate)| {
        let host = &candidate.host;
        let has_failed = requirements.failed_hosts.contains(host);
        (reserved != Some(host), has_failed, *rank, host)
    });
    best.map(|(_, candidate)| candidate)
        .ok_or_else(|| no_host(&unfit))
}

/// Fails if the VM's host has no room for its gain. `others` are the other machines' reservations.
pub fn check_growth<'a>(
    growth: &Growth,
    inventory: &'a Inventory,
    others: impl Iterator<Item = &'a Reservation>,
) -> Result<(), Cause> {
    let (host, from, to, hints) = (&growth.host, growth.from, growth.to, &growth.hints);
    let mut rest = inventory.clone();
    rest.resources.vms.retain(|row| row.vmid != growth.vmid);
    let others: Vec<_> = others.collect();
    let mut loads = loads(&rest, others.into_iter());
    let load = loads.remove(host).unwrap_or_default();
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

/// How many machines on the host match, leaving out those that are being deleted.
fn count(load: &Load<'_>, matches: impl Fn(&Reservation) -> bool) -> u64 {
    let staying = load.reservations.iter().filter(|it| !it.is_leaving);
    staying.map(|it| u64::from(matches(it))).sum()
}

fn peers(requirements: &Requirements, load: &Load<'_>) -> u64 {
    count(load, |other| {
        other.group == requirements.group && !requirements.outgoing.contains(&other.vmid)
    })
}

/// The candidate's sort key, if it has room. Lower is better.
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
    let of_role = count(load, |other| {
        (other.group.cluster, other.group.role) == (group.cluster, group.role)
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
        let is_user = |host: &NodeName| storage.is_shared || *host == candidate.host;
        let users = loads.iter().filter(|(host, _)| is_user(host));
        let reserved = users.map(|(_, load)| load.space_reserved(&storage.id));
        let available = storage.available_bytes.unwrap_or(u64::MAX);
        let free = reserved.fold(available, u64::saturating_sub);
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
        let needed = candidate.devices.iter().filter(|it| *it == mapping).count();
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

/// Joins the causes that rule out each host into one.
pub(crate) fn no_host(unfit: &[Cause]) -> Cause {
    // These reasons rank last: such a host is only down, or was never meant for the machine.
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
