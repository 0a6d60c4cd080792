//! Whether a host can give a VM the hardware that its config asks for.

use super::{
    Host, Machine, Settings, World,
    devices::{Nic, family, is_true, nics, property},
    hotplug::{STATIC_MIB, whole_dimms},
};
use crate::{
    config::{Arch, Version},
    wire::{Failure, Result, die},
};

const LEAST_MTU: u32 = 576;

/// The keys and mappings of a config's mapped PCI devices.
pub fn mapped_devices(config: &Settings) -> impl Iterator<Item = (&str, &str)> {
    config
        .iter()
        .filter(|(key, _)| family(key) == "hostpci")
        .filter_map(|(key, value)| Some((key.as_str(), property(value, "host", "mapping")?)))
}

impl World {
    /// What Proxmox itself refuses, with the cause in the task's exit status.
    pub(super) fn check_command_line(&self, vm: &Machine) -> Result<()> {
        let (config, host) = (&vm.record.config, self.host(&vm.record.node)?);
        self.check_pci(vm)?;
        if vm.record.max_cpus() > u64::from(host.spec.cores) {
            die!("MAX {} vcpus allowed per VM on this node", host.spec.cores);
        }
        if vm.hot_plugs("memory") {
            check_pluggable_memory(vm)?;
        }
        check_numa(vm)?;
        if is_arm(host, vm) && config.keys().any(|key| family(key) == "ide") {
            die!("aarch64 cannot use IDE devices");
        }
        for (key, nic) in config.iter().filter(|(key, _)| family(key) == "net") {
            self.check_mtu(host, key, &Nic::parse(nic))?;
        }
        Ok(())
    }

    /// What QEMU refuses, with the cause only in the task's log.
    pub(super) fn check_qemu_starts(&self, vm: &Machine) -> Result<()> {
        let host = self.host(&vm.record.node)?;
        for nic in nics(&vm.record.config) {
            if let Some(bridge) = nic.bridge().filter(|bridge| host.zone_of(bridge).is_none()) {
                return Err(qemu_exits([
                    format!("bridge '{bridge}' does not exist"),
                    "kvm: -netdev type=tap: network script /usr/libexec/qemu-server/pve-bridge failed with status 512".into(),
                ]));
            }
        }
        let (cpus, max_cpus) = (vm.record.cpus(), vm.record.max_cpus());
        if cpus > max_cpus {
            return Err(qemu_exits([format!(
                "kvm: Invalid CPU topology: maxcpus must be equal to or greater than smp: maxcpus ({max_cpus}) < smp_cpus ({cpus})"
            )]));
        }
        if is_arm(host, vm) && vm.is_q35() {
            return Err(qemu_exits(["kvm: unsupported machine type".into()]));
        }
        Ok(())
    }

    /// Proxmox checks the bridge only where it passes an MTU on, which version 9 always does.
    fn check_mtu(&self, host: &Host, key: &str, nic: &Nic) -> Result<()> {
        let mtu = nic
            .options
            .get("mtu")
            .and_then(|mtu| mtu.parse::<u32>().ok());
        let passes_mtu = nic.model == "virtio" && (mtu.is_some() || self.version == Version::V9);
        let Some(bridge) = nic.bridge().filter(|_| passes_mtu) else {
            return Ok(());
        };
        let Some(most) = host.mtu_of(bridge) else {
            die!("bridge '{bridge}' does not exist");
        };
        match mtu.filter(|mtu| *mtu != 1) {
            Some(mtu) if mtu < LEAST_MTU => {
                die!("netdev {key}: MTU '{mtu}' is smaller than the IP minimum MTU '{LEAST_MTU}'")
            }
            Some(mtu) if mtu > most => die!(
                "netdev {key}: MTU '{mtu}' is bigger than the bridge MTU '{most}' - adjust the MTU for the network device in the VM configuration, while ensuring that the bridge is configured as desired."
            ),
            _ => Ok(()),
        }
    }

    /// How many devices of a mapping, or mediated ones of a type, a host's running VMs hold.
    pub fn devices_in_use(&self, node: &str, mapping: &str, mdev: Option<&str>) -> usize {
        let vms = self.vms.values().map(|vm| &vm.record);
        vms.filter(|vm| vm.running && vm.node == node)
            .map(|vm| devices_wanted(&vm.config, mapping, mdev))
            .sum()
    }

    /// A device is claimed when its VM starts, so stopped VMs hold none.
    fn check_pci(&self, vm: &Machine) -> Result<()> {
        let (config, node) = (&vm.record.config, &vm.record.node);
        for (key, mapping) in mapped_devices(config) {
            let cards = self.host(node)?.devices(mapping);
            if cards == 0 {
                die!("PCI device mapping not found for '{mapping}'");
            }
            let mdev = mdev_of(config, key);
            let needed =
                self.devices_in_use(node, mapping, mdev) + devices_wanted(config, mapping, mdev);
            if let Some(mdev) = mdev {
                let each = self.mediated.get(mapping).and_then(|kinds| kinds.get(mdev));
                if needed > cards * usize::from(each.copied().unwrap_or_default()) {
                    let cause =
                        format!("pci device '0000:01:00.0' has no available instances of '{mdev}'");
                    return Err(Failure::logged("could not create mediated device", [cause]));
                }
            } else if needed > cards {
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

fn is_arm(host: &Host, vm: &Machine) -> bool {
    let arch = vm.record.get("arch");
    arch.map_or(host.spec.arch == Arch::Aarch64, |arch| arch == "aarch64")
}

fn mdev_of<'a>(config: &'a Settings, key: &str) -> Option<&'a str> {
    property(config.get(key)?, "host", "mdev")
}

fn devices_wanted(config: &Settings, mapping: &str, mdev: Option<&str>) -> usize {
    mapped_devices(config)
        .filter(|(key, id)| *id == mapping && mdev_of(config, key) == mdev)
        .count()
}

pub fn qemu_exits(log: impl Into<Vec<String>>) -> Failure {
    Failure::logged("start failed: QEMU exited with code 1", log)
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

/// NUMA nodes that are spelt out must add up to the memory that is not on modules.
fn check_numa(vm: &Machine) -> Result<()> {
    let config = vm.record.config.iter();
    let total: u64 = config
        .filter(|(key, _)| family(key) == "numa")
        .filter_map(|(_, node)| property(node, "", "memory")?.parse::<u64>().ok())
        .fold(0, u64::saturating_add);
    let fixed = if vm.hot_plugs("memory") {
        STATIC_MIB
    } else {
        vm.record.memory_mib()
    };
    if vm.record.get("numa") == Some("1") && total != 0 && total != fixed {
        die!("total memory for NUMA nodes must be equal to vm static memory");
    }
    Ok(())
}
