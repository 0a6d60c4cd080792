//! The record: the state of a machine that must be stored because it cannot be read from Proxmox.
//!
//! The record is JSON in an annotation, since a move or a restore drops status. Every write is
//! guarded by `resourceVersion`, and comes before the call that it announces.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, StorageId, VmConfig, Vmid, VolumeId};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::{
    Cause, Key, Reason, annotation,
    mark::{ClusterId, Mark},
};

const PROVIDER_ID_SCHEME: &str = "proxmox://";

/// The UUID in a provider ID.
pub fn uuid_of(provider_id: &str) -> Option<Uuid> {
    provider_id.strip_prefix(PROVIDER_ID_SCHEME)?.parse().ok()
}

/// The file name that CAPMOX gives the seed of the VM with this id.
pub(crate) fn capmox_seed_name(vmid: Vmid) -> String {
    format!("user-data-{vmid}.iso")
}

/// How far a machine has come. The stage only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// The VM has never been started. Only in this stage may a VM be created.
    Creating,
    /// The VM may have been started.
    Starting,
    /// The VM has been started, and is never started again by capve.
    Started,
}

/// What is stored about a machine.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// How far the machine has come.
    pub stage: Stage,
    /// The VM's SMBIOS UUID.
    pub uuid: Uuid,
    /// The VM's id.
    pub vmid: Vmid,
    /// The machine's cluster.
    pub cluster: ClusterId,
    /// The ProxmoxMachine that the record was written for. On any other, the record is a copy.
    pub machine: Option<Key>,
    /// The Proxmox installation that the VM is in. Only there can the VM be found absent.
    pub installation: String,
    /// The ProxmoxSite of that installation, if it was reached through one.
    pub site: Option<String>,
    /// The host chosen for the VM. A started VM may have moved since.
    pub host: NodeName,
    /// The sizes that capve gave the VM, or found it with; during a resize, the larger.
    pub sizes: Sizes,
    /// The total size of the VM's disks; during a resize, the larger.
    #[serde(rename = "diskGiB")]
    pub disk_gib: u64,
    /// The latest clone call, while the stage is [`Stage::Creating`].
    pub clone_call: Option<CloneCall>,
    /// Where the seed goes, until it is deleted.
    pub seed: Option<File>,
    /// Where earlier seeds may be, CAPMOX's included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub old_seeds: Vec<File>,
    /// The addresses that the guest was given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<AssignedAddress>,
    /// The network of each of the VM's devices.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub networks: Segments,
    /// When the seed is removed even if no Node has joined, in Unix seconds on Proxmox's clock.
    pub seed_expiry: Option<i64>,
    /// The slots of data volumes that were taken off the spec's list. Their disks stay with the VM.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unlisted_disks: BTreeSet<String>,
    /// The slots of the disks that the clone brought or that capve added. Empty if not yet listed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub disks: BTreeSet<String>,
    /// The disks of a VM that is about to be destroyed, since Proxmox may fail to free one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doomed_disks: Vec<VolumeId>,
    /// The machine's failure domain.
    pub domain: Option<String>,
    /// The move to `host` that follows the clone.
    pub transit: Option<Transit>,
    /// The mapping of each of the VM's PCI devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    /// The bytes that the disks need free on each storage, until they all exist.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub space: BTreeMap<StorageId, u64>,
    /// The spec's sizes when they were last applied. Only a later edit of them causes a resize.
    pub asked: RequestedSizes,
    /// Whether an edit of the sizes has not yet been seen to take effect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_need_restart: bool,
    /// The VM's HA entries, from before the first is created until the last is removed.
    pub ha: Option<Ha>,
}

/// A VM's CPUs and memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{sockets}x{cores} cores and {memory_mib} MiB")]
pub struct Sizes {
    /// CPU sockets.
    pub sockets: u32,
    /// Cores in each socket.
    pub cores: u32,
    /// Memory.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
}

/// The sizes in a spec.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RequestedSizes {
    /// CPU sockets.
    pub sockets: Option<u32>,
    /// Cores in each socket.
    pub cores: Option<u32>,
    /// Memory.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u32>,
    /// The GiB of each disk.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub disks: BTreeMap<String, u32>,
}

impl RequestedSizes {
    pub(crate) fn of(spec: &ProxmoxMachineSpec) -> Self {
        let given = |value: Option<u32>| value.filter(|&value| value > 0);
        let (boot, data) = (spec.boot_volume(), spec.data_volumes().iter());
        let boot = boot.map(|disk| (disk.disk.trim().into(), disk.size_gb));
        let data = data.map(|disk| (disk.disk.clone(), disk.size_gb));
        Self {
            sockets: given(spec.num_sockets),
            cores: given(spec.num_cores),
            memory_mib: given(spec.memory_mib),
            disks: boot.into_iter().chain(data).collect(),
        }
    }
}

/// The move of a new VM from its template's host to its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transit {
    /// The storage for the VM's local disks there, if not the one of the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<StorageId>,
}

/// What capve has asked of Proxmox's HA manager.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ha {
    /// The hosts that the VM is kept on; empty for any host.
    pub hosts: BTreeSet<NodeName>,
    /// Whether all of the entries have been created.
    #[serde(rename = "complete")]
    pub is_complete: bool,
}

/// A clone call that was about to be made. A clone task does not name its target, so after a lost
/// reply only these values can identify the task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloneCall {
    /// When the call was made, in Unix seconds on Proxmox's clock. Each call's time is unique.
    pub at: i64,
    /// The template's host, where the task runs.
    pub host: NodeName,
    /// The template.
    pub template: Vmid,
}

/// A file on a storage.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct File {
    /// A host that sees the file.
    pub host: NodeName,
    /// The file's storage and name.
    pub volume: VolumeId,
    /// Whether every host sees the file.
    pub shared: bool,
}

impl File {
    /// Whether this is a seed that CAPMOX made, which is named for a VMID alone.
    pub(crate) fn is_capmox_seed(&self) -> bool {
        (self.volume.iso_file_name()).is_some_and(|name| name.starts_with("user-data-"))
    }

    /// Whether both are one file, perhaps seen from two hosts.
    pub fn is(&self, other: &Self) -> bool {
        self.volume == other.volume && (self.shared || self.host == other.host)
    }
}

/// An address that a guest was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedAddress {
    /// The network device, such as `net0`.
    pub device: String,
    /// The address.
    pub address: IpAddr,
    /// Whether the address is the Node's own.
    pub primary: bool,
    /// The IPAddressClaim that reserves the address, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// Whether the address came from DHCP or SLAAC, so that no claim reserves it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dynamic: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored {
    #[serde(rename = "1")]
    Format1(Record),
}

impl Record {
    /// The record of a VM that has this mark, before anything else is known of it.
    pub(crate) fn new(mark: Mark, installation: &str, host: NodeName, sizes: Sizes) -> Self {
        Self {
            stage: Stage::Creating,
            uuid: mark.uuid,
            vmid: mark.vmid,
            cluster: mark.cluster,
            machine: Some(mark.machine),
            installation: installation.into(),
            site: None,
            host,
            sizes,
            disk_gib: 0,
            clone_call: None,
            seed: None,
            old_seeds: Vec::new(),
            addresses: Vec::new(),
            networks: Segments::new(),
            seed_expiry: None,
            unlisted_disks: BTreeSet::new(),
            disks: BTreeSet::new(),
            doomed_disks: Vec::new(),
            domain: None,
            transit: None,
            devices: Vec::new(),
            space: BTreeMap::new(),
            asked: RequestedSizes::default(),
            may_need_restart: false,
            ha: None,
        }
    }

    /// The record of a ProxmoxMachine, if it has one.
    pub fn of(machine: &ObjectMeta) -> Result<Option<Self>, Cause> {
        let Some(text) = annotation::get(machine, annotation::RECORD) else {
            return Ok(None);
        };
        let Stored::Format1(record) = serde_json::from_str(text).map_err(|error| {
            let message = format!(
                "annotation {} cannot be read ({error}); restore it, run the release that wrote \
                 it, or remove it to have the VM found again by its provider ID",
                annotation::RECORD
            );
            Cause::new(Reason::RecordUnreadable, message)
        })?;
        Ok(Some(record))
    }

    /// The annotation's value.
    pub fn to_annotation(&self) -> String {
        serde_json::json!(Stored::Format1(self.clone())).to_string()
    }

    /// The machine's provider ID.
    pub fn provider_id(&self) -> String {
        format!("{PROVIDER_ID_SCHEME}{}", self.uuid)
    }

    /// The mark of the machine's VM.
    pub fn mark(&self, machine: Key) -> Mark {
        Mark {
            uuid: self.uuid,
            vmid: self.vmid,
            machine,
            cluster: self.cluster,
            is_unconfigured: false,
        }
    }

    /// Every seed that may exist. A file that is not named for this machine is left out, whatever
    /// the record says.
    pub fn seeds(&self) -> impl Iterator<Item = &File> {
        let all = self.seed.iter().chain(&self.old_seeds);
        all.filter(|file| self.is_own_seed(&file.volume))
    }

    pub(crate) fn is_own_seed(&self, volume: &VolumeId) -> bool {
        volume.iso_file_name().is_some_and(|name| {
            // The cluster's id may have been lost and replaced since the seed was made.
            let has_uuid =
                name.starts_with("capve-") && name.ends_with(&format!("-{}.iso", self.uuid));
            has_uuid || name == capmox_seed_name(self.vmid)
        })
    }

    /// Makes `file` the seed, and keeps the former one for deletion.
    pub(crate) fn move_seed(&mut self, file: File) {
        self.old_seeds.extend(self.seed.take());
        self.old_seeds.retain(|old| !old.is(&file));
        self.seed = Some(file);
    }
}

/// One network of an installation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The bridge or vnet.
    pub bridge: String,
    /// The VLAN tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
}

/// The network of each of a VM's devices, by the device's name.
pub type Segments = BTreeMap<String, Segment>;

/// The networks that a VM is on.
pub fn segments(config: &VmConfig) -> Segments {
    let nets = config.nets().into_iter();
    nets.filter_map(|(number, device)| {
        let (bridge, vlan) = (device.bridge?, device.vlan);
        Some((format!("net{number}"), Segment { bridge, vlan }))
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format":"1","stage":"creating","uuid":"00000000-0000-4000-8000-000000000001",
        "vmid":500,"cluster":"00000000000000c1","installation":"AA:BB","site":"east","diskGiB":20,"host":"pve1",
        "sizes":{"sockets":1,"cores":2,"memoryMiB":2048},"cloneCall":{"at":1000,"host":"pve1","template":9000},
        "seed":{"host":"pve1","volume":"local:iso/a.iso","shared":false},
        "oldSeeds":[{"host":"pve2","volume":"nfs:iso/b.iso","shared":true}],
        "addresses":[{"device":"net0","address":"192.0.2.10","primary":true,"claim":"web-1-net0-00-inet"},
        {"device":"net1","address":"192.0.2.99","primary":false,"dynamic":true}],
        "doomedDisks":["ceph:vm-500-disk-0"],"domain":"rack-1","transit":{"storage":"lvm"},
        "devices":["gpu"],"space":{"lvm":1024},"asked":{"sockets":1,"cores":2,"memoryMiB":2048,"disks":{"scsi0":20}},
        "mayNeedRestart":true,"ha":{"hosts":["pve1"],"complete":false}}"#;

    fn read(text: &str) -> Result<Option<Record>, Cause> {
        Record::of(&ObjectMeta {
            annotations: Some([(annotation::RECORD.into(), text.into())].into()),
            ..ObjectMeta::default()
        })
    }

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        let record = read(FORMAT_1).unwrap().unwrap();
        assert_eq!(json(&record.to_annotation()), json(FORMAT_1));
    }

    #[test]
    fn a_later_format_or_damage_is_not_taken_for_no_record() {
        for text in [&FORMAT_1.replace(r#""1""#, r#""2""#), "", "{}"] {
            assert_eq!(read(text).unwrap_err().reason, Reason::RecordUnreadable);
        }
    }
}
