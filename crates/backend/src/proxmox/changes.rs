//! Every call that changes Proxmox. The rest of the manager has only a [`Reader`], so a change
//! without the [proof](capve_plan::provenance) that it takes here does not compile.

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

pub struct Changes(Client);

impl Changes {
    /// The two halves of a client.
    pub(super) fn split(client: Client) -> (Reader, Self) {
        (Reader::clone(&client), Self(client))
    }

    /// Needs no proof, since Proxmox refuses a VMID that is taken.
    pub async fn clone_vm(&self, call: &CloneCall, request: &CloneRequest) -> Result<Upid, Error> {
        self.0.clone_vm(&call.host, call.template, request).await
    }

    /// Needs no proof, for the same reason.
    pub async fn create_vm(
        &self,
        (host, vmid): (&NodeName, Vmid),
        pool: Option<&PoolId>,
        config: &BTreeMap<String, String>,
    ) -> Result<Upid, Error> {
        self.0.create_vm(host, vmid, pool, config).await
    }

    /// Needs no proof, since Proxmox only checks a file that is there already.
    pub async fn download(
        &self,
        host: &NodeName,
        request: &DownloadRequest,
    ) -> Result<Upid, Error> {
        self.0.download_image(host, request).await
    }

    /// Gives the change's task, if it has one.
    pub async fn change_vm(&self, vm: &OwnedVm, change: &VmChange) -> Result<Option<Upid>, Error> {
        let (client, host, vmid) = (&self.0, vm.host(), vm.vmid());
        match change {
            VmChange::Configure(update) => client
                .update_vm_config(host, vmid, update)
                .await
                .map(|()| None),
            VmChange::Resize(disk, bytes) => {
                let digest = vm.config().digest();
                client
                    .resize_disk(host, vmid, disk.as_str(), *bytes, digest)
                    .await
            }
            VmChange::Migrate(target, storage) => client
                .migrate_vm(host, vmid, target, storage.as_ref())
                .await
                .map(Some),
            VmChange::Ha(change) => self.change_ha(vmid, change).await.map(|()| None),
            VmChange::Start => client.start_vm(host, vmid).await.map(Some),
            VmChange::Shutdown(timeout) => client
                .shutdown_vm(host, vmid, *timeout, true)
                .await
                .map(Some),
            VmChange::Stop { overrule } => client.stop_vm(host, vmid, *overrule).await.map(Some),
        }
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

    pub async fn remove_confinement(
        &self,
        style: HaStyle,
        name: &Owned<HaName>,
    ) -> Result<(), Error> {
        self.0.delete_ha_confinement(style, name.as_str()).await
    }

    pub async fn make_template(&self, vm: &OwnedVm) -> Result<Option<Upid>, Error> {
        self.0.make_template(vm.host(), vm.vmid()).await
    }

    pub async fn destroy(&self, disposable: &Disposable) -> Result<Upid, Error> {
        let vm = disposable.vm();
        self.0.destroy_vm(vm.host(), vm.vmid(), true).await
    }

    /// Stores a seed by way of `host`. Without an image, it only finds out whether that would be refused.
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

    pub async fn delete(&self, file: &Owned<File>) -> Result<Upid, Error> {
        self.0.delete_volume(&file.host, &file.volume).await
    }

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
