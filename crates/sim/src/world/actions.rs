//! Carries out an operator's actions.

use bytes::Bytes;

use super::{
    Power, Settings, World,
    devices::{Drive, drives, is_drive},
    outages::Outages,
    volumes::{Allocation, storage_of},
};
use crate::{
    access::Privileges,
    api::VMIDS,
    config::{Version, VmSpec},
    faults::Action,
    state::{Effect, OPERATOR, Target},
    wire::{Result, die},
};

/// The owner of every volume of the Proxmox CSI plugin.
const CSI_VMID: u32 = 9999;
const MAX_AT_ONCE: u32 = 100_000;

impl World {
    pub fn act(&mut self, action: Action) -> Result<()> {
        let (outer, name, entries) = (self.cause.clone(), action.name(), self.journal.len());
        self.blame(OPERATOR, name.clone());
        let result = self.carry_out(action);
        if result.is_ok() {
            if self.journal.len() == entries {
                self.note(Target::Site, Effect::Changed, "");
            }
            self.faults.count(name);
        }
        self.cause = outer;
        result
    }

    /// Creates a foreign VM at this VMID, if it is free, with the name that our VM would have.
    pub fn take_vmid(&mut self, vmid: u32, name: Option<&str>) {
        let host = self.rng.usize(..self.hosts.len());
        let vm = VmSpec::new(
            vmid,
            &self.hosts[host].spec.name,
            name.unwrap_or("stranger"),
        );
        self.act(Action::Create { vm }).ok();
    }

    #[expect(clippy::too_many_lines, reason = "one short arm for each action")]
    fn carry_out(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Create { vm } => self.add_vm(vm)?,
            Action::CreateMany { first_vmid, count } => self.create_many(first_vmid, count)?,
            Action::Copy {
                vmid,
                new_vmid,
                keep_uuid,
            } => self.copy(vmid, new_vmid, keep_uuid)?,
            Action::Migrate { vmid, target } => {
                self.require_idle(vmid)?;
                self.vm(vmid)?.check_lock()?;
                if !self.host(&target)?.online() {
                    die!("node '{target}' is offline");
                }
                self.relocate(vmid, &target)?;
            }
            Action::Start { vmid } => {
                self.require_idle(vmid)?;
                self.power_on(vmid)?;
                self.follow_in_ha(vmid)?;
            }
            Action::Stop { vmid } => {
                self.stop(vmid);
                self.follow_in_ha(vmid)?;
            }
            Action::Pause { vmid } => self.set_paused(vmid, true)?,
            Action::Reboot { vmid } if self.vm(vmid)?.record.get("reboot") == Some("0") => {
                self.power_off(vmid);
            }
            Action::Reboot { vmid } => self.reboot(vmid)?,
            Action::Rename { vmid, name } => self.set_key(vmid, "name", Some(name))?,
            Action::SetConfig { vmid, key, value } => self.set_key(vmid, &key, value)?,
            Action::Protect { vmid, on } => {
                self.set_key(vmid, "protection", on.then(|| "1".into()))?;
            }
            Action::Lock { vmid, lock } => {
                self.vm(vmid)?.check_lock()?;
                self.set_key(vmid, "lock", Some(lock))?;
            }
            Action::Unlock { vmid } => self.set_key(vmid, "lock", None)?,
            Action::Ha { vmid, on } => {
                if on {
                    let state = if self.is_up_or_starting(vmid)? {
                        "started"
                    } else {
                        "stopped"
                    };
                    self.edit(vmid, "ha", |vm| vm.ha = Some(state.into()))?;
                } else {
                    self.purge_from_rules(vmid);
                    self.leave_ha(vmid)?;
                }
            }
            Action::Delete { vmid } => {
                self.require_idle(vmid)?;
                self.remove_access(vmid)?;
                self.purge_from_rules(vmid);
                self.discard(vmid);
            }
            Action::AttachCsiVolume {
                vmid,
                storage,
                name,
            } => self.attach_csi(vmid, &storage, &name)?,
            Action::MoveDisk { vmid, key, storage } => self.move_disk(vmid, &key, &storage)?,
            Action::PutIso {
                node,
                storage,
                name,
                content,
            } => {
                self.host(&node)?;
                let volid = format!("{storage}:iso/{name}");
                self.write_volume(&node, &volid, content.len() as u64, content.into())?;
            }
            Action::PutImage {
                node,
                storage,
                name,
                image,
            } => {
                self.host(&node)?;
                self.store_image(&node, &format!("{storage}:import/{name}"), image)?;
            }
            Action::PutDisk { node, volid } => {
                self.host(&node)?;
                self.write_volume(&node, &volid, 4 << 20, Bytes::new())?;
            }
            Action::ServeImage { image } => self.serve_image(image)?,
            Action::WithdrawImage { url } => {
                self.images
                    .remove(&url)
                    .ok_or_else(|| format!("'{url}' serves nothing"))?;
            }
            Action::SetNetwork { bridge, network } => self.set_network(bridge, network)?,
            Action::Renumber { vmid } => self.renumber(vmid)?,
            Action::Maintenance { node, on } => {
                let host = self.host_index(&node)?;
                self.hosts[host].maintenance = on;
                self.enforce_all_ha();
            }
            Action::DeleteVolume { volid } => {
                for node in self.host_names() {
                    self.free(&node, &volid);
                }
            }
            Action::SetGuest {
                vmid: None,
                behaviour,
            } => self.default_behaviour = behaviour,
            Action::SetGuest {
                vmid: Some(vmid),
                behaviour,
            } => self.vm_mut(vmid)?.behaviour = Some(behaviour),
            Action::HostDown { node } => self.set_power(&node, Power::Down)?,
            Action::HostUnreachable { node } => self.set_power(&node, Power::Unreachable)?,
            Action::HostIsolated { node } => self.set_power(&node, Power::Isolated)?,
            Action::HostUp { node } => self.host_up(&node)?,
            Action::HostReboot { node, duration } => {
                self.set_power(&node, Power::Down)?;
                self.after(duration, move |world| drop(world.host_up(&node)));
            }
            Action::Quorum { on } => {
                self.quorate = on;
                self.enforce_all_ha();
            }
            Action::FillStorage { storage, on } => {
                self.storage(&storage)?;
                toggle(&mut self.volumes.full, storage, on);
            }
            Action::StorageDown { storage, node, on } => {
                self.storage(&storage)?;
                for node in node.map_or_else(|| self.host_names(), |node| vec![node]) {
                    self.host(&node)?;
                    toggle(&mut self.outages.down, (storage.clone(), node), on);
                }
            }
            Action::SlowStorage { storage, duration } => {
                self.storage(&storage)?;
                self.outages.slow.insert(storage, duration);
            }
            Action::SetTagPolicy { policy } => self.tag_policy = policy,
            Action::Upgrade => {
                self.upgrade();
                self.migrate_ha_groups();
            }
            Action::UpgradeKeepingHaGroups => self.upgrade(),
            Action::Revoke { who } | Action::Expire { who } => {
                self.access.account(&who)?.is_refused = true;
            }
            Action::ExpireTickets => self.access.key.push('+'),
            Action::Restrict { who, privileges } => {
                let privileges = Privileges::parse(self.version, &privileges)?;
                let account = self.access.account(&who)?;
                account.withheld = account.withheld.union(privileges);
            }
            Action::Restore { who } => self.access.account(&who)?.restore(),
            Action::SetSecret { who, secret } => self.access.account(&who)?.secret = Some(secret),
            Action::Grant { acl, on: true } => self.grant(acl)?,
            Action::Grant { acl, on: false } => self.revoke(|other| *other == acl),
            Action::StaleRows { on } => self.statistics.frozen = on.then(|| self.rows()),
            Action::HideRow { vmid, on } => toggle(&mut self.statistics.hidden, vmid, on),
            Action::HealAll => self.heal()?,
        }
        Ok(())
    }

    fn host_names(&self) -> Vec<String> {
        self.hosts
            .iter()
            .map(|host| host.spec.name.clone())
            .collect()
    }

    fn host_up(&mut self, node: &str) -> Result<()> {
        self.set_power(node, Power::Up)?;
        self.enforce_all_ha();
        Ok(())
    }

    fn heal(&mut self) -> Result<()> {
        self.faults.clear_rules();
        self.quorate = true;
        for host in &mut self.hosts {
            host.maintenance = false;
        }
        self.volumes.full.clear();
        self.outages = Outages::default();
        self.access.restore_all();
        self.statistics.frozen = None;
        self.statistics.hidden.clear();
        self.host_names()
            .iter()
            .try_for_each(|node| self.host_up(node))
    }

    fn upgrade(&mut self) {
        if self.version == Version::V8 {
            self.version = Version::V9;
            // The loaded schema describes version 8, so it no longer applies.
            self.schema = None;
            self.access.upgrade(self.version);
            self.has_ha_groups = !self.ha_confinements.is_empty();
        }
    }

    fn require_idle(&self, vmid: u32) -> Result<()> {
        let node = &self.vm(vmid)?.record.node;
        if self.host(node)?.power == Power::Down {
            die!("node '{node}' is down");
        }
        if self.locks.is_on_vm(vmid) {
            die!("a task is working on VM {vmid}");
        }
        Ok(())
    }

    fn is_up_or_starting(&self, vmid: u32) -> Result<bool> {
        let vm = &self.vm(vmid)?.record;
        Ok(vm.running || !self.workers_on(&vm.node, "qmstart", vmid)?.is_empty())
    }

    /// An operator works through HA, so its requested state follows what they did.
    fn follow_in_ha(&mut self, vmid: u32) -> Result<()> {
        let record = &mut self.vm_mut(vmid)?.record;
        if let Some(state) = &mut record.ha {
            *state = if record.running { "started" } else { "stopped" }.into();
        }
        Ok(())
    }

    fn create_many(&mut self, first: u32, count: u32) -> Result<()> {
        if count > MAX_AT_ONCE {
            die!("{count} VMs are more than the {MAX_AT_ONCE} that can be made at once");
        }
        let free = (first..=*VMIDS.end()).filter(|vmid| !self.vms.contains_key(vmid));
        let free: Vec<_> = free.take(count as usize).collect();
        for (vmid, node) in free.into_iter().zip(self.host_names().iter().cycle()) {
            self.add_vm(VmSpec {
                running: true,
                ..VmSpec::new(vmid, node, &format!("foreign-{vmid}"))
            })?;
        }
        self.settle_statistics();
        Ok(())
    }

    fn copy(&mut self, vmid: u32, new_vmid: u32, keep_uuid: bool) -> Result<()> {
        let source = self.vm(vmid)?;
        source.check_lock()?;
        let source = source.record.clone();
        let mut config = self.fresh_identity(&source.config);
        if let Some(smbios) = source.get("smbios1").filter(|_| keep_uuid) {
            config.insert("smbios1".into(), smbios.into());
        }
        self.add_vm(VmSpec {
            pool: source.pool.clone(),
            ..VmSpec::new(new_vmid, &source.node, "")
        })?;
        self.copy_disks(&source.node, new_vmid, &source.config, &mut config)
            .inspect_err(|_| self.discard(new_vmid))?;
        self.edit(new_vmid, "config", |vm| vm.config = config)
    }

    fn copy_disks(
        &mut self,
        node: &str,
        vmid: u32,
        from: &Settings,
        to: &mut Settings,
    ) -> Result<()> {
        for (key, drive) in drives(from).filter(|(key, drive)| is_drive(key) && !drive.is_cdrom()) {
            let file = self.allocate(
                node,
                &Allocation::new(storage_of(&drive.file), vmid, drive.size()),
            )?;
            to.insert(key.into(), Drive { file, ..drive }.to_string());
        }
        Ok(())
    }

    fn move_disk(&mut self, vmid: u32, key: &str, storage: &str) -> Result<()> {
        self.require_idle(vmid)?;
        let vm = self.vm(vmid)?;
        vm.check_lock()?;
        let node = vm.record.node.clone();
        let Some((_, drive)) = drives(&vm.record.config).find(|(slot, _)| *slot == key) else {
            die!("disk '{key}' does not exist");
        };
        let file = self.allocate(&node, &Allocation::new(storage, vmid, drive.size()))?;
        self.free(&node, &drive.file);
        self.set_key(vmid, key, Some(Drive { file, ..drive }.to_string()))
    }

    fn attach_csi(&mut self, vmid: u32, storage: &str, name: &str) -> Result<()> {
        let vm = self.vm(vmid)?;
        vm.check_lock()?;
        let mut slots = (1..30).map(|index| format!("scsi{index}"));
        let Some(slot) = slots.find(|slot| vm.record.get(slot).is_none()) else {
            die!("VM {vmid} has no free SCSI slot");
        };
        let (node, volid) = (
            vm.record.node.clone(),
            format!("{storage}:vm-{CSI_VMID}-{name}"),
        );
        self.write_volume(&node, &volid, 1 << 30, Bytes::new())?;
        self.set_key(vmid, &slot, Some(format!("{volid},backup=0,size=1G")))
    }
}

fn toggle<T: Ord>(set: &mut std::collections::BTreeSet<T>, item: T, on: bool) {
    if on {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
