//! Answers the plan's questions.

use std::collections::BTreeSet;

use capve_plan::{
    Reason, Why,
    identity::OwnedVm,
    machine::{GuestReport, Question, Seat, SeatRequest},
    placement::{IdSpace, free_ids},
    record::CloneCall,
};
use capve_proxmox::{ErrorKind, NodeName, Vmid, VolumeId};
use capve_seed::Bootstrap;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::Instant;

use super::{pass::Pass, pools};
use crate::controllers::context::Halt;

/// The inventory hides guests that the credentials may not see, so an id may turn out to be taken.
const MOST_VMID_TRIES: usize = 50;

impl Pass<'_> {
    pub(super) async fn look(&mut self, question: Question) -> Result<(), Halt> {
        tracing::trace!(machine = %self.key, ?question, "looking");
        match question {
            Question::Occupant { vmid, likely_host } => {
                self.answers.occupant = Some(
                    self.connection()?
                        .occupant(vmid, likely_host.as_ref())
                        .await?,
                );
                self.occupant_read = Instant::now();
            }
            Question::Power(host, vmid) => {
                let status = self.connection()?.client.vm_status(&host, vmid).await;
                let failed =
                    |error| Why::call_failed(format_args!("ask whether VM {vmid} runs"), &error);
                self.answers.power = Some(status.map_err(failed)?);
            }
            Question::Template {
                host,
                vmid,
                snapshots,
            } => {
                self.answers.template =
                    Some(self.connection()?.template(&host, vmid, snapshots).await);
            }
            Question::Hosts(hosts) => {
                let connection = self.connection()?;
                let facts = join_all(hosts.iter().map(|host| connection.host(host))).await;
                self.answers.hosts.extend(hosts.into_iter().zip(facts));
            }
            Question::Pools(references) => {
                self.answers.pools.clear();
                for reference in references {
                    let facts = pools::facts(self.context, self.key, &reference).await?;
                    self.answers.pools.push((reference, facts));
                }
            }
            Question::Bootstrap(secret) => {
                let bootstrap = self.bootstrap(&secret).await?;
                let check = |data: Bootstrap| {
                    data.check()
                        .map_err(|error| invalid_bootstrap(&secret, &error))
                };
                self.answers.bootstrap = Some(bootstrap.and_then(check));
            }
            Question::CloneSlot(slot) => {
                let installation = &self.inventory()?.installation;
                self.answers.clone_slot =
                    Some(self.context.clone_slots.take(self.key, installation, &slot));
            }
            Question::Seat(request) => {
                // Set first, so that the booking is given back should a call fail on the way.
                self.answers.seat = Some(Err(Why::new(Reason::NoFreeVMID, "")));
                self.answers.seat = Some(self.seat(&request).await?);
            }
            Question::CloneRunning(call, until) => {
                self.answers.clone_running = Some(self.is_clone_running(&call, until).await);
            }
            Question::UploadRunning(until) => {
                self.answers.upload_running = Some(self.is_upload_running(until).await?);
            }
            Question::Disks(host, vmid, disks) => {
                self.answers.disks = Some(self.existing(&host, vmid, &disks).await?);
            }
            Question::Guest(vm) => {
                let report = self.ask_guest(&vm).await?;
                let has_joined = self
                    .owner
                    .as_ref()
                    .is_some_and(|owner| owner.node_name().is_some());
                let now = self.now();
                self.state.memory.heard_from_guest(report, has_joined, now);
            }
        }
        Ok(())
    }

    /// The bootstrap data, or why a guest cannot be given it.
    pub(super) async fn bootstrap(&self, name: &str) -> Result<Result<Bootstrap, Why>, Halt> {
        let key = self.key.sibling(name);
        let missing = || {
            Why::new(
                Reason::WaitingForBootstrapData,
                format!("bootstrap Secret {name} does not exist"),
            )
        };
        let secret = self
            .context
            .kubernetes
            .get::<Secret>(&key)
            .await?
            .ok_or_else(missing)?;
        let mut data = secret.data.unwrap_or_default();
        let mut take = |key| data.remove(key).map(|bytes| bytes.0).unwrap_or_default();
        let format = String::from_utf8_lossy(&take("format")).parse();
        let bootstrap = format.and_then(|format| Bootstrap::new(format, take("value")));
        Ok(bootstrap.map_err(|error| invalid_bootstrap(name, &error)))
    }

    async fn seat(&self, request: &SeatRequest) -> Result<Result<Seat, Why>, Why> {
        let connection = self.connection()?;
        let space = match &request.range {
            Some(range) => IdSpace::Range(range.clone()),
            None => IdSpace::Above(
                connection
                    .next_id()
                    .await
                    .map_err(|error| Why::call_failed("ask for a free VMID", &error))?,
            ),
        };
        let mut hidden = BTreeSet::new();
        for _ in 0..MOST_VMID_TRIES {
            let inventory = connection.inventory()?;
            let pick = |mut taken: BTreeSet<Vmid>| {
                taken.extend(&hidden);
                let free = free_ids(&space, &inventory, &taken);
                let random = usize::try_from(self.context.entropy.number()).ok();
                let any =
                    random.and_then(|random| free.get(random.checked_rem(free.len())?).copied());
                request.keep.or(any).ok_or_else(|| no_free_vmid(&space))
            };
            let (host, seed_storage, vmid) =
                match self
                    .context
                    .ledger
                    .book(self.key, &request.demand, &inventory, pick)
                {
                    Ok(booked) => booked,
                    Err(why) => return Ok(Err(why)),
                };
            if request.keep.is_some() || connection.is_free(vmid).await? {
                return Ok(Ok(Seat {
                    host,
                    seed_storage,
                    vmid,
                    uuid: self.context.entropy.uuid(),
                }));
            }
            hidden.insert(vmid);
        }
        Ok(Err(no_free_vmid(&space)))
    }

    async fn is_clone_running(&self, call: &CloneCall, until: i64) -> Result<bool, Why> {
        let connection = self.connection()?;
        let inventory = connection.inventory()?;
        if inventory.host(call.host.as_str()).is_none() {
            return Ok(false);
        }
        inventory.reachable(&call.host).map_err(|why| {
            Why::new(
                why.reason,
                format!(
                    "{}, so it cannot say whether an earlier clone has ended",
                    why.message
                ),
            )
        })?;
        let running = connection
            .running(&call.host, "qmclone", Some(call.template))
            .await;
        let running = running.map_err(|error| {
            Why::call_failed(format_args!("list the tasks of {}", call.host), &error)
        })?;
        // No lower bound: the clocks of the hosts may differ, and an older clone only costs a wait.
        Ok(running.iter().any(|upid| upid.start_time() <= until))
    }

    /// An upload's task runs on whichever host took the request.
    async fn is_upload_running(&self, until: i64) -> Result<bool, Why> {
        let connection = self.connection()?;
        let inventory = connection.inventory()?;
        for uploads in join_all(
            inventory
                .online_hosts()
                .map(|host| connection.uploads(host)),
        )
        .await
        {
            let uploads = match uploads {
                Err(error) if error.kind() == ErrorKind::HostUnreachable => continue,
                other => {
                    other.map_err(|error| Why::call_failed("list the running uploads", &error))?
                }
            };
            if uploads
                .iter()
                .any(|upid| upid.user() == connection.client.user() && upid.start_time() <= until)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn existing(
        &self,
        host: &NodeName,
        vmid: Vmid,
        disks: &[VolumeId],
    ) -> Result<Vec<VolumeId>, Why> {
        let (connection, mut existing) = (self.connection()?, Vec::new());
        for storage in disks.iter().map(VolumeId::storage).collect::<BTreeSet<_>>() {
            let volumes = match connection
                .client
                .storage_content(host, &storage, "images", Some(vmid))
                .await
            {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.map_err(|error| {
                    Why::call_failed(
                        format_args!("look for disks of VM {vmid} on {storage}"),
                        &error,
                    )
                })?,
            };
            existing.extend(
                volumes
                    .into_iter()
                    .map(|volume| volume.id)
                    .filter(|id| disks.contains(id)),
            );
        }
        Ok(existing)
    }

    async fn ask_guest(&self, vm: &OwnedVm) -> Result<GuestReport, Why> {
        let read = self
            .connection()?
            .client
            .agent_read_file(vm.host(), vm.vmid(), GuestReport::PATH)
            .await;
        Ok(match read {
            Ok(file) => GuestReport::parse(&file.content),
            Err(error) => GuestReport::Silent(match (error.kind(), error.missing_privilege()) {
                (_, Some(missing)) => format!("the credentials lack {}", missing.privilege),
                (ErrorKind::NotFound, _) => "it has no status of cloud-init".into(),
                _ => "its agent does not answer".into(),
            }),
        })
    }
}

pub(super) fn invalid_bootstrap(secret: &str, error: &capve_seed::Error) -> Why {
    Why::new(
        Reason::InvalidBootstrapData,
        format!("bootstrap Secret {secret}: {error}"),
    )
}

fn no_free_vmid(space: &IdSpace) -> Why {
    let message = match space {
        IdSpace::Range(range) => format!(
            "spec.vmIDRange: no id from {} to {} is free",
            range.start(),
            range.end()
        ),
        IdSpace::Above(_) => {
            "no free VMID was found above Proxmox's next; set spec.vmIDRange".into()
        }
    };
    Why::new(Reason::NoFreeVMID, message)
}
