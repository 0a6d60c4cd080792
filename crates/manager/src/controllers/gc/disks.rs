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
pub(crate) struct Disks(BTreeMap<Leftover, (Try, Instant)>);

#[derive(Clone)]
enum Try {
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
            let Thing::Disk {
                volume,
                installation,
                ..
            } = &entry.thing
            else {
                continue;
            };
            let (latest, at) = match earlier.remove(&entry) {
                Some((latest @ (Try::Failed(_) | Try::Stays), at)) if at.elapsed() < RETRY => {
                    (latest, at)
                }
                last => {
                    let next = try_again(scope, &entry, last.map(|(latest, _)| latest)).await;
                    (next.unwrap_or_else(Try::Failed), Instant::now())
                }
            };
            self.0.insert(entry.clone(), (latest.clone(), at));
            let replacement = match latest {
                Try::Gone => None,
                Try::Contested => {
                    let (volume, installation) = (volume.clone(), installation.clone());
                    let thing = Thing::Disk {
                        volume,
                        installation,
                        is_contested: true,
                    };
                    Some(Leftover {
                        thing,
                        ..entry.clone()
                    })
                }
                Try::Stays => continue,
                Try::Failed(cause) => {
                    outcome = Err(cause);
                    continue;
                }
                Try::Running(_) => {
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
    pub(crate) fn next_try(&self) -> Option<Duration> {
        let tries = self.0.values();
        tries
            .map(|(_, at)| RETRY.saturating_sub(at.elapsed()))
            .min()
    }
}

async fn try_again(
    scope: &ClusterScope<'_>,
    entry: &Leftover,
    last: Option<Try>,
) -> Result<Try, Cause> {
    let Thing::Disk {
        volume,
        installation,
        is_contested,
    } = &entry.thing
    else {
        return Ok(Try::Stays);
    };
    let connection = scope
        .backend
        .at_site(&scope.infra, entry.site.as_deref())
        .connection?;
    if let Some(Try::Running(task)) = last {
        match connection
            .tasks
            .outcome(&task, Waiter::Cluster(scope.key.clone()))
        {
            None => return Ok(Try::Running(task)),
            Some(CallOutcome::Done) => {}
            Some(
                CallOutcome::Refused(error) | CallOutcome::Failed(error) | CallOutcome::Lost(error),
            ) => {
                return Err(Cause::failed(
                    Reason::TaskFailed,
                    format_args!("delete {volume}"),
                    &error,
                ));
            }
        }
    }
    if connection.inventory()?.installation != *installation
        || !may_remove(&connection, volume).await?
    {
        return Ok(Try::Stays);
    }
    let (Some(file), Some(vmid)) = (find(&connection, entry, volume).await?, volume.owner()) else {
        return Ok(Try::Gone);
    };
    if *is_contested {
        return Ok(Try::Stays);
    }
    let occupant = connection.occupant(vmid, None).await?;
    let Some(disk) = Owned::unfreed_disk(file, &occupant) else {
        return Ok(Try::Contested);
    };
    let task = connection.changes.delete(&disk).await;
    let task = task.map_err(|error| Cause::call_failed(format_args!("delete {volume}"), &error))?;
    connection
        .tasks
        .outcome(&task, Waiter::Cluster(scope.key.clone()));
    Ok(Try::Running(task))
}

/// Without `Datastore.Allocate`, Proxmox also omits the disk from the storage's content.
async fn may_remove(connection: &Connection, volume: &VolumeId) -> Result<bool, Cause> {
    connection
        .may(
            &format!("/storage/{}", volume.storage()),
            "Datastore.Allocate",
        )
        .await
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
    let volumes = match connection
        .client
        .storage_content(host, &storage, "images", volume.owner())
        .await
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        other => {
            other.map_err(|error| Cause::call_failed(format_args!("look for {volume}"), &error))?
        }
    };
    Ok(volumes.iter().any(|it| it.id == *volume).then(|| File {
        host: host.clone(),
        volume: volume.clone(),
        shared: shared.is_some(),
    }))
}
