//! The configuration that a spec gives a clone of a template.
//!
//! Configuring a VM, the scheduler, confinement, quotas and `capve doctor` all read [`desired`], so
//! they cannot disagree.

mod disks;
pub(crate) mod hardware;
pub(crate) mod inheritance;
mod nics;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{ConfigUpdate, MacAddr, VmConfig};
pub(crate) use disks::{BootDisk, GIB, disk_gib, disks, first_disk};
pub(crate) use hardware::{MAX_DEVICES, architecture, is_q35, mapped_devices, mediated};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::{Cause, record::Sizes};

/// The desired state of a VM.
#[derive(Clone, Debug)]
pub(crate) struct Desired {
    /// The changes that the VM needs, apart from its drives and its identity.
    pub(crate) update: ConfigUpdate,
    /// The configuration once `update` is applied.
    pub(crate) config: VmConfig,
    pub(crate) sizes: Sizes,
    /// The size of all the VM's disks, once they have been added and grown.
    pub(crate) disk_gib: u64,
}

/// Applies the spec to the configuration of a template or its clone. A machine's network devices
/// get their MAC addresses from its `uuid`, once it has one.
pub(crate) fn desired(
    spec: &ProxmoxMachineSpec,
    config: &VmConfig,
    uuid: Option<Uuid>,
) -> Result<Desired, Cause> {
    let sizes = Sizes::wanted(spec, config);
    let mut update = ConfigUpdate::of(config);
    inheritance::remove_clashes(&mut update, config);
    if spec.has_cpu_count() {
        hardware::use_all_cpus(&mut update, config);
    }
    hardware::set_sizes(&mut update, config, sizes);
    hardware::tune(&mut update, config, spec).map_err(|error| Cause::invalid("spec", error))?;
    for device in &spec.network.network_devices {
        let mac = uuid.map(|uuid| mac(uuid, &device.name));
        nics::set(&mut update, config, device, mac)
            .map_err(|error| Cause::invalid("spec.network.networkDevices", error))?;
    }
    Ok(Desired {
        config: update.applied_to(config),
        update,
        sizes,
        disk_gib: disk_gib(spec, config),
    })
}

/// A device's MAC address, derived from the UUID so that the seed can be written before the VM.
pub(crate) fn mac(uuid: Uuid, device: &str) -> MacAddr {
    let hash = Sha256::digest([uuid.as_bytes().as_slice(), device.as_bytes()].concat());
    // The first byte makes the address locally administered and unicast.
    MacAddr([0x02, hash[0], hash[1], hash[2], hash[3], hash[4]])
}
