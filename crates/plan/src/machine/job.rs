//! The work that a machine asks of Proxmox, and how it is reported.

use capve_proxmox::Error;

use super::action::{SeedSpec, VmChange};
use crate::{Cause, Reason, record::File};

/// Work that was asked of Proxmox.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    /// The clone call that the record identifies by this time.
    Clone(i64),
    /// An upload of the seed.
    Upload(Box<SeedSpec>),
    /// A change to the configuration.
    Configure,
    /// Growing this disk to this many bytes.
    Resize(String, u64),
    /// The move of a new VM to its host.
    Migrate,
    /// A change to the HA entries.
    Ha,
    /// A start.
    Start,
    /// A shutdown or a stop.
    PowerOff,
    /// Destroying the VM.
    Destroy,
    /// Deleting a file.
    Delete(File),
    /// The task that CAPMOX was waiting for.
    Inherited,
}

impl Job {
    /// The job that makes this change.
    pub fn of(change: &VmChange) -> Self {
        match change {
            VmChange::Configure(_) => Self::Configure,
            VmChange::Resize(disk, bytes) => Self::Resize(disk.as_str().into(), *bytes),
            VmChange::Migrate(..) => Self::Migrate,
            VmChange::Ha(_) => Self::Ha,
            VmChange::Start => Self::Start,
            VmChange::Shutdown(_) | VmChange::Stop { .. } => Self::PowerOff,
        }
    }

    pub(crate) fn concerns_vm(&self) -> bool {
        !matches!(self, Self::Upload(_) | Self::Delete(_))
    }

    /// The reason while the job runs, the reason if it fails, and what it does.
    fn wording(&self) -> (Reason, Reason, String) {
        use crate::Reason::{
            Cloning, CloningFailed, Deleting, DeletionFailed, Migrating, PoweringOnFailed,
            ProxmoxCallFailed, RemovingSeed, ShuttingDown, TaskFailed, UploadingSeed,
            WaitingForDiskReconciliation, WaitingForTask, WaitingForVMPowerUp,
        };

        let (running, failed, what) = match self {
            Self::Clone(_) => (Cloning, CloningFailed, "clone the template"),
            Self::Upload(_) => (UploadingSeed, TaskFailed, "store the seed"),
            Self::Configure => (WaitingForTask, ProxmoxCallFailed, "configure the VM"),
            Self::Resize(disk, _) => {
                let what = format!("grow the disk {disk}");
                return (WaitingForDiskReconciliation, TaskFailed, what);
            }
            Self::Migrate => (Migrating, TaskFailed, "move the new VM to its host"),
            Self::Ha => (
                WaitingForTask,
                ProxmoxCallFailed,
                "change the VM's HA entries",
            ),
            Self::Start => (WaitingForVMPowerUp, PoweringOnFailed, "start the VM"),
            Self::PowerOff => (ShuttingDown, DeletionFailed, "shut the VM down"),
            Self::Destroy => (Deleting, DeletionFailed, "destroy the VM"),
            Self::Inherited => (WaitingForTask, TaskFailed, "finish CAPMOX's task"),
            Self::Delete(file) => {
                let is_seed = file.volume.iso_file_name().is_some();
                let running = if is_seed { RemovingSeed } else { Deleting };
                return (running, TaskFailed, format!("delete {}", file.volume));
            }
        };
        (running, failed, what.into())
    }

    pub(crate) fn waiting(&self) -> Cause {
        let (reason, _, what) = self.wording();
        Cause::new(reason, format!("waiting for Proxmox to {what}"))
    }

    pub(super) fn failure(&self, error: &Error) -> Cause {
        let (_, reason, what) = self.wording();
        Cause::failed(reason, what, error)
    }
}

impl std::fmt::Display for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.wording().2)
    }
}
