//! Carries out the plan's actions.

use std::{sync::Arc, time::Duration};

use capve_api::{
    keys,
    v1alpha2::{ProxmoxMachine, ProxmoxMachineSpec},
};
use capve_plan::{
    Reason, Why,
    annotation::{self, ADDRESS_HOLD},
    identity::OwnedVm,
    list,
    machine::{Action, CloneOrder, Job, Outcome, Recipe, Step, VmChange},
    record::{self, File, Record, Stage},
};
use capve_proxmox::{Error, Upid};
use capve_seed::Seed;

use super::{
    claims,
    pass::{End, Pass},
    payload::invalid_bootstrap,
    story::Removal,
};
use crate::controllers::{
    context::Halt,
    metrics::Activity,
    proxmox::Waiter,
    runtime::{Edit, controller_reference},
};

impl Pass<'_> {
    /// Says so if the action ends the pass.
    pub(super) async fn act(&mut self, action: Action) -> Result<Option<End>, Halt> {
        let context = self.context;
        if let Some(timeline) = &mut self.state.timeline {
            timeline.begin_action(context);
        }
        match action {
            Action::Remember(record) => self.remember(record).await?,
            Action::Note(sighting) => self.state.memory.note(sighting),
            Action::Follow(upid) => self.called(Job::Inherited, Ok(Some(upid)))?,
            Action::Claim(slots) => {
                self.touch_claims(slots.iter().map(|slot| slot.claim.clone()));
                let cluster = self
                    .cluster
                    .as_ref()
                    .and_then(|cluster| cluster.metadata.name.as_deref());
                for slot in &slots {
                    claims::create(context, &self.machine, cluster, slot).await?;
                }
            }
            Action::HoldClaim(claim) => {
                let claim = Arc::new(claim);
                let edit = Edit::of(&claim.metadata)
                    .hold(ADDRESS_HOLD)
                    .owner(controller_reference(&*self.machine));
                context.edit(&claim, edit).await?;
            }
            Action::HoldAddress(address) => {
                claims::hold_address(context, &Arc::new(address)).await?;
            }
            Action::ReleaseClaims(names) => {
                self.confirm_current().await?;
                self.release_claims(&names).await?;
                self.touch_claims(names);
            }
            Action::Finish(names) => {
                self.release_claims(&names).await?;
                if annotation::get(&self.machine.metadata, annotation::GIVE_UP_VM).is_none() {
                    self.state.has_cleaned_up = true;
                }
                let edit = Edit::of(&self.machine.metadata).release(keys::finalizer::MACHINE);
                context.edit(&self.machine, edit).await?;
                return Ok(Some(End::Finished));
            }
            Action::Clone(order) => self.clone_vm(*order).await?,
            Action::UploadSeed(recipe) => return self.upload(recipe).await,
            Action::Change(vm, change) => self.change_vm(&vm, change).await?,
            Action::Destroy(disposable) => {
                let reply = self.connection()?.changes.destroy(&disposable).await;
                if reply.is_ok() {
                    self.tell_of_removal(Removal::Destroying, disposable.vm());
                }
                self.answers.occupant = None;
                self.called(Job::Destroy, reply.map(Some))?;
            }
            Action::RemoveConfinement(style, name) => {
                let reply = self
                    .connection()?
                    .changes
                    .remove_confinement(style, &name)
                    .await;
                self.answers.ha = None;
                self.called(Job::Ha, reply.map(|()| None))?;
            }
            Action::DeleteFile(file) => {
                let reply = self.connection()?.changes.delete(&file).await;
                self.called(Job::Delete(File::clone(&file)), reply.map(Some))?;
            }
            Action::ListLeftovers(entries) => {
                let infra = self.infra_key().ok_or_else(Why::no_cluster)?;
                context.hand_over(infra, entries.clone()).await?;
                self.state.memory.has_listed(entries);
            }
        }
        Ok(None)
    }

    async fn change_vm(&mut self, vm: &OwnedVm, change: VmChange) -> Result<(), Halt> {
        let reply = self.connection()?.changes.change_vm(vm, &change).await;
        if let Some(removal) = Removal::of(&change).filter(|_| reply.is_ok()) {
            self.tell_of_removal(removal, vm);
        }
        let job = match change {
            VmChange::Configure(update) => {
                self.answers.written.extend(reply.is_ok().then_some(update));
                Job::Configure
            }
            VmChange::Resize(disk, bytes) => Job::Resize(disk.as_str().into(), bytes),
            VmChange::Migrate(..) => Job::Migrate,
            VmChange::Ha(_) => {
                (self.answers.ha, self.answers.power) = (None, None);
                Job::Ha
            }
            VmChange::Start => Job::Start,
            VmChange::Shutdown(_) | VmChange::Stop { .. } => Job::PowerOff,
        };
        (self.answers.occupant, self.answers.running_config) = (None, None);
        Ok(self.called(job, reply)?)
    }

    /// Takes in the reply to a call: a task to follow, an end, or a failure.
    fn called(&mut self, job: Job, reply: Result<Option<Upid>, Error>) -> Result<(), Why> {
        tracing::debug!(machine = %self.key, job = %job, ?reply, "called Proxmox");
        let (connection, now) = (self.connection()?, self.now());
        let outcome = match reply {
            Ok(Some(upid)) => {
                if let Some(timeline) = &mut self.state.timeline {
                    timeline.task_began(&job, &upid);
                }
                self.state.memory.began(job, upid.clone(), now);
                let outcome = connection
                    .tasks
                    .outcome(&upid, Waiter::Machine(self.key.clone()));
                let failure = outcome.and_then(|outcome| self.task_ended(&upid, &outcome, now));
                return failure.map_or(Ok(()), Err);
            }
            Ok(None) => Outcome::Done,
            Err(error) => error.into(),
        };
        let activity = Activity::of_job(&job);
        let failure = self.state.memory.ended(job, &outcome, now);
        if let Some((timeline, activity)) = self.state.timeline.as_mut().zip(activity) {
            timeline.call_ended(self.context, activity, failure.as_ref());
        }
        failure.map_or(Ok(()), Err)
    }

    /// The record goes first, guarded by the machine's version: a pass that rests on a stale cache
    /// fails there, and a crash after it leaves a trace of the call.
    async fn clone_vm(&mut self, order: CloneOrder) -> Result<(), Halt> {
        let (
            connection,
            CloneOrder {
                record,
                call,
                request,
            },
        ) = (self.connection()?, order);
        let replaces = self
            .record
            .as_ref()
            .and_then(|record| record.clone_call.as_ref());
        self.state
            .memory
            .announcing_clone(call.at, &record, replaces);
        let note = format!(
            "cloning template {} to VM {} on {}",
            call.template, record.vmid, record.host
        );
        self.remember(record).await?;

        let reply = connection.changes.clone_vm(&call, &request).await;
        (self.answers.occupant, self.answers.clone_running) = (None, None);
        let names_no_pool = |pool| {
            reply.as_ref().is_err_and(|error| {
                error
                    .to_string()
                    .contains(&format!("pool '{pool}' does not exist"))
            })
        };
        let missing_pool = request.pool.filter(|pool| names_no_pool(pool.clone()));
        let called = self.called(Job::Clone(call.at), reply.map(Some));
        // Only now is this known: credentials may use a pool that they cannot list.
        if let Some(pool) = missing_pool {
            let visible = list(connection.client.pools().await.unwrap_or_default());
            let message =
                format!("spec.pool: pool {pool} does not exist; the credentials see {visible}");
            return Err(Why::new(Reason::PoolNotFound, message).into());
        }
        called?;
        self.context.tell(&*self.machine, "Cloning", &note);
        Ok(())
    }

    async fn upload(&mut self, recipe: Recipe) -> Result<Option<End>, Halt> {
        let bootstrap = self.bootstrap(&recipe.payload).await??;
        let image =
            Seed::render(&recipe.instance, &recipe.network, &bootstrap).and_then(|seed| seed.iso());
        let image = image.map_err(|error| invalid_bootstrap(&recipe.payload, &error))?;
        let Some(reply) = self.connection()?.upload(&recipe.file, image.into()).await else {
            let message =
                "waiting for its turn: seeds for local storage are uploaded one at a time";
            let why = Why::new(Reason::UploadingSeed, message);
            return Ok(Some(End::At(Step::Wait(why, Some(Duration::ZERO)))));
        };
        self.called(Job::Upload(Box::new(recipe)), reply.map(Some))?;
        Ok(None)
    }

    async fn remember(&mut self, record: Record) -> Result<(), Halt> {
        let before = self.record.as_ref().map(|record| record.stage);
        self.store(Some(&record), false).await?;
        self.tell_of_record(&record);
        if before.is_some_and(|before| before != record.stage) {
            self.state.backoff.reset();
        }
        self.record = Some(record);
        Ok(())
    }

    /// Puts back what belongs with the record, should someone have removed it.
    pub(super) async fn keep_metadata(&mut self, is_paused: bool) -> Result<(), Halt> {
        let record = self.record.clone();
        self.store(record.as_ref(), is_paused).await
    }

    /// One guarded patch stores the record with the identity in the spec, and the finalizer.
    async fn store(&mut self, record: Option<&Record>, is_paused: bool) -> Result<(), Halt> {
        let (metadata, spec) = (&self.machine.metadata, &self.machine.spec);
        let mut edit = Edit::of(metadata);
        // A move is held up while a VM is being made, but a paused machine makes no progress to wait for.
        let is_in_flight = record.is_some_and(|record| record.stage != Stage::Started);
        let blocks_move =
            is_in_flight && (!is_paused || self.state.memory.running().next().is_some());
        let is_our_block =
            annotation::get(metadata, keys::annotation::BLOCK_MOVE) == Some(BLOCKED_BY_US);
        if is_our_block && !blocks_move {
            edit = edit.annotation(keys::annotation::BLOCK_MOVE, None);
        }
        // A missing finalizer is added at first sight. Added only with the record, it could lose a
        // race against the machine's deletion.
        if !is_paused {
            edit = edit.hold(keys::finalizer::MACHINE);
        }
        if let Some(record) = record.filter(|_| !is_paused) {
            if self.record.as_ref() != Some(record) {
                edit = edit.annotation(annotation::RECORD, Some(&record.to_annotation()));
            }
            if blocks_move && annotation::get(metadata, keys::annotation::BLOCK_MOVE).is_none() {
                edit = edit.annotation(keys::annotation::BLOCK_MOVE, Some(BLOCKED_BY_US));
            }
            edit = edit.label(
                keys::label::ZONE,
                Some(self.spec_in_domain(Some(record)).network.zone()),
            );
            if let Some(identified) = identified(spec, record) {
                edit = edit.spec(spec, &identified);
            }
        }
        self.machine = self.context.edit(&self.machine, edit).await?;
        Ok(())
    }

    /// No write guards the release of a claim. A machine's deletion may reach its claims' watch
    /// before its own, and then their addresses must stay until the VM is gone.
    async fn confirm_current(&self) -> Result<(), Halt> {
        let live = self.context.kubernetes.get::<ProxmoxMachine>(self.key);
        let version = live.await?.and_then(|live| live.metadata.resource_version);
        if version == self.machine.metadata.resource_version {
            Ok(())
        } else {
            Err(Halt::Outdated)
        }
    }

    fn touch_claims(&mut self, names: impl IntoIterator<Item = String>) {
        let now = self.now();
        self.state.memory.touched_claims(names, now);
    }

    async fn release_claims(&self, names: &[String]) -> Result<(), Halt> {
        for name in names {
            claims::release(self.context, &self.key.sibling(name)).await?;
        }
        Ok(())
    }
}

const BLOCKED_BY_US: &str = "capve";

/// The spec with the record's identity, if it lacks any of it. A provider ID that is set stays as it
/// is written, since the Node has the same bytes.
fn identified(spec: &ProxmoxMachineSpec, record: &Record) -> Option<ProxmoxMachineSpec> {
    let has_provider_id = spec
        .provider_id
        .as_deref()
        .and_then(record::uuid_of)
        .is_some();
    let vmid = Some(record.vmid.into());
    (!has_provider_id || spec.virtual_machine_id != vmid).then(|| ProxmoxMachineSpec {
        provider_id: spec
            .provider_id
            .clone()
            .filter(|_| has_provider_id)
            .or_else(|| Some(record.provider_id())),
        virtual_machine_id: vmid,
        ..spec.clone()
    })
}
