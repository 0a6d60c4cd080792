//! What was last observed of a started VM.

use capve_api::v1alpha2::PowerState;
use capve_proxmox as proxmox;
use capve_proxmox::{NetDevice, NodeName, VmRow, VmStatus, VolumeId};

use crate::{Cause, record::RequestedSizes};

/// An observation of a started VM, with its time.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedVm {
    pub(crate) at: i64,
    pub(crate) state: VmState,
}

impl ObservedVm {
    pub(crate) const STALE: i64 = 0;
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum VmState {
    Ours(Box<VmView>),
    /// The machine's VM is not there. The inventory showed this row at its VMID.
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
    /// The CPUs and the bytes of memory in the configuration, and in the inventory at that time.
    pub(crate) configured: (Option<u32>, Option<u64>),
    pub(crate) shown: (Option<u32>, Option<u64>),
    /// Why the VM did not run with the spec's sizes.
    pub(crate) shortfall: Option<Cause>,
    /// The disks that were data volumes, and that the spec no longer lists.
    pub(crate) unlisted_disks: Vec<VolumeId>,
    /// The record's `asked` and `may_need_restart` at that time, on which `shortfall` depends.
    pub(crate) basis: (RequestedSizes, bool),
}

pub(crate) fn live_power(status: &VmStatus) -> PowerState {
    let qemu_state = status.qemu_state.as_deref();
    let is_paused = matches!(qemu_state, Some("paused" | "suspended" | "io-error"));
    match status.power {
        proxmox::PowerState::Running if is_paused => PowerState::Paused,
        proxmox::PowerState::Running => PowerState::Running,
        proxmox::PowerState::Stopped => PowerState::Stopped,
        proxmox::PowerState::Unknown => PowerState::Unknown,
    }
}
