//! Proof of ownership for files, disks and HA entries. Other modules add checks of their own.

use std::collections::BTreeSet;

use capve_proxmox::{Drive, VolumeId};
use kube::core::ObjectMeta;

use crate::{
    Cause, Reason,
    mark::ClusterId,
    ownership::{Occupant, OwnedVm},
    record::{File, Record},
};

/// A thing that a check has shown to be ours.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Deref)]
pub struct Owned<T>(T);

pub(crate) fn proven<T>(thing: T, is_ours: bool) -> Option<Owned<T>> {
    is_ours.then_some(Owned(thing))
}

impl Owned<File> {
    /// A file that is named for this machine.
    pub(crate) fn seed(record: &Record, file: File) -> Result<Self, Cause> {
        if record.is_own_seed(&file.volume) {
            return Ok(Self(file));
        }
        let message = format!("the record's seed {} is not this machine's", file.volume);
        Err(Cause::new(Reason::RecordUnreadable, message))
    }

    /// A download that is named for the cluster.
    pub(crate) fn download(cluster: ClusterId, file: File) -> Option<Self> {
        let is_ours = (file.volume.name()).starts_with(&format!("import/capve-{cluster}-"));
        proven(file, is_ours)
    }

    /// A disk that a destroy task of ours did not free, given what is now at the VMID in its name.
    pub fn unfreed_disk(file: File, at_its_vmid: &Occupant) -> Option<Self> {
        // A CSI volume is named for a free VMID too, but never has one of Proxmox's own names.
        let name = file.volume.name();
        let is_vm_disk =
            !name.contains("-pvc-") && (name.contains("-disk-") || name.contains("-cloudinit"));
        proven(file, is_vm_disk && *at_its_vmid == Occupant::Nobody)
    }
}

/// The slot of a VM's disk, such as `scsi0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskSlot(String);

impl Owned<DiskSlot> {
    /// The slot.
    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    /// A slot among the machine's `own` that holds one of the VM's disks.
    pub(crate) fn disk(vm: &OwnedVm, own: &BTreeSet<String>, slot: &str) -> Result<Self, Cause> {
        if own.contains(slot) && freed_with(vm).any(|(known, _)| known == slot) {
            return Ok(Self(DiskSlot(slot.into())));
        }
        let volume = vm.config().drive(slot).and_then(|drive| drive.volume);
        let holds = volume.map_or("a drive".into(), |volume| volume.to_string());
        let problem =
            format!("{slot} holds {holds}, which capve did not make; choose another slot");
        Err(Cause::invalid("spec.disks", problem))
    }
}

/// The name of an HA group or rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaName(String);

impl Owned<HaName> {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0.0
    }

    /// A group or rule that is named for the machine's UUID.
    pub(crate) fn ha_name(record: &Record, name: &str) -> Option<Self> {
        let is_ours = name.ends_with(&format!("capve-{}", record.uuid));
        proven(HaName(name.into()), is_ours)
    }
}

/// The disks that Proxmox would free with the VM. A cloud-init drive holds nobody's data.
pub(crate) fn freed_with(vm: &OwnedVm) -> impl Iterator<Item = (String, Drive)> {
    let vmid = vm.vmid();
    vm.config().drives().into_iter().filter(move |(_, drive)| {
        !drive.is_cloud_init() && drive.volume.as_ref().and_then(VolumeId::owner) == Some(vmid)
    })
}

/// A VM of ours whose every disk may be destroyed with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disposable(OwnedVm);

impl Disposable {
    /// Fails with a description of each disk in a slot that `may_go` refuses.
    pub(crate) fn check(vm: &OwnedVm, may_go: impl Fn(&str) -> bool) -> Result<Self, Vec<String>> {
        let foreign: Vec<_> = freed_with(vm)
            .filter(|(slot, _)| !may_go(slot))
            .filter_map(|(slot, drive)| Some(format!("{} at {slot}", drive.volume?)))
            .collect();
        if foreign.is_empty() {
            Ok(Self::whole(vm))
        } else {
            Err(foreign)
        }
    }

    /// Skips the check, for a VM with only the disks of its clone, or if the operator has agreed.
    pub(crate) fn whole(vm: &OwnedVm) -> Self {
        Self(vm.clone())
    }

    /// The VM.
    pub fn vm(&self) -> &OwnedVm {
        &self.0
    }
}

/// The kind and name of an object's controller.
pub(crate) fn controller(metadata: &ObjectMeta) -> Option<(&str, &str)> {
    let mut owners = metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    Some((&owner.kind, &owner.name))
}

/// The volumes that Proxmox frees with the VM. Those of another VMID, such as CSI's, stay.
pub(crate) fn own_disks(vm: &OwnedVm) -> Vec<VolumeId> {
    let drives = vm.config().drives().into_values();
    let mut volumes: Vec<_> = drives.filter_map(|drive| drive.volume).collect();
    volumes.retain(|volume| volume.owner() == Some(vm.vmid()));
    volumes
}
