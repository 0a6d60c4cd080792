//! Every call that changes Proxmox. All other code has only a [`Reader`], so a change without its
//! [proof](capve_plan::ownership) does not compile.

use std::collections::BTreeMap;

use bytes::Bytes;
use capve_plan::{
    identity::{Change, IdentityPlan, Minted, OwnedChange, Owner},
    machine::{HaChange, VmChange},
    ownership::{Disposable, HaName, Owned, OwnedVm},
    record::{CloneCall, File},
};
use capve_proxmox::{
    Client, CloneRequest, DownloadRequest, Error, HaStyle, NodeName, PoolId, Reader, Upid, Vmid,
};
use secrecy::ExposeSecret;

const HA_COMMENT: &str = "Managed by capve";

/// The half of a client that can change Proxmox.
pub struct Changes(Client);

impl Changes {
    /// Splits a client into the half that reads and the half that changes.
    pub(super) fn split(client: Client) -> (Reader, Self) {
        (Reader::clone(&client), Self(client))
    }

    /// Clones a template. This needs no proof, because Proxmox refuses a VMID that is taken.
    pub async fn clone_vm(&self, call: &CloneCall, request: &CloneRequest) -> Result<Upid, Error> {
        self.0.clone_vm(&call.host, call.template, request).await
    }

    /// Creates a VM. This needs no proof, because Proxmox refuses a VMID that is taken.
    pub async fn create_vm(
        &self,
        (host, vmid): (&NodeName, Vmid),
        pool: Option<&PoolId>,
        config: &BTreeMap<String, String>,
    ) -> Result<Upid, Error> {
        self.0.create_vm(host, vmid, pool, config).await
    }

    /// Downloads an image. This needs no proof, because Proxmox never overwrites a file with it.
    pub async fn download(
        &self,
        host: &NodeName,
        request: &DownloadRequest,
    ) -> Result<Upid, Error> {
        self.0.download_image(host, request).await
    }

    /// Changes a VM, and gives the task if the change has one.
    pub async fn change_vm(&self, vm: &OwnedVm, change: &VmChange) -> Result<Option<Upid>, Error> {
        let (client, host, vmid) = (&self.0, vm.host(), vm.vmid());
        Ok(match change {
            VmChange::Configure(update) => {
                client.update_vm_config(host, vmid, update).await?;
                None
            }
            VmChange::Resize(disk, bytes) => {
                let (slot, digest) = (disk.as_str(), vm.config().digest());
                client.resize_disk(host, vmid, slot, *bytes, digest).await?
            }
            VmChange::Migrate(to, storage) => {
                Some(client.migrate_vm(host, vmid, to, storage.as_ref()).await?)
            }
            VmChange::Ha(change) => self.change_ha(vmid, change).await.map(|()| None)?,
            VmChange::Start => Some(client.start_vm(host, vmid).await?),
            VmChange::Shutdown(time) => Some(client.shutdown_vm(host, vmid, *time, true).await?),
            VmChange::Stop { overrule } => Some(client.stop_vm(host, vmid, *overrule).await?),
        })
    }

    async fn change_ha(&self, vmid: Vmid, change: &HaChange) -> Result<(), Error> {
        let client = &self.0;
        match change {
            HaChange::Register(group) => {
                client
                    .add_ha_resource(vmid, group.as_deref(), HA_COMMENT)
                    .await
            }
            HaChange::Regroup(group) => client.set_ha_group(vmid, group.as_deref()).await,
            HaChange::Confine(style, name, hosts) => {
                client.add_ha_confinement(*style, name, vmid, hosts).await
            }
            HaChange::Reconfine(style, name, hosts) => {
                client.set_ha_confinement(*style, name, hosts).await
            }
            HaChange::Unregister => client.delete_ha_resource(vmid).await,
        }
    }

    /// Deletes an HA group or rule.
    pub async fn remove_confinement(
        &self,
        style: HaStyle,
        name: &Owned<HaName>,
    ) -> Result<(), Error> {
        self.0.delete_ha_confinement(style, name.as_str()).await
    }

    /// Turns a VM into a template.
    pub async fn make_template(&self, vm: &OwnedVm) -> Result<Option<Upid>, Error> {
        self.0.make_template(vm.host(), vm.vmid()).await
    }

    /// Destroys a VM with its disks.
    pub async fn destroy(&self, disposable: &Disposable) -> Result<Upid, Error> {
        let vm = disposable.vm();
        self.0.destroy_vm(vm.host(), vm.vmid(), true).await
    }

    /// Stores a seed through `host`. Without an image, it only checks that Proxmox would allow
    /// that.
    pub(super) async fn upload(
        &self,
        host: &NodeName,
        seed: &Owned<File>,
        image: Option<Bytes>,
    ) -> Result<Upid, Error> {
        let (storage, name) = (
            seed.volume.storage(),
            seed.volume.iso_file_name().unwrap_or_default(),
        );
        match image {
            Some(image) => self.0.upload_iso(host, &storage, name, image).await,
            None => self.0.probe_upload(host, &storage, name).await,
        }
    }

    /// Deletes a file or a disk.
    pub async fn delete(&self, file: &Owned<File>) -> Result<Upid, Error> {
        self.0.delete_volume(&file.host, &file.volume).await
    }

    /// Changes an identity's pool, user, roles, grants or tokens.
    pub async fn change_identity(&self, owner: &Owner, step: &OwnedChange) -> Result<(), Error> {
        let (client, user, mark) = (&self.0, owner.user(), owner.mark());
        match &**step {
            Change::CreatePool(pool) => client.create_pool(pool, &mark).await,
            Change::CreateUser => client.create_user(&user, &mark).await,
            Change::CreateRole(role, privileges) => client.create_role(role, privileges).await,
            Change::SetRole(role, privileges) => client.set_role(role, privileges).await,
            Change::Grant(entry, _) => client.grant(entry).await,
            Change::Revoke(entry) => client.revoke(entry).await,
            Change::ExpireToken(name, time) => client.expire_token(&user, name, *time).await,
            Change::DeleteToken(name) => client.delete_token(&user, name).await,
            Change::DeleteRole(role) => client.delete_role(role).await,
            Change::DeleteUser => client.delete_user(&user).await,
            Change::DeletePool(pool) => client.delete_pool(pool).await,
        }
    }

    /// Makes the token that the plan calls for, if any.
    pub async fn mint(
        &self,
        owner: &Owner,
        plan: &IdentityPlan,
        region: &str,
    ) -> Result<Option<Minted>, Error> {
        let Some(name) = plan.mint.clone() else {
            return Ok(None);
        };
        let (user, mark) = (owner.user(), owner.token_mark(region));
        let value = self.0.create_token(&user, &name, &mark).await?;
        let value = value.expose_secret().into();
        Ok(Some(Minted { name, value }))
    }
}
