//! Every reason that a condition or a warning can give.

use capve_proxmox::ErrorKind;
use strum::{Display, EnumString, IntoStaticStr};

/// The category of a cause. A variant's name is the condition's reason and the metric's label.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, IntoStaticStr,
)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[non_exhaustive]
pub enum Reason {
    /// The object is ready.
    Ready,
    /// What was asked for exists.
    Provisioned,
    /// Nothing is left to do for a machine that has started.
    Synced,
    /// The object or its Cluster is paused.
    Paused,
    /// Neither the object nor its Cluster is paused.
    NotPaused,

    /// Cluster API has not yet linked the object to its Machine or Cluster.
    WaitingForOwner,
    /// Without webhooks, a new finalizer may still race with a deletion that is under way.
    WaitingForFinalizer,
    /// The ProxmoxCluster is not ready.
    WaitingForClusterInfrastructureReady,
    /// The bootstrap provider has not written the machine's data.
    WaitingForBootstrapData,
    /// Proxmox has not responded yet.
    WaitingForProxmox,
    /// As many clones run as the limits allow.
    WaitingForCloneSlot,
    /// A template is being built from the image.
    BuildingImage,
    /// The template is being cloned.
    Cloning,
    /// The new VM is being moved to its host.
    Migrating,
    /// An address claim has not been served.
    WaitingForStaticIPAllocation,
    /// The seed is being uploaded.
    UploadingSeed,
    /// A disk is being grown.
    WaitingForDiskReconciliation,
    /// The VM is being started.
    WaitingForVMPowerUp,
    /// The guest agent has not reported an address from DHCP or SLAAC.
    WaitingForGuestAddress,
    /// An edit of the sizes has not been applied yet.
    Resizing,
    /// The VM gets its new sizes when it is next started.
    RestartPending,
    /// The VM's sizes are not the spec's, and are left alone.
    SizeDiffers,
    /// A task that was begun earlier has not ended.
    WaitingForTask,
    /// The seed is being deleted.
    RemovingSeed,
    /// The guest is being shut down.
    ShuttingDown,
    /// The VM or a leftover is being removed.
    Deleting,
    /// The cluster's machines are not all gone.
    WaitingForMachines,
    /// Nobody has set the control plane endpoint.
    MissingControlPlaneEndpoint,

    /// A field of the spec cannot work.
    InvalidSpec,
    /// The bootstrap Secret cannot be given to a guest.
    InvalidBootstrapData,
    /// The addresses and routes do not make a working network.
    InvalidNetwork,
    /// The pod or service network overlaps what the nodes have or must reach.
    NetworksOverlap,
    /// There are no credentials.
    CredentialsNotFound,
    /// The spec names a ProxmoxSite that does not exist, or that is being deleted.
    SiteNotFound,
    /// The ProxmoxSite does not admit the namespace.
    SiteNotAllowed,
    /// The spec asks for what the site does not allow, or what belongs to another namespace.
    NotAllowed,
    /// A quota has no room.
    QuotaExceeded,
    /// Some objects of a new cluster do not exist yet, so it cannot be checked against its quotas.
    WaitingForAdmission,
    /// A pool, user or role has the name that the cluster's identity needs, but not its mark.
    IdentityConflict,
    /// Creating the cluster's identity failed.
    IdentityFailed,
    /// The credentials lack a key, or a value cannot be read.
    InvalidCredentials,
    /// Proxmox refuses the credentials.
    CredentialsRefused,
    /// Proxmox's certificate is not trusted.
    CertificateNotTrusted,
    /// The credentials lack a privilege.
    MissingPrivilege,
    /// No template, or more than one, fits the spec.
    TemplateNotFound,
    /// Proxmox cannot import the image's format or compression.
    ImageUnsupported,
    /// The download has another checksum than the spec says.
    ImageChecksumMismatch,
    /// Downloading or importing the image failed.
    ImageBuildFailed,
    /// The Machine names a failure domain that does not exist, or that has no allowed host.
    FailureDomainNotFound,
    /// The spec names a PCI mapping that the host has no device of.
    DeviceNotFound,
    /// The spec names a host that does not exist.
    HostNotFound,
    /// The spec names a bridge that the host lacks.
    BridgeNotFound,
    /// The host lacks a storage for the disks or for the seed.
    StorageNotFound,
    /// The spec names a Proxmox pool that does not exist.
    PoolNotFound,
    /// The spec names an address pool or a zone that does not exist.
    IPPoolNotFound,
    /// No allowed host has enough memory.
    InsufficientMemory,
    /// No allowed host has enough CPUs.
    InsufficientCPU,
    /// No allowed host has a free PCI device.
    InsufficientDevices,
    /// Each allowed host has a control plane machine.
    AntiAffinityUnmet,
    /// The allowed hosts are marked for maintenance.
    HostInMaintenance,
    /// Every VMID of the range is taken.
    NoFreeVMID,
    /// Something else owns an address claim of the machine's name.
    AddressClaimConflict,
    /// Another machine, an endpoint or a VM has the address on the same network.
    AddressInUse,
    /// An address of a started machine is no longer reserved.
    AddressClaimLost,

    /// The VM is gone.
    VMNotFound,
    /// The VM does not run.
    VMStopped,
    /// The VM is locked.
    VMLocked,
    /// The VM is protected against removal.
    VMProtected,
    /// The VM has disks that capve did not make, and that Proxmox would destroy with it.
    ForeignDisks,
    /// What is at the machine's VMID may or may not be its VM.
    OwnershipUnsure,
    /// The credentials lead to another Proxmox than the VM was made in.
    WrongInstallation,
    /// The machine's record cannot be read.
    RecordUnreadable,

    /// Something is left in Proxmox that belongs to no machine.
    Leftovers,
    /// The credentials may destroy VMs that capve did not make.
    ExcessPrivileges,
    /// The datacenter does not let the credentials set some tags, so the VM goes without them.
    TagsRefused,

    /// Proxmox does not answer.
    ProxmoxUnreachable,
    /// A host that is needed is offline.
    HostOffline,
    /// The Proxmox cluster has no quorum.
    NoQuorum,
    /// A storage is full.
    StorageFull,
    /// The clone failed.
    CloningFailed,
    /// The start failed.
    PoweringOnFailed,
    /// Removing the VM failed.
    DeletionFailed,
    /// Another task failed.
    TaskFailed,
    /// Another call to Proxmox failed.
    ProxmoxCallFailed,
    /// A call to Kubernetes failed.
    KubernetesCallFailed,

    /// The cluster's CSI volumes are being recorded.
    Recording,
    /// The workload cluster cannot be read.
    WorkloadClusterUnreachable,
    /// The workload cluster's kubeconfig is damaged or refused.
    InvalidKubeconfig,
    /// Not all CSI volumes can be recorded.
    TooManyVolumes,

    /// The guest has not finished booting, or cannot be queried.
    WaitingForGuest,
    /// The guest has bootstrapped.
    Bootstrapped,
    /// cloud-init reports warnings.
    BootstrapDegraded,
    /// cloud-init reports an error.
    BootstrapFailed,
}

impl Reason {
    /// The reason's name, as a condition has it.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The reason that has this name.
    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// The reason for a failure of this kind, if the kind says more than which step failed.
    pub(crate) fn of_error(kind: ErrorKind) -> Option<Self> {
        Some(match kind {
            ErrorKind::Unreachable | ErrorKind::Timeout => Self::ProxmoxUnreachable,
            ErrorKind::Certificate => Self::CertificateNotTrusted,
            ErrorKind::HostUnreachable => Self::HostOffline,
            ErrorKind::NoQuorum => Self::NoQuorum,
            ErrorKind::Unauthorized => Self::CredentialsRefused,
            ErrorKind::Forbidden => Self::MissingPrivilege,
            ErrorKind::Locked => Self::VMLocked,
            ErrorKind::Protected => Self::VMProtected,
            ErrorKind::NoSpace => Self::StorageFull,
            ErrorKind::BadImage => Self::ImageUnsupported,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn the_manual_explains_every_reason() {
        let manual = include_str!("../../../docs/reference/conditions.md");
        let unexplained = |reason: &&Reason| !manual.contains(&format!("`{reason}`"));
        let missing: Vec<_> = Reason::VARIANTS.iter().filter(unexplained).collect();
        assert!(
            missing.is_empty(),
            "docs/reference/conditions.md lacks {missing:?}"
        );
    }
}
