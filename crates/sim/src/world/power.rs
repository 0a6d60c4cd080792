//! Starting and stopping, and the guest's boot.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;

use super::{
    Machine, World,
    devices::{Drive, drives, family, nics},
    volumes::storage_of,
};
use crate::{
    config::{Kind, Version},
    guests::{
        Behaviour, Guest, Status,
        boot::{self, Installed},
    },
    state::Effect,
    wire::{Result, die},
};

/// One run of a QEMU process.
pub struct Run {
    pub since: Duration,
    pub paused: bool,
    pub pid: u64,
    /// Distinguishes the events of this boot from those of an earlier one.
    boot: u64,
    pub uuid: String,
    /// The images that QEMU opened, which it can read even after they are deleted.
    media: BTreeMap<String, Bytes>,
    pub guest: Option<Booted>,
    /// The agent's programs whose status has not been collected, by pid.
    pub programs: BTreeMap<u64, Vec<String>>,
}

pub struct Booted {
    pub status: Status,
    pub installed: Option<Installed>,
}

impl Machine {
    pub fn guest(&self) -> Option<Guest> {
        let run = self.run.as_ref()?;
        let booted = run.guest.as_ref()?;
        Some(Guest {
            vmid: self.record.vmid,
            serial: self.record.serial,
            node: self.record.node.clone(),
            uuid: run.uuid.clone(),
            status: booted.status.clone(),
            system: booted
                .installed
                .as_ref()
                .map(|installed| installed.system.clone()),
        })
    }
}

impl World {
    pub fn behaviour(&self, vm: &Machine) -> Behaviour {
        vm.behaviour.unwrap_or(self.default_behaviour)
    }

    pub fn check_startable(&self, vmid: u32) -> Result<()> {
        let vm = self.vm(vmid)?;
        if vm.record.kind == Kind::Template {
            die!("you can't start a vm if it's a template");
        }
        vm.check_lock()?;
        if vm.record.running {
            die!("VM {vmid} already running");
        }
        Ok(())
    }

    pub fn power_on(&mut self, vmid: u32) -> Result<()> {
        self.check_startable(vmid)?;
        self.apply_pending(vmid, &[])?;
        let vm = self.vm(vmid)?;
        // Version 8 builds QEMU's command line before it checks the volumes.
        if self.version == Version::V8 {
            self.check_command_line(vm)?;
        }
        let mut media = BTreeMap::new();
        let attached = drives(&vm.record.config).filter(|(key, _)| !key.starts_with("unused"));
        for (_, drive) in attached.filter(|(_, drive)| drive.volume().is_some()) {
            self.activate(&vm.record.node, storage_of(&drive.file))?;
            let Some(volume) = self.volume(&vm.record.node, &drive.file) else {
                die!("volume '{}' does not exist", drive.file);
            };
            media.insert(drive.file, volume.bytes.clone());
        }
        self.check_command_line(vm)?;
        self.check_qemu_starts(vm)?;
        let is_frozen = vm.record.get("freeze") == Some("1");
        self.begin_run(vmid, media)?;
        if is_frozen {
            return self.set_paused(vmid, true);
        }
        self.reboot(vmid)
    }

    /// Marks a VM as running. Nothing boots in it until [`Self::reboot`].
    pub(super) fn begin_run(&mut self, vmid: u32, media: BTreeMap<String, Bytes>) -> Result<()> {
        let (since, pid) = (self.now, self.next_id() + 1000);
        let vm = self.vm_mut(vmid)?;
        let uuid = vm.record.uuid().unwrap_or_default().to_lowercase();
        let programs = BTreeMap::new();
        vm.run = Some(Run {
            since,
            paused: false,
            pid,
            boot: 0,
            uuid,
            media,
            guest: None,
            programs,
        });
        vm.record.running = true;
        vm.record.starts += 1;
        self.note_vm(vmid, Effect::Started, "");
        Ok(())
    }

    /// Stops a VM as Proxmox does, which then applies its pending changes.
    pub fn stop(&mut self, vmid: u32) {
        if self.vm(vmid).is_ok_and(|vm| vm.record.running) {
            self.power_off(vmid);
            if self.has_quorum() {
                self.apply_pending(vmid, &[]).ok();
            }
        }
    }

    /// Ends a VM's process, and nothing else.
    pub fn power_off(&mut self, vmid: u32) {
        if let Some(vm) = self.vms.get_mut(&vmid).filter(|vm| vm.record.running) {
            (vm.run, vm.record.running) = (None, false);
            self.note_vm(vmid, Effect::Stopped, "");
        }
    }

    pub fn run_mut(&mut self, vmid: u32) -> Result<&mut Run> {
        self.vm_mut(vmid)?
            .run
            .as_mut()
            .ok_or_else(|| format!("VM {vmid} not running").into())
    }

    pub fn set_paused(&mut self, vmid: u32, paused: bool) -> Result<()> {
        let is_frozen = self.vm(vmid)?.record.get("freeze") == Some("1");
        let run = self.run_mut(vmid)?;
        run.paused = paused;
        // A VM that started frozen boots once it is resumed.
        if is_frozen && !paused && run.boot == 0 {
            self.reboot(vmid)?;
        }
        self.note_vm(
            vmid,
            Effect::Changed,
            if paused { "paused" } else { "resumed" },
        );
        Ok(())
    }

    pub(super) fn reboot(&mut self, vmid: u32) -> Result<()> {
        let boot = self.next_id();
        let run = self.run_mut(vmid)?;
        (run.boot, run.guest) = (boot, None);
        let delay = self.jittered(|timing| timing.boot);
        self.after(delay, move |world| {
            world.boot(vmid, boot);
        });
        Ok(())
    }

    /// The image in a running VM's CD drive.
    pub(super) fn disc(&self, vm: &Machine, drive: &Drive) -> Option<Bytes> {
        let stored = self.volume(&vm.record.node, &drive.file);
        let opened = vm.run.as_ref()?.media.get(&drive.file);
        stored.map(|volume| &volume.bytes).or(opened).cloned()
    }

    fn boot(&mut self, vmid: u32, boot: u64) -> Option<()> {
        let vm = self.vms.get(&vmid)?;
        if vm.run.as_ref()?.boot != boot || self.behaviour(vm) == Behaviour::External {
            return None;
        }
        // On q35 the IDE slots are ports of the AHCI controller too.
        let is_on_ahci = |key| family(key) == "sata" || family(key) == "ide" && vm.is_q35();
        let has_ahci = self.behaviour(vm) != Behaviour::NoAhci;
        let discs = drives(&vm.record.config)
            .filter(|(key, drive)| drive.is_cdrom() && (has_ahci || !is_on_ahci(key)));
        let discs = discs.filter_map(|(_, drive)| self.disc(vm, &drive));
        let macs: Vec<_> = nics(&vm.record.config)
            .into_iter()
            .filter_map(|nic| nic.mac)
            .collect();
        let outcome = boot::boot(&discs.collect::<Vec<_>>(), &macs, vm.installed.as_ref());
        let ending = match (&outcome, self.behaviour(vm)) {
            (Err(cause), _) => Status::Failed(cause.clone()),
            (_, Behaviour::Failed) => Status::Failed("the bootstrap command failed".into()),
            (
                Ok(Installed {
                    warning: Some(warning),
                    ..
                }),
                _,
            ) => Status::Degraded(warning.clone()),
            (_, Behaviour::Degraded) => Status::Degraded("a module reported a warning".into()),
            _ => Status::Done,
        };
        self.run_mut(vmid).ok()?.guest = Some(Booted {
            status: Status::Running,
            installed: outcome.ok(),
        });
        self.lease(vmid);
        let delay = self.jittered(|timing| timing.bootstrap);
        self.after(delay, move |world| {
            world.finish_boot(vmid, boot, ending);
        });
        Some(())
    }

    fn finish_boot(&mut self, vmid: u32, boot: u64, ending: Status) -> Option<()> {
        let vm = self.vms.get_mut(&vmid)?;
        let booted = vm
            .run
            .as_mut()
            .filter(|run| run.boot == boot)?
            .guest
            .as_mut()?;
        let detail = format!("{ending:?}");
        booted.status = ending;
        vm.installed.clone_from(&booted.installed);
        self.note_vm(vmid, Effect::Booted, detail);
        Some(())
    }
}
