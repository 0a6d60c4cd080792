//! A site and specs for what goes beyond cloning a template: images, moves, devices, DHCP and HA.

use capve_sim::config::{IMAGE_SHA256, IMAGE_URL, LOCAL_DISKS, LOCAL_FILES, Network};
use serde_json::{Value, json};

use super::{HOSTS, Layout};

/// The PCI mapping of which each host of an equipped site has two devices.
pub const GPU: &str = "gpu";
/// The bridge on which an equipped site has a DHCP server and a router.
pub const DYNAMIC_BRIDGE: &str = "vmbr1";

/// The privileges that these features need on VMs (except for the guest agent) and on the site.
pub(super) const ON_VMS: [&str; 2] = ["VM.Clone", "VM.Migrate"];
pub(super) const ON_SITE: [&str; 3] = ["Mapping.Use", "Sys.AccessNetwork", "Sys.Console"];

impl Layout {
    /// Gives the site storage for images, GPUs and DHCP, and the tokens the privileges to use them.
    #[must_use]
    pub fn equipped(mut self) -> Self {
        let network = Network {
            dhcp4: "172.16.0.0/16".parse().ok(),
            dhcp6: None,
            slaac: "2001:db8:1::/64".parse().ok(),
        };
        let site = self
            .site
            .with_import(LOCAL_FILES)
            .with_network(DYNAMIC_BRIDGE, network);
        self.site = HOSTS
            .iter()
            .fold(site, |site, host| site.with_pci(host, GPU, 2));
        self.is_equipped = true;
        self
    }
}

/// The patch for a machine that comes from the site's image, by way of local storage.
pub fn from_image() -> Value {
    json!({
        "sourceNode": null, "templateID": null,
        "image": { "url": IMAGE_URL, "checksum": IMAGE_SHA256, "storage": LOCAL_DISKS },
    })
}

/// The patch for a machine with a data disk, a GPU, a second device on DHCP, and HA.
pub(crate) fn with_extras() -> Value {
    json!({
        "disks": { "dataVolumes": [{ "disk": "scsi20", "sizeGb": 8, "discard": true }] },
        "pciDevices": [{ "mapping": GPU }],
        "network": { "networkDevices": [
            { "name": "net0", "bridge": "vmbr0" },
            { "name": "net1", "bridge": DYNAMIC_BRIDGE, "dhcp4": true },
        ] },
        "highAvailability": true,
    })
}

/// The patch for a cluster that claims its endpoint and has each host as a failure domain.
pub(crate) fn self_contained() -> Value {
    json!({ "controlPlaneEndpoint": null, "failureDomainPerNode": true })
}
