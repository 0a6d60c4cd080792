//! ProxmoxMachine and its spec.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    DataVolume, DiskFormat, DiskSize, Disks, Image, Initialization, NetworkSpec,
    ProxmoxMachineStatus, SecretKeyRef, SeedSettings,
};
use crate::schema::{CPU_TYPE, PROVIDER_ID, TAG, atomic_list, default_to, field_rule, set};

/// The VM to make.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "ProxmoxMachine",
    namespaced,
    status = "ProxmoxMachineStatus",
    shortname = "moxm",
    category = "cluster-api",
    category = "proxmox",
    derive = "Default",
    derive = "PartialEq",
    doc = "The Proxmox VE virtual machine of a Machine."
)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxMachineSpec {
    /// The host of the template named by templateID.
    #[schemars(length(min = 1))]
    pub source_node: Option<String>,
    /// The VMID of the template to clone. Give this and sourceNode, or templateSelector, or image.
    #[serde(rename = "templateID")]
    pub template_id: Option<i64>,
    /// Finds the template by its tags, on any host.
    pub template_selector: Option<TemplateSelector>,
    /// A disk image to build the template from.
    pub image: Option<Image>,
    /// The VM's description. capve adds its ownership mark below this text.
    pub description: Option<String>,
    /// The disk format of a full clone.
    pub format: Option<DiskFormat>,
    /// Copy the template's disks. If false, a template gives a linked clone.
    #[schemars(transform = default_to(true))]
    pub full: Option<bool>,
    /// The Proxmox resource pool that the VM joins.
    pub pool: Option<String>,
    /// The snapshot of the source VM to clone.
    pub snap_name: Option<String>,
    /// The storage for the disks of a full clone, if not the template's.
    pub storage: Option<String>,
    /// The VM's identity, "proxmox://" and its SMBIOS UUID. The controller sets it, once.
    #[schemars(length(max = 46), pattern(PROVIDER_ID))]
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The VM's VMID. The controller sets it, and picks another if someone else takes it first.
    #[serde(rename = "virtualMachineID")]
    pub virtual_machine_id: Option<i64>,
    /// CPU sockets, if not the template's. An edit takes effect when the VM is next started.
    #[schemars(range(min = 1))]
    pub num_sockets: Option<u32>,
    /// Cores in each socket, if not the template's. An edit takes effect at the VM's next start.
    #[schemars(range(min = 1))]
    pub num_cores: Option<u32>,
    /// Memory in MiB, a multiple of 8. Unset or 0 keeps the template's. An edit takes effect when
    /// the VM is next started, or at once with memory hot-plug.
    #[schemars(extend("multipleOf" = 8))]
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u32>,
    /// Changes to the template's disks, and further disks.
    pub disks: Option<Disks>,
    /// Network devices, addresses and routing.
    pub network: NetworkSpec,
    /// The VMIDs to choose from.
    #[serde(rename = "vmIDRange")]
    pub vm_id_range: Option<VmIdRange>,
    /// Turns off checks of the guest. No check delays provisioning.
    pub checks: Option<Checks>,
    /// Additions to the guest's instance metadata.
    pub metadata_settings: Option<MetadataSettings>,
    /// The Proxmox hosts that this machine may be placed on, in place of the cluster's list.
    #[schemars(length(max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_nodes: Vec<String>,
    /// Proxmox tags to add to those that the VM inherits.
    #[schemars(length(min = 1, max = 256), inner(pattern(TAG)), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// How long deletion waits for the guest to shut down before it stops the VM by force: 60 if
    /// unset, 0 to stop it at once.
    #[schemars(range(max = 3600))]
    pub shutdown_timeout_seconds: Option<u32>,
    /// The storage and the bus of the ISO image with the bootstrap data.
    pub seed: Option<SeedSettings>,
    /// PCI devices. The first is hostpci0, and so on, each in place of the template's.
    #[schemars(length(max = 16), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci_devices: Vec<PciDevice>,
    /// The CPU type, such as host, if not the template's.
    #[schemars(length(max = 128), pattern(CPU_TYPE))]
    pub cpu_type: Option<String>,
    /// Whether NUMA is enabled for the VM. If unset, the template decides.
    pub numa: Option<bool>,
    /// The least memory in MiB that ballooning leaves the VM, or 0 for no balloon device.
    #[serde(rename = "balloonMiB")]
    pub balloon_mib: Option<u32>,
    /// Whether memory can be added while the VM runs. This turns NUMA on, and the guest must bring
    /// new memory online by itself.
    pub memory_hotplug: Option<bool>,
    /// Whether the VM starts when its host does. If unset, the template decides.
    pub start_on_boot: Option<bool>,
    /// The architecture of the hosts. Needed for arm64 if the template does not set arch.
    pub architecture: Option<Architecture>,
    /// Whether the VM is a Proxmox HA resource. If unset, the cluster's setting applies.
    pub high_availability: Option<bool>,
    /// Public keys that may log in, besides the cluster's.
    #[schemars(length(max = 64), inner(length(max = 16384)), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_authorized_keys: Vec<String>,
    /// A cloud-config or a script for the first boot, after the cluster's.
    pub vendor_data_ref: Option<SecretKeyRef>,
}

impl ProxmoxMachine {
    /// Whether `status.initialization.provisioned` is true.
    pub fn is_provisioned(&self) -> bool {
        self.status
            .as_ref()
            .and_then(|status| status.initialization.as_ref())
            == Some(&Initialization::PROVISIONED)
    }
}

impl ProxmoxMachineSpec {
    /// Whether the clone copies the template's disks.
    pub fn is_full_clone(&self) -> bool {
        self.full.unwrap_or(true)
    }

    /// Whether the spec, and not the template, says how many CPUs the VM has.
    pub fn has_cpu_count(&self) -> bool {
        [self.num_sockets, self.num_cores]
            .into_iter()
            .flatten()
            .any(|count| count > 0)
    }

    /// Whether the guest agent is asked for addresses that the guest gets by DHCP or SLAAC.
    pub fn asks_agent_for_addresses(&self) -> bool {
        let skips_agent = self
            .checks
            .as_ref()
            .and_then(|checks| checks.skip_qemu_guest_agent);
        let mut devices = self.network.network_devices.iter();
        skips_agent != Some(true)
            && devices.any(|device| device.is_dynamic(false) || device.is_dynamic(true))
    }

    /// The boot disk's size and options, if they are given.
    pub fn boot_volume(&self) -> Option<&DiskSize> {
        self.disks.as_ref()?.boot_volume.as_ref()
    }

    /// The disks to add.
    pub fn data_volumes(&self) -> &[DataVolume] {
        self.disks.as_ref().map_or(&[], |disks| &disks.data_volumes)
    }
}

/// Finds a template by its tags. One must match, or copies with the same tags on different hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSelector {
    /// The tags to look for, in any case.
    #[schemars(length(min = 1, max = 256), inner(pattern(TAG)), transform = set)]
    pub match_tags: Vec<String>,
    /// With exact the template has these tags and no others. With uniqueSubset it may have more.
    /// With bestSubset the one with the fewest other tags wins.
    #[serde(default)]
    pub match_policy: MatchPolicy,
}

/// How a template's tags must relate to the wanted ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MatchPolicy {
    /// The template has exactly these tags.
    #[default]
    Exact,
    /// The template may have more tags.
    UniqueSubset,
    /// The template may have more tags, and the one with the fewest wins.
    BestSubset,
}

/// A PCI device, such as a GPU.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PciDevice {
    /// The Proxmox resource mapping that provides the device.
    #[schemars(length(max = 128), pattern("^[A-Za-z][A-Za-z0-9_-]+$"))]
    pub mapping: String,
    /// The type of mediated device to take, such as nvidia-63, in place of the whole card.
    #[schemars(length(max = 128), pattern("^[A-Za-z0-9_.-]+$"))]
    pub mdev: Option<String>,
    /// Attach the device as PCI Express, which needs the machine type q35.
    pub pcie: Option<bool>,
    /// The device's resource name in a template's status.capacity, such as nvidia.com/gpu.
    #[schemars(length(min = 1, max = 317))]
    pub resource_name: Option<String>,
}

/// A processor architecture, as Kubernetes names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// x86-64.
    Amd64,
    /// 64-bit ARM.
    Arm64,
}

/// A range of VMIDs, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = field_rule(".end", "self.end >= self.start", "must not be below start"))]
pub struct VmIdRange {
    /// The lowest VMID.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub start: u32,
    /// The highest VMID.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub end: u32,
}

/// Turns off checks of the guest.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checks {
    /// Do not ask cloud-init whether the bootstrap succeeded.
    pub skip_cloud_init_status: Option<bool>,
    /// Do not use the QEMU guest agent at all.
    pub skip_qemu_guest_agent: Option<bool>,
}

/// Additions to the guest's instance metadata.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MetadataSettings {
    /// Add the provider ID under the key provider-id.
    #[serde(rename = "providerIDInjection")]
    pub provider_id_injection: Option<bool>,
}
