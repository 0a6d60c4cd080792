//! Which volumes of the Proxmox CSI plugin go with a cluster.
//!
//! All clusters' volumes are named alike, and anyone may write a PersistentVolume that names any
//! volume. But the plugin names a volume after the UID of its claim, which only an API server gives
//! out. So a volume is a cluster's if that cluster was seen to have the claim.

mod handle;
mod removal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::{CleanupPolicy, ProxmoxCluster};
pub use handle::Handle;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::core::ObjectMeta;
pub use removal::{Place, may_attach, place, uses};
use serde::{Deserialize, Serialize};

use crate::{Cause, Reason, annotation};

const DRIVER: &str = "csi.proxmox.sinextra.dev";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// The plugin's own label comes before the standard one.
const REGION_LABELS: [&str; 2] = [
    "topology.proxmox.sinextra.dev/region",
    "topology.kubernetes.io/region",
];
/// Half of what Kubernetes allows for an object's annotations.
const MAX_RECORD_BYTES: usize = 128 << 10;

/// Whether the cluster's volumes are to be deleted with it.
pub fn is_opted_in(cluster: &ProxmoxCluster) -> bool {
    let cleanup = cluster.spec.cleanup.as_ref();
    cleanup.and_then(|cleanup| cleanup.csi_volumes) == Some(CleanupPolicy::Delete)
}

/// The volume that one of the plugin's PersistentVolumes names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mention {
    handle: Handle,
    /// Whether the plugin created the volume for this PersistentVolume, and would delete it.
    is_disposable: bool,
}

impl Mention {
    /// Returns `None` for another driver's volume, or a handle that the plugin would not have made.
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        let spec = volume.spec.as_ref()?;
        let csi = spec.csi.as_ref().filter(|csi| csi.driver == DRIVER)?;
        let handle: Handle = csi.volume_handle.parse().ok()?;
        let is_disposable = spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete")
            && annotation::get(&volume.metadata, PROVISIONED_BY) == Some(DRIVER)
            && volume.metadata.name.as_ref() == Some(&handle.made_for);
        Some(Self {
            handle,
            is_disposable,
        })
    }
}

/// The name by which the plugin knows a Node's Proxmox installation.
pub fn region_of(node: &ObjectMeta) -> Option<String> {
    let mut labels = REGION_LABELS.into_iter();
    let region = labels.find_map(|label| annotation::label(node, label))?;
    Some(region.into())
}

/// A workload cluster, as it was last seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    /// The plugin's PersistentVolumes, by UID.
    pub volumes: BTreeMap<String, Mention>,
    /// The UIDs of the PersistentVolumeClaims.
    pub claims: BTreeSet<String>,
    /// The region of each Node, by name.
    pub regions: BTreeMap<String, String>,
}

/// The volumes that are known to be a cluster's, and not to be retained.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeRecord {
    /// The Proxmox installation that the volumes are in, unless `elsewhere` has their region.
    pub installation: String,
    /// The installation of each other region.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub elsewhere: BTreeMap<String, String>,
    /// The volumes.
    pub volumes: BTreeSet<Handle>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored {
    #[serde(rename = "1")]
    Format1(VolumeRecord),
}

impl VolumeRecord {
    /// The record on a ProxmoxCluster, which is empty if there is none.
    pub fn of(cluster: &ObjectMeta) -> Result<Self, Cause> {
        let stored = annotation::parsed(cluster, annotation::CSI_VOLUMES)?;
        Ok(stored.map_or_else(Self::default, |Stored::Format1(record)| record))
    }

    /// The installation that a volume is in.
    pub fn installation_of(&self, handle: &Handle) -> &str {
        let elsewhere = self.elsewhere.get(&handle.region);
        elsewhere.unwrap_or(&self.installation)
    }

    /// Learns each region's installation from the cluster's Nodes there, and returns those regions.
    /// A machine follows the renewal of its installation's root CA, and its region then does too.
    fn locate<'a>(
        &mut self,
        workload: &'a Workload,
        nodes: &BTreeMap<String, String>,
    ) -> BTreeSet<&'a String> {
        if let Some(installation) = nodes.values().next().filter(|_| self.volumes.is_empty()) {
            self.installation.clone_from(installation);
            self.elsewhere.clear();
        }
        let mut regions = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, installation) in nodes {
            if let Some(region) = workload.regions.get(name) {
                regions.entry(region).or_default().insert(installation);
            }
        }
        for (&region, installations) in &regions {
            let known = self.elsewhere.get(region).unwrap_or(&self.installation);
            if !installations.contains(known)
                && let Some(&first) = installations.first()
            {
                self.elsewhere.insert(region.clone(), first.clone());
            }
        }
        regions.into_keys().collect()
    }

    /// The annotation's value. An empty record needs none.
    pub fn to_annotation(&self) -> Option<String> {
        let stored = || serde_json::json!(Stored::Format1(self.clone())).to_string();
        (!self.volumes.is_empty()).then(stored)
    }

    /// Drops each volume whose PersistentVolume is gone, or that any PersistentVolume retains.
    /// The claim and the Nodes may go first, as they do when a cluster is deleted.
    pub fn withdraw(&mut self, workload: &Workload) {
        let disposable = disposable(workload);
        self.volumes.retain(|handle| disposable.contains(handle));
    }

    /// Adds the volumes made for the workload's claims in the regions of the cluster's own Nodes.
    /// `nodes` has the installation of each of those, by name. Fails if not all of them fit.
    pub fn admit(
        &mut self,
        workload: &Workload,
        nodes: &BTreeMap<String, String>,
    ) -> Result<(), Cause> {
        let regions = self.locate(workload, nodes);
        let size = |handle: &Handle| handle.to_string().len() + r#""","#.len();
        let mut bytes: usize = self.volumes.iter().map(size).sum();
        for handle in disposable(workload) {
            let uid = handle.claim_uid();
            let is_claimed = uid.is_some_and(|uid| workload.claims.contains(uid));
            if !is_claimed || !regions.contains(&handle.region) || self.volumes.contains(handle) {
                continue;
            }
            bytes += size(handle);
            if bytes > MAX_RECORD_BYTES {
                let message = format!(
                    "the list of CSI volumes is full at {} KiB; those not on it will be left",
                    MAX_RECORD_BYTES >> 10
                );
                return Err(Cause::new(Reason::TooManyVolumes, message));
            }
            self.volumes.insert(handle.clone());
        }
        Ok(())
    }
}

fn disposable(workload: &Workload) -> BTreeSet<&Handle> {
    let mentions = workload.volumes.values();
    let retained = mentions.clone().filter(|mention| !mention.is_disposable);
    let retained: BTreeSet<_> = retained.map(|mention| mention.handle.volume()).collect();
    let handles = mentions.map(|mention| &mention.handle);
    handles
        .filter(|it| !retained.contains(it.volume()))
        .collect()
}
