//! Removes the listed disks that Proxmox failed to free with their VMs.

use std::{collections::BTreeMap, time::Duration};

use capve_plan::{
    Reason, Why,
    cluster::{Leftover, Leftovers, Thing},
    machine::Outcome,
    provenance::Owned,
    record::File,
};
use capve_proxmox::{ErrorKind, Upid, VolumeId};
use tokio::time::Instant;

use super::Pass;
use crate::controllers::{
    context::Halt,
    proxmox::{Connection, Waiter},
};

/// Long enough for a deletion whose reply was lost to have landed.
const RETRY: Duration = Duration::from_mins(2);

/// The latest try to remove each disk.
#[derive(Default)]
pub(super) struct Disks(BTreeMap<Leftover, (Try, Instant)>);

#[derive(Clone)]
enum Try {
    Running(Upid),
    Failed(Why),
    /// Only a person can remove it.
    Stays,
    Contested,
    Gone,
}

impl Pass<'_> {
    /// Tries each disk that is due. Fails with what it waits for while one may yet go.
    pub(super) async fn remove_disks(&mut self) -> Result<(), Halt> {
        let (mut earlier, mut outcome) = (std::mem::take(&mut self.disks.0), Ok(()));
        for entry in Leftovers::of(&self.infra.metadata)?.0 {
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
                    let next = self.try_again(&entry, last.map(|(latest, _)| latest)).await;
                    (next.unwrap_or_else(Try::Failed), Instant::now())
                }
            };
            self.disks.0.insert(entry.clone(), (latest.clone(), at));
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
                Try::Failed(why) => {
                    outcome = Err(why);
                    continue;
                }
                Try::Running(_) => {
                    let message = format!("waiting for Proxmox to remove {entry}");
                    outcome = outcome.and(Err(Why::new(Reason::Deleting, message)));
                    continue;
                }
            };
            let new = replacement.into_iter().collect();
            self.infra = self
                .context
                .edit_leftovers(&self.infra, |it| *it == entry, new)
                .await?;
        }
        Ok(outcome?)
    }

    /// When the disks that are still listed are due again.
    pub(super) fn next_disk_try(&self) -> Option<Duration> {
        let tries = self.disks.0.values();
        tries
            .map(|(_, at)| RETRY.saturating_sub(at.elapsed()))
            .min()
    }

    async fn try_again(&self, entry: &Leftover, last: Option<Try>) -> Result<Try, Why> {
        let Thing::Disk {
            volume,
            installation,
            is_contested,
        } = &entry.thing
        else {
            return Ok(Try::Stays);
        };
        let connection = self
            .context
            .at_site(&self.infra, entry.site.as_deref())
            .connection?;
        if let Some(Try::Running(task)) = last {
            match connection
                .tasks
                .outcome(&task, Waiter::Cluster(self.key.clone()))
            {
                None => return Ok(Try::Running(task)),
                Some(Outcome::Done) => {}
                Some(Outcome::Refused(error) | Outcome::Failed(error) | Outcome::Lost(error)) => {
                    return Err(Why::failed(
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
        let (Some(file), Some(vmid)) = (find(&connection, entry, volume).await?, volume.owner())
        else {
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
        let task =
            task.map_err(|error| Why::call_failed(format_args!("delete {volume}"), &error))?;
        connection
            .tasks
            .outcome(&task, Waiter::Cluster(self.key.clone()));
        Ok(Try::Running(task))
    }
}

/// Without this privilege, Proxmox also leaves the disk out of the storage's content.
async fn may_remove(connection: &Connection, volume: &VolumeId) -> Result<bool, Why> {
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
) -> Result<Option<File>, Why> {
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
            other.map_err(|error| Why::call_failed(format_args!("look for {volume}"), &error))?
        }
    };
    Ok(volumes.iter().any(|it| it.id == *volume).then(|| File {
        host: host.clone(),
        volume: volume.clone(),
        shared: shared.is_some(),
    }))
}
