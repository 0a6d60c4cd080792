//! The settings that a spec gives a clone of a template, apart from its drives and its identity.
//!
//! Configuring a VM and the checks before its clone both read [`settings`], so they cannot disagree.

pub(crate) mod hardware;
pub(crate) mod inheritance;
mod nics;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{ConfigUpdate, MacAddr, VmConfig};

use crate::{Why, record::Sizes};

/// The changes that take `config` to what the spec says. `mac` gives a network device's address.
pub(crate) fn settings(
    spec: &ProxmoxMachineSpec,
    config: &VmConfig,
    mac: impl Fn(&str) -> Option<MacAddr>,
) -> Result<ConfigUpdate, Why> {
    let mut update = ConfigUpdate::of(config);
    inheritance::remove_clashes(&mut update, config);
    if spec.has_cpu_count() {
        hardware::use_all_cpus(&mut update, config);
    }
    hardware::set_sizes(&mut update, config, Sizes::wanted(spec, config));
    hardware::tune(&mut update, config, spec).map_err(|error| Why::invalid("spec", error))?;
    for device in &spec.network.network_devices {
        nics::set(&mut update, config, device, mac(&device.name))
            .map_err(|error| Why::invalid("spec.network.networkDevices", error))?;
    }
    Ok(update)
}

/// The configuration that a clone of `template` ends up with.
pub(crate) fn desired(spec: &ProxmoxMachineSpec, template: &VmConfig) -> Result<VmConfig, Why> {
    Ok(settings(spec, template, |_| None)?.applied_to(template))
}
