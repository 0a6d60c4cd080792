//! A VM's disks, and the sizes that a spec gives them.

use std::collections::BTreeMap;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{Drive, VmConfig, Vmid};

use crate::{Cause, list, record::RequestedSizes};

pub(crate) const GIB: u64 = 1 << 30;

/// A VM's disks, without its CD drives.
pub(crate) fn disks(config: &VmConfig) -> impl Iterator<Item = (String, Drive)> {
    let drives = config.drives().into_iter();
    drives.filter(|(key, drive)| {
        !drive.is_cdrom && !drive.is_cloud_init() && !key.starts_with("unused")
    })
}

fn is_firmware(key: &str) -> bool {
    key.starts_with("efidisk") || key.starts_with("tpm")
}

/// The disk that a VM boots from, or else its first.
pub(crate) fn first_disk(config: &VmConfig) -> Option<Drive> {
    let order = config.boot_order();
    let position = |key: &String| order.iter().position(|known| known == key);
    let disks = disks(config).filter(|(key, _)| !is_firmware(key));
    let first = disks.min_by_key(|(key, _)| position(key).unwrap_or(usize::MAX));
    first.map(|(_, drive)| drive)
}

/// The GiB of all disks of a VM that has this configuration, once the spec is applied.
pub(crate) fn disk_gib(spec: &ProxmoxMachineSpec, config: &VmConfig) -> u64 {
    let is_csi = |drive: &Drive| drive.volume.iter().any(|it| it.name().contains("-pvc-"));
    let own = disks(config).filter(|(key, drive)| !is_csi(drive) && !is_firmware(key));
    let mut sizes: BTreeMap<_, _> = own
        .map(|(key, drive)| (key, drive.size_bytes.unwrap_or(0).div_ceil(GIB)))
        .collect();
    for (key, gib) in RequestedSizes::of(spec).disks {
        let size = sizes.entry(key).or_default();
        *size = u64::from(gib).max(*size);
    }
    sizes.into_values().fold(0, u64::saturating_add)
}

/// The boot disk's size in the spec and in the VM.
pub(crate) struct BootDisk<'a> {
    pub(crate) key: &'a str,
    pub(crate) wants_bytes: u64,
    pub(crate) has_bytes: Option<u64>,
}

impl<'a> BootDisk<'a> {
    pub(crate) fn of(
        spec: &'a ProxmoxMachineSpec,
        vmid: Vmid,
        config: &VmConfig,
    ) -> Result<Option<Self>, Cause> {
        let Some(wanted) = spec.boot_volume() else {
            return Ok(None);
        };
        let mut disks = config.drives();
        disks.retain(|_, drive| !drive.is_cdrom);
        let key = wanted.disk.trim();
        let drive = disks.get(key).ok_or_else(|| {
            let problem = format!("VM {vmid} has no disk {key}; it has {}", list(disks.keys()));
            Cause::invalid("spec.disks.bootVolume.disk", problem)
        })?;
        Ok(Some(Self {
            key,
            wants_bytes: u64::from(wanted.size_gb) * GIB,
            has_bytes: drive.size_bytes,
        }))
    }
}
