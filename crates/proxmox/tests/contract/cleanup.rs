//! Removes what a case has made, which is all that has its name and nothing else.

use capve_proxmox::{
    ConfigUpdate, Error, ErrorKind, NodeName, StorageId, TaskFilter, TaskSource, Vmid,
};

use crate::site::{Site, end_of, eventually};

impl Site {
    pub async fn clean_up(&self) {
        let other_node = self.settings.get::<NodeName>("OTHER_NODE");
        let nodes: Vec<_> = [self.node.clone()].into_iter().chain(other_node).collect();
        for node in &nodes {
            self.wait_for_own_tasks(node).await;
        }
        // The second VM goes first, since it may be a linked clone of the first.
        for &vmid in self.free_ids.iter().rev() {
            for node in &nodes {
                self.remove_vm(node, vmid).await;
            }
        }
        for node in &nodes {
            self.remove_files(node).await;
        }
        if self.settings.allow("ha") {
            self.remove_ha_confinement().await;
        }
        if self.settings.allow("accounts") {
            self.remove_accounts().await;
        }
    }

    /// A clone or a download that is under way does not have the case's name yet.
    async fn wait_for_own_tasks(&self, node: &NodeName) {
        let filter = TaskFilter {
            source: TaskSource::Active,
            user: Some(self.client.user().to_owned()),
            ..TaskFilter::default()
        };
        let making = ["qmclone", "qmcreate", "qmigrate", "imgcopy", "download"];
        for task in self.client.tasks(node, &filter).await.unwrap() {
            if task.upid.user() == self.client.user() && making.contains(&task.upid.kind()) {
                end_of(&self.client, &task.upid).await;
            }
        }
    }

    async fn remove_vm(&self, node: &NodeName, vmid: Vmid) {
        // HA, or Proxmox's own tidying up after a stop, may still be at work on the VM.
        let is_busy = |error: &Error| {
            use ErrorKind::{LockTimeout, Locked, NotFound, Running};
            matches!(error.kind(), LockTimeout | Locked | NotFound | Running)
        };
        let removed = async || match self.try_to_remove_vm(node, vmid).await {
            Err(error) if is_busy(&error) => None,
            outcome => Some(outcome),
        };
        let what = format!("the removal of VM {vmid}");
        eventually(&what, removed).await.expect(&what);
    }

    async fn try_to_remove_vm(&self, node: &NodeName, vmid: Vmid) -> Result<(), Error> {
        let client = &self.client;
        let config = match client.vm_config(node, vmid).await {
            Ok(config) if config.name() == Some(&self.name) => config,
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Forbidden) => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        if self.settings.allow("ha") && client.ha_resource(vmid).await?.is_some() {
            client.delete_ha_resource(vmid).await?;
        }
        if config.is_protected() {
            let mut update = ConfigUpdate::default();
            update.delete("protection");
            client.update_vm_config(node, vmid, &update).await?;
        }
        self.finish(client.stop_vm(node, vmid, false).await).await?;
        self.finish(client.destroy_vm(node, vmid, true).await).await
    }

    async fn remove_files(&self, node: &NodeName) {
        let client = &self.client;
        let local_files = self.settings.get::<StorageId>("LOCAL_FILES");
        for storage in client.storage_settings().await.unwrap() {
            let is_used =
                storage.id == self.iso_storage || local_files.as_ref() == Some(&storage.id);
            if !is_used || !(storage.nodes.is_empty() || storage.nodes.contains(node.as_str())) {
                continue;
            }
            for content in ["iso", "import"] {
                let files = client.storage_content(node, &storage.id, content, None);
                for file in files.await.unwrap() {
                    if file.id.name().contains(&self.name) {
                        self.succeed(client.delete_volume(node, &file.id).await)
                            .await;
                    }
                }
            }
        }
    }

    async fn remove_ha_confinement(&self) {
        let (client, name) = (&self.client, &self.name);
        let style = client.ha_style().await.unwrap();
        if client.ha_confinement(style, name).await.unwrap().is_some() {
            client.delete_ha_confinement(style, name).await.unwrap();
        }
    }

    async fn remove_accounts(&self) {
        let (client, user) = (&self.client, self.user());
        if let Some(found) = client.find_user(&user).await.unwrap() {
            // Proxmox keeps the values of a removed user's tokens on its disk.
            for token in found.tokens.keys() {
                client.delete_token(&user, token).await.unwrap();
            }
            client.delete_user(&user).await.unwrap();
        }
        for pool in client.pools().await.unwrap() {
            if pool.as_str().contains(&self.name) {
                client.delete_pool(&pool).await.unwrap();
            }
        }
        for role in client.roles().await.unwrap().into_keys() {
            if role.contains(&self.name) {
                client.delete_role(&role).await.unwrap();
            }
        }
    }
}
