//! Config changes: each is first written as pending, and then applied if the VM can take it.

use std::collections::BTreeSet;

use super::{
    Settings, World,
    devices::{Drive, Nic, drives, family, is_drive, list, properties},
    hotplug::Plug,
    volumes::{Allocation, format_of, owner_of, storage_of},
};
use crate::{
    config::Kind,
    wire::{Failure, Result, die},
};

impl World {
    /// Turns a value as the API takes it into what the config file holds, making any new disk.
    pub fn materialise(&mut self, vmid: u32, key: &str, value: &str) -> Result<String> {
        Ok(match family(key) {
            "description" => value.trim_end().into(),
            "tags" => {
                let tags: BTreeSet<_> = list(value).map(str::to_lowercase).collect();
                Vec::from_iter(tags).join(";")
            }
            "net" => {
                let mut nic = Nic::parse(value);
                nic.mac = nic.mac.or_else(|| Some(self.new_mac()));
                nic.to_string()
            }
            "vmgenid" if value == "1" => self.new_uuid(),
            _ if is_drive(key) => self
                .materialise_drive(vmid, key, Drive::parse(value))?
                .to_string(),
            _ => value.into(),
        })
    }

    fn materialise_drive(&mut self, vmid: u32, key: &str, mut drive: Drive) -> Result<Drive> {
        let record = &self.vm(vmid)?.record;
        let (node, kind) = (record.node.clone(), record.kind);
        let Some((storage, name)) = drive.volume() else {
            return Ok(drive);
        };
        let storage = storage.to_owned();
        if name == "cloudinit" {
            drive.file = self.allocate_cloud_init(&node, &storage, vmid)?;
            drive.options.insert("media".into(), "cdrom".into());
        } else if let Some(mut size) = drive.requested_size() {
            let mut format = drive.options.remove("format");
            let target = self.storage_on(&node, &storage)?;
            if let Some(source) = drive.options.remove("import-from") {
                size = self.size_to_import(&node, &source)?;
                format = format.or_else(|| Some(format_of(&source).into()));
            } else if let Some(format) = format.as_ref().filter(|format| !target.takes(format)) {
                die!("unsupported format '{format}'");
            } else if matches!(family(key), "efidisk" | "tpmstate") {
                // The number only asks for a new volume, whose size the firmware sets.
                let is_small = family(key) == "efidisk" && target.holds_files();
                size = if is_small { 528 << 10 } else { 4 << 20 };
            }
            let request = Allocation {
                prefix: if kind == Kind::Template { "base" } else { "vm" },
                format: format.as_deref(),
                ..Allocation::new(&storage, vmid, size)
            };
            drive.file = self.allocate(&node, &request)?;
        }
        let size = self.volume_size(&node, &drive.file)?;
        if !drive.is_cloud_init() {
            drive.set_size(size);
        }
        Ok(drive)
    }

    fn volume_size(&self, node: &str, volid: &str) -> Result<u64> {
        self.activate(node, storage_of(volid))?;
        match self.volume(node, volid) {
            Some(volume) => Ok(volume.record.size),
            None => die!("volume '{volid}' does not exist"),
        }
    }

    /// A copy of a config with nothing that identifies its VM, and without its own disks.
    pub fn fresh_identity(&mut self, source: &Settings) -> Settings {
        let mut config = Settings::new();
        for (key, value) in source {
            let value = match family(key) {
                "template" | "parent" | "snaptime" | "unused" | "lock" => continue,
                _ if is_drive(key) && !Drive::parse(value).is_cdrom() => continue,
                "net" => Nic {
                    mac: Some(self.new_mac()),
                    ..Nic::parse(value)
                }
                .to_string(),
                "vmgenid" => self.new_uuid(),
                _ => value.clone(),
            };
            config.insert(key.clone(), value);
        }
        let smbios = properties(source.get("smbios1").map_or("", String::as_str), "");
        let mut smbios: Settings = smbios
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        smbios.insert("uuid".into(), self.new_uuid());
        let smbios: Vec<_> = smbios
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        config.insert("smbios1".into(), smbios.join(","));
        config
    }

    /// Writes one change as pending. `None`, or an empty description or tag list, removes the key.
    pub fn stage(&mut self, vmid: u32, key: &str, value: Option<&str>) -> Result<()> {
        let value = value
            .map(|value| self.materialise(vmid, key, value))
            .transpose()?;
        let value = value.filter(|value| !value.is_empty());
        let record = &mut self.vm_mut(vmid)?.record;
        let file = |drive: &str| Drive::parse(drive).file;
        let displaced = record.pending.get(key).cloned().flatten();
        let displaced =
            displaced.filter(|old| is_drive(key) && value.as_deref().map(file) != Some(file(old)));
        let (node, freed) = (
            record.node.clone(),
            displaced.and_then(|old| detach(&mut record.config, vmid, key, Some(&old))),
        );
        freed.inspect(|volid| self.free(&node, volid));
        self.edit(vmid, key, |vm| {
            if vm.config.get(key) == value.as_ref() {
                vm.pending.remove(key);
            } else {
                vm.pending.insert(key.into(), value);
            }
        })
    }

    /// Drops a pending change. A new disk that it made becomes an unused one.
    pub fn revert(&mut self, vmid: u32, key: &str) -> Result<()> {
        let current = self.vm(vmid)?.record.get(key).map(String::from);
        self.stage(vmid, key, current.as_deref())
    }

    /// Applies what is pending. A stopped VM takes all of it. A running one is offered only the
    /// keys that were just `sent` and those that never reach QEMU, and it may refuse some.
    pub fn apply_pending(&mut self, vmid: u32, sent: &[String]) -> Result<()> {
        let vm = self.vm(vmid)?;
        let (node, behaviour) = (vm.record.node.clone(), self.behaviour(vm));
        let (mut ready, mut problems) = (Vec::new(), Settings::new());
        for (key, value) in &vm.record.pending {
            match vm.plug(key, value.as_deref(), sent.contains(key), behaviour) {
                Plug::Now(value) => ready.push((key.clone(), value)),
                Plug::Later => {}
                Plug::Refused(cause) => {
                    problems.insert(key.clone(), format!("hotplug problem - {cause}"));
                }
            }
        }
        for (key, value) in ready {
            let record = &mut self.vm_mut(vmid)?.record;
            record.pending.remove(&key);
            let old = match value {
                Some(value) => record.config.insert(key.clone(), value),
                None => record.config.remove(&key),
            };
            if is_drive(&key) || family(&key) == "unused" {
                let freed = detach(&mut record.config, vmid, &key, old.as_deref());
                freed.inspect(|volid| self.free(&node, volid));
            }
        }
        self.resample(vmid);
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Failure::parameters(problems))
        }
    }

    /// Writes `template` into the config. The disks are not yet ready for linked clones.
    pub fn mark_template(&mut self, vmid: u32) -> Result<()> {
        self.edit(vmid, "template", |vm| {
            vm.kind = Kind::Template;
            vm.config.insert("template".into(), "1".into());
        })
    }

    /// Renames a template's disks to base volumes, on the storages that support them.
    pub fn make_base_volumes(&mut self, vmid: u32) -> Result<()> {
        let record = self.vm(vmid)?.record.clone();
        for (key, drive) in drives(&record.config).filter(|(key, _)| is_drive(key)) {
            let Some((storage, _)) = drive.volume() else {
                continue;
            };
            if drive.options.contains_key("media")
                || owner_of(&drive.file) != Some(vmid)
                || self.storage(storage)?.kind == "lvm"
            {
                continue;
            }
            let file = drive
                .file
                .replace(&format!("vm-{vmid}-"), &format!("base-{vmid}-"));
            self.rename_volume(&record.node, &drive.file, &file)?;
            self.set_key(vmid, key, Some(Drive { file, ..drive }.to_string()))?;
        }
        Ok(())
    }
}

/// Keeps a VM's own disk as `unusedN` once it leaves its slot. Returns any volume to be freed.
fn detach(config: &mut Settings, vmid: u32, key: &str, old: Option<&str>) -> Option<String> {
    if let Some(attached) = config
        .get(key)
        .filter(|_| is_drive(key))
        .map(|value| Drive::parse(value).file)
    {
        config.retain(|key, value| family(key) != "unused" || *value != attached);
    }
    let old = Drive::parse(old?);
    if owner_of(&old.file) != Some(vmid) || drives(config).any(|(_, drive)| drive.file == old.file)
    {
        return None;
    }
    if family(key) == "unused" || old.is_cloud_init() {
        return Some(old.file);
    }
    let slot = (0..256)
        .map(|index| format!("unused{index}"))
        .find(|slot| !config.contains_key(slot))?;
    config.insert(slot, old.file);
    None
}
