//! Finds the disks that have no VM.

use std::{collections::BTreeSet, time::Duration};

use capve_plan::{Cause, Reason, teardown::Unfreed};
use capve_proxmox::{NodeName, Storage, TaskFilter, TaskState, Upid, Vmid};
use futures::future::join_all;
use tokio::time::timeout;

use super::Connection;

/// How long a new machine waits for a storage's content.
const MAX_LISTING_TIME: Duration = Duration::from_secs(5);

impl Connection {
    /// The disks that our destroy of a VM has left. They are taken from the task's log, because a
    /// token for one pool can no longer see them on the storage.
    pub(crate) async fn unfreed(
        &self,
        host: &NodeName,
        vmid: Vmid,
        task: Option<Upid>,
    ) -> Result<Unfreed, Cause> {
        let inventory = self.inventory()?;
        if inventory.host(host.as_str()).is_none() {
            return Ok(Unfreed::Unknown);
        }
        inventory.reachable(host)?;
        let failed = |error| {
            Cause::call_failed(
                format_args!("ask whether the disks of VM {vmid} were freed"),
                &error,
            )
        };
        let task = if let Some(task) = task {
            task
        } else {
            let filter = TaskFilter {
                kind: Some("qmdestroy".into()),
                vmid: Some(vmid),
                user: Some(self.client.user().into()),
                ..TaskFilter::default()
            };
            let mut tasks = self.client.tasks(host, &filter).await.map_err(failed)?;
            if tasks.iter().any(|task| task.state.is_running()) {
                let message = format!("waiting for Proxmox to finish destroying VM {vmid}");
                return Err(Cause::new(Reason::Deleting, message));
            }
            tasks.retain(|task| matches!(task.state, TaskState::Ok { .. }));
            match tasks.into_iter().max_by_key(|task| task.upid.start_time()) {
                Some(task) => task.upid,
                None => return Ok(Unfreed::Unknown),
            }
        };
        let disks = self.client.unfreed_disks(&task).await.map_err(failed)?;
        Ok(Unfreed::Only(disks))
    }

    /// The VMIDs that have no guest, but own volumes that this host sees: those of the CSI plugin, or
    /// of another Proxmox cluster on the same storage. `reserved` are those of our own VMs.
    ///
    /// A storage that fails or is slow is left out, since no machine should wait for an unrelated one.
    pub(crate) async fn volume_owners(
        &self,
        host: &NodeName,
        reserved: impl Fn() -> BTreeSet<Vmid>,
    ) -> BTreeSet<Vmid> {
        let (Ok(info), Ok(inventory)) = (self.host(host).await, self.inventory()) else {
            return BTreeSet::new();
        };
        let owners_on = async |storage: &Storage| {
            let read = async {
                let mut ours = reserved();
                let content = self
                    .client
                    .storage_content(host, &storage.id, "images", None);
                let volumes = timeout(MAX_LISTING_TIME, content)
                    .await
                    .ok()
                    .and_then(Result::ok);
                ours.extend(reserved());
                let owners = volumes
                    .into_iter()
                    .flatten()
                    .filter_map(|volume| volume.vmid);
                owners
                    .filter(|vmid| inventory.vm(*vmid).is_none() && !ours.contains(vmid))
                    .collect()
            };
            let place = (
                (!storage.is_shared).then(|| host.clone()),
                storage.id.clone(),
            );
            self.owners.get(place, Box::pin(read)).await
        };
        let mut storages = info.storages.clone();
        storages.retain(|storage| storage.is_available && storage.content.contains("images"));
        let owners = join_all(storages.iter().map(owners_on)).await;
        owners.into_iter().flatten().collect()
    }
}
