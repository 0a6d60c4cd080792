//! Answers the plan's questions.

use std::collections::BTreeSet;

use capve_api::{capi::TypedRef, v1alpha2::ProxmoxMachine};
use capve_plan::{
    Key, Why,
    cluster::Leftovers,
    identity::OwnedVm,
    machine::{GuestReport, Question, Seat, SeatRequest},
    placement::{CapabilityQuery, free_ids, no_free_vmid},
    record::{CloneCall, Record},
};
use capve_proxmox::{Error, ErrorKind, NodeName, Vmid};
use futures::future::join_all;
use tokio::time::Instant;

use super::{ha, pass::Pass, pools};
use crate::controllers::{context::Halt, proxmox::Connection, standing::Tenant};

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
            Question::Machine(key) => {
                // Past the cache, which may cover only some namespaces.
                let found = self.context.kubernetes.get::<ProxmoxMachine>(&key).await?;
                self.answers.machines.insert(key, found.is_some());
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
                let read = self.connection()?.template(&host, vmid, snapshots).await;
                self.answers.templates.insert((host, vmid), read);
            }
            Question::Hosts(hosts) => self.read_hosts(hosts).await?,
            Question::Capabilities(query, hosts) => self.read_capabilities(query, hosts).await?,
            Question::BridgesInUse => {
                self.answers.bridges_in_use = Some(self.connection()?.bridges_in_use().await?);
            }
            Question::Pools(references) => self.read_pools(references).await?,
            Question::Bootstrap(payload) => {
                self.answers.bootstrap = Some(self.check_payload(&payload).await?);
            }
            Question::Mappings => {
                let mappings = self.connection()?.mappings().await;
                self.answers.mappings = Some(
                    mappings.map_err(|error| Why::call_failed("list the PCI mappings", &error))?,
                );
            }
            Question::Privileges(path) => {
                let held = self.connection()?.privileges(&path).await;
                let held = held.map_err(|error| {
                    Why::call_failed(format_args!("ask for the privileges on {path}"), &error)
                })?;
                self.answers.privileges.insert(path, held);
            }
            Question::Outgoing => self.answers.outgoing = Some(self.outgoing()),
            Question::Growth(growth) => {
                self.state.has_booked = true;
                self.answers.growth = Some(self.context.ledger.grow(
                    self.key,
                    &growth,
                    &*self.inventory()?,
                    &self.tenant(),
                ));
            }
            Question::RunningConfig(host, vmid) => self.read_running_config(&host, vmid).await?,
            Question::Interfaces(vm) => self.ask_for_addresses(&vm).await?,
            Question::Ha(vmid, name) => {
                let read = ha::read(&self.connection()?.client, vmid, &name).await;
                self.answers.ha = Some(
                    read.map_err(|error| Why::call_failed("read the VM's HA entries", &error))?,
                );
            }
            Question::CloneSlot(slot) => {
                let installation = &self.inventory()?.installation;
                self.answers.clone_slot =
                    Some(self.context.clone_slots.take(self.key, installation, &slot));
            }
            Question::Seat(request) => {
                // Set first, so that the booking is given back should a call fail on the way.
                self.state.has_booked = true;
                self.answers.seat = Some(self.seat(&request).await?);
            }
            Question::CloneRunning(call, until) => {
                self.answers.clone_running = Some(self.is_clone_running(&call, until).await);
            }
            Question::UploadRunning(until) => {
                self.answers.upload_running = Some(self.is_upload_running(until).await?);
            }
            Question::Unfreed(host, vmid, task) => {
                let unfreed = self.connection()?.unfreed(&host, vmid, task).await?;
                self.state.memory.heard_of_disks(unfreed);
            }
            Question::Addresses(vmid, holder) => {
                let answer = self.book_addresses(vmid, &holder).await?;
                self.answers.addresses = Some((holder, answer));
            }
            Question::Copies(record) => self.answers.copies = Some(self.copies(&record).await?),
            Question::HomePool => {
                self.answers.home_pool = Some(self.connection()?.home_pool().await?);
            }
            Question::Guest(vm) => self.hear_from_guest(&vm).await?,
        }
        Ok(())
    }

    async fn read_hosts(&mut self, hosts: Vec<NodeName>) -> Result<(), Why> {
        let connection = self.connection()?;
        let facts = join_all(hosts.iter().map(|host| connection.host(host))).await;
        self.answers.hosts.extend(hosts.into_iter().zip(facts));
        Ok(())
    }

    async fn read_capabilities(
        &mut self,
        query: CapabilityQuery,
        hosts: Vec<NodeName>,
    ) -> Result<(), Why> {
        let connection = self.connection()?;
        let read = join_all(
            hosts
                .iter()
                .map(|host| connection.capabilities(host, &query)),
        )
        .await;
        let known = self.answers.capabilities.entry(query).or_default();
        known.extend(hosts.into_iter().zip(read));
        Ok(())
    }

    async fn read_running_config(&mut self, host: &NodeName, vmid: Vmid) -> Result<(), Why> {
        let config = self
            .connection()?
            .client
            .current_vm_config(host, vmid)
            .await;
        let failed = |error| Why::call_failed(format_args!("read VM {vmid} on {host}"), &error);
        self.answers.running_config = Some(config.map_err(failed)?);
        Ok(())
    }

    async fn read_pools(&mut self, references: Vec<TypedRef>) -> Result<(), Halt> {
        self.answers
            .pools
            .retain(|(known, _)| !references.contains(known));
        for reference in references {
            let (kubernetes, caches) = (&self.context.kubernetes, &self.context.caches);
            let facts = pools::facts(kubernetes, caches, self.key, &reference).await?;
            self.answers.pools.push((reference, facts));
        }
        Ok(())
    }

    async fn hear_from_guest(&mut self, vm: &OwnedVm) -> Result<(), Halt> {
        let report = self.ask_guest(vm).await?;
        let has_joined = self
            .owner
            .as_ref()
            .is_some_and(|owner| owner.node_name().is_some());
        let now = self.now();
        self.state.memory.heard_from_guest(report, has_joined, now);
        Ok(())
    }

    fn tenant(&self) -> Tenant {
        self.context.caches.tenant(&self.tenancy.tenant)
    }

    fn outgoing(&self) -> BTreeSet<Vmid> {
        let caches = &self.context.caches;
        let record = |key: Key| Record::of(&caches.machines.get(&key)?.metadata).ok()?;
        let records = caches
            .outgoing(&self.key.namespace)
            .into_iter()
            .filter_map(record);
        let here = records.filter(|record| record.site.as_deref() == self.tenancy.site_name());
        here.map(|record| record.vmid).collect()
    }

    async fn seat(&self, request: &SeatRequest) -> Result<Result<Seat, Why>, Why> {
        let connection = self.connection()?;
        let space = connection.id_space(request.range.clone()).await?;
        let listed = self
            .infra
            .as_ref()
            .and_then(|infra| Leftovers::of(&infra.metadata).ok());
        let mut hidden: BTreeSet<_> = listed.unwrap_or_default().disk_owners().collect();
        for _ in 0..Connection::MOST_VMID_TRIES {
            let inventory = connection.inventory()?;
            let pick = |mut taken: BTreeSet<Vmid>| {
                taken.extend(&hidden);
                let mut free = free_ids(&space, &inventory, &taken);
                if free.iter().any(|vmid| !request.failed_ids.contains(vmid)) {
                    free.retain(|vmid| !request.failed_ids.contains(vmid));
                }
                let any = self.context.entropy.pick(&free);
                request.keep.or(any).ok_or_else(|| no_free_vmid(&space))
            };
            let (berth, vmid) = match self.context.ledger.book(
                self.key,
                &request.demand,
                &inventory,
                &self.tenant(),
                pick,
            ) {
                Ok(booked) => booked,
                Err(why) => return Ok(Err(why)),
            };
            let booked = || self.context.ledger.vmids(&inventory.installation);
            if request.keep.is_some()
                || connection
                    .is_unused((&berth.host, vmid), &mut hidden, booked)
                    .await?
            {
                return Ok(Ok(Seat {
                    berth,
                    vmid,
                    uuid: self.context.entropy.uuid(),
                }));
            }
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

    async fn ask_guest(&self, vm: &OwnedVm) -> Result<GuestReport, Why> {
        let read = self
            .connection()?
            .client
            .agent_read_file(vm.host(), vm.vmid(), GuestReport::PATH)
            .await;
        Ok(match read {
            Ok(file) => GuestReport::parse(&file.content),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                GuestReport::Silent("it has no status of cloud-init".into())
            }
            Err(error) => GuestReport::Silent(silence(&error)),
        })
    }

    async fn ask_for_addresses(&mut self, vm: &OwnedVm) -> Result<(), Why> {
        let read = self
            .connection()?
            .client
            .agent_interfaces(vm.host(), vm.vmid())
            .await;
        let now = self.now();
        self.state
            .memory
            .asked_for_addresses(read.as_ref().err().map(silence), now);
        self.answers.interfaces = read.ok();
        Ok(())
    }
}

fn silence(error: &Error) -> String {
    match error.missing_privilege() {
        Some(missing) => format!("the credentials lack {}", missing.privilege),
        None => "its agent does not answer".into(),
    }
}
