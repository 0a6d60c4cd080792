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

/// An action that the controller carries out for a machine.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Persist this record, and the VMID and provider ID that it gives the spec.
    Persist(Record),
    /// Keep this observation of a started VM in the in-flight state.
    Note(ObservedVm),
    /// Wait for a task that CAPMOX began.
    Follow(Upid),

    /// Create these address claims.
    Claim(Vec<AddressSlot>),
    /// Become this claim's owner, and add capve's finalizer to it.
    ProtectClaim(IPAddressClaim),
    /// Add capve's finalizer to this address.
    ProtectAddress(IPAddress),
    /// Remove the finalizers from these claims and their addresses, and delete the claims.
    ReleaseClaims(Vec<String>),

    /// Persist the record, and then clone.
    Clone(Box<CloneOrder>),
    /// Render the seed and upload it.
    UploadSeed(SeedSpec),
    /// Change a VM whose ownership has just been proved.
    Change(OwnedVm, VmChange),
    /// Destroy a VM with its disks and its HA entry.
    Destroy(Disposable),
    /// Delete a seed.
    DeleteFile(Owned<File>),
    /// Put these leftovers on the ProxmoxCluster's list.
    ListLeftovers(Vec<Leftover>),
    /// Delete the HA group or rule that is named for the machine.
    RemoveConfinement(HaStyle, Owned<HaName>),
    /// Release these claims, and then remove the machine's finalizer.
    Finish(Vec<String>),
}

/// The step that stores an edited copy of the record.
pub(super) fn persist<S: From<Action>>(record: &Record, edit: impl FnOnce(&mut Record)) -> S {
    let mut record = record.clone();
    edit(&mut record);
    Action::Persist(record).into()
}

/// Every way in which a VM is changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VmChange {
    /// Change the configuration.
    Configure(ConfigUpdate),
    /// Grow a disk to this many bytes.
    Resize(Owned<DiskSlot>, u64),
    /// Move the stopped VM to this host, and its local disks to this storage.
    Migrate(NodeName, Option<StorageId>),
    /// Change the HA entries.
    Ha(HaChange),
    /// Start the VM.
    Start,
    /// Ask the guest to power off, and force it after this long.
    Shutdown(Duration),
    /// Power the VM off at once.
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
    /// The template and the time of the call.
    pub call: CloneCall,
    /// The request to send.
    pub request: CloneRequest,
}

/// A change to a VM's HA entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HaChange {
    /// Make the VM an HA resource, in this group.
    Register(Option<String>),
    /// Move the VM into this group, or out of any.
    Regroup(Option<String>),
    /// Make the group or rule of this name, for these hosts.
    Confine(HaStyle, String, BTreeSet<NodeName>),
    /// Give that group or rule these hosts.
    Reconfine(HaStyle, String, BTreeSet<NodeName>),
    /// Take the VM out of HA.
    Unregister,
}

/// The inputs of a seed. The bootstrap data is only named, so none of it stays in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeedSpec {
    /// The file to upload the seed to.
    pub file: Owned<File>,
    /// The guest's meta-data.
    pub instance: Instance,
    /// The guest's network.
    pub network: Network,
    /// The bootstrap data, vendor data and SSH keys.
    pub payload: Payload,
}
