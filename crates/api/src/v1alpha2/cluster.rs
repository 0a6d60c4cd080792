//! ProxmoxCluster.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Condition, FailureDomain, FailureDomainStatus, ImageStatus, Initialization, LocalRef, PoolRef,
    SchedulerHints, SecretKeyRef,
};
use crate::schema::{ZONE, atomic_list, atomic_map, default_to, keyed_by, rule, set};

/// What the machines of one cluster share: credentials, hosts and address pools.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "ProxmoxCluster",
    namespaced,
    status = "ProxmoxClusterStatus",
    category = "cluster-api",
    derive = "Default",
    derive = "PartialEq",
    doc = "The Proxmox VE side of a Cluster."
)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxClusterSpec {
    /// Where the cluster's API server is reached. No load balancer is made for it, and an IP
    /// address must lie outside the pools. Without a host, one is claimed from a pool.
    pub control_plane_endpoint: Option<ApiEndpoint>,
    /// The pool that controlPlaneEndpoint's host is claimed from, if not the one of the zone
    /// "default". The controller fills it in when it claims one.
    pub control_plane_endpoint_pool_ref: Option<PoolRef>,
    /// The control plane runs elsewhere, and its provider fills in controlPlaneEndpoint.
    #[schemars(transform = default_to(false))]
    pub external_managed_control_plane: Option<bool>,
    /// The Proxmox hosts that machines may be placed on. If neither this nor a machine's own list
    /// names any, the VM goes to its template's host, or with an image or failure domains to any.
    #[schemars(length(max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed_nodes: Vec<String>,
    /// Hosts that get no new machines. The machines there stay.
    #[schemars(length(max = 1024), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maintenance_nodes: Vec<String>,
    /// Groups of hosts that the control plane is spread over, and that a Machine may name.
    #[schemars(length(max = 100), transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failure_domains: Vec<FailureDomain>,
    /// Make each allowed host a failure domain of its own name.
    pub failure_domain_per_node: Option<bool>,
    /// Tunes the placement of machines.
    pub scheduler_hints: Option<SchedulerHints>,
    /// The IPv4 pool of the zone "default".
    pub ipv4_config: Option<IpConfig>,
    /// The IPv6 pool of the zone "default".
    pub ipv6_config: Option<IpConfig>,
    /// An existing IPv4 pool for the zone "default", in place of ipv4Config.
    pub ipv4_pool_ref: Option<PoolRef>,
    /// An existing IPv6 pool for the zone "default", in place of ipv6Config.
    pub ipv6_pool_ref: Option<PoolRef>,
    /// The name servers of every network device that has none of its own. Required with a pool.
    #[schemars(length(min = 1, max = 64), transform = set)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns_servers: Vec<String>,
    /// The DNS search domains of every network device that has none of its own.
    #[schemars(length(max = 32), inner(length(max = 253)), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search_domains: Vec<String>,
    /// Further pools, which a machine chooses with network.zone. Zones do not affect placement.
    #[schemars(length(max = 256), transform = keyed_by("zone"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zone_config: Vec<ZoneConfig>,
    /// The Secret with this cluster's Proxmox credentials. Without it the manager's own are used.
    pub credentials_ref: Option<SecretRef>,
    /// The ProxmoxSite to use, in place of credentials.
    pub site_ref: Option<LocalRef>,
    /// Gives the cluster a Proxmox pool of its own, and a token for the Proxmox cloud controller
    /// manager. It cannot be added or removed later.
    pub identity: Option<Identity>,
    /// What else is removed when the cluster is deleted.
    pub cleanup: Option<Cleanup>,
    /// Make each VM a Proxmox HA resource, kept within its failure domain.
    pub high_availability: Option<bool>,
    /// Public keys that may log in to machines made from now on.
    #[schemars(length(max = 64), inner(length(max = 16384)), transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_authorized_keys: Vec<String>,
    /// A cloud-config or a script for the first boot of machines made from now on.
    pub vendor_data_ref: Option<SecretKeyRef>,
}

/// The address of a Kubernetes API server.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApiEndpoint {
    /// A host name or an IP address.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 512))]
    pub host: String,
    /// The TCP port.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}

impl ApiEndpoint {
    /// Whether both host and port are given.
    pub fn is_complete(&self) -> bool {
        !self.host.is_empty() && self.port.is_some_and(|port| port > 0)
    }
}

/// A pool of addresses of one family.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule("self.addresses.size() > 0", "addresses must not be empty"))]
pub struct IpConfig {
    /// Single addresses, ranges such as 10.0.0.10-10.0.0.50, and CIDR blocks.
    #[schemars(length(max = 4096), transform = set)]
    pub addresses: Vec<String>,
    /// The prefix length that machines get with their address.
    #[schemars(range(min = 1, max = 128))]
    pub prefix: u8,
    /// The default gateway. Without one the pool gives no default route.
    pub gateway: Option<String>,
    /// The metric of the default route.
    #[schemars(transform = default_to(100))]
    pub metric: Option<u32>,
}

/// The pools and name servers of one zone.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ZoneConfig {
    /// The zone's name.
    #[schemars(pattern(ZONE))]
    pub zone: String,
    /// The zone's IPv4 pool.
    pub ipv4_config: Option<IpConfig>,
    /// The zone's IPv6 pool.
    pub ipv6_config: Option<IpConfig>,
    /// An existing IPv4 pool for the zone, in place of ipv4Config.
    pub ipv4_pool_ref: Option<PoolRef>,
    /// An existing IPv6 pool for the zone, in place of ipv6Config.
    pub ipv6_pool_ref: Option<PoolRef>,
    /// The name servers of the zone's machines.
    #[schemars(length(min = 1, max = 64), transform = set)]
    pub dns_servers: Vec<String>,
}

impl ZoneConfig {
    /// The zone's name as its pools' names have it. Object names allow no capitals or underscores.
    pub fn name_in_pools(&self) -> String {
        self.zone.to_lowercase().replace('_', "-")
    }
}

/// A Secret.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = atomic_map)]
pub struct SecretRef {
    /// The Secret's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The Secret's namespace, if it is not the ProxmoxCluster's.
    pub namespace: Option<String>,
}

/// The identity that a cluster has in Proxmox.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    /// Lets the Proxmox CSI plugin use the token too, on the site's csiStorage.
    pub csi: Option<bool>,
    /// Change this to any new value to rotate the token.
    #[schemars(length(max = 64))]
    pub rotation: Option<String>,
}

/// A cluster's state in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    /// The cluster's Proxmox is not usable, or the cluster is not allowed to use it.
    WaitingForSite,
    /// The cluster, or one of its machines, waits for room in a quota.
    OverQuota,
    /// The cluster or its machines are being created.
    Provisioning,
    /// All of the cluster's machines have been created.
    Ready,
    /// The cluster is being deleted.
    Deleting,
}

/// What else is removed when the cluster is deleted.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cleanup {
    /// Delete removes the volumes that the Proxmox CSI plugin made for this cluster, except those
    /// whose reclaim policy is Retain. Keep, the default, leaves them all.
    pub csi_volumes: Option<CleanupPolicy>,
    /// Delete lets a machine's deletion destroy disks that someone else added to its VM. With Keep,
    /// the default, the deletion waits until they are moved away.
    pub foreign_disks: Option<CleanupPolicy>,
}

/// Whether something outlives its cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CleanupPolicy {
    /// The resource is kept.
    #[default]
    Keep,
    /// The resource is deleted with the cluster.
    Delete,
}

/// What was last observed of a ProxmoxCluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxClusterStatus {
    /// The cluster's conditions. Ready gives the cause of any wait.
    #[schemars(length(max = 32), transform = keyed_by("type"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// How far the first provisioning has come.
    pub initialization: Option<Initialization>,
    /// The InClusterIPPools made for this cluster.
    #[schemars(transform = atomic_list)]
    #[serde(
        rename = "inClusterIPPoolRef",
        default,
        skip_serializing_if = "Vec::is_empty"
    )]
    pub in_cluster_ip_pool_ref: Vec<LocalRef>,
    /// The pools of each zone.
    #[schemars(transform = keyed_by("zone"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_cluster_zone_ref: Vec<ZonePools>,
    /// The host of each machine.
    pub node_locations: Option<NodeLocations>,
    /// WaitingForSite, OverQuota, Provisioning, Ready or Deleting.
    pub phase: Option<Phase>,
    /// The failure domains, which Cluster API copies to the Cluster.
    #[schemars(length(max = 100), transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failure_domains: Vec<FailureDomainStatus>,
    /// The templates that are built from the machines' images.
    #[schemars(transform = keyed_by("name"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageStatus>,
}

impl ProxmoxCluster {
    /// Whether `status.initialization.provisioned` is true.
    pub fn is_provisioned(&self) -> bool {
        self.status
            .as_ref()
            .and_then(|status| status.initialization.as_ref())
            == Some(&Initialization::PROVISIONED)
    }
}

/// The pools of one zone.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ZonePools {
    /// The zone's name.
    #[serde(default = "default_zone")]
    #[schemars(pattern(ZONE))]
    pub zone: String,
    /// The zone's IPv4 pool.
    #[serde(rename = "inClusterIPPoolRefV4")]
    pub ipv4: Option<LocalRef>,
    /// The zone's IPv6 pool.
    #[serde(rename = "inClusterIPPoolRefV6")]
    pub ipv6: Option<LocalRef>,
}

fn default_zone() -> String {
    super::DEFAULT_ZONE.to_owned()
}

/// The host of each machine, by role.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeLocations {
    /// Control plane machines.
    #[schemars(transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub control_plane: Vec<NodeLocation>,
    /// All other machines.
    #[schemars(transform = atomic_list)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<NodeLocation>,
}

/// The host of one machine.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeLocation {
    /// The ProxmoxMachine.
    pub machine: LocalRef,
    /// The Proxmox host.
    pub node: String,
    /// The machine's zone.
    #[schemars(pattern(ZONE))]
    pub zone: Option<String>,
}
