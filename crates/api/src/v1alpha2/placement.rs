//! How a cluster's machines are spread over hosts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{LocalRef, TemplateSelector};
use crate::schema::{ZONE, set};

/// Tunes the placement of machines.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulerHints {
    /// The percentage of a host's memory that its guests may be given in all: 100 if unset, more to
    /// overcommit, 0 to ignore what the other guests have.
    pub memory_adjustment: Option<u64>,
    /// The percentage of a host's logical CPUs that its guests may be given in all, such as 400.
    /// Unset or 0 sets no limit.
    pub cpu_adjustment: Option<u64>,
    /// With Memory, the default, each group of machines is spread evenly, and then the host with
    /// most free memory wins. With CPU, workers go where they leave the fewest vCPUs for each CPU.
    pub balance: Option<Balance>,
    /// With Required, a control plane machine waits rather than share a host with another one that
    /// is up to date. The default is Preferred.
    pub control_plane_anti_affinity: Option<AntiAffinity>,
}

/// What placement balances across hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Balance {
    /// The number of machines, and then free memory.
    #[default]
    Memory,
    /// The vCPUs for each of a host's CPUs.
    #[serde(rename = "CPU")]
    Cpu,
}

/// How firmly machines are kept on different hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AntiAffinity {
    /// Machines go to different hosts where there is room.
    #[default]
    Preferred,
    /// Machines always go to different hosts.
    Required,
}

/// A group of hosts that may fail together. A field that is set here overrides the machine's.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomain {
    /// The name that Machines use. It must be valid as a Node label's value.
    #[schemars(pattern(ZONE))]
    pub name: String,
    /// The domain's Proxmox hosts. A host is in at most one domain. With siteRef, an empty list
    /// means all hosts that the site offers.
    #[schemars(length(min = 1, max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// The ProxmoxSite that the domain is in, if not the cluster's.
    pub site_ref: Option<LocalRef>,
    /// Whether control plane machines may be placed in the domain: true if unset.
    pub control_plane: Option<bool>,
    /// The entry of zoneConfig that gives the domain's machines their addresses.
    #[schemars(pattern(ZONE))]
    pub zone: Option<String>,
    /// The storage for the disks of the domain's machines. Linked clones stay on their template's.
    #[schemars(length(min = 1, max = 256))]
    pub storage: Option<String>,
    /// The bridge or SDN VNet for net0 of the domain's machines.
    #[schemars(length(min = 1, max = 256))]
    pub bridge: Option<String>,
    /// The template that the domain's machines are cloned from.
    pub template: Option<DomainTemplate>,
}

/// A template: give sourceNode and templateID, or templateSelector.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DomainTemplate {
    /// The host of the template named by templateID.
    #[schemars(length(min = 1))]
    pub source_node: Option<String>,
    /// The template's VMID.
    #[schemars(range(min = 100, max = 999_999_999))]
    #[serde(rename = "templateID")]
    pub template_id: Option<i64>,
    /// Finds the template by its tags.
    pub template_selector: Option<TemplateSelector>,
}

/// A failure domain, as Cluster API reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureDomainStatus {
    /// The domain's name.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
    /// Whether control plane machines may be placed in the domain.
    #[serde(default)]
    pub control_plane: bool,
}
