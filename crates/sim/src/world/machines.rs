//! The life of a VMID: its config file coming, changing, moving and going.

use std::{collections::BTreeMap, fmt::Write};

use sha1::{Digest, Sha1};

use super::{
    World,
    devices::{Drive, drives, family, is_drive, list},
    power::Run,
    volumes::owner_of,
};
use crate::{
    config::Kind,
    guests::{Behaviour, boot::Installed},
    state::{Effect, Target, Vm},
    wire::{Result, die},
};

pub type Settings = BTreeMap<String, String>;

pub struct Machine {
    pub record: Vm,
    pub snapshots: BTreeMap<String, Settings>,
    pub behaviour: Option<Behaviour>,
    pub run: Option<Run>,
    /// What a finished first boot left on the VM's disk.
    pub installed: Option<Installed>,
    /// The numbers of the VM's DHCP leases, by bridge and MAC address.
    pub leases: BTreeMap<(String, String), u32>,
}

impl Machine {
    /// The config with its pending changes, as the API shows it by default.
    pub fn effective(&self) -> Settings {
        let mut config = self.record.config.clone();
        for (key, value) in &self.record.pending {
            match value {
                Some(value) => config.insert(key.clone(), value.clone()),
                None => config.remove(key),
            };
        }
        config
    }

    /// The SHA-1 of the config file.
    pub fn digest(&self) -> String {
        let mut file = String::new();
        for line in self.record.get("description").unwrap_or_default().lines() {
            writeln!(file, "#{line}").ok();
        }
        for (key, value) in self
            .record
            .config
            .iter()
            .filter(|(key, _)| *key != "description")
        {
            writeln!(file, "{key}: {value}").ok();
        }
        for (key, value) in &self.record.pending {
            writeln!(file, "[PENDING] {key}: {value:?}").ok();
        }
        hex::encode(Sha1::digest(file))
    }

    pub fn check_digest(&self, digest: Option<&str>) -> Result<()> {
        if digest.is_some_and(|digest| digest != self.digest()) {
            die!("checksum mismatch (file change by other user?)");
        }
        Ok(())
    }

    pub fn check_lock(&self) -> Result<()> {
        match self.record.get("lock") {
            Some(lock) => die!("VM is locked ({lock})"),
            None => Ok(()),
        }
    }

    pub fn check_protection(&self, what: &str) -> Result<()> {
        if self.record.get("protection") == Some("1") {
            die!("can't remove {what} - protection mode enabled");
        }
        Ok(())
    }

    pub fn hot_plugs(&self, feature: &str) -> bool {
        let features = match self.record.get("hotplug") {
            None | Some("1") => "network,disk,usb",
            Some(features) => features,
        };
        list(features).any(|each| each == feature)
    }

    pub fn is_q35(&self) -> bool {
        self.record
            .get("machine")
            .is_some_and(|machine| machine.contains("q35"))
    }

    pub fn boot_disk_size(&self) -> u64 {
        drives(&self.record.config)
            .filter(|(key, _)| !matches!(family(key), "efidisk" | "tpmstate"))
            .find(|(_, drive)| !drive.options.contains_key("media"))
            .map_or(0, |(_, drive)| drive.size())
    }

    /// The volumes that are removed when the VM is destroyed.
    pub fn owned_volumes(&self) -> Vec<String> {
        let pending = self.record.pending.iter().filter(|(key, _)| is_drive(key));
        let pending = pending.filter_map(|(_, value)| value.as_deref().map(Drive::parse));
        let all = drives(&self.record.config)
            .map(|(_, drive)| drive)
            .chain(pending);
        all.map(|drive| drive.file)
            .filter(|volid| owner_of(volid) == Some(self.record.vmid))
            .collect()
    }

    fn target(&self) -> Target {
        let Vm {
            vmid,
            serial,
            created,
            ..
        } = &self.record;
        Target::Vm {
            vmid: *vmid,
            serial: *serial,
            creator: created.caller.clone(),
        }
    }
}

impl World {
    pub fn vm(&self, vmid: u32) -> Result<&Machine> {
        self.vms
            .get(&vmid)
            .ok_or_else(|| format!("VM {vmid} does not exist").into())
    }

    pub fn vm_mut(&mut self, vmid: u32) -> Result<&mut Machine> {
        self.vms
            .get_mut(&vmid)
            .ok_or_else(|| format!("VM {vmid} does not exist").into())
    }

    /// A QEMU guest as `node` sees it: one on another host is as missing as one that is gone.
    pub fn qemu(&self, node: &str, vmid: u32) -> Result<&Machine> {
        let here = |vm: &&Machine| vm.record.node == node && vm.record.kind != Kind::Container;
        self.vms.get(&vmid).filter(here).ok_or_else(|| {
            format!("Configuration file 'nodes/{node}/qemu-server/{vmid}.conf' does not exist")
                .into()
        })
    }

    /// Like `qemu`, for calls that first check whether the VM runs, and so give another error.
    pub fn qemu_to_run(&self, node: &str, vmid: u32) -> Result<&Machine> {
        self.qemu(node, vmid).map_err(|_| {
            format!("unable to find configuration file for VM {vmid} on node '{node}'").into()
        })
    }

    /// Without quorum the cluster file system is read-only.
    pub fn require_writable(&self, node: &str, vmid: u32) -> Result<()> {
        if !self.has_quorum() {
            let pid = self.last_id + 1000;
            die!(
                "unable to open file '/etc/pve/nodes/{node}/qemu-server/{vmid}.conf.tmp.{pid}' - Permission denied"
            );
        }
        Ok(())
    }

    /// Writes a new config file, and returns the incarnation's serial.
    pub fn register(
        &mut self,
        node: &str,
        vmid: u32,
        config: Settings,
        created_with: Settings,
    ) -> Result<u64> {
        if let Some(other) = self.vms.get(&vmid) {
            let kind = if other.record.kind == Kind::Container {
                "CT"
            } else {
                "VM"
            };
            die!(
                "unable to create VM {vmid} - {kind} {vmid} already exists on node '{}'",
                other.record.node
            );
        }
        let serial = (self.vms.len() + self.ended.len()) as u64 + 1;
        let record = Vm {
            serial,
            vmid,
            node: node.into(),
            kind: Kind::Vm,
            config,
            pending: BTreeMap::new(),
            running: false,
            pool: None,
            ha: None,
            ha_group: None,
            ha_comment: None,
            created: self.origin(),
            created_with,
            starts: 0,
            ended: None,
        };
        let snapshots = BTreeMap::new();
        self.vms.insert(
            vmid,
            Machine {
                record,
                snapshots,
                behaviour: None,
                run: None,
                installed: None,
                leases: BTreeMap::new(),
            },
        );
        self.note_vm(vmid, Effect::Created, node);
        Ok(serial)
    }

    pub fn note_vm(&mut self, vmid: u32, effect: Effect, detail: impl Into<String>) {
        if let Some(target) = self.vms.get(&vmid).map(Machine::target) {
            self.note(target, effect, detail);
            self.resample(vmid);
        }
    }

    /// Changes a VM's record, and journals that under `detail`.
    pub fn edit(&mut self, vmid: u32, detail: &str, change: impl FnOnce(&mut Vm)) -> Result<()> {
        change(&mut self.vm_mut(vmid)?.record);
        self.note_vm(vmid, Effect::Changed, detail);
        Ok(())
    }

    pub fn set_key(&mut self, vmid: u32, key: &str, value: Option<String>) -> Result<()> {
        self.edit(vmid, key, |vm| {
            match value {
                Some(value) => vm.config.insert(key.into(), value),
                None => vm.config.remove(key),
            };
        })
    }

    pub fn join_pool(&mut self, vmid: u32, pool: &str) -> Result<()> {
        if !self.pools.contains_key(pool) {
            die!("pool '{pool}' does not exist");
        }
        self.edit(vmid, "pool", |vm| vm.pool = Some(pool.into()))
    }

    pub fn remove_access(&mut self, vmid: u32) -> Result<()> {
        let path = format!("/vms/{vmid}");
        self.access.acls.retain(|acl| acl.path != path);
        self.edit(vmid, "pool", |vm| vm.pool = None)
    }

    /// Removes the config file, which frees the VMID.
    pub fn unregister(&mut self, vmid: u32) {
        self.note_vm(vmid, Effect::Removed, "");
        if let Some(Machine { mut record, .. }) = self.vms.remove(&vmid) {
            record.ended = Some(crate::state::Origin {
                at: self.now,
                ..self.origin()
            });
            self.ended.push(record);
        }
    }

    pub fn new_uuid(&mut self) -> String {
        uuid::Builder::from_random_bytes(self.rng.u128(..).to_le_bytes())
            .into_uuid()
            .to_string()
    }

    pub fn new_mac(&mut self) -> String {
        let [a, b, c, _] = self.rng.u32(..).to_le_bytes();
        format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}")
    }
}
