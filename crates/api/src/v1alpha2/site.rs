//! ProxmoxSite.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, LocalRef, SecretKeyRef};
use crate::schema::{atomic_list, keyed_by, rule, set};

/// How to reach one Proxmox installation, and who may use it.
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
    /// The CA, in PEM, of the endpoints that have no fingerprint, if not one that the system trusts.
    #[schemars(length(min = 1, max = 65536))]
    #[serde(rename = "rootCA", skip_serializing_if = "Option::is_none")]
    pub root_ca: Option<String>,
    /// The Secret, in the manager's namespace, with a token or with a user and a password.
    #[schemars(transform = rule("self.name != ''", "name is required"))]
    pub credentials_ref: LocalRef,
    /// The hosts of clusters that name none.
    #[schemars(length(max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_nodes: Vec<String>,
    /// A cloud-config or a script, in the manager's namespace, for the first boot of every machine.
    /// A machine's owner can read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vendor_data_ref: Option<SecretKeyRef>,
    /// Who may use the site; nobody if unset. The first entry that admits a namespace applies.
    #[schemars(length(max = 1024), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access: Vec<SiteAccess>,
}

/// One way into a site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SiteEndpoint {
    /// Its URL, with or without a port and /api2/json.
    #[schemars(length(min = 1, max = 512))]
    pub url: String,
    /// The SHA-256 fingerprint of its certificate.
    #[schemars(length(min = 1, max = 512))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

/// Admits namespaces to a site. Each list that is set confines their new machines to what it names.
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
    /// The hosts.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// The storages for disks, and any that a spec names for a seed or a download.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub storages: Vec<String>,
    /// The bridges and SDN VNets.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bridges: Vec<String>,
    /// The VLAN tags; 0 is none.
    #[schemars(length(min = 1, max = 4095), inner(range(max = 4094)), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vlans: Vec<u16>,
    /// The VMIDs of templates. If this or images is set, only what they name is a source.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub templates: Vec<u32>,
    /// Image URLs and volumes. One that ends in a slash stands for all below it.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// The PCI resource mappings.
    #[schemars(length(min = 1, max = 256), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci_mappings: Vec<String>,
    /// The Proxmox pool that their VMs join.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// A storage that is theirs alone, for the volumes of the Proxmox CSI plugin.
    #[schemars(length(min = 1, max = 256))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub csi_storage: Option<String>,
}

/// What was last observed of a site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxSiteStatus {
    /// Ready says whether the site answers and can make machines.
    #[schemars(length(max = 32), transform = keyed_by("type"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The release of Proxmox VE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether the hosts have quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quorate: Option<bool>,
    /// The hosts.
    #[schemars(transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<SiteNode>,
    /// The privileges that every machine needs and that the credentials have nowhere.
    #[schemars(transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_privileges: Vec<String>,
}

/// One host of a site.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SiteNode {
    /// Its name.
    pub name: String,
    /// Whether it takes new VMs.
    pub health: NodeHealth,
    /// Its logical CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u32>,
    /// The vCPUs that its guests have been given.
    #[serde(rename = "allocatedCPUs")]
    pub allocated_cpus: u64,
    /// Its memory.
    #[serde(rename = "memoryMiB", skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    /// The memory that no guest has been given.
    #[serde(rename = "freeMemoryMiB", skip_serializing_if = "Option::is_none")]
    pub free_memory_mib: Option<u64>,
}

/// The state of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeHealth {
    /// It is up.
    Online,
    /// It is up, and the HA manager moves guests away from it.
    Maintenance,
    /// It is down.
    Offline,
    /// It has not reported lately.
    Unknown,
}
