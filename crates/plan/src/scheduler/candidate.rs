//! What a new machine needs, and the hosts that could give it that.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::SchedulerHints;
use capve_proxmox::{NodeName, Storage, StorageId, Vmid};
use uuid::Uuid;

use super::{Group, Route, Supply};
use crate::{Cause, record::Sizes};

/// A host that has what a machine needs, with all that follows from choosing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The host.
    pub host: NodeName,
    /// The host's failure domain.
    pub domain: Option<String>,
    /// The host and id of the template.
    pub template: (NodeName, Vmid),
    /// How the template's disks get to the host.
    pub route: Route,
    /// The shared storage that the clone writes to, whose lock it then takes.
    pub shared_storage: Option<StorageId>,
    /// The storage for the seed.
    pub seed_storage: Storage,
    /// The VM's CPUs and memory.
    pub sizes: Sizes,
    /// The GiB of all the VM's disks.
    pub disk_gib: u64,
    /// The mapping of each of the VM's PCI devices.
    pub devices: Vec<String>,
    /// How many devices the host has of those mappings.
    pub devices_on_host: BTreeMap<String, Supply>,
    /// The bytes that the disks need free on each storage.
    pub space: Vec<(Storage, u64)>,
}

impl Candidate {
    pub(crate) fn space_by_id(&self) -> BTreeMap<StorageId, u64> {
        let by_id = |(storage, bytes): &(Storage, u64)| (storage.id.clone(), *bytes);
        self.space.iter().map(by_id).collect()
    }
}

/// An allowed host as a candidate, or the cause that rules it out.
pub type HostVerdict = Result<Candidate, Cause>;

/// What a new machine needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirements {
    /// The machines that the new one is spread among.
    pub group: Group,
    /// The machine's site.
    pub site: Option<String>,
    /// The machines of the group that a rollout is replacing, which the new one need not avoid.
    pub outgoing: BTreeSet<Vmid>,
    /// The hosts on which creating the VM has failed. They are tried only if no other has room.
    pub failed_hosts: BTreeSet<NodeName>,
    /// The cluster's scheduler hints.
    pub hints: SchedulerHints,
    /// The allowed hosts.
    pub candidates: Vec<HostVerdict>,
}

/// The host and the ids that have been reserved for a new VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The host, and what follows from choosing it.
    pub candidate: Candidate,
    /// The VMID, which Proxmox has just reported as free.
    pub vmid: Vmid,
    /// A random UUID, for a machine that has none yet.
    pub uuid: Uuid,
}

/// What a clone occupies while it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloneSlot {
    /// The template's host.
    pub host: NodeName,
    /// The shared storage that the clone writes to. A local storage counts with its host.
    pub storage: Option<StorageId>,
}
