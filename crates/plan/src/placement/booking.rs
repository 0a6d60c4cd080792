//! What our machines take of an installation, whether or not Proxmox shows them yet.

use std::collections::BTreeMap;

use capve_api::{keys::label, v1alpha2::ProxmoxMachine};
use capve_proxmox::{NodeName, StorageId, Vmid};

use super::Berth;
use crate::{
    annotation,
    mark::ClusterId,
    record::{Record, Sizes, Stage},
};

/// What a machine is for.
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

/// The machines that one is spread among.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Their cluster.
    pub cluster: ClusterId,
    /// Their role.
    pub role: Role,
    /// Their MachineDeployment.
    pub deployment: Option<String>,
}

impl Group {
    /// The group of a machine of this cluster.
    pub fn of(machine: &ProxmoxMachine, cluster: ClusterId) -> Self {
        Self {
            cluster,
            role: Role::of(machine),
            deployment: annotation::label(&machine.metadata, label::DEPLOYMENT_NAME)
                .map(Into::into),
        }
    }
}

/// How far the inventory can be believed about a booking's VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The machine has no record of this place yet.
    Tentative,
    /// The VM is being made, and its row may show the template's host and sizes.
    Making,
    /// The VM is complete, and its row knows better than the booking.
    Started,
    /// The VM's next start may give it more than its row shows.
    Growing,
}

/// What one of our machines takes, from the moment that it is placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Booking {
    /// Its VM's id.
    pub vmid: Vmid,
    /// The host chosen for it.
    pub host: NodeName,
    /// Its CPUs and memory.
    pub sizes: Sizes,
    /// The mapping of each of its PCI devices.
    pub devices: Vec<String>,
    /// The bytes that its disks are yet to take of each storage.
    pub space: BTreeMap<StorageId, u64>,
    /// The GiB of all its disks.
    pub disk_gib: u64,
    /// Its site.
    pub site: Option<String>,
    /// The machines that it is spread among.
    pub group: Group,
    /// Whether it is being deleted.
    pub is_leaving: bool,
    /// How far it has come.
    pub progress: Progress,
}

impl Booking {
    /// The booking of a machine that has a record.
    pub fn of(machine: &ProxmoxMachine, record: &Record) -> Self {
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
                Stage::Creating | Stage::Starting => Progress::Making,
                Stage::Started
                    if record.may_need_restart
                        || record.asked != crate::record::Asked::of(&machine.spec) =>
                {
                    Progress::Growing
                }
                Stage::Started => Progress::Started,
            },
        }
    }

    /// What it counts as in a quota. `is_outdated` says that a rollout is going to replace it.
    pub fn charge(&self, is_outdated: bool) -> crate::quota::Charge<'_> {
        crate::quota::Charge {
            site: self.site.as_deref(),
            group: &self.group,
            usage: crate::quota::usage(self.sizes, self.disk_gib),
            is_outgoing: is_outdated || self.is_leaving,
        }
    }

    /// The booking of a machine that has just been placed.
    pub fn tentative(vmid: Vmid, berth: &Berth, demand: &super::Demand) -> Self {
        Self {
            vmid,
            host: berth.host.clone(),
            sizes: berth.sizes,
            devices: berth.devices.clone(),
            space: berth.space_by_id(),
            disk_gib: berth.disk_gib,
            site: demand.site.clone(),
            group: demand.group.clone(),
            is_leaving: false,
            progress: Progress::Tentative,
        }
    }
}
