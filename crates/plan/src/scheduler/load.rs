//! The load on each host, and whether the host has room for more.

use std::collections::BTreeMap;

use capve_api::v1alpha2::SchedulerHints;
use capve_proxmox::{NodeName, NodeRow, PowerState, StorageId};

use super::{Progress, Reservation, Supply};
use crate::{Cause, Field, Inventory, Reason};

/// What the guests of one host take.
#[derive(Default)]
pub(super) struct Load<'a> {
    memory_mib: u64,
    cpus: u64,
    /// The reservations of our machines on the host.
    pub(super) reservations: Vec<&'a Reservation>,
}

pub(super) type Loads<'a> = BTreeMap<&'a NodeName, Load<'a>>;

pub(super) fn loads<'a>(
    inventory: &'a Inventory,
    reservations: impl Iterator<Item = &'a Reservation>,
) -> Loads<'a> {
    let mut loads = Loads::new();
    let mut counted = Vec::new();
    for reservation in reservations {
        let is_whole = matches!(reservation.progress, Progress::Started | Progress::Growing);
        let row = inventory.vm(reservation.vmid).filter(|_| is_whole);
        // Until a new VM is seen running, its row may show the template's sizes.
        let running = row.filter(|row| row.power == PowerState::Running);
        let size = |shown: Option<u64>, reserved: u64| match reservation.progress {
            Progress::Growing => reserved.max(shown.unwrap_or(0)),
            _ => shown.unwrap_or(reserved),
        };
        let mib = running.and_then(|row| Some(row.memory_bytes? >> 20));
        let cpus = running.and_then(|row| row.cpus).map(u64::from);
        let host = row.map_or(&reservation.host, |row| &row.node);
        let (load, sizes) = (loads.entry(host).or_default(), reservation.sizes);
        load.add(size(mib, sizes.memory_mib), size(cpus, sizes.cpus()));
        load.reservations.push(reservation);
        counted.push(reservation.vmid);
    }

    counted.sort_unstable();
    for row in &inventory.resources.vms {
        if !row.is_template && counted.binary_search(&row.vmid).is_err() {
            let (bytes, cpus) = (row.memory_bytes.unwrap_or(0), row.cpus.unwrap_or(0));
            let load = loads.entry(&row.node).or_default();
            load.add(bytes >> 20, cpus.into());
        }
    }
    loads
}

impl Load<'_> {
    fn add(&mut self, memory_mib: u64, cpus: u64) {
        self.memory_mib = self.memory_mib.saturating_add(memory_mib);
        self.cpus = self.cpus.saturating_add(cpus);
    }

    /// How many of this supply of devices our machines have, or are about to have.
    pub(super) fn devices_taken(&self, mapping: &str, supply: Supply) -> usize {
        let is_in_supply = |reservation: &&&Reservation| {
            matches!(supply, Supply::Total(_))
                || matches!(
                    reservation.progress,
                    Progress::Tentative | Progress::Creating
                )
        };
        let reservations = self.reservations.iter().filter(is_in_supply);
        let devices = reservations.flat_map(|reservation| &reservation.devices);
        devices.filter(|name| *name == mapping).count()
    }

    pub(super) fn space_reserved(&self, storage: &StorageId) -> u64 {
        let reservations = self.reservations.iter();
        let bytes = reservations.filter_map(|reservation| reservation.space.get(storage));
        bytes.copied().fold(0, u64::saturating_add)
    }

    /// The memory that is free, if `needed` fits.
    pub(super) fn free_mib(
        &self,
        host: &NodeRow,
        needed: u64,
        hints: &SchedulerHints,
    ) -> Result<u64, Cause> {
        let (name, percent) = (&host.name, hints.memory_adjustment.unwrap_or(100));
        let total = match host.memory_bytes {
            Some(bytes) => bytes >> 20,
            None if percent == 0 => return Ok(0),
            None => return Err(unreadable("memory", name)),
        };
        let (limit, taken) = match percent {
            0 => (total, 0),
            _ => (total.saturating_mul(percent) / 100, self.memory_mib),
        };
        let free = limit.saturating_sub(taken);
        if free < needed {
            let message = format!(
                "{name} has no room for {needed} MiB (spec.memoryMiB, or else the template's): its \
                 guests have {taken} MiB of the {limit} MiB that the ProxmoxCluster's \
                 spec.schedulerHints.memoryAdjustment of {percent}% allows"
            );
            return Err(Cause::new(Reason::InsufficientMemory, message).at("spec.memoryMiB"));
        }
        Ok(free)
    }

    /// The vCPUs for each thousand of the host's CPUs once `needed` are added, if they fit.
    pub(super) fn cpu_share(
        &self,
        host: &NodeRow,
        needed: u64,
        hints: &SchedulerHints,
    ) -> Result<u64, Cause> {
        let name = &host.name;
        let percent = hints.cpu_adjustment.filter(|&percent| percent > 0);
        let Some(total) = host.cpus.filter(|&cpus| cpus > 0).map(u64::from) else {
            return percent.map_or(Ok(0), |_| Err(unreadable("CPUs", name)));
        };
        if needed > total {
            let message = format!(
                "{name} has {total} CPUs, and Proxmox starts no VM with more; this one has {needed}"
            );
            return Err(Cause::new(Reason::InsufficientCPU, message).at("spec.numCores"));
        }
        let (taken, wanted) = (self.cpus, self.cpus.saturating_add(needed));
        if let Some(percent) = percent
            && let limit = total.saturating_mul(percent) / 100
            && wanted > limit
        {
            let message = format!(
                "{name} has no room for {needed} vCPUs: its guests have {taken} of the {limit} \
                 that the ProxmoxCluster's spec.schedulerHints.cpuAdjustment of {percent}% allows"
            );
            let field = Field::of_cluster("spec.schedulerHints.cpuAdjustment");
            return Err(Cause::new(Reason::InsufficientCPU, message).at(field));
        }
        Ok(wanted.saturating_mul(1000) / total)
    }
}

fn unreadable(what: &str, host: &NodeName) -> Cause {
    let message = format!("reading the {what} of {host} needs Sys.Audit on /nodes/{host}");
    Cause::new(Reason::MissingPrivilege, message)
}
