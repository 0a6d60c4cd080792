//! What our machines take of an installation, whether or not Proxmox shows them yet.

use std::collections::BTreeMap;

use capve_api::v1alpha2::ProxmoxMachine;
use capve_proxmox::{NodeName, StorageId, Vmid};

use super::{Candidate, Group, Requirements};
use crate::record::{Record, RequestedSizes, Sizes, Stage};

/// How far the inventory can be trusted about a reservation's VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The machine has not persisted this assignment in its record yet.
    Tentative,
    /// The VM is being created, and its row may show the template's host and sizes.
    Creating,
    /// The VM is complete, and its row is more accurate than the reservation.
    Started,
    /// The VM's next start may give it more than its row shows.
    Growing,
}

/// What one of our machines takes, from the moment that it is placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// The VM's id.
    pub vmid: Vmid,
    /// The host chosen for the VM.
    pub host: NodeName,
    /// The VM's CPUs and memory.
    pub sizes: Sizes,
    /// The mapping of each of the VM's PCI devices.
    pub devices: Vec<String>,
    /// The bytes that the disks are yet to take of each storage.
    pub space: BTreeMap<StorageId, u64>,
    /// The GiB of all the VM's disks.
    pub disk_gib: u64,
    /// The machine's site.
    pub site: Option<String>,
    /// The machines that this one is spread among.
    pub group: Group,
    /// Whether the machine is being deleted.
    pub is_leaving: bool,
    /// How far the machine has come.
    pub progress: Progress,
}

impl Reservation {
    /// The reservation of a machine that has a record.
    pub fn of(machine: &ProxmoxMachine, record: &Record) -> Self {
        let is_edited = || record.asked != RequestedSizes::of(&machine.spec);
        Self {
            vmid: record.vmid,
            host: record.host.clone(),
            sizes: record.sizes,
            devices: record.devices.clone(),
            space: record.space.clone(),
            disk_gib: record.disk_gib,
            site: record.site.clone(),
            group: Group::of(machine, record.cluster),
            is_leaving: machine.metadata.deletion_timestamp.is_some(),
            progress: match record.stage {
                Stage::Creating | Stage::Starting => Progress::Creating,
                Stage::Started if record.may_need_restart || is_edited() => Progress::Growing,
                Stage::Started => Progress::Started,
            },
        }
    }

    /// The reservation of a machine that has just been placed.
    pub fn tentative(vmid: Vmid, candidate: &Candidate, requirements: &Requirements) -> Self {
        Self {
            vmid,
            host: candidate.host.clone(),
            sizes: candidate.sizes,
            devices: candidate.devices.clone(),
            space: candidate.space_by_id(),
            disk_gib: candidate.disk_gib,
            site: requirements.site.clone(),
            group: requirements.group.clone(),
            is_leaving: false,
            progress: Progress::Tentative,
        }
    }
}
