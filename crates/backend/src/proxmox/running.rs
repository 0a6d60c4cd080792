//! Finds the tasks that still run after their call's reply was lost.

use capve_plan::{Cause, Key, record::CloneCall};
use capve_proxmox::{Error, ErrorKind, NodeName, TaskFilter, TaskSource, Upid, Vmid};
use futures::future::join_all;

use super::Connection;

impl Connection {
    pub(crate) async fn is_clone_running(
        &self,
        call: &CloneCall,
        until: i64,
    ) -> Result<bool, Cause> {
        let inventory = self.inventory()?;
        if inventory.host(call.host.as_str()).is_none() {
            return Ok(false);
        }
        let silent = ", so it cannot say whether an earlier clone has ended";
        (inventory.reachable(&call.host)).map_err(|cause| cause.followed_by(silent))?;
        let running = self
            .running(&call.host, "qmclone", Some(call.template))
            .await;
        let running = running.map_err(|error| {
            Cause::call_failed(format_args!("list the tasks of {}", call.host), &error)
        })?;
        // The time has no lower bound, because the hosts' clocks may differ. An older clone only
        // costs a wait.
        Ok(running.iter().any(|upid| upid.start_time() <= until))
    }

    /// An upload's task runs on whichever host took the request.
    pub(crate) async fn is_upload_running(&self, until: i64) -> Result<bool, Cause> {
        let inventory = self.inventory()?;
        let of_host =
            |host| (self.uploads).get(NodeName::clone(host), self.running(host, "imgcopy", None));
        for uploads in join_all(inventory.online_hosts().map(of_host)).await {
            let uploads = match uploads {
                Err(error) if error.kind() == ErrorKind::HostUnreachable => continue,
                other => {
                    other.map_err(|error| Cause::call_failed("list the running uploads", &error))?
                }
            };
            if uploads
                .iter()
                .any(|upid| upid.user() == self.client.user() && upid.start_time() <= until)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) async fn is_task_running(
        &self,
        host: &NodeName,
        kinds: &[&str],
        until: i64,
    ) -> Result<bool, Cause> {
        let failed = |error| Cause::call_failed(format_args!("list the tasks of {host}"), &error);
        for kind in kinds {
            let tasks = self.running(host, kind, None).await.map_err(failed)?;
            if tasks.iter().any(|upid| upid.start_time() <= until) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Our running clones, without those that are followed for a machine that `exists`.
    pub async fn stray_clones(&self, exists: impl Fn(&Key) -> bool) -> Result<Vec<Upid>, Cause> {
        let (inventory, mut clones) = (self.inventory()?, Vec::new());
        let hosts = inventory.online_hosts();
        for running in join_all(hosts.map(|host| self.running(host, "qmclone", None))).await {
            match running {
                Ok(running) => clones.extend(running),
                Err(error) if error.kind() == ErrorKind::HostUnreachable => {}
                Err(error) => return Err(Cause::call_failed("list the running clones", &error)),
            }
        }
        clones.retain(|upid| {
            upid.user() == self.client.user()
                && !self.tasks.machine_of(upid).is_some_and(|key| exists(&key))
        });
        Ok(clones)
    }

    /// The running tasks of one kind that these credentials may see. The user is not compared,
    /// because the credentials may have changed since a task began.
    pub(crate) async fn running(
        &self,
        host: &NodeName,
        kind: &str,
        vmid: Option<Vmid>,
    ) -> Result<Vec<Upid>, Error> {
        let filter = TaskFilter {
            source: TaskSource::Active,
            kind: Some(kind.into()),
            vmid,
            limit: Some(u32::from(u16::MAX)),
            ..TaskFilter::default()
        };
        let tasks = self.client.tasks(host, &filter).await?.into_iter();
        Ok(tasks
            .filter(|task| task.state.is_running())
            .map(|task| task.upid)
            .collect())
    }
}
