//! The HA manager: it keeps its VMs in their requested state, on the hosts where they belong.

use std::cmp::Reverse;

use super::{Power, World};
use crate::{
    state::{Effect, HaConfinement, Target},
    wire::Result,
};

impl World {
    /// Files a request with the HA manager, which acts on its next round.
    pub fn request_ha(&mut self, vmid: u32, state: &str) -> Result<()> {
        self.edit(vmid, "ha", |vm| vm.ha = Some(state.into()))?;
        self.schedule_ha(vmid)
    }

    pub(super) fn schedule_ha(&mut self, vmid: u32) -> Result<()> {
        let serial = self.vm(vmid)?.record.serial;
        self.after(self.timing.statistics, move |world| {
            if world.vm(vmid).is_ok_and(|vm| vm.record.serial == serial) {
                world.enforce_ha(vmid);
            }
        });
        Ok(())
    }

    pub fn leave_ha(&mut self, vmid: u32) -> Result<()> {
        self.edit(vmid, "ha", |vm| {
            (vm.ha, vm.ha_group, vm.ha_comment) = (None, None, None);
        })
    }

    /// Takes an HA resource out of every rule, and removes the rules that this empties.
    pub fn purge_from_rules(&mut self, vmid: u32) {
        if !self.vm(vmid).is_ok_and(|vm| vm.record.ha.is_some()) {
            return;
        }
        let rules = self.ha_confinements.iter();
        let rules = rules.filter(|(_, rule)| rule.resources.contains(&vmid));
        let rules: Vec<_> = rules
            .map(|(name, rule)| (name.clone(), rule.clone()))
            .collect();
        for (name, mut rule) in rules {
            rule.resources.remove(&vmid);
            self.set_confinement(&name, (!rule.resources.is_empty()).then_some(rule));
        }
    }

    /// Makes, replaces or removes a group or rule.
    pub fn set_confinement(&mut self, name: &str, new: Option<HaConfinement>) {
        let old = self.ha_confinements.remove(name);
        let (effect, it) = match (&old, &new) {
            (None, None) => return,
            (None, Some(new)) => (Effect::Created, new),
            (Some(_), Some(new)) => (Effect::Changed, new),
            (Some(old), None) => (Effect::Removed, old),
        };
        let target = Target::HaConfinement {
            name: name.into(),
            creator: it.created.caller.clone(),
        };
        let hosts: Vec<_> = it.nodes.keys().map(String::as_str).collect();
        self.note(target, effect, hosts.join(","));
        if let Some(new) = new {
            let members = self.vms.values().map(|vm| &vm.record);
            let members = members.filter(|vm| vm.ha_group.as_deref() == Some(name));
            let mut vmids = new.resources.clone();
            vmids.extend(members.map(|vm| vm.vmid));
            self.ha_confinements.insert(name.into(), new);
            for vmid in vmids {
                // A rule may name a VM that is gone.
                self.schedule_ha(vmid).ok();
            }
        }
    }

    /// Each group that has members becomes a rule, and the other groups vanish.
    pub(super) fn migrate_ha_groups(&mut self) {
        if !std::mem::take(&mut self.has_ha_groups) {
            return;
        }
        for (name, mut rule) in self.ha_confinements.clone() {
            for vm in self.vms.values_mut().map(|vm| &mut vm.record) {
                if vm.ha_group.take_if(|group| *group == name).is_some() {
                    rule.resources.insert(vm.vmid);
                }
            }
            self.set_confinement(&name, None);
            if !rule.resources.is_empty() {
                rule.comment
                    .get_or_insert_with(|| format!("Generated from HA group '{name}'."));
                self.set_confinement(&format!("ha-group-{name}"), Some(rule));
            }
        }
    }

    pub(super) fn confinement_of(&self, vmid: u32) -> Option<&HaConfinement> {
        if self.has_ha_groups {
            let group = self.vms.get(&vmid)?.record.ha_group.as_ref()?;
            return self.ha_confinements.get(group);
        }
        let mut rules = self.ha_confinements.values();
        rules.find(|rule| rule.resources.contains(&vmid))
    }

    /// The best host that can have a VM; among equals the one that it is on, or else the first.
    fn ha_host(&self, vmid: u32) -> Option<String> {
        let (current, confinement) = (&self.vms.get(&vmid)?.record.node, self.confinement_of(vmid));
        let priority = |name: &String| confinement.and_then(|it| it.nodes.get(name));
        let usable = self
            .hosts
            .iter()
            .filter(|host| host.online() && !host.maintenance);
        usable
            .map(|host| &host.spec.name)
            .filter(|name| priority(name).is_some() || confinement.is_none_or(|it| !it.strict))
            .min_by_key(|name| (Reverse(priority(name)), *name != current))
            .cloned()
    }

    pub(super) fn enforce_ha(&mut self, vmid: u32) {
        let Ok(vm) = self.vm(vmid) else { return };
        let node = &vm.record.node;
        if !self
            .host(node)
            .is_ok_and(|host| host.online() && self.quorate)
        {
            return;
        }
        match vm.record.ha.as_deref() {
            Some("started") => {
                let is_free = vm.check_lock().is_ok() && !self.locks.is_on_vm(vmid);
                // The manager gives up on a VM that cannot move or start.
                if let Some(better) = self.ha_host(vmid).filter(|host| is_free && host != node) {
                    self.relocate(vmid, &better).ok();
                }
                self.power_on(vmid).ok();
            }
            Some("stopped" | "disabled") => self.stop(vmid),
            _ => {}
        }
    }

    /// Makes the HA manager reconcile all its VMs, after something kept it from acting.
    pub(super) fn enforce_all_ha(&mut self) {
        let managed = self.vms.iter().filter(|(_, vm)| vm.record.ha.is_some());
        for vmid in managed.map(|(vmid, _)| *vmid).collect::<Vec<_>>() {
            self.enforce_ha(vmid);
        }
    }

    /// Restarts a dead host's HA VMs elsewhere, if they have nothing local.
    pub(super) fn recover_ha(&mut self, dead: &str) {
        if !self.quorate || !self.host(dead).is_ok_and(|host| host.power == Power::Down) {
            return;
        }
        for vmid in self.vmids_on(dead) {
            let movable = self.vm(vmid).is_ok_and(|vm| {
                vm.record.ha.is_some() && self.local_volumes(&vm.record.config).is_empty()
            });
            if let Some(refuge) = self.ha_host(vmid).filter(|_| movable)
                && self.relocate(vmid, &refuge).is_ok()
            {
                self.enforce_ha(vmid);
            }
        }
    }
}
