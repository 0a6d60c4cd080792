//! capve's kinds, for code that handles them all alike.

use kube::{Resource, core::ApiResource};

use crate::v1alpha2;

/// One of capve's kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// ProxmoxCluster.
    Cluster,
    /// ProxmoxClusterTemplate.
    ClusterTemplate,
    /// ProxmoxMachine.
    Machine,
    /// ProxmoxMachineTemplate.
    MachineTemplate,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 4] = [
        Self::Cluster,
        Self::ClusterTemplate,
        Self::Machine,
        Self::MachineTemplate,
    ];

    /// The kind that an object's `kind` field names.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|kind| kind.resource().kind == name)
    }

    /// The kind's group, version and names, at the stored version.
    pub fn resource(self) -> ApiResource {
        fn of<K: Resource<DynamicType = ()>>() -> ApiResource {
            ApiResource::erase::<K>(&())
        }
        match self {
            Self::Cluster => of::<v1alpha2::ProxmoxCluster>(),
            Self::ClusterTemplate => of::<v1alpha2::ProxmoxClusterTemplate>(),
            Self::Machine => of::<v1alpha2::ProxmoxMachine>(),
            Self::MachineTemplate => of::<v1alpha2::ProxmoxMachineTemplate>(),
        }
    }

    /// The JSON pointer to the cluster's or machine's spec in an object of this kind.
    pub fn spec_pointer(self) -> &'static str {
        match self {
            Self::Cluster | Self::Machine => "/spec",
            Self::ClusterTemplate | Self::MachineTemplate => "/spec/template/spec",
        }
    }
}
