//! The templates from which Cluster API makes clusters and machines.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ProxmoxClusterSpec, ProxmoxMachineSpec};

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

/// What each new object starts with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template<Spec> {
    /// Its labels and annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// Its spec.
    pub spec: Spec,
}

/// The labels and annotations of a new object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Its labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}
