//! What a new machine needs, and the hosts that could give it that.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::SchedulerHints;
use capve_proxmox::{NodeName, Storage, StorageId, Vmid};
use uuid::Uuid;

use super::{Group, Route, Supply};
use crate::{Cause, record::Sizes};

/// A host that is fit for a machine, with all that follows from choosing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The host.
    pub host: NodeName,
    /// Its failure domain.
    pub domain: Option<String>,
    /// The host and id of the template.
    pub template: (NodeName, Vmid),
    /// How the template's disks get there.
    pub route: Route,
    /// The shared storage that the clone writes to, whose lock it then takes.
    pub shared_storage: Option<StorageId>,
    /// The storage for the seed.
    pub seed_storage: Storage,
    /// The VM's CPUs and memory.
    pub sizes: Sizes,
    /// The GiB of all its disks.
    pub disk_gib: u64,
    /// The mapping of each of its PCI devices.
    pub devices: Vec<String>,
    /// How many devices the host has of those mappings.
    pub devices_on_host: BTreeMap<String, Supply>,
    /// The bytes that its disks need free on each storage.
    pub space: Vec<(Storage, u64)>,
}

impl Candidate {
    pub(crate) fn space_by_id(&self) -> BTreeMap<StorageId, u64> {
        self.space
            .iter()
            .map(|(storage, bytes)| (storage.id.clone(), *bytes))
            .collect()
    }
}

/// An allowed host: fit, or why it is not.
pub type HostVerdict = Result<Candidate, Cause>;

/// What a new machine needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirements {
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
    pub candidates: Vec<HostVerdict>,
}

/// What has been booked for a new VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// Its host, and what follows from that.
    pub candidate: Candidate,
    /// Its id, which Proxmox has just called free.
    pub vmid: Vmid,
    /// A random UUID, for a machine that has none yet.
    pub uuid: Uuid,
}

/// What a clone occupies while it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloneSlot {
    /// The template's host.
    pub host: NodeName,
    /// The shared storage that it writes to. A local one counts with its host.
    pub storage: Option<StorageId>,
}
