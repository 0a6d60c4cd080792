//! A VM's CPUs, memory and PCI devices.

use capve_api::{
    v1alpha2::{Architecture, ProxmoxMachineSpec},
    validate::MemoryModules,
};
use capve_proxmox::{ConfigUpdate, ParseError, PropertyString, VmConfig};

use super::inheritance::family;
use crate::{
    Cause,
    record::{RequestedSizes, Sizes},
};

/// Removes `vcpus`, which would give the guest another number of CPUs than its sockets and cores.
pub(crate) fn use_all_cpus(update: &mut ConfigUpdate, config: &VmConfig) {
    if config.vcpus().is_some() {
        update.delete("vcpus");
    }
}

/// Removes the NUMA nodes that were laid out by hand, so that Proxmox lays them out by itself.
fn remove_numa_nodes(update: &mut ConfigUpdate, config: &VmConfig) {
    for key in config.values.keys() {
        if family(key) == "numa" && key != "numa" {
            update.delete(key);
        }
    }
}

pub(crate) fn set_sizes(update: &mut ConfigUpdate, config: &VmConfig, wants: Sizes) {
    let has = Sizes::of(config);
    // The memory and CPUs of the NUMA nodes must add up to the VM's, or the VM does not start.
    if has != wants {
        remove_numa_nodes(update, config);
    }
    for (key, has, wants) in [
        ("sockets", has.sockets.into(), wants.sockets.into()),
        ("cores", has.cores.into(), wants.cores.into()),
        ("memory", has.memory_mib, wants.memory_mib),
    ] {
        if has != wants {
            update.set(key, wants);
        }
    }
    // Proxmox refuses a VM whose balloon target exceeds its memory.
    let balloon: Option<u64> = config.get("balloon").and_then(|mib| mib.parse().ok());
    if balloon.is_some_and(|mib| mib > wants.memory_mib) {
        update.set("balloon", wants.memory_mib);
    }
}

/// Applies the settings that are made once, before the first start.
pub(super) fn tune(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    spec: &ProxmoxMachineSpec,
) -> Result<(), ParseError> {
    let numa = spec.memory_hotplug.filter(|&is_on| is_on).or(spec.numa);
    for (key, wants) in [("numa", numa), ("onboot", spec.start_on_boot)] {
        if let Some(wants) = wants.filter(|&wants| wants != config.is_on(key)) {
            update.set(key, u8::from(wants));
        }
    }
    if let Some(mib) = spec.balloon_mib.map(u64::from) {
        let mib = mib.min(Sizes::wanted(spec, config).memory_mib).to_string();
        if config.get("balloon") != Some(&mib) {
            update.set("balloon", mib);
        }
    }
    match spec.memory_hotplug {
        Some(is_on) => set_memory_hotplug(update, config, is_on),
        // The spec's size and NUMA matter more than a feature that only the template asks for.
        None if has_memory_hotplug(config)
            && check_hotplug(&update.applied_to(config)).is_err() =>
        {
            set_memory_hotplug(update, config, false);
        }
        None => {}
    }
    if let Some(kind) = &spec.cpu_type {
        amend(update, config, "cpu", |cpu| {
            cpu.remove("cputype");
            cpu.set_default_value(kind)
        })?;
    }
    for (number, device) in spec.pci_devices.iter().enumerate() {
        amend(update, config, &format!("hostpci{number}"), |pci| {
            *pci = PropertyString::default();
            pci.set("mapping", &device.mapping)?;
            if let Some(kind) = &device.mdev {
                pci.set("mdev", kind)?;
            }
            if device.pcie == Some(true) {
                pci.set("pcie", 1)?;
            }
            Ok(())
        })?;
    }
    if spec.asks_agent_for_addresses() && !config.agent_enabled() {
        amend(update, config, "agent", |agent| {
            agent.remove("enabled");
            agent.set_default_value(1)
        })?;
    }
    Ok(())
}

pub(crate) fn has_memory_hotplug(config: &VmConfig) -> bool {
    config.hotplug().contains(&"memory")
}

/// Fails for a configuration that Proxmox accepts, but cannot start.
pub(crate) fn check(config: &VmConfig) -> Result<(), Cause> {
    if config.get("hugepages").is_some() && !config.is_on("numa") {
        let problem = "must be true, since the template has hugepages";
        return Err(Cause::invalid("spec.numa", problem));
    }
    check_hotplug(config)
}

pub(crate) fn check_hotplug(config: &VmConfig) -> Result<(), Cause> {
    if !has_memory_hotplug(config) {
        return Ok(());
    }
    if !config.is_on("numa") || config.values.keys().any(|key| family(key) == "virtiofs") {
        let needs = "needs NUMA, and a template without virtiofs";
        return Err(Cause::invalid("spec.memoryHotplug", needs));
    }
    let modules = match config.get("hugepages") {
        Some("1024") => MemoryModules {
            fixed_mib: 1024 * u64::from(config.sockets()),
            first_mib: 1024,
        },
        _ => MemoryModules::USUAL,
    };
    let invalid =
        |problem| Cause::invalid("spec.memoryMiB", format!("with memory hot-plug, {problem}"));
    modules.check(config.memory_mib()).map_err(invalid)
}

fn set_memory_hotplug(update: &mut ConfigUpdate, config: &VmConfig, is_on: bool) {
    if is_on {
        remove_numa_nodes(update, config);
    }
    if has_memory_hotplug(config) == is_on {
        return;
    }
    let mut kinds = config.hotplug();
    kinds.retain(|kind| *kind != "memory");
    kinds.extend(is_on.then_some("memory"));
    if kinds.is_empty() {
        kinds.push("0");
    }
    update.set("hotplug", kinds.join(","));
}

/// Changes parts of a property string and keeps the rest.
pub(crate) fn amend(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    key: &str,
    change: impl FnOnce(&mut PropertyString) -> Result<(), ParseError>,
) -> Result<(), ParseError> {
    let has = config.get(key).map(str::parse).transpose()?;
    let has: PropertyString = has.unwrap_or_default();
    let mut wants = has.clone();
    change(&mut wants)?;
    if wants != has {
        update.set(key, wants);
    }
    Ok(())
}

impl Sizes {
    pub(crate) fn cpus(self) -> u64 {
        u64::from(self.sockets) * u64::from(self.cores)
    }

    /// The sizes that a VM has.
    pub(crate) fn of(config: &VmConfig) -> Self {
        Self {
            sockets: config.sockets(),
            cores: config.cores(),
            memory_mib: config.memory_mib(),
        }
    }

    /// The spec's sizes, and the VM's own where the spec has none or says 0.
    pub(crate) fn wanted(spec: &ProxmoxMachineSpec, config: &VmConfig) -> Self {
        let (given, own) = (RequestedSizes::of(spec), Self::of(config));
        Self {
            sockets: given.sockets.unwrap_or(own.sockets),
            cores: given.cores.unwrap_or(own.cores),
            memory_mib: given.memory_mib.map_or(own.memory_mib, u64::from),
        }
    }
}

pub(crate) fn is_q35(config: &VmConfig) -> bool {
    config.get("machine").is_some_and(|it| it.contains("q35"))
}

pub(crate) fn architecture(spec: &ProxmoxMachineSpec, config: &VmConfig) -> Architecture {
    spec.architecture.unwrap_or(match config.get("arch") {
        Some("aarch64") => Architecture::Arm64,
        _ => Architecture::Amd64,
    })
}

pub(crate) const MAX_DEVICES: usize = 16;

/// The name of each of a VM's mapped devices.
pub(crate) fn mapped_devices(config: &VmConfig) -> Vec<String> {
    let name = |number| {
        let device: PropertyString = config.get(&format!("hostpci{number}"))?.parse().ok()?;
        let mapping = device.get("mapping")?;
        let mediated = device.get("mdev").map(|kind| format!("{mapping}/{kind}"));
        Some(mediated.unwrap_or(mapping.into()))
    };
    (0..MAX_DEVICES).filter_map(name).collect()
}

/// The mapping and the type in the name of a mediated device.
pub(crate) fn mediated(name: &str) -> Option<(&str, &str)> {
    name.split_once('/')
}
