//! Removes the listed disks that Proxmox failed to free with their VMs.

use std::{collections::BTreeMap, time::Duration};

use capve_backend::{
    ReconcileError,
    proxmox::{Connection, Waiter},
};
use capve_plan::{
    Cause, Reason,
    engine::CallOutcome,
    ownership::Owned,
    record::File,
    teardown::{Leftover, Leftovers, Thing},
};
use capve_proxmox::{ErrorKind, Upid, VolumeId};
use tokio::time::Instant;

use crate::controllers::scope::ClusterScope;

/// This delay is long enough for a deletion whose reply was lost to take effect.
const RETRY: Duration = Duration::from_mins(2);

/// The latest attempt to remove each disk.
#[derive(Default)]
pub(crate) struct Disks(BTreeMap<Leftover, (Attempt, Instant)>);

#[derive(Clone)]
enum Attempt {
    Running(Upid),
    Failed(Cause),
    /// Only the operator can remove the disk.
    Stays,
    Contested,
    Gone,
}

impl Disks {
    /// Tries to remove each disk that is due. Fails while a removal is running or must be retried.
    pub(crate) async fn reconcile(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<(), ReconcileError> {
        let (mut earlier, mut outcome) = (std::mem::take(&mut self.0), Ok(()));
        for entry in Leftovers::of(&scope.infra.metadata)?.0 {
            if !matches!(entry.thing, Thing::Disk { .. }) {
                continue;
            }
            let (latest, at) = match earlier.remove(&entry) {
                Some((latest @ (Attempt::Failed(_) | Attempt::Stays), at))
                    if at.elapsed() < RETRY =>
                {
                    (latest, at)
                }
                last => {
                    let next = attempt(scope, &entry, last.map(|(latest, _)| latest)).await;
                    (next.unwrap_or_else(Attempt::Failed), Instant::now())
                }
            };
            self.0.insert(entry.clone(), (latest.clone(), at));

            let replacement = match latest {
                Attempt::Gone => None,
                Attempt::Contested => {
                    let mut contested = entry.clone();
                    if let Thing::Disk { is_contested, .. } = &mut contested.thing {
                        *is_contested = true;
                    }
                    Some(contested)
                }
                Attempt::Stays => continue,
                Attempt::Failed(cause) => {
                    outcome = Err(cause);
                    continue;
                }
                Attempt::Running(_) => {
                    let message = format!("waiting for Proxmox to remove {entry}");
                    outcome = outcome.and(Err(Cause::new(Reason::Deleting, message)));
                    continue;
                }
            };
            let new = replacement.into_iter().collect();
            scope.edit_leftovers(|it| *it == entry, new).await?;
        }
        Ok(outcome?)
    }

    /// When the next disk is due for another attempt.
    pub(crate) fn next_attempt(&self) -> Option<Duration> {
        let oldest = self.0.values().map(|(_, at)| at).min()?;
        Some(RETRY.saturating_sub(oldest.elapsed()))
    }
}

async fn attempt(
    scope: &ClusterScope<'_>,
    entry: &Leftover,
    last: Option<Attempt>,
) -> Result<Attempt, Cause> {
    let Thing::Disk {
        volume,
        installation,
        is_contested,
    } = &entry.thing
    else {
        return Ok(Attempt::Stays);
    };
    let site = scope.backend.at_site(&scope.infra, entry.site.as_deref());
    let connection = site.connection?;
    let waiter = || Waiter::Cluster(scope.key.clone());
    let what = format!("delete {volume}");
    if let Some(Attempt::Running(task)) = last {
        match connection.tasks.outcome(&task, waiter()) {
            None => return Ok(Attempt::Running(task)),
            Some(CallOutcome::Done) => {}
            Some(
                CallOutcome::Refused(error) | CallOutcome::Failed(error) | CallOutcome::Lost(error),
            ) => return Err(Cause::failed(Reason::TaskFailed, what, &error)),
        }
    }

    if connection.inventory()?.installation != *installation
        || !may_remove(&connection, volume).await?
    {
        return Ok(Attempt::Stays);
    }
    let (Some(file), Some(vmid)) = (find(&connection, entry, volume).await?, volume.owner()) else {
        return Ok(Attempt::Gone);
    };
    if *is_contested {
        return Ok(Attempt::Stays);
    }
    let occupant = connection.occupant(vmid, None).await?;
    let Some(disk) = Owned::unfreed_disk(file, &occupant) else {
        return Ok(Attempt::Contested);
    };
    let task = connection.changes.delete(&disk).await;
    let task = task.map_err(|error| Cause::call_failed(what, &error))?;
    connection.tasks.outcome(&task, waiter());
    Ok(Attempt::Running(task))
}

/// Without `Datastore.Allocate`, Proxmox also omits the disk from the storage's content.
async fn may_remove(connection: &Connection, volume: &VolumeId) -> Result<bool, Cause> {
    let path = format!("/storage/{}", volume.storage());
    connection.may(&path, "Datastore.Allocate").await
}

/// The disk, if it is still there.
async fn find(
    connection: &Connection,
    entry: &Leftover,
    volume: &VolumeId,
) -> Result<Option<File>, Cause> {
    let (inventory, storage) = (connection.inventory()?, volume.storage());
    let mut rows = inventory.resources.storages.iter();
    let shared = rows.find(|row| row.id == storage && row.is_shared && row.is_available);
    let host = shared.map_or(&entry.host, |row| &row.node);
    inventory.reachable(host)?;
    let (client, owner) = (&connection.client, volume.owner());
    let volumes = match client
        .storage_content(host, &storage, "images", owner)
        .await
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(Cause::call_failed(format!("look for {volume}"), &error)),
        Ok(volumes) => volumes,
    };
    Ok(volumes.iter().any(|it| it.id == *volume).then(|| File {
        host: host.clone(),
        volume: volume.clone(),
        shared: shared.is_some(),
    }))
}
