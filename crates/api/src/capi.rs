//! The parts of Cluster API's kinds that capve reads.
//!
//! These views drop every other field, so change an existing object by patch and never by replace.

use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::v1alpha2::{ApiEndpoint, Condition, LocalRef, PoolRef};

/// The API group of Clusters and Machines.
pub const GROUP: &str = "cluster.x-k8s.io";
/// The API group of address claims, addresses and the in-cluster provider's pools.
pub const IPAM_GROUP: &str = "ipam.cluster.x-k8s.io";
/// Where a control plane names its machine template: in the current contract, the older, and Talos.
pub const TEMPLATE_POINTERS: [&str; 3] = [
    "/spec/machineTemplate/spec/infrastructureRef",
    "/spec/machineTemplate/infrastructureRef",
    "/spec/infrastructureTemplate",
];

/// An object of any kind in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TypedRef {
    /// The object's API group.
    pub api_group: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
}

/// The spec of a Cluster.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "Cluster", status = "ClusterStatus")]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A Cluster.")]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// No controller may act on the cluster's objects.
    pub paused: Option<bool>,
    /// The networks of the cluster's pods and services.
    pub cluster_network: Option<ClusterNetwork>,
    /// The address of the cluster's API server.
    pub control_plane_endpoint: Option<ApiEndpoint>,
    /// The infrastructure cluster.
    pub infrastructure_ref: Option<TypedRef>,
    /// The cluster's control plane.
    pub control_plane_ref: Option<TypedRef>,
    /// The cluster's topology, if it is made from a ClusterClass.
    pub topology: Option<Topology>,
}

/// The networks inside a Cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterNetwork {
    /// Where pods get their addresses.
    pub pods: NetworkRanges,
    /// Where Services get their addresses.
    pub services: NetworkRanges,
}

/// The blocks of one network inside a Cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkRanges {
    /// A CIDR block for each family.
    pub cidr_blocks: Vec<String>,
}

/// The status of a Cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// How far the first provisioning has come.
    pub initialization: Option<ClusterInitialization>,
}

/// How far the first provisioning of a Cluster has come.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInitialization {
    /// The infrastructure cluster is provisioned.
    pub infrastructure_provisioned: Option<bool>,
    /// The API server takes requests. Nothing reads this, but a change triggers a reconcile.
    pub control_plane_initialized: Option<bool>,
}

/// A pool of workers.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "MachineDeployment")]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A MachineDeployment.")]
#[serde(default, rename_all = "camelCase")]
pub struct MachineDeploymentSpec {
    /// The pool's Cluster.
    pub cluster_name: String,
    /// The desired number of machines.
    pub replicas: Option<u64>,
    /// The template of each Machine.
    pub template: MachineTemplate,
}

/// What each Machine of a pool starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineTemplate {
    /// The Machine's spec.
    pub spec: MachineSpec,
}

/// The topology of a Cluster that is made from a ClusterClass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Topology {
    /// The cluster's workers.
    pub workers: Workers,
}

/// The workers of a topology.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Workers {
    /// The name of each pool.
    pub machine_deployments: Vec<LocalRef>,
}

impl Cluster {
    /// Whether `spec.paused` is true.
    pub fn is_paused(&self) -> bool {
        self.spec.paused == Some(true)
    }

    /// Whether `status.initialization.infrastructureProvisioned` is true.
    pub fn is_infrastructure_provisioned(&self) -> bool {
        let status = self.status.as_ref();
        status.and_then(|status| status.initialization.as_ref()?.infrastructure_provisioned)
            == Some(true)
    }
}

/// The spec of a Machine.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "Machine", status = "MachineStatus")]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A Machine.")]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    /// The name of the Machine's Cluster.
    pub cluster_name: String,
    /// The Machine's Kubernetes version.
    pub version: Option<String>,
    /// Where its bootstrap data is.
    pub bootstrap: Bootstrap,
    /// The Machine's infrastructure machine.
    pub infrastructure_ref: TypedRef,
    /// The provider ID, which Cluster API fills in once the infrastructure is provisioned.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The failure domain that the Machine must be in.
    pub failure_domain: Option<String>,
}

/// Where a Machine's bootstrap data is.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    /// The Secret, once it exists.
    pub data_secret_name: Option<String>,
}

/// The status of a Machine.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    /// The Machine's Node, once that has joined.
    pub node_ref: Option<LocalRef>,
    /// The `UpToDate` condition. All others are dropped.
    #[serde(
        default,
        deserialize_with = "up_to_date_only",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub conditions: Vec<Condition>,
}

/// A Machine has a dozen conditions, which for a thousand Machines would take megabytes.
fn up_to_date_only<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<Condition>, D::Error> {
    let mut conditions = Option::<Vec<Condition>>::deserialize(list)?.unwrap_or_default();
    conditions.retain(|condition| condition.type_ == UP_TO_DATE);
    conditions.shrink_to_fit();
    Ok(conditions)
}

const UP_TO_DATE: &str = "UpToDate";

impl Machine {
    /// Whether the Machine is being deleted, or a rollout is going to replace it.
    pub fn is_outgoing(&self) -> bool {
        let mut conditions = self.status.iter().flat_map(|status| &status.conditions);
        self.metadata.deletion_timestamp.is_some()
            || conditions
                .any(|condition| condition.type_ == UP_TO_DATE && condition.status == "False")
    }

    /// The name of the Machine's Node, once that has joined.
    pub fn node_name(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.node_ref.as_ref()?.name)
    }
}

/// The spec of an IPAddressClaim.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "ipam.cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "IPAddressClaim", status = "IPAddressClaimStatus")]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A request for one address from a pool.")]
#[serde(default, rename_all = "camelCase")]
pub struct IPAddressClaimSpec {
    /// The name of the claim's Cluster.
    pub cluster_name: Option<String>,
    /// The pool to take the address from.
    pub pool_ref: TypedRef,
}

/// The status of an IPAddressClaim.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IPAddressClaimStatus {
    /// The claim's IPAddress, once it has one.
    pub address_ref: Option<LocalRef>,
    /// Why the claim has no address, if the IPAM provider reports a cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl IPAddressClaim {
    /// The name of the claim's IPAddress, once it has one.
    pub fn address_name(&self) -> Option<&str> {
        let name = &self.status.as_ref()?.address_ref.as_ref()?.name;
        (!name.is_empty()).then_some(name)
    }
}

/// The spec of an IPAddress.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "ipam.cluster.x-k8s.io", version = "v1beta2", namespaced)]
#[kube(kind = "IPAddress", plural = "ipaddresses")]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[kube(doc = "An address that an IPAM provider handed out.")]
#[serde(default, rename_all = "camelCase")]
pub struct IPAddressSpec {
    /// The claim that the address was allocated for.
    pub claim_ref: LocalRef,
    /// The pool that the address is from.
    pub pool_ref: TypedRef,
    /// The address.
    pub address: String,
    /// The prefix length of its subnet.
    pub prefix: u8,
    /// The subnet's gateway.
    pub gateway: Option<String>,
}

/// The spec of an InClusterIPPool.
#[skip_serializing_none]
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "ipam.cluster.x-k8s.io", version = "v1alpha2", namespaced)]
#[kube(kind = "InClusterIPPool", status = "InClusterIPPoolStatus")]
#[kube(schema = "disabled", derive = "Default", derive = "PartialEq")]
#[kube(doc = "A pool of the in-cluster IPAM provider.")]
#[serde(default, rename_all = "camelCase")]
pub struct InClusterIPPoolSpec {
    /// Addresses, ranges and CIDR blocks, all of one family.
    pub addresses: Vec<String>,
    /// The prefix length of the subnet.
    pub prefix: u8,
    /// The subnet's gateway.
    pub gateway: Option<String>,
    /// What is never handed out, in the forms of `addresses`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excluded_addresses: Vec<String>,
    /// Whether the subnet's first and last addresses are handed out too.
    #[serde(
        rename = "allocateReservedIPAddresses",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub allocate_reserved_ip_addresses: bool,
    /// How long a released address stays unused. Not every version of the provider has this field.
    pub address_reuse_grace_period_seconds: Option<u32>,
}

/// The status of an InClusterIPPool.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InClusterIPPoolStatus {
    /// How full the pool is.
    pub ip_addresses: Option<PoolUsage>,
}

/// How full a pool is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolUsage {
    /// The number of addresses in the pool.
    pub total: i64,
    /// The number of allocated addresses.
    pub used: i64,
    /// The number of free addresses.
    pub free: i64,
}

impl PoolRef {
    /// The reference in the form that an IPAddressClaim uses.
    pub fn typed(&self) -> TypedRef {
        TypedRef {
            api_group: self.api_group().into(),
            kind: self.kind.clone(),
            name: self.name.clone(),
        }
    }

    /// The pool's API group.
    pub fn api_group(&self) -> &str {
        self.api_group
            .as_deref()
            .filter(|group| !group.is_empty())
            .unwrap_or(IPAM_GROUP)
    }
}
