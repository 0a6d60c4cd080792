//! ProxmoxSite.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Condition, LocalRef, SecretKeyRef};
use crate::schema::{atomic_list, keyed_by, rule, set};

/// How to reach one Proxmox installation, and who may use it.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "ProxmoxSite",
    status = "ProxmoxSiteStatus",
    category = "proxmox",
    derive = "Default",
    derive = "PartialEq",
    doc = "A Proxmox VE installation that clusters use without holding its credentials.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Quorate","type":"boolean","jsonPath":".status.quorate"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxSiteSpec {
    /// Hosts of the installation that answer API calls. When one fails, the next is used.
    #[schemars(length(min = 1, max = 32), transform = atomic_list)]
    pub endpoints: Vec<SiteEndpoint>,
    /// The CA, in PEM, of the endpoints that have no fingerprint, unless the system trusts it.
    #[schemars(length(min = 1, max = 65536))]
    #[serde(rename = "rootCA")]
    pub root_ca: Option<String>,
    /// The Secret, in the manager's namespace, with a token or with a user and a password.
    #[schemars(transform = rule("self.name != ''", "name is required"))]
    pub credentials_ref: LocalRef,
    /// The hosts for clusters that have no allowedNodes of their own.
    #[schemars(length(max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_nodes: Vec<String>,
    /// A cloud-config or a script, in the manager's namespace, for the first boot of every machine.
    /// A machine's owner can read it.
    pub vendor_data_ref: Option<SecretKeyRef>,
    /// Who may use the site; nobody if unset. The first entry that admits a namespace applies.
    #[schemars(length(max = 1024), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access: Vec<SiteAccess>,
}

/// One API endpoint of a site.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteEndpoint {
    /// The endpoint's URL, with or without a port and /api2/json.
    #[schemars(length(min = 1, max = 512))]
    pub url: String,
    /// The SHA-256 fingerprint of the endpoint's certificate.
    #[schemars(length(min = 1, max = 512))]
    pub fingerprint: Option<String>,
}

/// Admits namespaces to a site. Each list that is set limits what their new machines may use.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule("has(self.namespaces) || has(self.tenants)", "needs namespaces or tenants"))]
pub struct SiteAccess {
    /// The namespaces, by name; "*" is all.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// The tenants whose namespaces are admitted too.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<String>,
    /// The allowed hosts.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// The allowed storages for disks, and for any seed or download whose storage a spec names.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub storages: Vec<String>,
    /// The allowed bridges and SDN VNets.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bridges: Vec<String>,
    /// The allowed VLAN tags; 0 means untagged.
    #[schemars(length(min = 1, max = 4095), inner(range(max = 4094)), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vlans: Vec<u16>,
    /// The allowed templates, by VMID. If this or images is set, no other source is allowed.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<u32>,
    /// The allowed image URLs and volumes. An entry that ends in a slash allows all below it.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The allowed PCI resource mappings.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci_mappings: Vec<String>,
    /// The Proxmox pool that the VMs of these namespaces join.
    #[schemars(length(min = 1, max = 256))]
    pub pool: Option<String>,
    /// A storage that only these namespaces use, for the volumes of the Proxmox CSI plugin.
    #[schemars(length(min = 1, max = 256))]
    pub csi_storage: Option<String>,
}

/// What was last observed of a site.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxSiteStatus {
    /// Ready says whether the site answers and can make machines.
    #[schemars(length(max = 32), transform = keyed_by("type"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The release of Proxmox VE.
    pub version: Option<String>,
    /// Whether the hosts have quorum.
    pub quorate: Option<bool>,
    /// The hosts.
    #[schemars(transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<SiteNode>,
    /// The privileges that every machine needs and that the credentials lack on every path.
    #[schemars(transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_privileges: Vec<String>,
}

/// One host of a site.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SiteNode {
    /// The host's name.
    pub name: String,
    /// Whether the host takes new VMs.
    pub health: NodeHealth,
    /// The host's logical CPUs.
    pub cpus: Option<u32>,
    /// The vCPUs that are allocated to the host's guests.
    #[serde(rename = "allocatedCPUs")]
    pub allocated_cpus: u64,
    /// The host's memory.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    /// The memory that is not allocated to any guest.
    #[serde(rename = "freeMemoryMiB")]
    pub free_memory_mib: Option<u64>,
}

/// The state of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeHealth {
    /// The host is up.
    Online,
    /// The host is up, and the HA manager moves guests away from it.
    Maintenance,
    /// The host is down.
    Offline,
    /// The host has not reported lately.
    Unknown,
}
