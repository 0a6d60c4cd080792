//! Whether a host can give a VM the hardware that its config asks for.

use std::collections::BTreeMap;

use super::{
    Machine, Settings, World,
    devices::{family, is_true, nics, property},
    hotplug::{STATIC_MIB, whole_dimms},
};
use crate::{
    config::Arch,
    wire::{Result, die},
};

/// The keys and mappings of a config's mapped PCI devices.
pub fn mapped_devices(config: &Settings) -> impl Iterator<Item = (&str, &str)> {
    config
        .iter()
        .filter(|(key, _)| family(key) == "hostpci")
        .filter_map(|(key, value)| Some((key.as_str(), property(value, "host", "mapping")?)))
}

impl World {
    pub(super) fn check_hardware(&self, vm: &Machine) -> Result<()> {
        let (config, host) = (&vm.record.config, self.host(&vm.record.node)?);
        self.check_pci(vm)?;
        if vm.cpus() > u64::from(host.spec.cores) {
            die!("MAX {} vcpus allowed per VM on this node", host.spec.cores);
        }
        if vm.hot_plugs("memory") {
            check_pluggable_memory(vm)?;
        }
        let is_arm = vm
            .record
            .get("arch")
            .map_or(host.spec.arch == Arch::Aarch64, |arch| arch == "aarch64");
        if is_arm && config.keys().any(|key| family(key) == "ide") {
            die!("aarch64 cannot use IDE devices");
        }
        for nic in nics(config) {
            if let Some(bridge) = nic.bridge().filter(|bridge| host.zone_of(bridge).is_none()) {
                die!("bridge '{bridge}' does not exist");
            }
        }
        if vm.vcpus() > vm.cpus() || is_arm && vm.is_q35() {
            die!("start failed: QEMU exited with code 1");
        }
        Ok(())
    }

    /// A device is claimed when its VM starts, so stopped VMs hold none.
    fn check_pci(&self, vm: &Machine) -> Result<()> {
        let (config, node) = (&vm.record.config, &vm.record.node);
        if mapped_devices(config).next().is_none() {
            return Ok(());
        }
        let mut claimed = BTreeMap::<&str, usize>::new();
        let others = self.vms.values().map(|other| &other.record);
        for other in others.filter(|other| other.running && other.node == *node) {
            for (_, mapping) in mapped_devices(&other.config) {
                *claimed.entry(mapping).or_default() += 1;
            }
        }
        for (key, mapping) in mapped_devices(config) {
            let present = self.host(node)?.devices(mapping);
            if present == 0 {
                die!("PCI device mapping not found for '{mapping}'");
            }
            let claimed = claimed.entry(mapping).or_default();
            *claimed += 1;
            if *claimed > present {
                die!("could not find a free device for '{key}'");
            }
            let pcie = vm
                .record
                .get(key)
                .and_then(|value| property(value, "host", "pcie"));
            if pcie.is_some_and(is_true) && !vm.is_q35() {
                die!("q35 machine model is not enabled");
            }
        }
        Ok(())
    }
}

fn check_pluggable_memory(vm: &Machine) -> Result<()> {
    let memory = vm.record.memory_mib();
    if vm.record.get("numa") != Some("1") {
        die!("NUMA needs to be enabled for memory hotplug");
    }
    if memory < STATIC_MIB {
        die!("minimum memory must be {STATIC_MIB}MB");
    }
    match whole_dimms(memory) {
        Some((total, _)) if total == memory => Ok(()),
        Some((_, dimm)) => die!("memory size ({memory}) must be aligned to {dimm} for hotplugging"),
        None => die!("Total memory is bigger than 4194304MB"),
    }
}
