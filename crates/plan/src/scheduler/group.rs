//! The machines that the scheduler spreads over the hosts together.

use capve_api::{keys::label, v1alpha2::ProxmoxMachine};

use crate::{annotation, mark::ClusterId};

/// What a machine is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Part of the control plane.
    ControlPlane,
    /// Any other machine.
    Worker,
}

impl Role {
    /// The role that Cluster API has labelled the machine with.
    pub fn of(machine: &ProxmoxMachine) -> Self {
        match annotation::label(&machine.metadata, label::CONTROL_PLANE) {
            Some(_) => Self::ControlPlane,
            None => Self::Worker,
        }
    }
}

/// A set of machines that are spread over the hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The machines' cluster.
    pub cluster: ClusterId,
    /// The machines' role.
    pub role: Role,
    /// The machines' MachineDeployment.
    pub deployment: Option<String>,
}

impl Group {
    /// The group of a machine of this cluster.
    pub fn of(machine: &ProxmoxMachine, cluster: ClusterId) -> Self {
        Self {
            cluster,
            role: Role::of(machine),
            deployment: annotation::label(&machine.metadata, label::DEPLOYMENT_NAME)
                .map(Into::into),
        }
    }
}
