//! The templates from which Cluster API makes clusters and machines.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Architecture, Condition, ProxmoxClusterSpec, ProxmoxMachineSpec};
use crate::schema::keyed_by;

/// The ProxmoxCluster to make.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "ProxmoxClusterTemplate",
    namespaced,
    shortname = "pct",
    category = "cluster-api",
    derive = "Default",
    derive = "PartialEq",
    doc = "The pattern from which a ClusterClass makes ProxmoxClusters."
)]
pub struct ProxmoxClusterTemplateSpec {
    /// What each new ProxmoxCluster starts with.
    pub template: Template<ProxmoxClusterSpec>,
}

/// The ProxmoxMachine to make. It cannot be changed: make a new template to roll machines out.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "ProxmoxMachineTemplate",
    namespaced,
    status = "ProxmoxMachineTemplateStatus",
    shortname = "pmt",
    category = "cluster-api",
    derive = "Default",
    derive = "PartialEq",
    doc = "The pattern from which a control plane or a MachineSet makes ProxmoxMachines."
)]
pub struct ProxmoxMachineTemplateSpec {
    /// What each new ProxmoxMachine starts with.
    pub template: Template<ProxmoxMachineSpec>,
}

/// What a machine made from the template would be like, so that an autoscaler can scale from zero.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxMachineTemplateStatus {
    /// The template's conditions. CapacityKnown says why the capacity is incomplete, if it is.
    #[schemars(length(max = 32), transform = keyed_by("type"))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The Node's resources, such as cpu and memory, as Kubernetes quantities.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
    /// The Node's platform.
    pub node_info: Option<NodeInfo>,
}

/// A Node's platform.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    /// The Node's architecture.
    pub architecture: Architecture,
    /// The Node's operating system.
    pub operating_system: String,
}

/// What each new object starts with.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template<Spec> {
    /// The object's labels and annotations.
    pub metadata: Option<TemplateMetadata>,
    /// The object's spec.
    pub spec: Spec,
}

/// The labels and annotations of a new object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// The object's labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The object's annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}
