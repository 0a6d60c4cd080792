//! The list of what a cluster has left in Proxmox that belongs to no machine.
//!
//! The list is an annotation of the ProxmoxCluster, since no search could find a disk again once
//! its VM is gone.

use std::{collections::BTreeSet, fmt};

use capve_proxmox::{NodeName, Vmid, VolumeId};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use uuid::Uuid;

use crate::{Cause, Reason, annotation, list};

/// The limit is about 60 KiB, a quarter of what Kubernetes allows for an object's annotations.
const MAX_ENTRIES: usize = 200;

/// One thing that is left.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leftover {
    /// What is left.
    #[serde(flatten)]
    pub thing: Thing,
    /// The ProxmoxSite, if Proxmox was reached through one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// The host that has the leftover, or one that sees it.
    pub host: NodeName,
    /// The UUID of the machine or the template that the leftover was created for.
    pub uuid: Uuid,
}

/// The kinds of leftover.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Thing {
    /// A VM that has the cluster's mark, but no machine.
    Vm {
        /// The VM's id.
        vmid: Vmid,
    },
    /// Someone's copy of a machine's VM, with its UUID and its addresses, as a restore makes one.
    Copy {
        /// The copy's id.
        vmid: Vmid,
    },
    /// A seed that has no machine.
    Seed {
        /// The seed's file.
        volume: VolumeId,
    },
    /// A disk that Proxmox has not been seen to free with its VM.
    Disk {
        /// The disk's volume.
        volume: VolumeId,
        /// The Proxmox installation that the disk is in.
        installation: String,
        /// Whether the VMID has been reused, so that the disk's name no longer shows its owner.
        #[serde(default, rename = "contested")]
        is_contested: bool,
    },
}

impl Thing {
    /// Every value of [`Self::kind`].
    pub const KINDS: [&str; 4] = ["vm", "copy", "seed", "disk"];

    /// The kind, as the annotation and the metric name it.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// A disk that has just been left in this installation.
    pub fn disk(volume: VolumeId, installation: &str) -> Self {
        Self::Disk {
            volume,
            installation: installation.into(),
            is_contested: false,
        }
    }
}

impl Leftover {
    /// Says what the leftover is, and why it is left.
    pub fn explanation(&self) -> String {
        let detail = match self.thing {
            Thing::Vm { .. } | Thing::Seed { .. } => {
                "bears this cluster's mark, but has no machine"
            }
            Thing::Copy { .. } => {
                "has the UUID and the addresses of one of this cluster's machines"
            }
            Thing::Disk { is_contested, .. } if !is_contested => {
                "may not have been freed with its VM; capve removes it if it has \
                 Datastore.Allocate there"
            }
            Thing::Disk { .. } => {
                "was not freed with its VM, and another guest has had that VMID since; remove it \
                 by hand"
            }
        };
        format!("{self} {detail}")
    }
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.thing {
            Thing::Vm { vmid } => write!(f, "VM {vmid}"),
            Thing::Copy { vmid } => write!(f, "the copy VM {vmid}"),
            Thing::Seed { volume } => write!(f, "seed {volume}"),
            Thing::Disk { volume, .. } => write!(f, "disk {volume}"),
        }?;
        write!(f, " on {}", self.host)?;
        (self.site.iter()).try_for_each(|site| write!(f, " at {site}"))
    }
}

/// What Proxmox says of the disks of a VM that is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unfreed {
    /// Our destroy task freed all but these disks.
    Only(Vec<VolumeId>),
    /// No finished destroy task of ours was found.
    Unknown,
}

impl Unfreed {
    /// The disks that may be left of the VM at `vmid`, which had the `doomed` ones.
    pub fn among<'a>(
        &'a self,
        vmid: Vmid,
        doomed: &'a [VolumeId],
    ) -> impl Iterator<Item = &'a VolumeId> {
        let disks = match self {
            Self::Only(disks) => disks,
            Self::Unknown => doomed,
        };
        disks.iter().filter(move |disk| disk.owner() == Some(vmid))
    }
}

/// All of a cluster's leftovers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leftovers(pub BTreeSet<Leftover>);

#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Stored {
    #[serde(rename = "1")]
    Format1 { leftovers: BTreeSet<Leftover> },
}

impl Leftovers {
    /// The list on a ProxmoxCluster, which is empty if there is none.
    pub fn of(cluster: &ObjectMeta) -> Result<Self, Cause> {
        let stored = annotation::parsed(cluster, annotation::LEFTOVERS)?;
        let leftovers = stored.map(|Stored::Format1 { leftovers }| leftovers);
        Ok(Self(leftovers.unwrap_or_default()))
    }

    /// The annotation's value. An empty list needs none.
    pub fn to_annotation(&self) -> Option<String> {
        let leftovers = self.0.clone();
        (!leftovers.is_empty())
            .then(|| serde_json::json!(Stored::Format1 { leftovers }).to_string())
    }

    /// Adds an entry. Entries that a search can find again get only half of the room, and are
    /// dropped beyond that. Fails for a disk that does not fit, which would never be found again.
    pub fn add(&mut self, leftover: Leftover) -> Result<(), Cause> {
        let is_disk = matches!(leftover.thing, Thing::Disk { .. });
        if self.0.len() < MAX_ENTRIES / 2 || (is_disk && self.0.len() < MAX_ENTRIES) {
            self.0.insert(leftover);
        } else if is_disk && !self.0.contains(&leftover) {
            let message = format!(
                "{leftover} is left, and the ProxmoxCluster's list is full; remove what `capve \
                 orphans` shows, and then its annotation {}",
                annotation::LEFTOVERS
            );
            return Err(Cause::new(Reason::Leftovers, message));
        }
        Ok(())
    }

    /// The entries at one site.
    pub fn at(&self, site: Option<&str>) -> Vec<Leftover> {
        let there = self.0.iter().filter(|it| it.site.as_deref() == site);
        there.cloned().collect()
    }

    /// The VMIDs that the disks are named for. A new VM would make their names ambiguous.
    pub fn disk_owners(&self) -> impl Iterator<Item = Vmid> {
        self.0.iter().filter_map(|leftover| match &leftover.thing {
            Thing::Disk { volume, .. } => volume.owner(),
            _ => None,
        })
    }

    /// Fails with the entries, if there are any.
    pub(crate) fn check_empty(&self) -> Result<(), Cause> {
        if self.0.is_empty() {
            return Ok(());
        }
        let message = format!("left in Proxmox: {}; see `capve orphans`", list(&self.0));
        Err(Cause::new(Reason::Leftovers, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{host, mark, vmid};

    fn entry(thing: Thing) -> Leftover {
        Leftover {
            thing,
            site: None,
            host: host("pve1"),
            uuid: mark().uuid,
        }
    }

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        let place = r#""site":"east","host":"pve1","uuid":"00000000-0000-4000-8000-000000000001""#;
        let text = format!(
            r#"{{"format":"1","leftovers":[{{"kind":"vm","vmid":500,{place}}},{{"kind":"copy","vmid":501,{place}}},
            {{"kind":"seed","volume":"local:iso/a.iso",{place}}},
            {{"kind":"disk","volume":"ceph:vm-500-disk-0","installation":"AA","contested":true,{place}}}]}}"#
        );
        let metadata = ObjectMeta {
            annotations: Some([(annotation::LEFTOVERS.into(), text.clone())].into()),
            ..ObjectMeta::default()
        };
        let written = Leftovers::of(&metadata).unwrap().to_annotation().unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&written), json(&text));
    }

    #[test]
    fn orphans_leave_room_for_disks_and_no_disk_is_dropped_in_silence() {
        let mut all = Leftovers::default();
        for id in 100..400 {
            all.add(entry(Thing::Vm { vmid: vmid(id) })).unwrap();
        }
        let disk = |id| Thing::disk(format!("ceph:vm-{id}-disk-0").parse().unwrap(), "AA");
        let added = (100..400).take_while(|&id| all.add(entry(disk(id))).is_ok());
        assert_eq!((added.count(), all.0.len()), (100, MAX_ENTRIES));
    }
}
