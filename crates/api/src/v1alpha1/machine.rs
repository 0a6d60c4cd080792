//! ProxmoxMachine and its template.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, NetworkSpec};
use crate::{
    schema::{TAG, default_to, set},
    v1alpha2::{
        Checks, DiskFormat, MachineAddress, MetadataSettings, NodeInfo, Template, TemplateSelector,
        VmIdRange,
    },
};

/// The VM to make.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ProxmoxMachine",
    namespaced,
    status = "ProxmoxMachineStatus",
    doc = "The Proxmox VE virtual machine of a Machine."
)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxMachineSpec {
    /// The host of the template named by templateID.
    #[schemars(length(min = 1))]
    pub source_node: Option<String>,
    /// The VMID of the template to clone. Give this and sourceNode, or templateSelector.
    #[serde(rename = "templateID")]
    pub template_id: Option<i64>,
    /// Finds the template by its tags, on any host.
    pub template_selector: Option<TemplateSelector>,
    /// The VM's description.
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
    /// The one host that the machine may be placed on, in place of allowedNodes.
    pub target: Option<String>,
    /// The VM's identity. The controller sets it, once.
    #[schemars(length(max = 512))]
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The VM's VMID. The controller sets it.
    #[serde(rename = "virtualMachineID")]
    pub virtual_machine_id: Option<i64>,
    /// CPU sockets, if not the template's.
    #[schemars(range(min = 1))]
    pub num_sockets: Option<u32>,
    /// Cores in each socket, if not the template's.
    #[schemars(range(min = 1))]
    pub num_cores: Option<u32>,
    /// Memory in MiB, a multiple of 8. Unset or 0 keeps the template's.
    #[schemars(extend("multipleOf" = 8))]
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u32>,
    /// Changes to the template's disks.
    pub disks: Option<Disks>,
    /// Network devices, addresses and routing.
    pub network: Option<NetworkSpec>,
    /// The VMIDs to choose from.
    #[serde(rename = "vmIDRange")]
    pub vm_id_range: Option<VmIdRange>,
    /// Turns off checks of the guest.
    pub checks: Option<Checks>,
    /// Additions to the guest's instance metadata.
    pub metadata_settings: Option<MetadataSettings>,
    /// The Proxmox hosts that this machine may be placed on, in place of the cluster's list.
    #[schemars(length(max = 1024))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_nodes: Vec<String>,
    /// Proxmox tags to add to those that the VM inherits.
    #[schemars(length(min = 1, max = 256), inner(pattern(TAG)), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

/// Changes to the template's disks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disks {
    /// The size of the boot disk.
    pub boot_volume: Option<DiskSize>,
}

/// The size of a disk that the template has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DiskSize {
    /// The disk's key in the VM's configuration, such as scsi0.
    pub disk: String,
    /// The size in GiB. A disk cannot shrink.
    #[schemars(range(min = 5))]
    pub size_gb: u32,
}

/// What was last observed of a ProxmoxMachine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxMachineStatus {
    /// True once provisioning has finished.
    pub ready: Option<bool>,
    /// The host name and addresses that Cluster API copies to the Machine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<MachineAddress>,
    /// "pending" until the machine is provisioned, then "ready".
    pub vm_status: Option<String>,
    /// True once the VM has been given its bootstrap data.
    pub bootstrap_data_provided: Option<bool>,
    /// The first address of each family, by network device.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ip_addresses: BTreeMap<String, DeviceAddresses>,
    /// The state of each network device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<DeviceStatus>,
    /// The Proxmox host that has the VM.
    pub proxmox_node: Option<String>,
    /// The Proxmox task that the machine waits for.
    pub task_ref: Option<String>,
    /// When CAPMOX would have retried a failed task. capve does not set it.
    pub retry_after: Option<Time>,
    /// A terminal failure's reason. capve does not set it.
    pub failure_reason: Option<String>,
    /// A terminal failure's message. capve does not set it.
    pub failure_message: Option<String>,
    /// The machine's state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The addresses of one network device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeviceAddresses {
    /// The device's first IPv4 address.
    pub ipv4: Option<String>,
    /// The device's first IPv6 address.
    pub ipv6: Option<String>,
}

/// The state of one network device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    /// Whether the device's link is up.
    pub connected: Option<bool>,
    /// The device's addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_addrs: Vec<String>,
    /// The device's MAC address.
    pub mac_addr: String,
    /// The device's name.
    pub network_name: Option<String>,
}

/// The ProxmoxMachine to make. It cannot be changed: make a new template to roll machines out.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ProxmoxMachineTemplate",
    namespaced,
    status = "ProxmoxMachineTemplateStatus",
    doc = "The pattern from which a control plane or a MachineSet makes ProxmoxMachines."
)]
pub struct ProxmoxMachineTemplateSpec {
    /// What each new ProxmoxMachine starts with.
    pub template: Template<ProxmoxMachineSpec>,
}

/// What a machine made from the template would be like, so that an autoscaler can scale from zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxMachineTemplateStatus {
    /// The Node's resources, such as cpu and memory, as Kubernetes quantities.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
    /// The Node's platform.
    pub node_info: Option<NodeInfo>,
}
