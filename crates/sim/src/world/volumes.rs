//! Storages and what is on them.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::{Lock, Settings, World, devices::drives};
use crate::{
    config::{Image, Storage},
    state::{Effect, Target, Volume},
    wire::{Result, die},
};

/// What a thin disk takes of its storage, however large it is.
const THIN_DISK_BYTES: u64 = 2 << 30;

/// A storage's name, and its host unless it is shared.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub storage: String,
    pub node: Option<String>,
}

#[derive(Default)]
pub struct Volumes {
    racks: BTreeMap<Place, Rack>,
    pub full: BTreeSet<String>,
}

#[derive(Default)]
struct Rack {
    /// The volumes, by owner and volume id.
    volumes: BTreeMap<(Option<u32>, String), Stored>,
    used: u64,
}

pub struct Stored {
    pub record: Volume,
    pub bytes: Bytes,
    /// What stands in for the bytes of a downloaded file.
    pub image: Option<Image>,
}

/// The VMID in a disk's name. In a linked clone's, the last part counts.
pub fn owner_of(volid: &str) -> Option<u32> {
    let name = volid
        .rsplit([':', '/'])
        .next()
        .filter(|_| content_of(volid) == "images")?;
    let rest = name
        .strip_prefix("vm-")
        .or_else(|| name.strip_prefix("base-"))?;
    rest.split('-').next()?.parse().ok()
}

pub fn storage_of(volid: &str) -> &str {
    volid.split(':').next().unwrap_or_default()
}

pub fn content_of(volid: &str) -> &str {
    match volid
        .split_once(':')
        .and_then(|(_, name)| name.split_once('/'))
    {
        Some((folder @ ("iso" | "vztmpl" | "import" | "snippets" | "backup"), _)) => folder,
        _ => "images",
    }
}

pub fn format_of(volid: &str) -> &str {
    match (content_of(volid), volid.rsplit_once('.')) {
        ("iso", _) => "iso",
        (_, Some((_, extension @ ("qcow2" | "vmdk" | "ova")))) => extension,
        _ => "raw",
    }
}

/// Whether a disk is a template's, and so can have linked clones.
pub fn is_base(volid: &str) -> bool {
    volid
        .rsplit([':', '/'])
        .next()
        .is_some_and(|name| name.starts_with("base-"))
}

impl Storage {
    /// Whether a new disk may be asked for in this format. Ceph ignores the format.
    pub(crate) fn takes(&self, format: &str) -> bool {
        format == "raw" || self.holds_files() || self.kind == "rbd"
    }

    pub(crate) fn holds_files(&self) -> bool {
        matches!(self.kind.as_str(), "dir" | "nfs" | "cifs" | "cephfs")
    }

    pub(crate) fn holds(&self, content: &str) -> bool {
        self.content.iter().any(|held| held == content)
    }

    pub(crate) fn is_on(&self, node: &str) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|name| name == node)
    }

    pub(crate) fn is_enabled_on(&self, node: &str) -> bool {
        !self.disabled && self.is_on(node)
    }

    /// The space that a volume takes. A linked clone on ZFS reserves none.
    pub(crate) fn footprint(&self, volid: &str, size: u64) -> u64 {
        let is_thick = match self.kind.as_str() {
            "lvm" => true,
            "zfspool" => !self.sparse && !volid.contains('/'),
            _ => content_of(volid) != "images",
        };
        if is_thick {
            size
        } else {
            size.min(THIN_DISK_BYTES)
        }
    }

    fn out_of_space(&self, volid: &str, free: u64, size: u64) -> String {
        match self.kind.as_str() {
            "lvm" => format!("not enough free space ({free} < {})", size >> 10),
            "zfspool" => format!(
                "zfs error: cannot create '{}': out of space",
                volid.replacen(':', "/", 1)
            ),
            _ => format!("unable to write '{volid}' - No space left on device"),
        }
    }

    /// The error for a new disk whose name is taken.
    pub(crate) fn name_taken(&self, volid: &str) -> String {
        let (storage, name) = volid.split_once(':').unwrap_or_default();
        match self.kind.as_str() {
            "rbd" => format!("rbd create '{name}' error: rbd: create error: (17) File exists"),
            "zfspool" => {
                format!("zfs error: cannot create '{storage}/{name}': dataset already exists")
            }
            "lvm" | "lvmthin" => format!(
                "lvcreate 'pve/{name}' error:   Logical Volume \"{name}\" already exists in volume group \"pve\""
            ),
            _ => format!("disk image '/mnt/pve/{storage}/images/{name}' already exists"),
        }
    }

    pub(crate) fn place(&self, node: &str) -> Place {
        Place {
            storage: self.name.clone(),
            node: (!self.shared).then(|| node.to_owned()),
        }
    }
}

impl Volumes {
    pub fn all(&self) -> impl Iterator<Item = &Stored> {
        self.racks.values().flat_map(|rack| rack.volumes.values())
    }

    pub fn at(&self, place: &Place) -> impl Iterator<Item = &Stored> {
        self.racks
            .get(place)
            .into_iter()
            .flat_map(|rack| rack.volumes.values())
    }

    /// Whether a linked clone depends on this disk. Thin LVM's do not.
    pub fn has_clones(&self, volid: &str) -> bool {
        let child = format!("{volid}/");
        self.all()
            .any(|other| other.record.volid.starts_with(&child))
    }

    fn owned(&self, place: &Place, vmid: u32) -> impl Iterator<Item = &str> {
        let rack = self.racks.get(place).into_iter();
        let from_first =
            rack.flat_map(move |rack| rack.volumes.range((Some(vmid), String::new())..));
        from_first
            .take_while(move |(key, _)| key.0 == Some(vmid))
            .map(|(key, _)| key.1.as_str())
    }
}

impl World {
    pub fn storage(&self, name: &str) -> Result<&Storage> {
        let found = self.storages.iter().find(|storage| storage.name == name);
        found.ok_or_else(|| format!("storage '{name}' does not exist").into())
    }

    pub fn storage_on(&self, node: &str, name: &str) -> Result<&Storage> {
        let storage = self.storage(name)?;
        if storage.disabled {
            die!("storage '{name}' is disabled");
        }
        if !storage.is_on(node) {
            die!("storage '{name}' is not available on node '{node}'");
        }
        Ok(storage)
    }

    pub fn place(&self, node: &str, volid: &str) -> Result<Place> {
        Ok(self.storage_on(node, storage_of(volid))?.place(node))
    }

    pub fn storage_lock(&self, node: &str, volid: &str) -> Result<Lock> {
        self.place(node, volid).map(Lock::Storage)
    }

    /// A storage's total and used bytes, as `node` sees it.
    pub fn usage(&self, storage: &Storage, node: &str) -> (u64, u64) {
        let total = storage.size_gib.saturating_mul(1 << 30);
        let used = self
            .volumes
            .racks
            .get(&storage.place(node))
            .map_or(0, |rack| rack.used);
        (
            total,
            if self.volumes.full.contains(&storage.name) {
                total
            } else {
                used.min(total)
            },
        )
    }

    pub fn volume(&self, node: &str, volid: &str) -> Option<&Stored> {
        let rack = self.volumes.racks.get(&self.place(node, volid).ok()?)?;
        rack.volumes.get(&(owner_of(volid), volid.to_owned()))
    }

    /// Makes a volume, or gives the one of that id a new size and content.
    pub fn write_volume(&mut self, node: &str, volid: &str, size: u64, bytes: Bytes) -> Result<()> {
        let storage = self.activate(node, storage_of(volid))?;
        let old = self.volume(node, volid).map(|old| &old.record);
        let old_size = old.map_or(0, |old| old.size);
        let (total, used) = self.usage(storage, node);
        let needed = storage
            .footprint(volid, size)
            .saturating_sub(storage.footprint(volid, old_size));
        if needed > total - used || size > old_size && used == total {
            return Err(storage.out_of_space(volid, total - used, size).into());
        }
        let effect = if old.is_some() {
            Effect::Changed
        } else {
            Effect::Created
        };
        let place = storage.place(node);
        let record = Volume {
            volid: volid.into(),
            node: place.node.clone(),
            content: content_of(volid).into(),
            size,
            owner: owner_of(volid),
            created: old.map_or_else(|| self.origin(), |old| old.created.clone()),
        };
        self.note(target(&record), effect, format!("{size} bytes"));
        self.shelve(
            place,
            Stored {
                record,
                bytes,
                image: None,
            },
        );
        Ok(())
    }

    /// Makes a VM's next disk. `prefix` is `vm` or `base`; a linked clone names its `parent`.
    pub fn allocate(&mut self, node: &str, request: &Allocation<'_>) -> Result<String> {
        let Allocation {
            storage: name,
            vmid,
            prefix,
            parent,
            size,
            format,
        } = *request;
        let storage = self.storage_on(node, name)?;
        if !storage.holds("images") {
            die!("storage '{name}' does not support vm images");
        }
        let place = storage.place(node);
        let taken = |index: &u32| {
            let stem = format!("-{vmid}-disk-{index}");
            let mut owned = self.volumes.owned(&place, vmid);
            owned.any(|volid| volid.ends_with(&stem) || volid.contains(&format!("{stem}.")))
        };
        let index = (0..u32::MAX)
            .find(|index| !taken(index))
            .unwrap_or_default();
        let mut disk = format!("{prefix}-{vmid}-disk-{index}");
        if storage.holds_files() {
            disk = format!("{vmid}/{disk}.{}", format.unwrap_or("raw"));
        }
        let volid = match parent.filter(|_| storage.kind != "lvmthin") {
            Some(parent) => format!("{parent}/{disk}"),
            None => format!("{name}:{disk}"),
        };
        self.write_volume(node, &volid, size, Bytes::new())?;
        Ok(volid)
    }

    pub fn allocate_cloud_init(&mut self, node: &str, storage: &str, vmid: u32) -> Result<String> {
        let target = self.activate(node, storage)?;
        let volid = if target.holds_files() {
            format!("{storage}:{vmid}/vm-{vmid}-cloudinit.qcow2")
        } else {
            format!("{storage}:vm-{vmid}-cloudinit")
        };
        if self.volume(node, &volid).is_some() {
            return Err(target.name_taken(&volid).into());
        }
        self.write_volume(node, &volid, 4 << 20, Bytes::new())?;
        Ok(volid)
    }

    /// Removes a volume if it is there.
    pub fn free(&mut self, node: &str, volid: &str) {
        if let Some(stored) = self.unshelve(node, volid) {
            self.note(target(&stored.record), Effect::Removed, "");
        }
    }

    pub(super) fn move_volume(&mut self, from: &str, to: &str, volid: &str) -> Result<()> {
        let place = self.place(to, volid)?;
        if let Some(mut stored) = self.unshelve(from, volid) {
            stored.record.node.clone_from(&place.node);
            self.note(target(&stored.record), Effect::Moved, to);
            self.shelve(place, stored);
        }
        Ok(())
    }

    pub(super) fn rename_volume(&mut self, node: &str, old: &str, new: &str) -> Result<()> {
        let place = self.place(node, new)?;
        let Some(mut stored) = self.unshelve(node, old) else {
            die!("volume '{old}' does not exist");
        };
        self.note(
            target(&stored.record),
            Effect::Removed,
            format!("renamed to {new}"),
        );
        stored.record.volid = new.into();
        self.note(
            target(&stored.record),
            Effect::Created,
            format!("renamed from {old}"),
        );
        self.shelve(place, stored);
        Ok(())
    }

    /// Writes a file that is `image`.
    pub fn store_image(&mut self, node: &str, volid: &str, image: Image) -> Result<()> {
        let place = self.place(node, volid)?;
        self.write_volume(node, volid, u64::from(image.file_mib) << 20, Bytes::new())?;
        if let Some(mut stored) = self.unshelve(node, volid) {
            stored.image = Some(image);
            self.shelve(place, stored);
        }
        Ok(())
    }

    /// Every disk named for a VMID on the storages of `node`, referenced or not.
    pub fn disks_named_for(&self, node: &str, vmid: u32) -> Vec<String> {
        let storages = self.storages.iter().filter(|storage| storage.is_on(node));
        let places: Vec<_> = storages.map(|storage| storage.place(node)).collect();
        places
            .iter()
            .flat_map(|place| self.volumes.owned(place, vmid))
            .map(String::from)
            .collect()
    }

    /// The volumes in a config that only one host can see.
    pub fn local_volumes(&self, config: &Settings) -> Vec<String> {
        let volids = drives(config)
            .filter(|(_, drive)| drive.volume().is_some())
            .map(|(_, drive)| drive.file);
        volids
            .filter(|volid| {
                self.storage(storage_of(volid))
                    .is_ok_and(|storage| !storage.shared)
            })
            .collect()
    }

    fn footprint(&self, volume: &Volume) -> u64 {
        let storage = self.storage(storage_of(&volume.volid));
        storage.map_or(0, |storage| storage.footprint(&volume.volid, volume.size))
    }

    fn shelve(&mut self, place: Place, stored: Stored) {
        let key = (stored.record.owner, stored.record.volid.clone());
        let old = self
            .volumes
            .racks
            .get(&place)
            .and_then(|rack| rack.volumes.get(&key));
        let freed = old.map_or(0, |old| self.footprint(&old.record));
        let taken = self.footprint(&stored.record);
        let rack = self.volumes.racks.entry(place).or_default();
        rack.volumes.insert(key, stored);
        rack.used = rack.used.saturating_sub(freed).saturating_add(taken);
    }

    fn unshelve(&mut self, node: &str, volid: &str) -> Option<Stored> {
        let place = self.place(node, volid).ok()?;
        let freed = self.footprint(&self.volume(node, volid)?.record);
        let rack = self.volumes.racks.get_mut(&place)?;
        rack.used = rack.used.saturating_sub(freed);
        rack.volumes.remove(&(owner_of(volid), volid.to_owned()))
    }
}

#[derive(Clone, Copy)]
pub struct Allocation<'a> {
    pub storage: &'a str,
    pub vmid: u32,
    pub size: u64,
    pub prefix: &'a str,
    pub parent: Option<&'a str>,
    pub format: Option<&'a str>,
}

impl<'a> Allocation<'a> {
    pub fn new(storage: &'a str, vmid: u32, size: u64) -> Self {
        Self {
            storage,
            vmid,
            size,
            prefix: "vm",
            parent: None,
            format: None,
        }
    }
}

fn target(volume: &Volume) -> Target {
    Target::Volume {
        volid: volume.volid.clone(),
        creator: volume.created.caller.clone(),
    }
}
