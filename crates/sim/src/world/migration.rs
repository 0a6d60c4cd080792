//! Moving a VM and its local disks to another host.

use std::collections::BTreeMap;

use super::{
    World,
    devices::{Drive, drives, list},
    hardware::mapped_devices,
    volumes::{Allocation, content_of, format_of, is_base, owner_of, storage_of},
};
use crate::{
    state::Effect,
    wire::{Result, die},
};

/// Where local disks go: `targetstorage`. The default keeps each on the storage of its name.
#[derive(Clone, Default)]
pub struct StorageMap {
    pairs: BTreeMap<String, String>,
    rest: Option<String>,
}

impl StorageMap {
    pub fn parse(text: &str) -> Self {
        let mut map = Self::default();
        for entry in list(text).filter(|entry| *entry != "1") {
            match entry.split_once(':') {
                Some((from, to)) => drop(map.pairs.insert(from.into(), to.into())),
                None => map.rest = Some(entry.into()),
            }
        }
        map
    }

    pub fn targets(&self) -> impl Iterator<Item = &String> {
        self.pairs.values().chain(&self.rest)
    }

    fn target_of<'a>(&'a self, volid: &'a str) -> &'a str {
        let storage = storage_of(volid);
        self.pairs
            .get(storage)
            .or(self.rest.as_ref())
            .map_or(storage, String::as_str)
    }
}

impl World {
    /// The local disks that a migration would copy, or why the VM cannot migrate.
    pub fn migratable_disks(
        &self,
        vmid: u32,
        target: &str,
        map: &StorageMap,
    ) -> Result<Vec<String>> {
        let vm = self.vm(vmid)?;
        let config = &vm.record.config;
        let mut local = self.local_volumes(config);
        // A disk that waits for a restart moves too.
        for volid in self.local_volumes(&vm.effective()) {
            if !local.contains(&volid) {
                local.push(volid);
            }
        }
        for (_, drive) in drives(config).filter(|(_, drive)| drive.volume().is_some()) {
            if !local.contains(&drive.file) {
                self.place(target, &drive.file)?;
            }
        }
        for volid in &local {
            self.check_disk_moves(vmid, volid, target, map.target_of(volid))?;
        }
        self.check_devices_move(vmid, target)?;
        Ok(local)
    }

    fn check_disk_moves(&self, vmid: u32, volid: &str, target: &str, storage: &str) -> Result<()> {
        if content_of(volid) == "iso" {
            die!("can't migrate local disk '{volid}': local cdrom image");
        }
        let (from, to) = (
            self.storage(storage_of(volid))?,
            self.storage_on(target, storage)?,
        );
        if let Some(owner) = owner_of(volid).filter(|owner| *owner != vmid) {
            die!("can't migrate local disk '{volid}': owned by other VM (owner = VM {owner})");
        }
        if is_base(volid) && self.volumes.has_clones(volid) {
            die!("can't migrate local disk '{volid}': referenced by linked clone(s)");
        }
        let mut parents = volid.split([':', '/']).rev().skip(1);
        if let Some(base) = parents.find(|part| part.starts_with("base-")) {
            die!("can't migrate '{volid}' as it's a clone of '{base}'");
        }
        // A stopped VM's disk is sent as it is, where a running one's is mirrored block by block.
        let converts = (from.kind == "zfspool") != (to.kind == "zfspool")
            || format_of(volid) != "raw" && !to.holds_files();
        if converts && !self.vm(vmid)?.record.running {
            die!(
                "cannot migrate from storage type '{}' to '{}'",
                from.kind,
                to.kind
            );
        }
        Ok(())
    }

    fn check_devices_move(&self, vmid: u32, target: &str) -> Result<()> {
        let (record, host) = (&self.vm(vmid)?.record, self.host(target)?);
        for (key, mapping) in mapped_devices(&record.config) {
            if host.devices(mapping) == 0 {
                die!("can't migrate to '{target}': missing mapped devices {key}");
            }
            if record.running {
                die!(
                    "can't live migrate running VM which uses following mapped devices: {key}:{mapping}"
                );
            }
        }
        Ok(())
    }

    /// Fails unless the target's storages can take all of a VM's local disks.
    pub fn check_room(&self, vmid: u32, target: &str, map: &StorageMap) -> Result<()> {
        let source = &self.vm(vmid)?.record.node;
        let mut needed = BTreeMap::<&str, u64>::new();
        let disks = self.migratable_disks(vmid, target, map)?;
        for volid in &disks {
            let storage = self.storage(map.target_of(volid))?;
            let (total, used) = self.usage(storage, target);
            let sum = needed.entry(&storage.name).or_default();
            let size = self.volume(source, volid).map_or(0, |it| it.record.size);
            *sum = sum.saturating_add(storage.footprint(volid, size));
            if *sum > total - used {
                die!(
                    "storage migration for '{volid}' to storage '{}' failed - No space left on device",
                    storage.name
                );
            }
        }
        Ok(())
    }

    /// Moves the config file, with the local disks.
    pub fn relocate(&mut self, vmid: u32, target: &str) -> Result<()> {
        self.relocate_to(vmid, target, &StorageMap::default())
    }

    pub fn relocate_to(&mut self, vmid: u32, target: &str, map: &StorageMap) -> Result<()> {
        let source = self.vm(vmid)?.record.node.clone();
        for volid in self.migratable_disks(vmid, target, map)? {
            match map.target_of(&volid) {
                same if same == storage_of(&volid) => self.move_volume(&source, target, &volid)?,
                other => self.move_to_storage(vmid, &volid, target, other)?,
            }
        }
        self.vm_mut(vmid)?.record.node = target.into();
        self.note_vm(vmid, Effect::Moved, target);
        if self.confinement_of(vmid).is_some() {
            self.schedule_ha(vmid)?;
        }
        Ok(())
    }

    fn move_to_storage(
        &mut self,
        vmid: u32,
        volid: &str,
        target: &str,
        storage: &str,
    ) -> Result<()> {
        let record = self.vm(vmid)?.record.clone();
        let Some(size) = self.volume(&record.node, volid).map(|it| it.record.size) else {
            die!("unable to determine size for volume '{volid}'");
        };
        let request = Allocation {
            prefix: if is_base(volid) { "base" } else { "vm" },
            format: Some(format_of(volid)),
            ..Allocation::new(storage, vmid, size)
        };
        let copy = self.allocate(target, &request)?;
        for (key, drive) in drives(&record.config).filter(|(_, drive)| drive.file == volid) {
            let file = copy.clone();
            self.set_key(vmid, key, Some(Drive { file, ..drive }.to_string()))?;
        }
        let pending = self.vm_mut(vmid)?.record.pending.values_mut().flatten();
        for value in pending.filter(|value| Drive::parse(value).file == volid) {
            *value = value.replacen(volid, &copy, 1);
        }
        self.free(&record.node, volid);
        Ok(())
    }
}
