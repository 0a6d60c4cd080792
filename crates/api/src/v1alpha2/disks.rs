//! A machine's disks, and the drive that holds its seed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::IntoStaticStr;

use crate::schema::keyed_by;

/// The format of a disk image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DiskFormat {
    /// A plain image.
    Raw,
    /// QEMU's copy-on-write format.
    Qcow2,
    /// VMware's format.
    Vmdk,
}

impl DiskFormat {
    /// The name that Proxmox uses.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Changes to the template's disks, and further disks.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disks {
    /// The size and options of the boot disk. Only its size can be changed later, and only upwards.
    pub boot_volume: Option<DiskSize>,
    /// Empty disks to add, which are destroyed with the VM. Disks can be added or grown later.
    #[schemars(length(max = 32), transform = keyed_by("disk"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_volumes: Vec<DataVolume>,
}

/// The size and options of a disk that the template has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskSize {
    /// The disk's key in the VM's configuration, such as scsi0.
    pub disk: String,
    /// The size in GiB. A disk cannot shrink.
    #[schemars(range(min = 5))]
    pub size_gb: u32,
    /// Options to set. The others stay as the template has them.
    #[serde(flatten)]
    pub options: DiskOptions,
}

/// An empty disk to add.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataVolume {
    /// The disk's key in the VM's configuration, such as scsi1. The template must not use it.
    #[schemars(length(max = 16))]
    pub disk: String,
    /// The size in GiB. A disk cannot shrink.
    #[schemars(range(min = 1))]
    pub size_gb: u32,
    /// The disk's storage, if not that of the VM's first disk.
    #[schemars(length(min = 1, max = 256))]
    pub storage: Option<String>,
    /// The disk's format, if not the storage's default.
    pub format: Option<DiskFormat>,
    /// Options to set.
    #[serde(flatten)]
    pub options: DiskOptions,
}

/// The options of a disk.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiskOptions {
    /// Pass the guest's TRIM on to the storage.
    pub discard: Option<bool>,
    /// Give the disk a thread of its own. For scsi and virtio disks.
    pub iothread: Option<bool>,
    /// Show the disk to the guest as an SSD. Not for virtio disks.
    pub ssd: Option<bool>,
    /// How the host caches the disk.
    pub cache: Option<DiskCache>,
    /// Whether Proxmox's backups include the disk.
    pub backup: Option<bool>,
    /// The serial number that the guest sees, for example in /dev/disk/by-id.
    #[schemars(length(max = 20), pattern("^[A-Za-z0-9_.-]+$"))]
    pub serial: Option<String>,
}

/// How a host caches a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DiskCache {
    /// No cache.
    None,
    /// No cache, and each write is flushed.
    Directsync,
    /// Caches reads.
    Writethrough,
    /// Caches reads and writes.
    Writeback,
    /// Caches reads and writes, and ignores flushes.
    Unsafe,
}

impl DiskCache {
    /// The name that Proxmox uses.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Where the ISO image with the bootstrap data goes.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SeedSettings {
    /// The storage. If unset, a shared one for ISO images is preferred, and then the first by name.
    #[schemars(length(min = 1, max = 256))]
    pub storage: Option<String>,
    /// The bus of the CD drive. If unset, scsi on ARM64 and on q35 with a VirtIO SCSI controller,
    /// and otherwise ide.
    pub bus: Option<SeedBus>,
}

/// A bus that can have a CD drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SeedBus {
    /// IDE.
    Ide,
    /// SATA.
    Sata,
    /// SCSI.
    Scsi,
}
