//! A run's pool and VMIDs, and the removal of what the run made.
//!
//! The pool is made first and removed last. Its notes hold the run's random id, which is in the
//! name or the mark of all else that the run makes. So a clean-up needs nothing but Proxmox.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail, ensure};
use capve_bed::wait::until;
use capve_proxmox::{
    ConfigUpdate, GuestKind, NodeState, PoolId, PowerState, TaskFilter, VmConfig, VmRow, Vmid,
};

use crate::{admin::Admin, inventory::Inventory, settings::Range};

const NOTES: &str = "capve e2e-proxmox run ";
/// A VM that has just stopped may be locked for a moment, so a failed removal is repeated.
const ATTEMPTS: usize = 3;

pub struct Reservation {
    /// The run's id, as 16 hex digits. It is the cluster's id too.
    pub id: String,
    pub pool: PoolId,
    pub vmids: Range<u32>,
}

impl Reservation {
    /// Fails if the pool or one of the VMIDs is in use. Changes nothing.
    pub async fn plan(
        admin: &Admin,
        before: &Inventory,
        pool: &PoolId,
        vmids: Range<u32>,
    ) -> Result<Self> {
        ensure!(
            Self::find(admin, pool).await?.is_none(),
            "the pool {pool} is that of another run. If that run has ended, \
             `make e2e-proxmox-clean` removes what it left"
        );
        let owners = before.volumes.iter().filter_map(|(_, volume)| volume.vmid);
        let mut used = before.vms.iter().map(|vm| vm.vmid).chain(owners);
        if let Some(vmid) = used.find(|&vmid| vmids.contains(vmid)) {
            bail!("a guest or a volume has the id {vmid}: choose other CAPVE_E2E_VMIDS");
        }
        Ok(Self {
            id: format!("{:016x}", fastrand::u64(1..)),
            pool: pool.clone(),
            vmids,
        })
    }

    /// Creates the pool. If two runs want the same pool, Proxmox refuses the second here.
    pub async fn make(&self, admin: &Admin) -> Result<()> {
        let notes = format!("{NOTES}{} {}", self.id, self.vmids);
        Ok(admin.client.create_pool(&self.pool, &notes).await?)
    }

    /// The run that made this pool, if the pool exists. Fails if no run made it.
    pub async fn find(admin: &Admin, pool: &PoolId) -> Result<Option<Self>> {
        let Some(notes) = admin.client.pool_comments().await?.remove(pool) else {
            return Ok(None);
        };
        let parse = || {
            let (id, vmids) = notes.trim().strip_prefix(NOTES)?.split_once(' ')?;
            let is_id = id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
            is_id.then_some(Self {
                id: id.into(),
                pool: pool.clone(),
                vmids: vmids.parse().ok()?,
            })
        };
        parse().map(Some).with_context(|| {
            format!("the pool {pool} exists, and no run made it: choose another CAPVE_E2E_POOL")
        })
    }

    /// The user that `capve setup` makes for the manager.
    pub fn user(&self) -> String {
        format!("capve-e2e-{}@pve", self.id)
    }

    /// Removes all that the run made, and returns how much of that was the manager's to remove.
    pub async fn release(&self, admin: &Admin) -> Result<String> {
        let client = &admin.client;
        // Without its user, a manager that still runs can begin nothing more.
        if let Some(user) = client.find_user(&self.user()).await? {
            // Proxmox keeps the values of a removed user's tokens on its disk.
            for token in user.tokens.keys() {
                client.delete_token(&self.user(), token).await?;
            }
            client.delete_user(&self.user()).await?;
        }
        let vmids = until("the manager's tasks to end", || self.worked_on(admin)).await?;
        let mut removed = Vec::new();
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            outcome = self.remove_leftovers(admin, &vmids, &mut removed).await;
            if outcome.is_ok() {
                break;
            }
        }
        for role in client.roles().await?.into_keys() {
            if role.contains(&self.id) {
                client.delete_role(&role).await?;
            }
        }
        outcome?;
        client.delete_pool(&self.pool).await?;
        removed.push("the user, its roles and the pool".into());
        Ok(format!("removed {}", removed.join(", ")))
    }

    /// The VMIDs of the range that the manager's tasks worked on. Fails while one of them runs.
    async fn worked_on(&self, admin: &Admin) -> Result<BTreeSet<Vmid>> {
        let filter = TaskFilter {
            user: Some(self.user()),
            limit: Some(1000),
            ..TaskFilter::default()
        };
        let mut vmids = BTreeSet::new();
        let hosts = admin.client.cluster_resources().await?.nodes;
        for host in hosts.iter().filter(|it| it.state == NodeState::Online) {
            for task in admin.client.tasks(&host.name, &filter).await? {
                ensure!(!task.state.is_running(), "{} runs", task.upid.kind());
                vmids.extend(task.upid.vmid().filter(|&it| self.vmids.contains(it)));
            }
        }
        Ok(vmids)
    }

    async fn remove_leftovers(
        &self,
        admin: &Admin,
        worked_on: &BTreeSet<Vmid>,
        removed: &mut Vec<String>,
    ) -> Result<()> {
        let client = &admin.client;
        let mut owners = worked_on.clone();
        let mut failures = Vec::new();
        let mut vms = client.cluster_resources().await?.vms;
        vms.retain(|vm| vm.kind == GuestKind::Vm && self.vmids.contains(vm.vmid));
        for vm in vms {
            let config = client.vm_config(&vm.node, vm.vmid).await?;
            // A copy has the original's mark, which names another VMID.
            let mark = [format!("cluster={}", self.id), format!("vmid={}", vm.vmid)];
            let is_said = |it: &String| config.description().split_whitespace().any(|w| w == it);
            if mark.iter().all(is_said) {
                owners.insert(vm.vmid);
                match remove_vm(admin, &vm, &config).await {
                    Ok(()) => removed.push(format!("VM {}", vm.vmid)),
                    Err(error) => failures.push(format!("VM {}: {error:#}", vm.vmid)),
                }
            }
        }
        let now = Inventory::read(admin).await?;
        owners.retain(|&vmid| now.vms.iter().all(|vm| vm.vmid != vmid));
        for (host, volume) in now.volumes {
            let is_file = volume.id.name().contains(&format!("/capve-{}-", self.id));
            if is_file || volume.vmid.is_some_and(|vmid| owners.contains(&vmid)) {
                let task = client.delete_volume(&host, &volume.id).await?;
                admin.finish(task).await?;
                removed.push(volume.id.to_string());
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}

async fn remove_vm(admin: &Admin, vm: &VmRow, config: &VmConfig) -> Result<()> {
    let (client, host, vmid) = (&admin.client, &vm.node, vm.vmid);
    if client.ha_resource(vmid).await?.is_some() {
        client.delete_ha_resource(vmid).await?;
    }
    if let Some(uuid) = config.smbios_uuid() {
        let style = client.ha_style().await?;
        let name = format!("capve-{uuid}");
        if client.ha_confinement(style, &name).await?.is_some() {
            client.delete_ha_confinement(style, &name).await?;
        }
    }
    // A clone has its template's protection until the manager configures it.
    if config.is_protected() {
        let mut update = ConfigUpdate::of(config);
        update.delete("protection");
        client.update_vm_config(host, vmid, &update).await?;
    }
    if client.vm_status(host, vmid).await?.power != PowerState::Stopped {
        admin
            .finish(client.stop_vm(host, vmid, false).await?)
            .await?;
    }
    admin
        .finish(client.destroy_vm(host, vmid, true).await?)
        .await
}
