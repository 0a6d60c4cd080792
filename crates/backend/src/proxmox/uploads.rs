//! Uploads seeds by the shortest route. After a refusal, it checks before it sends a seed again.

use std::time::Duration;

use bytes::Bytes;
use capve_plan::{ownership::Owned, record::File};
use capve_proxmox::{Error, NodeName, StorageId, Upid};
use tokio::time::timeout;

use super::Connection;

/// How long an upload waits for its turn before its machine says so.
const MAX_WAIT: Duration = Duration::from_secs(20);

impl Connection {
    /// Uploads a seed, or gives `None` if its turn has not come.
    pub async fn upload(&self, file: &Owned<File>, image: Bytes) -> Option<Result<Upid, Error>> {
        let (storage, here) = (file.volume.storage(), NodeName::localhost());
        let is_direct = file.shared && self.has_storage(&here, &storage).await;
        let (host, _turn) = if is_direct {
            (here, None)
        } else {
            let turn = timeout(MAX_WAIT, self.uploader.relay.lock()).await.ok()?;
            (file.host.clone(), Some(turn))
        };
        let place = (host.clone(), storage.clone());
        if self.uploader.refusing.lock().contains(&place) {
            if let Err(error) = self.changes.upload(&host, file, None).await {
                return Some(Err(error));
            }
            self.uploader.refusing.lock().remove(&place);
        }
        let reply = self.changes.upload(&host, file, Some(image)).await;
        if reply.as_ref().is_err_and(|error| error.status().is_some()) {
            self.uploader.refusing.lock().insert(place);
        }
        Some(reply)
    }

    async fn has_storage(&self, host: &NodeName, id: &StorageId) -> bool {
        let info = self.host(host).await;
        info.is_ok_and(|info| (info.storages.iter()).any(|it| it.id == *id && it.is_available))
    }
}
