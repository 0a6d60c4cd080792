//! ProxmoxCluster and its template.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, ProxmoxMachineSpec};
use crate::{
    schema::default_to,
    v1alpha2::{LocalRef, SecretRef, Template},
};

/// What the machines of one cluster share: credentials, hosts and address pools.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ProxmoxCluster",
    namespaced,
    status = "ProxmoxClusterStatus",
    doc = "The Proxmox VE side of a Cluster."
)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxClusterSpec {
    /// Where the cluster's API server is reached.
    pub control_plane_endpoint: Option<ApiEndpoint>,
    /// The control plane runs elsewhere, and its provider fills in controlPlaneEndpoint.
    pub external_managed_control_plane: Option<bool>,
    /// The Proxmox hosts that machines may be placed on.
    #[schemars(length(max = 1024))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_nodes: Vec<String>,
    /// Tunes the placement of machines.
    pub scheduler_hints: Option<SchedulerHints>,
    /// The IPv4 pool.
    pub ipv4_config: Option<IpConfig>,
    /// The IPv6 pool.
    pub ipv6_config: Option<IpConfig>,
    /// The name servers of every network device that has none of its own. Required with a pool.
    #[schemars(length(min = 1, max = 64))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns_servers: Vec<String>,
    /// A place for ClusterClass patches to write to. The controllers do not read it.
    pub clone_spec: Option<CloneSpec>,
    /// The Secret with this cluster's Proxmox credentials. Without it the manager's own are used.
    pub credentials_ref: Option<SecretRef>,
}

/// The address of a Kubernetes API server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApiEndpoint {
    /// A host name or an IP address.
    #[schemars(length(max = 512))]
    pub host: Option<String>,
    /// The TCP port.
    pub port: Option<u16>,
}

/// Tunes the placement of machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulerHints {
    /// The percentage of a host's memory that its guests may be given in all: 100 if unset, more to
    /// overcommit, 0 to ignore what the other guests have.
    pub memory_adjustment: Option<u64>,
}

/// A pool of addresses of one family.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IpConfig {
    /// Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
    #[schemars(length(max = 4096))]
    pub addresses: Vec<String>,
    /// The prefix length that machines get with their address.
    #[schemars(range(max = 128))]
    pub prefix: u8,
    /// The default gateway.
    pub gateway: Option<String>,
    /// The metric of the default route.
    #[schemars(transform = default_to(100))]
    pub metric: Option<u32>,
}

/// The values that a ClusterClass passes to its templates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloneSpec {
    /// The machines of each role.
    #[schemars(extend("maxProperties" = 16))]
    pub machine_spec: BTreeMap<String, ProxmoxMachineSpec>,
    /// Public SSH keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub ssh_authorized_keys: Vec<String>,
    /// The guest's interface for the control plane's virtual IP.
    #[serde(rename = "virtualIPNetworkInterface")]
    pub virtual_ip_network_interface: Option<String>,
}

/// What was last observed of a ProxmoxCluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxClusterStatus {
    /// True once provisioning has finished.
    #[serde(default)]
    pub ready: bool,
    /// The InClusterIPPools made for this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_cluster_ip_pool_ref: Vec<LocalRef>,
    /// The host of each machine.
    pub node_locations: Option<NodeLocations>,
    /// A terminal failure's reason. capve does not set it.
    pub failure_reason: Option<String>,
    /// A terminal failure's message. capve does not set it.
    pub failure_message: Option<String>,
    /// The cluster's state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The host of each machine, by role.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeLocations {
    /// Control plane machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_plane: Vec<NodeLocation>,
    /// All other machines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<NodeLocation>,
}

/// The host of one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeLocation {
    /// The ProxmoxMachine.
    pub machine: LocalRef,
    /// The Proxmox host.
    pub node: String,
}

/// The ProxmoxCluster to make.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ProxmoxClusterTemplate",
    namespaced,
    doc = "The pattern from which a ClusterClass makes ProxmoxClusters."
)]
pub struct ProxmoxClusterTemplateSpec {
    /// What each new ProxmoxCluster starts with.
    pub template: Template<ProxmoxClusterSpec>,
}
