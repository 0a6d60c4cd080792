//! What becomes of each key of a template's configuration in a machine's VM.

use capve_proxmox::{ConfigUpdate, VmConfig};

/// What becomes of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    /// The VM has the template's value.
    Kept,
    /// Proxmox does not copy the key.
    NotCloned,
    /// capve removes the key, since no node can work with it.
    Removed,
    /// Proxmox or capve writes the key, or capve removes it where it clashes with the spec.
    Overwritten,
}

/// Every key that Proxmox's API describes, without its number. A key of a later release is kept.
const FATES: [(Fate, &[&str]); 7] = [
    // The VM would start paused, power off when its guest reboots, or boot with a false date.
    (Fate::Removed, &["freeze", "reboot", "startdate"]),
    (
        Fate::NotCloned,
        &[
            "digest",
            "lock",
            "parent",
            "running-nets-host-mtu",
            "runningcpu",
            "runningmachine",
            "snaptime",
            "template",
            "unused",
            "vmstate",
        ],
    ),
    // These keys identify the VM, or must not keep capve from deleting it.
    (
        Fate::Overwritten,
        &[
            "description",
            "name",
            "protection",
            "smbios",
            "tags",
            "vmgenid",
        ],
    ),
    // These keys follow the spec's hardware. `numa` stands for the switch and for each node.
    (
        Fate::Overwritten,
        &[
            "agent", "balloon", "cores", "cpu", "hostpci", "hotplug", "memory", "net", "numa",
            "onboot", "sockets", "vcpus",
        ],
    ),
    // Drives get the spec's sizes and the seed, and Proxmox adds the seed to the boot order.
    (
        Fate::Overwritten,
        &["boot", "cdrom", "ide", "sata", "scsi", "scsihw", "virtio"],
    ),
    // These keys have no effect once Proxmox's cloud-init drive has been removed.
    (
        Fate::Kept,
        &[
            "cicustom",
            "cipassword",
            "citype",
            "ciupgrade",
            "ciuser",
            "ipconfig",
            "nameserver",
            "searchdomain",
            "sshkeys",
        ],
    ),
    // These keys are the choice of the template's author, and work at any size.
    (
        Fate::Kept,
        &[
            "acpi",
            "affinity",
            "allow-ksm",
            "amd-sev",
            "arch",
            "args",
            "audio",
            "autostart",
            "bios",
            "bootdisk",
            "cpulimit",
            "cpuunits",
            "efidisk",
            "hookscript",
            "hugepages",
            "intel-tdx",
            "ivshmem",
            "keephugepages",
            "keyboard",
            "kvm",
            "localtime",
            "machine",
            "meta",
            "migrate_downtime",
            "migrate_speed",
            "ostype",
            "parallel",
            "rng",
            "serial",
            "shares",
            "smp",
            "spice_enhancements",
            "startup",
            "tablet",
            "tdf",
            "tpmstate",
            "usb",
            "vga",
            "virtiofs",
            "vmstatestorage",
            "watchdog",
        ],
    ),
];

/// The key without its number: `net` for `net0`.
pub(super) fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

fn fate(key: &str) -> Option<Fate> {
    let found = FATES.iter().find(|(_, keys)| keys.contains(&family(key)));
    found.map(|(fate, _)| *fate)
}

pub(super) fn remove_clashes(update: &mut ConfigUpdate, config: &VmConfig) {
    for key in config.values.keys() {
        if fate(key) == Some(Fate::Removed) {
            update.delete(key);
        }
    }
}

/// Whether an SMBIOS serial number, in base64, begins with `ds=`. cloud-init and Talos would then
/// take the guest's name and data from there, in place of the seed.
pub(crate) fn names_data_source(serial: &str) -> bool {
    serial.starts_with("ZHM9")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    #[ignore = "needs PVE_API_SCHEMAS"]
    fn every_key_of_the_published_schema_has_a_fate() {
        let folder = std::env::var("PVE_API_SCHEMAS").unwrap();
        for release in ["8.4", "9.1"] {
            let text = std::fs::read_to_string(format!("{folder}/pve-{release}.json")).unwrap();
            let schema: Value = serde_json::from_str(&text).unwrap();
            let keys = &schema["/nodes/{node}/qemu/{vmid}/config"]["GET"]["returns"]["properties"];
            let undecided: Vec<_> = (keys.as_object().unwrap().keys())
                .filter(|key| fate(key.trim_end_matches("[n]")).is_none())
                .collect();
            assert!(undecided.is_empty(), "{release} has {undecided:?}");
        }
    }

    #[test]
    fn the_manual_names_every_key_that_a_vm_does_not_keep() {
        let manual = include_str!("../../../../docs/reference/templates.md");
        let changed = FATES
            .iter()
            .filter(|(fate, _)| matches!(fate, Fate::Removed | Fate::Overwritten));
        for key in changed.flat_map(|(_, keys)| *keys) {
            assert!(manual.contains(&format!("`{key}")), "{key}");
        }
    }
}
