//! A bare client. It makes only the unavoidable calls, reaches its simulator without a socket, and
//! is told of each task's end at once.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use capve_proxmox::{
    Client, CloneRequest, ConfigUpdate, Credentials, Drive, NodeName, Options, Transport,
    TransportError, Upid, Vmid, VolumeId,
};
use capve_sim::{
    Simulator,
    config::{ADMIN_SECRET, ADMIN_TOKEN, ISO_STORAGE, TEMPLATE_VMID},
};
use futures::future::{BoxFuture, try_join_all};
use tokio::{sync::Semaphore, time::Instant};

use crate::{cluster::DISK_GIB, site::Layout};

const FIRST_VMID: u32 = 10_000;

pub struct Floor {
    pub sim: Simulator,
    client: Client,
    hosts: Vec<NodeName>,
    clone_slots: Semaphore,
}

impl Floor {
    pub fn new(layout: Layout, most_clones: u32) -> Result<Self> {
        let (sim, hosts) = (Simulator::new(layout.config())?, layout.host_names());
        let hosts = hosts.iter().map(|name| name.parse());
        Ok(Self {
            client: admin(&sim)?,
            hosts: hosts.collect::<Result<_, _>>()?,
            clone_slots: Semaphore::new(most_clones.try_into()?),
            sim,
        })
    }

    /// Makes and starts these machines, and returns how long that took.
    pub async fn create(&self, machines: impl Iterator<Item = u32>) -> Result<Duration> {
        let began = Instant::now();
        try_join_all(machines.map(|number| self.create_one(number))).await?;
        Ok(began.elapsed())
    }

    /// Shuts down and destroys these machines, and returns how long that took.
    pub async fn delete(&self, machines: impl Iterator<Item = u32>) -> Result<Duration> {
        let began = Instant::now();
        try_join_all(machines.map(|number| self.delete_one(number))).await?;
        Ok(began.elapsed())
    }

    pub async fn create_one(&self, number: u32) -> Result<()> {
        let (client, (host, vmid)) = (&self.client, self.seat(number)?);
        let (storage, name) = (ISO_STORAGE.parse()?, format!("seed-{vmid}.iso"));
        let request = CloneRequest {
            full: Some(true),
            target: Some(host.clone()),
            ..CloneRequest::new(vmid)
        };
        let template = Vmid::new(TEMPLATE_VMID).context("the template has no valid VMID")?;

        let slot = self.clone_slots.acquire().await?;
        let clone = client.clone_vm(&self.hosts[0], template, &request).await?;
        let seed = Bytes::from_static(b"no guest reads this");
        // The storage is shared, and an upload by way of another host takes an SSH call.
        let upload = (client.upload_iso(&self.hosts[0], &storage, &name, seed)).await?;
        self.end_of(&clone).await?;
        drop(slot);
        self.end_of(&upload).await?;

        let mut update = ConfigUpdate::default();
        update.set("ide0", Drive::cdrom(&VolumeId::iso(&storage, &name)?)?);
        client.update_vm_config(host, vmid, &update).await?;
        let resize = client.resize_disk(host, vmid, "scsi0", DISK_GIB << 30, None);
        if let Some(resize) = resize.await? {
            self.end_of(&resize).await?;
        }
        self.end_of(&client.start_vm(host, vmid).await?).await
    }

    async fn delete_one(&self, number: u32) -> Result<()> {
        let (client, (host, vmid)) = (&self.client, self.seat(number)?);
        let shutdown = client.shutdown_vm(host, vmid, Duration::from_mins(1), true);
        self.end_of(&shutdown.await?).await?;
        self.end_of(&client.destroy_vm(host, vmid, true).await?)
            .await
    }

    fn seat(&self, number: u32) -> Result<(&NodeName, Vmid)> {
        let host = &self.hosts[usize::try_from(number)? % self.hosts.len()];
        Ok((host, i64::from(FIRST_VMID + number).try_into()?))
    }

    async fn end_of(&self, task: &Upid) -> Result<()> {
        let status = self.sim.task_end(task.as_str()).await.unwrap_or_default();
        ensure!(
            status == "OK",
            "the floor's {} ended: {status}",
            task.kind()
        );
        Ok(())
    }
}

/// An administrator's client with no limit of its own.
pub fn admin(sim: &Simulator) -> Result<Client> {
    let options = Options {
        max_in_flight: NonZeroUsize::MIN.saturating_add(u16::MAX.into()),
        ..Options::default()
    };
    let credentials = Credentials::token(ADMIN_TOKEN, ADMIN_SECRET)?;
    let transport = Arc::new(InProcess(sim.clone()));
    Ok(Client::new(transport, credentials, options))
}

struct InProcess(Simulator);

impl Transport for InProcess {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'_, Result<http::Response<Bytes>, TransportError>> {
        Box::pin(async { Ok(self.0.handle(request).await) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::{Calls, Tasks};

    const LAYOUT: Layout = Layout { hosts: 5, seed: 1 };

    #[tokio::test(start_paused = true)]
    async fn the_floor_keeps_to_its_cap_and_makes_five_calls_a_machine() -> Result<()> {
        let floor = Floor::new(LAYOUT, 20)?;
        floor.create(0..100).await?;
        assert_eq!(floor.sim.vms().iter().filter(|vm| vm.running).count(), 100);
        assert_eq!(Tasks::of(&floor.sim).most_clones_at_once(), 20);
        assert_eq!(Calls::of(&floor.sim, ADMIN_TOKEN).total(), 500);
        floor.delete(0..100).await?;
        assert_eq!(floor.sim.vms().len(), 1, "only the template is left");
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn the_nth_machine_takes_equally_long_whatever_else_a_client_does() -> Result<()> {
        let (plain, busy) = (Floor::new(LAYOUT, 1)?, Floor::new(LAYOUT, 1)?);
        let (storage, mut times) = (ISO_STORAGE.parse()?, Vec::new());
        for number in 0..3 {
            let extra = (busy.client).upload_iso(&busy.hosts[0], &storage, "x.iso", "x".into());
            busy.end_of(&extra.await?).await?;
            let time = plain.create(number..=number).await?;
            assert!(
                time.abs_diff(busy.create(number..=number).await?)
                    .as_millis()
                    < 5
            );
            times.push(time);
        }
        assert!(times[0].abs_diff(times[1]).as_millis() > 5, "{times:?}");
        Ok(())
    }
}
