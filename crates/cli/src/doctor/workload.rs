//! The clusters and groups of machines that the objects ask for.

use std::sync::Arc;

use capve_api::{
    capi::Cluster,
    keys::label,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine},
};
use serde_json::Value;

use super::object::Object;

/// Machines that are alike: a control plane, a MachineDeployment, or one machine by itself.
pub struct MachineGroup {
    pub name: String,
    /// The ProxmoxMachine that each machine of the group would be.
    pub object: Object,
    pub is_control_plane: bool,
    pub replicas: u64,
    /// How many of the machines have a VM already.
    pub made: u64,
    /// The failure domain that the machines are pinned to.
    pub domain: Option<String>,
}

impl MachineGroup {
    pub fn workers(name: String, object: Object, replicas: &Value, domain: &Value) -> Self {
        Self {
            name,
            object,
            is_control_plane: false,
            replicas: replicas.as_u64().unwrap_or(1),
            made: 0,
            domain: domain.as_str().filter(|it| !it.is_empty()).map(Into::into),
        }
    }

    pub fn control_plane(name: String, object: Object, replicas: &Value) -> Self {
        Self {
            is_control_plane: true,
            ..Self::workers(name, object, replicas, &Value::Null)
        }
    }

    /// How many machines have no VM yet.
    pub fn pending(&self) -> u64 {
        self.replicas.saturating_sub(self.made)
    }

    /// The label that Cluster API gives the group's ProxmoxMachines.
    pub fn label(&self) -> (&'static str, &str) {
        if self.is_control_plane {
            (label::CONTROL_PLANE, "")
        } else {
            (label::DEPLOYMENT_NAME, &self.name)
        }
    }
}

/// A cluster's objects, before they are parsed.
pub struct Parts {
    pub infra: Object,
    pub groups: Vec<MachineGroup>,
}

/// One cluster and its machines, parsed.
pub struct Workload {
    pub name: String,
    pub object: Object,
    /// The ProxmoxCluster. It always has a cluster id, which is made up if necessary.
    pub infra: Arc<ProxmoxCluster>,
    /// The Cluster's networks, and its own endpoint, which wins over the ProxmoxCluster's.
    pub owner: Cluster,
    pub groups: Vec<(MachineGroup, ProxmoxMachine)>,
    /// The cluster's ProxmoxMachines that have a VM.
    pub running: Vec<ProxmoxMachine>,
}

impl Workload {
    /// The Cluster's namespace and name.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.object.namespace(), self.name)
    }
}
