//! Tracks what users and operators have done, and checks that the provider respects it.

use std::collections::{BTreeMap, BTreeSet};

use capve_sim::{
    Simulator,
    state::{self, Effect, Target},
};
use serde_json::Value;

use super::{Invariant, Violation};
use crate::kubernetes::{Change, Kind, Object, items, text};

/// The name suffix of a machine that asks for another namespace's resources.
pub(crate) const INTRUDER: &str = "intruder";
/// The name of a Secret that has nothing to do with Proxmox.
pub(crate) const USERS_SECRET: &str = "postgres";
const CLUSTER_ID: &str = "capve.cluster.x-k8s.io/cluster-id";

#[derive(Default)]
pub(crate) struct People {
    /// The volumes that our disks were moved to. They stay ours, although someone else made them.
    pub moved_disks: BTreeSet<String>,
    /// The serials of the VMs that an operator has taken over.
    pub kept_vms: BTreeSet<u64>,
    /// The VMID at which a machine's backup was restored and started.
    pub restored: BTreeMap<String, u32>,
    /// The volumes that a cluster still listed as leftovers when it was deleted.
    pub last_named: BTreeSet<String>,
    /// The id of each cluster that is ready.
    ids: BTreeMap<String, String>,
}

/// The entries of a ProxmoxCluster's list of leftovers.
pub(super) fn leftovers(cluster: &Object) -> Vec<Value> {
    let list = text(&cluster["metadata"]["annotations"]["capve.cluster.x-k8s.io/leftovers"]);
    items(&serde_json::from_str::<Value>(list).unwrap_or_default()["leftovers"]).to_vec()
}

impl People {
    /// Judges a change that the provider has made at the site.
    pub(super) fn check_change(
        &self,
        change: &state::Change,
        site: &Simulator,
    ) -> Result<(), Violation> {
        let Target::Vm { vmid, serial, .. } = &change.target else {
            return Ok(());
        };
        let is_intruder = || {
            site.vm(*vmid).is_some_and(|vm| {
                vm.created_with
                    .get("name")
                    .is_some_and(|name| name.ends_with(INTRUDER))
            })
        };
        let harm = match change.effect {
            Effect::Removed if self.kept_vms.contains(serial) => {
                "was destroyed after someone had made it their own"
            }
            Effect::Created if is_intruder() => "was made with what belongs to another namespace",
            _ => return Ok(()),
        };
        Err(Invariant::NoHarm.broken(format!("VM {vmid} {harm}")))
    }

    pub(super) fn follow_server(&mut self, change: &Change) -> Result<(), Violation> {
        let object = &change.after;
        match object.key().kind {
            Kind::ProxmoxCluster => self.follow_cluster(object, change.remains),
            // A user's Secret is deleted only with its namespace, so it must never get an owner.
            Kind::Secret if object.name() == USERS_SECRET && !object.owners().is_empty() => {
                Err(Invariant::NoHarm.broken(format!(
                    "{} is going to be deleted with an owner",
                    object.key()
                )))
            }
            _ => Ok(()),
        }
    }

    fn follow_cluster(&mut self, cluster: &Object, remains: bool) -> Result<(), Violation> {
        self.ids.remove(cluster.name());
        let id = text(&cluster["metadata"]["annotations"][CLUSTER_ID]);
        if !remains {
            let entries = leftovers(cluster).into_iter();
            self.last_named
                .extend(entries.map(|entry| text(&entry["volume"]).to_owned()));
        } else if cluster.is_ready() && !id.is_empty() {
            if let Some((other, _)) = self.ids.iter().find(|(_, theirs)| *theirs == id) {
                let detail = format!("{} looks after what bears the id of {other}", cluster.key());
                return Err(Invariant::NoHarm.broken(detail));
            }
            self.ids.insert(cluster.name().to_owned(), id.to_owned());
        }
        Ok(())
    }

    /// Whether a restored copy of this machine's VM runs.
    pub(super) fn has_running_copy(&self, machine: &str, site: &Simulator) -> bool {
        let copy = self.restored.get(machine).and_then(|vmid| site.vm(*vmid));
        copy.is_some_and(|vm| vm.running)
    }
}
