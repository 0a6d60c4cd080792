//! Carries out the planner's actions for a machine.

use std::{sync::Arc, time::Duration};

use capve_api::{keys, v1alpha2::ProxmoxMachine};
use capve_backend::{Executor, ReconcileError, invalid_bootstrap};
use capve_plan::{
    Cause, Reason, annotation,
    annotation::ADDRESS_FINALIZER,
    engine::{
        CallOutcome,
        ManagementQuery::{Assignment, Growth},
        Observation, Observations, Outcome, Plan, Query,
    },
    list, machine,
    machine::{Action, CloneOrder, InFlightState, Job, SeedSpec, VmChange},
    ownership::OwnedVm,
    record::{File, Record},
};
use capve_proxmox::{Error, PoolId, Upid};
use capve_runtime::{Edit, controller_reference};
use capve_seed::Seed;

use super::{events, events::Removal, persist, scope::MachineScope, state::State};
use crate::controllers::{claims, context::Context, leftovers, metrics::Activity};

/// The planner's outcome for a machine. `Done` may say when to reconcile again.
pub(super) type MachineOutcome = Outcome<Option<Duration>>;

pub(super) struct MachineExecutor<'a, 's> {
    pub(super) context: &'a Context,
    pub(super) scope: &'a mut MachineScope<'s>,
    pub(super) state: &'a mut State,
    /// Whether the machine's finalizer has been removed.
    pub(super) is_finished: bool,
}

impl Executor for MachineExecutor<'_, '_> {
    type Action = Action;
    type Output = Option<Duration>;

    fn decide(&mut self, observations: &Observations) -> Plan<Action, Self::Output> {
        // The in-flight state is dated by Proxmox's clock, so it begins once Proxmox has answered.
        if !self.state.has_reached_proxmox && self.scope.site.inventory().is_ok() {
            self.state.has_reached_proxmox = true;
            self.state.in_flight = InFlightState::new(self.scope.record.as_ref(), self.scope.now());
        }
        self.scope
            .with_input(&self.state.in_flight, observations, machine::decide)
    }

    async fn observe(&mut self, queries: Vec<Query>) -> Result<Vec<Observation>, ReconcileError> {
        // The flag is set first, so that the reservation is released even if a query fails.
        let reserves =
            |query: &Query| matches!(query, Query::Management(Assignment(_) | Growth(_)));
        self.state.has_reservation |= queries.iter().any(reserves);
        let new = self.scope.observer().observe(queries).await?;
        let (has_joined, now) = (self.scope.has_joined(), self.scope.now());
        for observation in &new {
            self.state.in_flight.observed(observation, has_joined, now);
        }
        Ok(new)
    }

    async fn act(
        &mut self,
        action: Action,
        observations: &mut Observations,
    ) -> Result<Option<MachineOutcome>, ReconcileError> {
        let context = self.context;
        if let Some(timeline) = &mut self.state.timeline {
            timeline.begin_action(context);
        }
        match action {
            Action::Persist(record) => self.persist(record).await?,
            Action::Note(observed_vm) => self.state.in_flight.note(observed_vm),
            Action::Follow(upid) => self.handle_reply(Job::Inherited, Ok(Some(upid)))?,
            Action::Claim(slots) => {
                self.touch_claims(slots.iter().map(|slot| slot.claim.clone()));
                let cluster = self.scope.cluster.as_ref();
                let cluster = cluster.and_then(|cluster| cluster.metadata.name.as_deref());
                for slot in &slots {
                    claims::create(context.writer(), &self.scope.machine, cluster, slot).await?;
                }
            }
            Action::ProtectClaim(claim) => {
                let claim = Arc::new(claim);
                let edit = Edit::of(&claim.metadata)
                    .add_finalizer(ADDRESS_FINALIZER)
                    .owner(controller_reference(&*self.scope.machine));
                context.writer().edit(&claim, edit).await?;
            }
            Action::ProtectAddress(address) => {
                claims::protect_address(context.writer(), &Arc::new(address)).await?;
            }
            Action::ReleaseClaims(names) => {
                self.confirm_current().await?;
                self.release_claims(&names).await?;
                self.touch_claims(names);
            }
            Action::Finish(names) => {
                self.release_claims(&names).await?;
                if annotation::get(&self.scope.machine.metadata, annotation::GIVE_UP_VM).is_none() {
                    self.state.has_cleaned_up = true;
                }
                let edit = Edit::of(&self.scope.machine.metadata)
                    .remove_finalizer(keys::finalizer::MACHINE);
                context.writer().edit(&self.scope.machine, edit).await?;
                self.is_finished = true;
                return Ok(Some(Outcome::Done(None)));
            }
            Action::Clone(order) => {
                observations.vm_changed();
                self.clone_vm(*order).await?;
            }
            Action::UploadSeed(seed) => return self.upload(seed).await,
            Action::Change(vm, change) => self.change_vm(&vm, change, observations).await?,
            Action::Destroy(disposable) => {
                let connection = self.scope.site.connection()?;
                let reply = connection.changes.destroy(&disposable).await;
                if reply.is_ok() {
                    self.publish_removal(Removal::Destroying, disposable.vm());
                }
                observations.vm_changed();
                self.handle_reply(Job::Destroy, reply.map(Some))?;
            }
            Action::RemoveConfinement(style, name) => {
                let connection = self.scope.site.connection()?;
                let reply = connection.changes.remove_confinement(style, &name).await;
                observations.vm_changed();
                self.handle_reply(Job::Ha, reply.map(|()| None))?;
            }
            Action::DeleteFile(file) => {
                let connection = self.scope.site.connection()?;
                let reply = connection.changes.delete(&file).await;
                self.handle_reply(Job::Delete(File::clone(&file)), reply.map(Some))?;
            }
            Action::ListLeftovers(entries) => {
                let infra = self.scope.infra_key().ok_or_else(Cause::no_cluster)?;
                let latest = context.backend.caches.infras.get(&infra);
                let latest = latest.ok_or_else(Cause::no_cluster)?;
                leftovers::edit(context.writer(), &latest, |_| false, entries.clone()).await?;
                context.queues.clusters.enqueue(infra);
                self.state.in_flight.mark_listed(entries);
            }
        }
        Ok(None)
    }
}

impl MachineExecutor<'_, '_> {
    async fn change_vm(
        &mut self,
        vm: &OwnedVm,
        change: VmChange,
        observations: &mut Observations,
    ) -> Result<(), Cause> {
        let connection = self.scope.site.connection()?;
        let reply = connection.changes.change_vm(vm, &change).await;
        let job = Job::of(&change);
        observations.vm_changed();
        match change {
            _ if reply.is_err() => {}
            VmChange::Configure(update) => observations.wrote(update),
            VmChange::Shutdown(_) => self.publish_removal(Removal::ShuttingDown, vm),
            VmChange::Stop { .. } => self.publish_removal(Removal::Stopping, vm),
            _ => {}
        }
        self.handle_reply(job, reply)
    }

    /// Handles the reply to a call: a task to follow, a success or a failure.
    fn handle_reply(&mut self, job: Job, reply: Result<Option<Upid>, Error>) -> Result<(), Cause> {
        tracing::debug!(machine = %self.scope.key, job = %job, ?reply, "called Proxmox");
        let outcome = match reply {
            Ok(Some(upid)) => {
                if let Some(timeline) = &mut self.state.timeline {
                    timeline.task_began(&job, &upid);
                }
                let now = self.scope.now();
                self.state.in_flight.began(job, upid.clone(), now);
                return self.state.follow_task(self.context, self.scope, &upid);
            }
            Ok(None) => CallOutcome::Done,
            Err(error) => error.into(),
        };
        let activity = Activity::of_job(&job);
        let failure = self.state.in_flight.ended(job, &outcome, self.scope.now());
        if let Some((timeline, activity)) = self.state.timeline.as_mut().zip(activity) {
            timeline.call_ended(self.context, activity, failure.as_ref());
        }
        failure.map_or(Ok(()), Err)
    }

    /// The record is stored first, guarded by the machine's version. So a reconcile on a stale
    /// cache fails there, and a crash after it leaves a trace of the call.
    async fn clone_vm(&mut self, order: CloneOrder) -> Result<(), ReconcileError> {
        let (record, call, request) = (order.record, order.call, order.request);
        let connection = self.scope.site.connection()?;
        let previous = self.scope.record.as_ref();
        let replaces = previous.and_then(|it| it.clone_call.as_ref());
        (self.state.in_flight).announcing_clone(call.at, &record, replaces);
        let (template, Record { vmid, host, .. }) = (call.template, &record);
        let note = format!("cloning template {template} to VM {vmid} on {host}");
        self.persist(record).await?;

        let reply = connection.changes.clone_vm(&call, &request).await;
        let error = reply.as_ref().err();
        let is_missing = |pool: &PoolId| error.is_some_and(|it| it.is_about_missing_pool(pool));
        let missing_pool = request.pool.filter(is_missing);
        let handled = self.handle_reply(Job::Clone(call.at), reply.map(Some));
        // The pool cannot be checked first: credentials may use a pool that they cannot list.
        if let Some(pool) = missing_pool {
            let visible = list(connection.client.pools().await.unwrap_or_default());
            let problem = format!("pool {pool} does not exist; the credentials see {visible}");
            return Err(Cause::about(Reason::PoolNotFound, "spec.pool", problem).into());
        }
        handled?;
        self.publish("Cloning", &note);
        Ok(())
    }

    async fn persist(&mut self, record: Record) -> Result<(), ReconcileError> {
        let edit = persist::edit(self.scope, &self.state.in_flight, Some(&record), false);
        let writer = self.context.writer();
        self.scope.machine = writer.edit(&self.scope.machine, edit).await?;
        let timeline = self.state.timeline.as_deref();
        if let Some((reason, note)) = events::of_record(self.scope, timeline, &record) {
            self.publish(reason, &note);
        }
        if let Some(previous) = &self.scope.record
            && previous.stage != record.stage
        {
            self.state.backoff.reset();
        }
        self.scope.record = Some(record);
        Ok(())
    }

    fn publish(&self, reason: &str, note: &str) {
        let writer = self.context.writer();
        writer.publish(&*self.scope.machine, reason, note);
    }

    /// Publishes an event for a removal step that Proxmox has accepted, unless it is a repeat.
    fn publish_removal(&mut self, removal: Removal, vm: &OwnedVm) {
        if self.state.removal.replace(removal) != Some(removal) {
            let (reason, note) = removal.event(vm);
            self.publish(reason, &note);
        }
    }

    async fn upload(&mut self, seed: SeedSpec) -> Result<Option<MachineOutcome>, ReconcileError> {
        let (backend, payload) = (&self.context.backend, &seed.payload);
        let bootstrap = backend.bootstrap(self.scope.key, payload).await??;
        let image = Seed::render(&seed.instance, &seed.network, &bootstrap).and_then(|it| it.iso());
        let image = image.map_err(|error| invalid_bootstrap(payload, &error))?;
        let connection = self.scope.site.connection()?;
        let Some(reply) = connection.upload(&seed.file, image.into()).await else {
            let message =
                "waiting for its turn: seeds for local storage are uploaded one at a time";
            let cause = Cause::new(Reason::UploadingSeed, message);
            return Ok(Some(Outcome::Wait(cause, Some(Duration::ZERO))));
        };
        self.handle_reply(Job::Upload(Box::new(seed)), reply.map(Some))?;
        Ok(None)
    }

    /// Fails if the cached machine is stale, since no write guards the release of a claim. A claim
    /// may show a deletion before its machine does, and its address must stay until the VM is gone.
    async fn confirm_current(&self) -> Result<(), ReconcileError> {
        let kubernetes = &self.context.backend.kubernetes;
        let live = kubernetes.get::<ProxmoxMachine>(self.scope.key);
        let version = live.await?.and_then(|live| live.metadata.resource_version);
        if version == self.scope.machine.metadata.resource_version {
            Ok(())
        } else {
            Err(ReconcileError::Conflict)
        }
    }

    fn touch_claims(&mut self, names: impl IntoIterator<Item = String>) {
        let now = self.scope.now();
        self.state.in_flight.touched_claims(names, now);
    }

    async fn release_claims(&self, names: &[String]) -> Result<(), ReconcileError> {
        for name in names {
            claims::release(self.context.writer(), &self.scope.key.sibling(name)).await?;
        }
        Ok(())
    }
}
