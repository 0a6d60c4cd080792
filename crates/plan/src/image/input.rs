//! The input of a build's planner.

use capve_api::v1alpha2::ProxmoxClusterSpec;
use capve_proxmox::{NodeName, Vmid, VolumeId};

use super::{Builds, DesiredImages};
use crate::{
    Inventory,
    engine::{Observations, Pending, TypedQuery, query},
    mark::ClusterId,
    tenancy::Tenancy,
};

/// The desired and the observed state of a cluster's images.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
    /// The cluster's spec.
    pub cluster: &'a ProxmoxClusterSpec,
    /// What the cluster's namespace may use at this site.
    pub tenancy: &'a Tenancy,
    /// The cluster's id.
    pub id: ClusterId,
    /// The VMID that the operator has given up, and that capve must leave alone.
    pub given_up: Option<Vmid>,
    /// The images that the cluster needs.
    pub desired: &'a DesiredImages,
    /// The cluster's builds.
    pub builds: &'a Builds,
    /// The inventory of this site's Proxmox.
    pub inventory: &'a Inventory,
    /// Unix seconds on Proxmox's clock.
    pub now: i64,
    /// What has been observed and is still valid.
    pub observations: &'a Observations,
}

impl<'a> PlanningInput<'a> {
    /// The answer to a query. Without one, the planner is pending until it is observed.
    pub(super) fn get<Q: TypedQuery>(&self, query: Q) -> Result<&'a Q::Answer, Pending> {
        self.observations.get(query)
    }

    pub(super) fn has(&self, host: &NodeName, volume: &VolumeId) -> Result<bool, Pending> {
        let (host, volume) = (host.clone(), volume.clone());
        self.get(query::Volume { host, volume }).copied()
    }
}
