//! What [`decide`](super::decide) can say.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use capve_api::capi::{IPAddress, IPAddressClaim, TypedRef};
use capve_proxmox::{CloneRequest, ConfigUpdate, HaStyle, NodeName, StorageId, Upid, Vmid};

use super::{HaChange, Payload, Recipe, Sighting, Slot};
use crate::{
    Key, Reason, Why,
    cluster::Leftover,
    holders::Holder,
    identity::OwnedVm,
    placement::{CapabilityQuery, Demand, Growth},
    provenance::{DiskSlot, Disposable, HaName, Owned},
    record::{CloneCall, File, Record},
};

/// A machine's next step.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Find something out, then decide again.
    Look(Box<Question>),
    /// Do something, then decide again.
    Act(Box<Action>),
    /// Something is under way whose end wakes the machine, or else the delay does.
    Wait(Why, Option<Duration>),
    /// Nothing can be done until a person acts. Look again when an input changes, and slowly besides.
    Block(Why),
    /// Nothing is left to do, at least until the delay has passed.
    Rest(Option<Duration>),
}

/// Either a value to go on with, or the step that must come first.
pub(super) type Flow<T = ()> = Result<T, Step>;

impl Step {
    pub(super) fn wait(reason: Reason, message: impl Into<String>) -> Self {
        Self::Wait(Why::new(reason, message), None)
    }

    pub(super) fn block(reason: Reason, message: impl Into<String>) -> Self {
        Self::Block(Why::new(reason, message))
    }

    /// What the machine waits for, if it does.
    pub fn why(&self) -> Option<&Why> {
        match self {
            Self::Wait(why, _) | Self::Block(why) => Some(why),
            Self::Look(_) | Self::Act(_) | Self::Rest(_) => None,
        }
    }
}

/// Passes on a step that is work for now, and holds back a wait, so that other work can go beside it.
pub(super) fn beside<T>(flow: Flow<T>) -> Flow<Flow<T>> {
    match flow {
        Err(step @ (Step::Look(_) | Step::Act(_))) => Err(step),
        other => Ok(other),
    }
}

pub(crate) fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.max(1).unsigned_abs())
}

impl From<Why> for Step {
    fn from(why: Why) -> Self {
        Self::Block(why)
    }
}

impl From<Question> for Step {
    fn from(question: Question) -> Self {
        Self::Look(Box::new(question))
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self::Act(Box::new(action))
    }
}

/// Something to find out. Each has its field in [`Answers`](super::Answers).
#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    /// What is at this VMID now?
    Occupant {
        /// The id.
        vmid: Vmid,
        /// Where to look first; none if the id is probably free.
        likely_host: Option<NodeName>,
    },
    /// Does this ProxmoxMachine exist?
    Machine(Key),
    /// Does this VM run now?
    Power(NodeName, Vmid),
    /// What is this template's configuration?
    Template {
        /// Its host.
        host: NodeName,
        /// Its id.
        vmid: Vmid,
        /// Whether its snapshots are needed too.
        snapshots: bool,
    },
    /// What do these hosts have?
    Hosts(Vec<NodeName>),
    /// What else can these hosts do?
    Capabilities(CapabilityQuery, Vec<NodeName>),
    /// Which bridges do running VMs use?
    BridgesInUse,
    /// What is known of these address pools?
    Pools(Vec<TypedRef>),
    /// Can a guest be given all this?
    Bootstrap(Payload),
    /// Which PCI mappings are there?
    Mappings,
    /// What may the credentials do at this path?
    Privileges(String),
    /// Which VMs of the cluster's control plane is a rollout replacing?
    Outgoing,
    /// Has the host room for this? If so, it is booked.
    Growth(Growth),
    /// What is this VM's configuration, without what waits for its next start?
    RunningConfig(NodeName, Vmid),
    /// Which addresses does this guest have?
    Interfaces(OwnedVm),
    /// What does the HA manager have for this VMID, and under this name?
    Ha(Vmid, String),
    /// May one more clone run? If so, the slot is this machine's until its clone ends.
    CloneSlot(CloneSlot),
    /// Which host and VMID are free? They are booked for this machine.
    Seat(SeatRequest),
    /// Does a clone of ours run that began with this call, or up to this time?
    CloneRunning(CloneCall, i64),
    /// Does an upload of ours run that began up to this time?
    UploadRunning(i64),
    /// Which disks has our destroy of this VMID on this host left, if there was one? Its task is
    /// given if it is known. The answer goes to [`Memory::heard_of_disks`](super::Memory::heard_of_disks).
    Unfreed(NodeName, Vmid, Option<Upid>),
    /// May the VM with this id have these addresses? If so, they are booked for this machine.
    Addresses(Vmid, Holder),
    /// Which other VMs have this machine's UUID?
    Copies(Box<Record>),
    /// To which pool are the credentials confined?
    HomePool,
    /// How far is this guest's cloud-init?
    Guest(OwnedVm),
}

/// What a clone occupies while it runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloneSlot {
    /// The template's host.
    pub host: NodeName,
    /// The shared storage that it writes to. A local one counts with its host.
    pub storage: Option<StorageId>,
}

/// What a new VM needs booked.
#[derive(Clone, Debug, PartialEq)]
pub struct SeatRequest {
    /// What its host must have.
    pub demand: Demand,
    /// Where its VMID must lie, if the spec says.
    pub range: Option<RangeInclusive<u32>>,
    /// A VMID that it has already, and that has just been found free.
    pub keep: Option<Vmid>,
    /// The VMIDs at which its clone has failed. One of them is taken only if no other is free.
    pub failed_ids: BTreeSet<Vmid>,
}

/// Something to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Store this record, with the identity that it gives the spec.
    Remember(Record),
    /// Keep in memory what was seen of a started VM.
    Note(Sighting),
    /// Wait for a task that CAPMOX began.
    Follow(Upid),

    /// Create these address claims.
    Claim(Vec<Slot>),
    /// Become this claim's owner, and hold it.
    HoldClaim(IPAddressClaim),
    /// Hold this address.
    HoldAddress(IPAddress),
    /// Let go of these claims and their addresses, and delete them.
    ReleaseClaims(Vec<String>),

    /// Store the record, and then clone.
    Clone(Box<CloneOrder>),
    /// Render the seed and upload it.
    UploadSeed(Recipe),
    /// Change a VM, which has just been shown to be ours.
    Change(OwnedVm, VmChange),
    /// Destroy a VM with its disks and its HA entry.
    Destroy(Disposable),
    /// Delete a seed.
    DeleteFile(Owned<File>),
    /// Put these on the ProxmoxCluster's list.
    ListLeftovers(Vec<Leftover>),
    /// Delete the HA group or rule that is named for the machine.
    RemoveConfinement(HaStyle, Owned<HaName>),
    /// Release these claims, and then the machine's finalizer.
    Finish(Vec<String>),
}

/// Every way in which a VM is changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VmChange {
    /// Change its configuration.
    Configure(ConfigUpdate),
    /// Grow a disk to this many bytes.
    Resize(Owned<DiskSlot>, u64),
    /// Move it, stopped, to this host, and its local disks to this storage.
    Migrate(NodeName, Option<StorageId>),
    /// Change its HA entries.
    Ha(HaChange),
    /// Start it.
    Start,
    /// Ask the guest to power off, and force it after this long.
    Shutdown(Duration),
    /// Power it off.
    Stop {
        /// Whether to end a shutdown that is under way, which Proxmox refuses for an HA resource.
        overrule: bool,
    },
}

impl VmChange {
    pub(super) fn of(self, vm: OwnedVm) -> Step {
        Action::Change(vm, self).into()
    }
}

/// A clone call, and the record that must be stored before it is made.
#[derive(Clone, Debug, PartialEq)]
pub struct CloneOrder {
    /// The record, which names `call`.
    pub record: Record,
    /// The source and the time.
    pub call: CloneCall,
    /// What to make.
    pub request: CloneRequest,
}
