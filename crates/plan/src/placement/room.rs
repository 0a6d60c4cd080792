//! Picks a host with enough memory, counting machines that Proxmox does not show yet.

use std::{cmp::Reverse, collections::BTreeMap};

use capve_api::{keys::label, v1alpha2::ProxmoxMachine};
use capve_proxmox::{NodeName, PowerState, Storage, Vmid};

use super::Candidate;
use crate::{
    Inventory, Reason, Why, annotation,
    mark::ClusterId,
    record::{Record, Stage},
};

/// Machines are spread among those of the same cluster and role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Part of the control plane.
    ControlPlane,
    /// Any other machine.
    Worker,
}

impl Role {
    /// The role that Cluster API has labelled the machine with.
    pub fn of(machine: &ProxmoxMachine) -> Self {
        match annotation::label(&machine.metadata, label::CONTROL_PLANE) {
            Some(_) => Self::ControlPlane,
            None => Self::Worker,
        }
    }
}

/// What one of our machines takes of an installation, from the moment that it is placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Booking {
    /// Its VM's id.
    pub vmid: Vmid,
    /// The host chosen for it.
    pub host: NodeName,
    /// Its memory.
    pub memory_mib: u64,
    /// The machines that it is spread among; none once it is being deleted.
    pub group: Option<(ClusterId, Role)>,
    /// Whether its VM is complete, so that the inventory knows better than the fields above.
    pub is_started: bool,
}

impl Booking {
    /// The booking of a machine that has a record.
    pub fn of(machine: &ProxmoxMachine, record: &Record) -> Self {
        let is_staying = machine.metadata.deletion_timestamp.is_none();
        Self {
            vmid: record.vmid,
            host: record.host.clone(),
            memory_mib: record.sizes.memory_mib,
            group: is_staying.then(|| (record.cluster, Role::of(machine))),
            is_started: record.stage == Stage::Started,
        }
    }
}

/// What a new machine needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The machines that it is spread among.
    pub group: (ClusterId, Role),
    /// Its memory.
    pub memory_mib: u64,
    /// The percentage of a host's memory that guests may have; 0 turns the count off.
    pub memory_adjustment: u64,
    /// The allowed hosts.
    pub candidates: Vec<Candidate>,
}

#[derive(Default)]
struct Load {
    memory_mib: u64,
    peers: usize,
}

/// The fit host with the fewest machines of the same group, and of those the one with most memory
/// free, with its storage for the seed. With none, a line for each host says why not.
pub fn place<'a, 'b>(
    demand: &'a Demand,
    inventory: &'b Inventory,
    bookings: impl Iterator<Item = &'b Booking>,
) -> Result<&'a (NodeName, Storage), Why> {
    let loads = loads(demand, inventory, bookings);
    let (mut fit, mut unfit) = (Vec::new(), Vec::new());
    for candidate in &demand.candidates {
        let ranked = candidate.as_ref().map_err(Clone::clone).and_then(|seat| {
            let idle = Load::default();
            let load = loads.get(&seat.0).unwrap_or(&idle);
            let free = free_mib(demand, inventory, &seat.0, load)?;
            Ok(((load.peers, Reverse(free), &seat.0), seat))
        });
        match ranked {
            Ok(ranked) => fit.push(ranked),
            Err(why) => unfit.push(why),
        }
    }
    let best = fit.into_iter().min_by_key(|(rank, _)| *rank);
    best.map(|(_, seat)| seat).ok_or_else(|| no_host(&unfit))
}

pub(crate) fn no_host(unfit: &[Why]) -> Why {
    // A host that is merely down is the least likely cause to need a person.
    let mut reasons = unfit.iter().map(|why| why.reason);
    let reason = reasons.find(|&reason| reason != Reason::HostOffline);
    let mut lines: Vec<_> = unfit.iter().map(|why| why.message.as_str()).collect();
    lines.dedup();
    Why::new(reason.unwrap_or(Reason::HostOffline), lines.join("\n"))
}

fn loads<'a>(
    demand: &Demand,
    inventory: &'a Inventory,
    bookings: impl Iterator<Item = &'a Booking>,
) -> BTreeMap<&'a NodeName, Load> {
    let mut loads = BTreeMap::<_, Load>::new();
    let mut counted = Vec::new();
    for booking in bookings {
        let row = inventory.vm(booking.vmid).filter(|_| booking.is_started);
        // Until a new VM is seen running, its row may show the template's memory.
        let running = row.filter(|row| row.power == PowerState::Running);
        let shown = running.and_then(|row| row.memory_bytes);
        let load = loads
            .entry(row.map_or(&booking.host, |row| &row.node))
            .or_default();
        let memory_mib = shown.map_or(booking.memory_mib, |bytes| bytes >> 20);
        load.memory_mib = load.memory_mib.saturating_add(memory_mib);
        load.peers += usize::from(booking.group == Some(demand.group));
        counted.push(booking.vmid);
    }
    counted.sort_unstable();
    for row in &inventory.resources.vms {
        if !row.is_template && counted.binary_search(&row.vmid).is_err() {
            let load = loads.entry(&row.node).or_default();
            load.memory_mib = load
                .memory_mib
                .saturating_add(row.memory_bytes.unwrap_or(0) >> 20);
        }
    }
    loads
}

fn free_mib(
    demand: &Demand,
    inventory: &Inventory,
    host: &NodeName,
    load: &Load,
) -> Result<u64, Why> {
    let (needed, percent) = (demand.memory_mib, demand.memory_adjustment);
    let row = inventory.host(host.as_str());
    let total = match row.and_then(|row| row.memory_bytes) {
        Some(bytes) => bytes >> 20,
        None if percent == 0 => return Ok(0),
        None => {
            let message = format!("reading the memory of {host} needs Sys.Audit on /nodes/{host}");
            return Err(Why::new(Reason::MissingPrivilege, message));
        }
    };
    let (limit, taken) = match percent {
        0 => (total, 0),
        _ => (total.saturating_mul(percent) / 100, load.memory_mib),
    };
    let free = limit.saturating_sub(taken);
    if free < needed {
        let message = format!(
            "{host} has no room for {needed} MiB (spec.memoryMiB, or else the template's): its \
             guests have {taken} MiB of the {limit} MiB that the ProxmoxCluster's \
             spec.schedulerHints.memoryAdjustment of {percent}% allows"
        );
        return Err(Why::new(Reason::InsufficientMemory, message));
    }
    Ok(free)
}

#[cfg(test)]
mod tests {
    use capve_proxmox::VmRow;

    use super::*;
    use crate::fixtures::{HOST_MIB, host, inventory, mark, row, storage, vmid};

    fn demand(memory_mib: u64, hosts: &[&str]) -> Demand {
        let fit = |name: &&str| Ok((host(name), storage("local", "iso", false)));
        Demand {
            group: (mark().cluster, Role::Worker),
            memory_mib,
            memory_adjustment: 100,
            candidates: hosts.iter().map(fit).collect(),
        }
    }

    fn guest(id: u32, on: &str, memory_mib: u64) -> VmRow {
        VmRow {
            memory_bytes: Some(memory_mib << 20),
            ..row(id, on)
        }
    }

    /// Places machines one after another while the inventory shows none of them.
    fn fill(demand: &Demand, inventory: &Inventory, count: u32) -> (Vec<String>, Option<Why>) {
        let mut bookings = Vec::new();
        let mut refusal = None;
        for number in 0..count {
            match place(demand, inventory, bookings.iter()) {
                Ok((host, _)) => bookings.push(Booking {
                    vmid: vmid(500 + number),
                    host: host.clone(),
                    memory_mib: demand.memory_mib,
                    group: Some(demand.group),
                    is_started: false,
                }),
                Err(why) => refusal = Some(why),
            }
        }
        (
            bookings
                .iter()
                .map(|booking| booking.host.to_string())
                .collect(),
            refusal,
        )
    }

    #[test]
    fn spreads_first_and_then_prefers_free_memory() {
        let busy = inventory([guest(100, "pve1", 4096)]);
        let (hosts, _) = fill(&demand(1024, &["pve1", "pve2", "pve3"]), &busy, 4);
        assert_eq!(hosts, ["pve2", "pve3", "pve1", "pve2"]);
    }

    #[test]
    fn machines_on_their_way_never_overbook_a_host() {
        let (hosts, refusal) = fill(&demand(HOST_MIB / 2, &["pve1"]), &inventory([]), 3);
        assert_eq!(hosts.len(), 2);
        let refusal = refusal.unwrap();
        assert_eq!(refusal.reason, Reason::InsufficientMemory);
        assert!(
            refusal
                .message
                .contains("guests have 16384 MiB of the 16384 MiB")
        );
        assert!(refusal.message.contains("memoryAdjustment"));
    }

    #[test]
    fn the_adjustment_scales_the_limit_and_zero_lifts_it() {
        let placed = |memory_adjustment| {
            let demand = Demand {
                memory_adjustment,
                ..demand(HOST_MIB / 2, &["pve1"])
            };
            fill(&demand, &inventory([]), 10).0.len()
        };
        assert_eq!([50, 300, 0].map(placed), [1, 6, 10]);
    }

    #[test]
    fn templates_take_no_memory() {
        let template = VmRow {
            is_template: true,
            ..guest(100, "pve1", 2 * HOST_MIB)
        };
        assert_eq!(
            fill(&demand(1024, &["pve1"]), &inventory([template]), 1).0,
            ["pve1"]
        );
    }
}
