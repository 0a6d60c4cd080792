//! What was last seen of a started VM.

use capve_api::v1alpha2::PowerState;
use capve_proxmox as proxmox;
use capve_proxmox::{NetDevice, NodeName, VmRow, VmStatus, VolumeId};

use crate::Cause;

/// What was seen of a started VM, and when.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedVm {
    pub(crate) at: i64,
    pub(crate) state: VmState,
}

impl ObservedVm {
    pub(crate) const LONG_AGO: i64 = 0;
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum VmState {
    Ours(Box<VmView>),
    /// Ours is not there. The inventory showed this row at its id.
    Gone(Option<Box<VmRow>>),
    Unsure(Cause),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct VmView {
    pub(crate) host: NodeName,
    pub(crate) name: Option<String>,
    pub(crate) power: PowerState,
    pub(crate) nets: Vec<(u8, NetDevice)>,
    pub(crate) is_marked: bool,
    pub(crate) has_tag: bool,
    pub(crate) has_agent: bool,
    /// The CPUs and the bytes of memory in its configuration, and in its row at that time.
    pub(crate) configured: (Option<u32>, Option<u64>),
    pub(crate) shown: (Option<u32>, Option<u64>),
    /// Why it did not run with the spec's sizes.
    pub(crate) shortfall: Option<Cause>,
    /// Its disks that were data volumes, and that the spec no longer lists.
    pub(crate) unlisted_disks: Vec<VolumeId>,
    /// What the record then said of its sizes, on which that rests.
    pub(crate) basis: (crate::record::RequestedSizes, bool),
}

pub(crate) fn live_power(status: &VmStatus) -> PowerState {
    match (status.power, status.qemu_state.as_deref()) {
        (proxmox::PowerState::Running, Some("paused" | "suspended" | "io-error")) => {
            PowerState::Paused
        }
        (proxmox::PowerState::Running, _) => PowerState::Running,
        (proxmox::PowerState::Stopped, _) => PowerState::Stopped,
        (proxmox::PowerState::Unknown, _) => PowerState::Unknown,
    }
}
