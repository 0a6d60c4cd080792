//! Answers the queries that need only Proxmox.

use ProxmoxQuery as Q;
use capve_plan::{
    Cause,
    engine::{Observation, ProxmoxQuery, TypedQuery},
    guest::GuestReport,
    ownership::OwnedVm,
};
use capve_proxmox::{Error, ErrorKind, Reader};

use crate::proxmox::{Connection, reads};

impl Connection {
    /// Answers one query.
    pub async fn observe(&self, query: ProxmoxQuery) -> Result<Observation, Cause> {
        let client = &self.client;
        let failed = |what: String| move |error: Error| Cause::call_failed(what, &error);
        Ok(match query {
            Q::Occupant(it) => it.answered(self.occupant(it.vmid, it.likely_host.as_ref()).await?),
            Q::Power(it) => it.answered(self.power(&it.host, it.vmid).await?),
            Q::RunningConfig(it) => {
                let config = client.current_vm_config(&it.host, it.vmid).await;
                let what = format!("read VM {} on {}", it.vmid, it.host);
                it.answered(config.map_err(failed(what))?)
            }
            Q::Ha(it) => {
                let entries = reads::ha_entries(client, it.vmid, &it.name).await;
                it.answered(entries.map_err(failed("read the VM's HA entries".into()))?)
            }
            Q::Template(it) => it.answered(self.template(&it.host, it.vmid, it.snapshots).await),
            Q::Host(it) => it.answered(self.host(&it.host).await),
            Q::Capabilities(it) => it.answered(self.capabilities(&it.host, &it.wanted).await),
            Q::BridgesInUse(it) => it.answered(self.bridges_in_use().await?),
            Q::Mappings(it) => {
                let mappings = self.mappings().await;
                it.answered(mappings.map_err(failed("list the PCI mappings".into()))?)
            }
            Q::Privileges(it) => {
                let held = self.privileges(&it.path).await;
                let what = format!("ask for the privileges on {}", it.path);
                it.answered(held.map_err(failed(what))?)
            }
            Q::HomePool(it) => it.answered(self.home_pool().await?),
            Q::Volume(it) => it.answered(reads::has_volume(client, &it.host, &it.volume).await?),
            Q::Unfreed(it) => it.answered(self.unfreed(&it.host, it.vmid, it.task.clone()).await?),
            Q::Copies(it) => it.answered(self.copies(&it.name, &it.record).await?),
            Q::CloneRunning(it) => it.answered(self.is_clone_running(&it.call, it.until).await),
            Q::UploadRunning(it) => it.answered(self.is_upload_running(it.until).await?),
            Q::TaskRunning(it) => {
                it.answered(self.is_task_running(&it.host, it.kinds, it.until).await?)
            }
            Q::Interfaces(it) => {
                let read = client.agent_interfaces(it.vm.host(), it.vm.vmid()).await;
                it.answered(read.map_err(|error| silence(&error)))
            }
            Q::Guest(it) => it.answered(guest_report(client, &it.vm).await),
        })
    }
}

async fn guest_report(client: &Reader, vm: &OwnedVm) -> GuestReport {
    match client
        .agent_read_file(vm.host(), vm.vmid(), GuestReport::PATH)
        .await
    {
        Ok(file) => GuestReport::parse(&file.content),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            GuestReport::Silent("it has no status of cloud-init".into())
        }
        Err(error) => GuestReport::Silent(silence(&error)),
    }
}

fn silence(error: &Error) -> String {
    match error.missing_privilege() {
        Some(missing) => format!("the credentials lack {}", missing.privilege),
        None => "its agent does not answer".into(),
    }
}
