//! Everything that a machine's planner can ask to have done.

use std::{collections::BTreeSet, time::Duration};

use capve_api::capi::{IPAddress, IPAddressClaim};
use capve_proxmox::{CloneRequest, ConfigUpdate, HaStyle, NodeName, StorageId, Upid};
use capve_seed::{Instance, Network};

use super::ObservedVm;
use crate::{
    guest::Payload,
    ipam::AddressSlot,
    ownership::{DiskSlot, Disposable, HaName, Owned, OwnedVm},
    record::{CloneCall, File, Record},
    teardown::Leftover,
};

/// Something to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Store this record, with the identity that it gives the spec.
    Persist(Record),
    /// Keep in memory what was seen of a started VM.
    Note(ObservedVm),
    /// Wait for a task that CAPMOX began.
    Follow(Upid),

    /// Create these address claims.
    Claim(Vec<AddressSlot>),
    /// Become this claim's owner, and hold it.
    HoldClaim(IPAddressClaim),
    /// Hold this address.
    HoldAddress(IPAddress),
    /// Let go of these claims and their addresses, and delete them.
    ReleaseClaims(Vec<String>),

    /// Store the record, and then clone.
    Clone(Box<CloneOrder>),
    /// Render the seed and upload it.
    UploadSeed(SeedSpec),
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

/// A change to a VM's HA entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HaChange {
    /// Make it a resource, in this group.
    Register(Option<String>),
    /// Move it into this group, or out of any.
    Regroup(Option<String>),
    /// Make the group or rule of this name, for these hosts.
    Confine(HaStyle, String, BTreeSet<NodeName>),
    /// Give that group or rule these hosts.
    Reconfine(HaStyle, String, BTreeSet<NodeName>),
    /// Take it out of HA.
    Unregister,
}

/// All that a seed is made from. The bootstrap data is only named, so none stays in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeedSpec {
    /// Where it goes.
    pub file: Owned<File>,
    /// Who the guest is.
    pub instance: Instance,
    /// The guest's network.
    pub network: Network,
    /// What the guest is given besides.
    pub payload: Payload,
}
