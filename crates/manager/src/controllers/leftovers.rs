//! Writes a ProxmoxCluster's list of leftovers, and tells of each new entry.

use std::sync::Arc;

use capve_api::v1alpha2::ProxmoxCluster;
use capve_plan::{
    Key, Reason, Why, annotation,
    cluster::{Leftover, Leftovers, Thing},
};
use kube::Resource;

use super::{
    context::{Context, Halt},
    runtime::{Edit, Severity},
};

impl Context {
    /// Replaces the entries that are `outdated` with `new`, and gives the cluster as it then is.
    pub(super) async fn edit_leftovers(
        &self,
        infra: &Arc<ProxmoxCluster>,
        outdated: impl Fn(&Leftover) -> bool,
        new: Vec<Leftover>,
    ) -> Result<Arc<ProxmoxCluster>, Halt> {
        let before = Leftovers::of(&infra.metadata)?;
        let mut after = before.clone();
        after.0.retain(|entry| !outdated(entry));
        new.into_iter().try_for_each(|entry| after.add(entry))?;
        let text = after.to_annotation();
        let edit = Edit::of(&infra.metadata).annotation(annotation::LEFTOVERS, text.as_deref());
        let infra = self.edit(infra, edit).await?;
        for entry in after
            .0
            .iter()
            .filter(|new| before.0.iter().all(|old| old.thing != new.thing))
        {
            self.tell_of_leftover(&infra, entry);
        }
        Ok(infra)
    }

    /// Adds entries for a machine of the cluster, and has the cluster deal with them.
    pub(super) async fn hand_over(&self, infra: Key, entries: Vec<Leftover>) -> Result<(), Halt> {
        let latest = self.caches.infras.get(&infra).ok_or_else(Why::no_cluster)?;
        self.edit_leftovers(&latest, |_| false, entries).await?;
        self.cluster_queue.wake(infra);
        Ok(())
    }

    pub(super) fn tell_of_leftover(&self, infra: &ProxmoxCluster, entry: &Leftover) {
        let reason = match entry.thing {
            Thing::Vm { .. } | Thing::Seed { .. } => "Orphan",
            Thing::Copy { .. } | Thing::Disk { .. } => Reason::Leftovers.as_str(),
        };
        let (object, note) = (infra.object_ref(&()), entry.explanation());
        self.events.tell(object, Severity::Warning, reason, &note);
    }
}
