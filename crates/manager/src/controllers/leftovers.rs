//! Writes a ProxmoxCluster's list of leftovers, and publishes an event for each new entry.

use std::sync::Arc;

use capve_api::v1alpha2::ProxmoxCluster;
use capve_backend::ReconcileError;
use capve_plan::{
    Reason, annotation,
    teardown::{Leftover, Leftovers, Thing},
};
use capve_runtime::Edit;

use super::context::Writer;

/// Replaces the entries that are `outdated` with `new`, and returns the written cluster.
pub(super) async fn edit(
    writer: Writer<'_>,
    infra: &Arc<ProxmoxCluster>,
    outdated: impl Fn(&Leftover) -> bool,
    new: Vec<Leftover>,
) -> Result<Arc<ProxmoxCluster>, ReconcileError> {
    let before = Leftovers::of(&infra.metadata)?;
    let mut after = before.clone();
    after.0.retain(|entry| !outdated(entry));
    new.into_iter().try_for_each(|entry| after.add(entry))?;
    let text = after.to_annotation();
    let edit = Edit::of(&infra.metadata).annotation(annotation::LEFTOVERS, text.as_deref());
    let infra = writer.edit(infra, edit).await?;
    let is_new = |entry: &&Leftover| before.0.iter().all(|old| old.thing != entry.thing);
    for entry in after.0.iter().filter(is_new) {
        publish(writer, &infra, entry);
    }
    Ok(infra)
}

pub(super) fn publish(writer: Writer<'_>, infra: &ProxmoxCluster, entry: &Leftover) {
    let reason = match entry.thing {
        Thing::Vm { .. } | Thing::Seed { .. } => "Orphan",
        Thing::Copy { .. } | Thing::Disk { .. } => Reason::Leftovers.as_str(),
    };
    writer.publish_warning(infra, reason, &entry.explanation());
}
