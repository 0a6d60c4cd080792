//! Virtual machines. A call goes to the node that holds the VM.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Client, ConfigUpdate, Error, NodeName, PoolId, PowerState, Reader, StorageId, Upid, VmConfig,
    Vmid, client::Call, wire::Object,
};

/// A VM's state as its node sees it now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmStatus {
    /// Whether the VM runs.
    pub power: PowerState,
    /// QEMU's own state, such as `running`, `paused` or `io-error`.
    pub qemu_state: Option<String>,
    /// The lock on the VM, such as `backup`.
    pub lock: Option<String>,
    /// How long the VM has been running.
    pub uptime: Duration,
    /// Whether HA manages the VM. If so, start, stop and shutdown only send HA a request.
    pub is_ha_managed: bool,
}

/// A snapshot of a VM.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The snapshot's name.
    pub name: String,
    /// When the snapshot was taken, in Unix seconds.
    pub time: Option<i64>,
}

/// The parameters of a clone. All other settings are copied from the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloneRequest {
    /// The new VM's id.
    pub new_id: Vmid,
    /// The VM's name.
    pub name: Option<String>,
    /// The VM's notes.
    pub description: Option<String>,
    /// The pool that the VM joins in the task's last step.
    pub pool: Option<PoolId>,
    /// Whether to copy the disks. By default a template is linked and a VM is copied.
    pub full: Option<bool>,
    /// Where a full clone's disks go.
    pub storage: Option<StorageId>,
    /// A full clone's disk format: `raw`, `qcow2` or `vmdk`.
    pub format: Option<String>,
    /// The node for the new VM. Any node but the source's needs shared storage.
    pub target: Option<NodeName>,
    /// The snapshot to clone.
    pub snapshot: Option<String>,
}

impl CloneRequest {
    /// A clone with Proxmox's defaults.
    pub fn new(new_id: Vmid) -> Self {
        Self {
            new_id,
            name: None,
            description: None,
            pool: None,
            full: None,
            storage: None,
            format: None,
            target: None,
            snapshot: None,
        }
    }
}

impl Reader {
    /// A VM's configuration, with pending changes shown as if applied. Works while it is locked.
    pub async fn vm_config(&self, node: &NodeName, vmid: Vmid) -> Result<VmConfig, Error> {
        let call = Call::get("/nodes/{node}/qemu/{vmid}/config", &[node, &vmid]);
        self.read_config(call).await
    }

    /// A VM's configuration without the changes that wait for its next start.
    pub async fn current_vm_config(&self, node: &NodeName, vmid: Vmid) -> Result<VmConfig, Error> {
        let call = Call::get("/nodes/{node}/qemu/{vmid}/config", &[node, &vmid]);
        self.read_config(call.flag("current", true)).await
    }

    async fn read_config(&self, call: Call) -> Result<VmConfig, Error> {
        let config: VmConfig = self.call(call).await?.data::<Object>()?.strings().collect();
        // Without this check, any JSON object would be read as a VM that has no settings.
        match config.digest() {
            Some(_) => Ok(config),
            None => Err(Error::bad_reply("the configuration has no digest")),
        }
    }

    /// A VM's live state. Costs one of the node's three workers, unlike the inventory.
    pub async fn vm_status(&self, node: &NodeName, vmid: Vmid) -> Result<VmStatus, Error> {
        #[derive(serde::Deserialize)]
        struct Nested<'a> {
            #[serde(borrow, default)]
            ha: Option<Object<'a>>,
        }

        let call = Call::get("/nodes/{node}/qemu/{vmid}/status/current", &[node, &vmid]);
        let reply = self.call(call).await?;
        let vm: Object = reply.data()?;
        let ha = reply.data::<Nested>()?.ha;
        Ok(VmStatus {
            power: PowerState::from_status(vm.get("status").text()),
            qemu_state: vm.get("qmpstatus").string(),
            lock: vm.get("lock").string(),
            uptime: Duration::from_secs(vm.get("uptime").number().unwrap_or(0)),
            is_ha_managed: ha.is_some_and(|ha| ha.get("managed").flag()),
        })
    }

    /// A VM's snapshots, sorted by name.
    pub async fn snapshots(&self, node: &NodeName, vmid: Vmid) -> Result<Vec<Snapshot>, Error> {
        let call = Call::get("/nodes/{node}/qemu/{vmid}/snapshot", &[node, &vmid]);
        let snapshot = |row: Object| {
            Some(Snapshot {
                // The row `current` stands for the VM itself.
                name: row.get("name").string().filter(|name| name != "current")?,
                time: row.get("snaptime").number(),
            })
        };
        let mut snapshots: Vec<_> = self
            .call(call)
            .await?
            .rows()?
            .filter_map(snapshot)
            .collect();
        snapshots.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(snapshots)
    }
}

impl Client {
    /// Changes a VM's configuration. An empty update makes no call.
    ///
    /// Proxmox writes the keys one by one, so a failed update may have applied some of them.
    pub async fn update_vm_config(
        &self,
        node: &NodeName,
        vmid: Vmid,
        update: &ConfigUpdate,
    ) -> Result<(), Error> {
        if update.is_empty() {
            return Ok(());
        }
        let delete: Vec<_> = update.delete.iter().map(String::as_str).collect();
        let mut call = Call::put("/nodes/{node}/qemu/{vmid}/config", &[node, &vmid])
            .optional("digest", update.digest.as_ref())
            .optional("delete", (!delete.is_empty()).then(|| delete.join(",")));
        for (key, value) in &update.set {
            call = call.param(key, value);
        }
        self.call(call).await?.done()
    }

    /// Makes a VM with this configuration. The id is taken when this returns; the task makes the
    /// disks, then writes the configuration, then joins the pool.
    pub async fn create_vm(
        &self,
        node: &NodeName,
        vmid: Vmid,
        pool: Option<&PoolId>,
        config: &BTreeMap<String, String>,
    ) -> Result<Upid, Error> {
        let mut call = Call::post("/nodes/{node}/qemu", &[node])
            .param("vmid", vmid)
            .optional("pool", pool);
        for (key, value) in config {
            call = call.param(key, value);
        }
        self.call(call).await?.task()
    }

    /// Turns a stopped VM into a template. Its configuration says `template` before the task has
    /// converted the disks.
    pub async fn make_template(&self, node: &NodeName, vmid: Vmid) -> Result<Option<Upid>, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/template", &[node, &vmid]);
        self.call(call).await?.optional_task()
    }

    /// Moves a stopped VM and its local disks to another node, there into `storage` if one is
    /// given. A failed task says only `migration aborted`; the cause is in its log.
    pub async fn migrate_vm(
        &self,
        node: &NodeName,
        vmid: Vmid,
        target: &NodeName,
        storage: Option<&StorageId>,
    ) -> Result<Upid, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/migrate", &[node, &vmid])
            .param("target", target)
            .optional("targetstorage", storage);
        self.call(call).await?.task()
    }

    /// Clones `source`, which is on `node`. The new id is not yet taken when this returns.
    pub async fn clone_vm(
        &self,
        node: &NodeName,
        source: Vmid,
        request: &CloneRequest,
    ) -> Result<Upid, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/clone", &[node, &source])
            .param("newid", request.new_id)
            .optional("name", request.name.as_ref())
            .optional("description", request.description.as_ref())
            .optional("pool", request.pool.as_ref())
            .optional("full", request.full.map(u8::from))
            .optional("storage", request.storage.as_ref())
            .optional("format", request.format.as_ref())
            .optional("target", request.target.as_ref())
            .optional("snapname", request.snapshot.as_ref());
        self.call(call).await?.task()
    }

    /// Grows the disk at a key such as `scsi0` to `size_bytes`; repeating that is harmless. Early
    /// releases of Proxmox VE 8 finish before they answer, and give no task.
    pub async fn resize_disk(
        &self,
        node: &NodeName,
        vmid: Vmid,
        disk: &str,
        size_bytes: u64,
        digest: Option<&str>,
    ) -> Result<Option<Upid>, Error> {
        let call = Call::put("/nodes/{node}/qemu/{vmid}/resize", &[node, &vmid])
            .param("disk", disk)
            .param("size", size_bytes)
            .optional("digest", digest);
        self.call(call).await?.optional_task()
    }

    /// Starts a VM. If the VM is missing, locked or already running, only the task reports it.
    pub async fn start_vm(&self, node: &NodeName, vmid: Vmid) -> Result<Upid, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/status/start", &[node, &vmid]);
        self.call(call).await?.task()
    }

    /// Asks the guest to power off. After `timeout` the task fails, or with `force_stop` ends the
    /// VM's process.
    pub async fn shutdown_vm(
        &self,
        node: &NodeName,
        vmid: Vmid,
        timeout: Duration,
        force_stop: bool,
    ) -> Result<Upid, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/status/shutdown", &[node, &vmid])
            .param("timeout", timeout.as_secs())
            .flag("forceStop", force_stop);
        self.call(call).await?.task()
    }

    /// Ends a VM's process at once. A shutdown under way makes that fail, unless
    /// `overrule_shutdown` is set, which needs qemu-server 8.1.2 and is refused for an HA resource.
    pub async fn stop_vm(
        &self,
        node: &NodeName,
        vmid: Vmid,
        overrule_shutdown: bool,
    ) -> Result<Upid, Error> {
        let call = Call::post("/nodes/{node}/qemu/{vmid}/status/stop", &[node, &vmid])
            .flag("overrule-shutdown", overrule_shutdown);
        self.call(call).await?.task()
    }

    /// Destroys a stopped VM and those of its attached volumes that have its VMID in their names.
    /// `purge` also removes the VM from HA, backup jobs and replication.
    pub async fn destroy_vm(
        &self,
        node: &NodeName,
        vmid: Vmid,
        purge: bool,
    ) -> Result<Upid, Error> {
        let call = Call::delete("/nodes/{node}/qemu/{vmid}", &[node, &vmid]).flag("purge", purge);
        self.call(call).await?.task()
    }
}
