//! A VM's CPUs, memory and PCI devices.

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{ConfigUpdate, ParseError, PropertyString, VmConfig};

use crate::record::Sizes;

/// What Proxmox hot-plugs where a VM's `hotplug` is unset or 1.
const DEFAULT_HOTPLUG: &str = "network,disk,usb";

pub(super) fn set_sizes(update: &mut ConfigUpdate, config: &VmConfig, wants: Sizes) {
    let has = Sizes::of(config);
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
    let balloon = config
        .get("balloon")
        .and_then(|mib| mib.parse::<u64>().ok());
    if balloon.is_some_and(|mib| mib > wants.memory_mib) {
        update.set("balloon", wants.memory_mib);
    }
}

/// The settings that are made once, before the first start.
pub(super) fn tune(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    spec: &ProxmoxMachineSpec,
) -> Result<(), ParseError> {
    let numa = spec.memory_hotplug.filter(|&is_on| is_on).or(spec.numa);
    for (key, wants) in [("numa", numa), ("onboot", spec.start_on_boot)] {
        if let Some(wants) = wants.filter(|&wants| wants != (config.get(key) == Some("1"))) {
            update.set(key, u8::from(wants));
        }
    }
    if let Some(mib) = spec.balloon_mib.map(u64::from) {
        let mib = mib.min(Sizes::wanted(spec, config).memory_mib).to_string();
        if config.get("balloon") != Some(&mib) {
            update.set("balloon", mib);
        }
    }
    if let Some(is_on) = spec.memory_hotplug {
        set_memory_hotplug(update, config, is_on);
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
            device
                .pcie
                .filter(|&is_on| is_on)
                .map_or(Ok(()), |_| pci.set("pcie", 1))
        })?;
    }
    if super::dynamic::is_followed(spec) && !config.agent_enabled() {
        amend(update, config, "agent", |agent| {
            agent.remove("enabled");
            agent.set_default_value(1)
        })?;
    }
    Ok(())
}

fn set_memory_hotplug(update: &mut ConfigUpdate, config: &VmConfig, is_on: bool) {
    let has = config
        .get("hotplug")
        .filter(|kinds| *kinds != "1")
        .unwrap_or(DEFAULT_HOTPLUG);
    if has.split(',').any(|kind| kind == "memory") == is_on {
        return;
    }
    let others = has
        .split(',')
        .filter(|kind| !["0", "memory"].contains(kind));
    let kinds: Vec<_> = others.chain(is_on.then_some("memory")).collect();
    update.set(
        "hotplug",
        if kinds.is_empty() {
            "0".into()
        } else {
            kinds.join(",")
        },
    );
}

/// Changes parts of a property string and keeps the rest.
pub(super) fn amend(
    update: &mut ConfigUpdate,
    config: &VmConfig,
    key: &str,
    change: impl FnOnce(&mut PropertyString) -> Result<(), ParseError>,
) -> Result<(), ParseError> {
    let has: PropertyString = config
        .get(key)
        .map(str::parse)
        .transpose()?
        .unwrap_or_default();
    let mut wants = has.clone();
    change(&mut wants)?;
    if wants != has {
        update.set(key, wants);
    }
    Ok(())
}
