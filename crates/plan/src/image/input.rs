//! Everything that a decision about a build may rest on.

use capve_api::v1alpha2::ProxmoxClusterSpec;
use capve_proxmox::{NodeName, Vmid, VolumeId};

use super::{Builds, DesiredImages};
use crate::{
    Inventory,
    engine::{Observations, Pending, query},
    mark::ClusterId,
};

/// What is wanted of a cluster's images, and what is known.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
    /// The cluster's spec.
    pub cluster: &'a ProxmoxClusterSpec,
    /// Its standing at this Proxmox.
    pub tenancy: &'a crate::tenancy::Tenancy,
    /// Its id.
    pub id: ClusterId,
    /// The VMID that a person has said to leave alone.
    pub given_up: Option<Vmid>,
    /// The images that it has use for.
    pub desired: &'a DesiredImages,
    /// Its builds.
    pub builds: &'a Builds,
    /// Its Proxmox.
    pub inventory: &'a Inventory,
    /// Unix seconds on Proxmox's clock.
    pub now: i64,
    /// What has been found out since the last action.
    pub observations: &'a Observations,
}

impl PlanningInput<'_> {
    pub(super) fn has(&self, host: &NodeName, volume: &VolumeId) -> Result<bool, Pending> {
        let (host, volume) = (host.clone(), volume.clone());
        self.observations
            .get(query::Volume { host, volume })
            .copied()
    }
}
