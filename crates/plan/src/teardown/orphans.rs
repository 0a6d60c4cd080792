//! Finds the VMs and seeds that have a cluster's mark but belong to none of its machines.

use std::collections::BTreeSet;

use capve_proxmox::{GuestKind, PowerState, VmConfig, VmRow, Vmid, VolumeId};
use kube::core::ObjectMeta;
use uuid::Uuid;

use crate::{
    Key, mark,
    mark::{ClusterId, Mark, Marking},
    ownership,
    ownership::{Disposable, Occupant, Owned, OwnedVm, Proof, Verdict, proven},
    record::{File, Record},
};

/// Which VMs to read the description of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// The VMs that have the tag or are named after the cluster, as most machines are.
    Quick,
    /// All VMs, since one may lack the tag. The description of an unlikely VM is cached.
    Routine,
    /// Like `Routine`, but a VM that does not run is always read: it may be a half-made clone.
    Thorough,
}

/// How likely a VM is to be the cluster's, going by its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    /// The VM is not read.
    None,
    /// An earlier read is good enough.
    Slight,
    /// The VM is read now.
    Strong,
}

impl Search {
    /// Whether the row may be that of a VM of this cluster.
    pub fn suspicion(self, row: &VmRow, cluster_name: &str) -> Suspicion {
        let is_named_so = (row.name.as_ref()).is_none_or(|name| name.starts_with(cluster_name));
        let may_be_half_made = self == Self::Thorough && row.power != PowerState::Running;
        match self {
            _ if row.kind != GuestKind::Vm || row.is_template => Suspicion::None,
            _ if row.tags.contains(mark::TAG) || is_named_so || may_be_half_made => {
                Suspicion::Strong
            }
            Self::Quick => Suspicion::None,
            Self::Routine | Self::Thorough => Suspicion::Slight,
        }
    }
}

/// A VM of a machine that no longer exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Orphan {
    /// The VM.
    pub vm: OwnedVm,
    /// The machine's UUID.
    pub uuid: Uuid,
    /// Whether the VM was cloned and never configured, and so has never run as a node.
    pub is_half_made: bool,
    /// Whether someone has given the VM another name.
    pub is_renamed: bool,
}

impl Orphan {
    /// The VM with all its disks. No record says which disks are its own any more, so an orphan
    /// that is not half made is destroyed only if the operator asks for that.
    pub fn whole(&self) -> Disposable {
        Disposable::whole(&self.vm)
    }
}

/// The machines that exist in a cluster's namespace.
#[derive(Clone, Debug)]
pub struct KnownMachines {
    cluster: ClusterId,
    uuids: BTreeSet<Uuid>,
    vmids: BTreeSet<(String, Vmid)>,
    /// The machines whose UUID is not known. A VM that is marked with their name may be theirs.
    unknown: BTreeSet<Key>,
}

impl KnownMachines {
    /// Collects the records from the metadata of every ProxmoxMachine in the namespace.
    pub fn new<'a>(cluster: ClusterId, machines: impl IntoIterator<Item = &'a ObjectMeta>) -> Self {
        let mut known = Self {
            cluster,
            uuids: BTreeSet::new(),
            vmids: BTreeSet::new(),
            unknown: BTreeSet::new(),
        };
        for machine in machines {
            let Ok(Some(record)) = Record::of(machine) else {
                known.unknown.insert(Key::of(machine));
                continue;
            };
            known.uuids.insert(record.uuid);
            if record.cluster == cluster {
                known.vmids.insert((record.installation, record.vmid));
            }
        }
        known
    }

    /// The cluster.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// Whether a machine of the cluster has this VMID in this installation.
    pub fn has_vmid(&self, installation: &str, vmid: Vmid) -> bool {
        self.vmids.contains(&(installation.into(), vmid))
    }

    /// The VM's mark, if it names this cluster and namespace.
    fn own_mark(&self, namespace: &str, config: &VmConfig) -> Option<Mark> {
        let Marking::Mark(mark) = Marking::of(config.description()) else {
            return None;
        };
        (mark.cluster == self.cluster && mark.machine.namespace == namespace).then_some(mark)
    }

    /// The orphan at `vmid`, if there is one. A copy, whose mark names another id, is no orphan.
    pub fn orphan(&self, namespace: &str, vmid: Vmid, occupant: &Occupant) -> Option<Orphan> {
        let Occupant::Vm(_, config) = occupant else {
            return None;
        };
        let mark = self.own_mark(namespace, config)?;
        let has_machine = self.uuids.contains(&mark.uuid) || self.unknown.contains(&mark.machine);
        // Once a VM has been configured, another UUID means that someone has made it their own.
        let proof = if mark.is_unconfigured {
            Proof::Mark
        } else {
            Proof::Uuid
        };
        match ownership::judge(&mark, proof, occupant) {
            Verdict::Ours(vm) if !has_machine && mark.vmid == vmid => Some(Orphan {
                vm,
                uuid: mark.uuid,
                is_half_made: config.smbios_uuid() != Some(mark.uuid),
                is_renamed: config.name() != Some(&mark.machine.name),
            }),
            _ => None,
        }
    }

    /// The UUID of the machine whose VM has been restored at `vmid`, if that is what is there.
    pub fn copy(&self, namespace: &str, vmid: Vmid, config: &VmConfig) -> Option<Uuid> {
        let mark = self.own_mark(namespace, config)?;
        let is_copy = mark.vmid != vmid && config.smbios_uuid() == Some(mark.uuid);
        is_copy.then_some(mark.uuid)
    }

    /// The UUID in the name of a seed of this cluster that no machine can own.
    pub fn orphan_seed(&self, volume: &VolumeId) -> Option<Uuid> {
        let uuid = self.cluster.seed_owner(volume.iso_file_name()?)?;
        (!self.uuids.contains(&uuid)).then_some(uuid)
    }
}

impl Owned<File> {
    /// A seed that is named for the cluster, and for none of its machines.
    pub fn orphan_seed(known_machines: &KnownMachines, file: File) -> Option<Self> {
        let is_ours = known_machines.orphan_seed(&file.volume).is_some();
        proven(file, is_ours)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{host, mark, vmid};

    fn found(
        cluster: u64,
        machines: &[ObjectMeta],
        at: u32,
        uuid: Uuid,
        is_unconfigured: bool,
    ) -> Option<bool> {
        let mark = Mark {
            is_unconfigured,
            ..mark()
        };
        let config = [
            ("name", "web-1".to_owned()),
            ("description", mark.to_string()),
            ("smbios1", format!("uuid={uuid}")),
        ];
        let occupant = Occupant::Vm(host("pve1"), config.into_iter().collect());
        let orphan =
            KnownMachines::new(ClusterId(cluster), machines).orphan("team", vmid(at), &occupant);
        orphan.map(|orphan| orphan.is_half_made)
    }

    #[test]
    fn only_an_own_mark_at_its_own_id_with_no_machine_makes_an_orphan() {
        let (ours, other) = (mark().uuid, Uuid::from_u128(9));
        assert_eq!(found(0xc1, &[], 500, ours, false), Some(false));
        assert_eq!(found(0xc1, &[], 500, other, true), Some(true));
        assert_eq!(
            found(0xc2, &[], 500, ours, false),
            None,
            "another cluster's"
        );
        assert_eq!(found(0xc1, &[], 501, ours, false), None, "a copy");
        assert_eq!(
            found(0xc1, &[], 500, other, false),
            None,
            "a node that was given another UUID"
        );
        let without_record = ObjectMeta {
            namespace: Some("team".into()),
            name: Some("web-1".into()),
            ..ObjectMeta::default()
        };
        assert_eq!(found(0xc1, &[without_record], 500, ours, false), None);
    }
}
