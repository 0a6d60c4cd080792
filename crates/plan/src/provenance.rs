//! Proof that a thing is capve's own. Every call that changes or deletes a thing takes a value that
//! only a check can make: one from this module, or an [`OwnedVm`].

use std::{collections::BTreeSet, ops::Deref};

use capve_api::{
    capi::{IPAddress, IPAddressClaim, InClusterIPPool},
    keys,
    v1alpha2::ProxmoxCluster,
};
use capve_proxmox::{Drive, VolumeId};
use k8s_openapi::api::core::v1::Secret;
use kube::core::ObjectMeta;

use crate::{
    Key, Reason, Why, annotation,
    cluster::{self, addresses, endpoint, volumes},
    identity::{Occupant, OwnedVm},
    machine::machine_of_claim,
    mark::ClusterId,
    record::{File, Record},
    scoped::{Delivery, Owner},
};

/// A thing that a check has shown to be ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owned<T>(T);

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

fn proven<T>(thing: T, is_ours: bool) -> Option<Owned<T>> {
    is_ours.then_some(Owned(thing))
}

impl Owned<File> {
    /// A file that is named for this machine.
    pub(crate) fn seed(record: &Record, file: File) -> Result<Self, Why> {
        if record.is_own_seed(&file.volume) {
            return Ok(Self(file));
        }
        let message = format!("the record's seed {} is not this machine's", file.volume);
        Err(Why::new(Reason::RecordUnreadable, message))
    }

    /// A seed that is named for the cluster, and for none of its machines.
    pub fn orphan_seed(residents: &cluster::Residents, file: File) -> Option<Self> {
        let is_ours = residents.orphan_seed(&file.volume).is_some();
        proven(file, is_ours)
    }

    /// A download that is named for the cluster.
    pub(crate) fn download(cluster: ClusterId, file: File) -> Option<Self> {
        let is_ours = (file.volume.name()).starts_with(&format!("import/capve-{cluster}-"));
        proven(file, is_ours)
    }

    /// A disk that our destroy has left, given what is now at the VMID in its name.
    pub fn unfreed_disk(file: File, at_its_vmid: &Occupant) -> Option<Self> {
        // The CSI plugin's volumes bear a free VMID too, but never one of Proxmox's own names.
        let name = file.volume.name();
        let is_vm_disk =
            !name.contains("-pvc-") && (name.contains("-disk-") || name.contains("-cloudinit"));
        proven(file, is_vm_disk && *at_its_vmid == Occupant::Nobody)
    }

    /// A CSI volume whose claim the cluster was seen to have.
    pub fn csi_volume(proof: &volumes::Proof, file: File) -> Option<Self> {
        let is_ours = (proof.volumes.iter()).any(|handle| *handle.volume() == file.volume);
        proven(file, is_ours)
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
    pub(crate) fn disk(vm: &OwnedVm, own: &BTreeSet<String>, slot: &str) -> Result<Self, Why> {
        if own.contains(slot) && freed_with(vm).any(|(known, _)| known == slot) {
            return Ok(Self(DiskSlot(slot.into())));
        }
        let volume = vm.config().drive(slot).and_then(|drive| drive.volume);
        let holds = volume.map_or("a drive".into(), |volume| volume.to_string());
        Err(Why::invalid(
            "spec.disks",
            format_args!("{slot} holds {holds}, which capve did not make; choose another slot"),
        ))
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
    /// Fails with a description of each disk whose slot may not go.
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

    /// For a VM that has only what its clone brought, or that a person lets go with all its disks.
    pub(crate) fn whole(vm: &OwnedVm) -> Self {
        Self(vm.clone())
    }

    /// The VM.
    pub fn vm(&self) -> &OwnedVm {
        &self.0
    }
}

/// The kind and name of an object's controller.
fn controller(metadata: &ObjectMeta) -> Option<(&str, &str)> {
    let mut owners = metadata.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.controller == Some(true))?;
    Some((&owner.kind, &owner.name))
}

impl<'a> Owned<&'a IPAddressClaim> {
    /// A claim that is named for a machine or an endpoint, and that nothing else controls.
    pub fn claim(claim: &'a IPAddressClaim) -> Option<Self> {
        let name = claim.metadata.name.as_deref()?;
        let claimant = (machine_of_claim(name).map(|name| ("ProxmoxMachine", name)))
            .or(endpoint::cluster_of_claim(name).map(|name| ("ProxmoxCluster", name)))?;
        let is_ours = controller(&claim.metadata).is_none_or(|owner| owner == claimant);
        proven(claim, is_ours)
    }
}

impl<'a> Owned<&'a IPAddress> {
    /// An address of the in-cluster provider that served one of our claims, and that no VM holds.
    pub fn address(address: &'a IPAddress) -> Option<Self> {
        proven(address, addresses::may_be_orphan(address))
    }
}

impl<'a> Owned<&'a InClusterIPPool> {
    /// A pool that the cluster controls. A restore may drop the owner; then the pool must have the
    /// name that the spec gives it, and capve's label or CAPMOX's annotation.
    pub fn pool(pool: &'a InClusterIPPool, infra: &ProxmoxCluster, cluster: &Key) -> Option<Self> {
        let metadata = &pool.metadata;
        if let Some(owner) = controller(metadata) {
            return proven(
                pool,
                owner == ("ProxmoxCluster", infra.metadata.name.as_deref()?),
            );
        }
        let is_named = |it: &cluster::Pool<'_>| Some(&it.name) == metadata.name.as_ref();
        let is_marked = match annotation::label(metadata, keys::label::CLUSTER_NAME) {
            Some(name) => name == cluster.name,
            None => annotation::get(metadata, keys::annotation::LEGACY_METRIC).is_some(),
        };
        let is_ours = is_marked && cluster::pools(infra).iter().any(is_named);
        proven(pool, is_ours)
    }
}

impl<'a> Owned<&'a Secret> {
    /// The Secret that capve made for a cluster's identity.
    pub fn identity_secret(secret: &'a Secret, owner: &Owner) -> Option<Self> {
        proven(secret, Delivery::is_ours(secret, owner))
    }
}
