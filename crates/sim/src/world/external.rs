//! Guests that another program runs.

use super::{
    World,
    devices::{drives, nics},
    power::Booted,
};
use crate::{
    guests::{Behaviour, Card, Hardware, Status, System, boot::Installed},
    state::Effect,
    wire::{Result, die},
};

impl World {
    pub fn hardware(&self, vmid: u32) -> Option<Hardware> {
        let vm = self.vms.get(&vmid)?;
        let config = &vm.record.config;
        let cards = nics(config).into_iter().filter_map(|nic| {
            let (model, mac) = (nic.model, nic.mac?.to_lowercase());
            Some(Card { model, mac })
        });
        let discs = drives(config)
            .filter(|(_, drive)| drive.is_cdrom())
            .map(|(slot, drive)| (slot.to_owned(), self.disc(vm, &drive)));
        Some(Hardware {
            uuid: vm.run.as_ref()?.uuid.clone(),
            q35: vm.is_q35(),
            cpus: vm.record.cpus(),
            memory_mib: vm.record.memory_mib(),
            nics: cards.collect(),
            discs: discs.collect(),
        })
    }

    pub fn report_boot(&mut self, vmid: u32, system: System) -> Result<()> {
        if self.behaviour(self.vm(vmid)?) != Behaviour::External {
            die!("the guest of VM {vmid} is not external");
        }
        self.run_mut(vmid)?.guest = Some(Booted {
            status: Status::Done,
            installed: Some(Installed::settled(system)),
        });
        self.note_vm(vmid, Effect::Booted, "Done");
        Ok(())
    }
}
