//! Runs the planner for the builds of a cluster's images at one site, and executes its actions.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capve_api::v1alpha2::ProxmoxCluster;
use capve_backend::{
    Executor, Observer, ReconcileError, SiteContext,
    proxmox::{Connection, Waiter},
};
use capve_plan::{
    Cause, annotation,
    engine::{CallOutcome, Observation, Observations, Outcome, Plan, Query, Step::Act},
    image,
    image::{Action, Build, Builds, DesiredImages, ImageSpec, InFlightState, Job, PlanningInput},
    mark::ClusterId,
    ownership::Occupant,
};
use capve_proxmox::{Error, Upid};
use uuid::Uuid;

use crate::controllers::scope::ClusterScope;

/// How soon a failed build is retried while another build of its image is ready.
const SPARE_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Builder<'a, 'p> {
    pub(super) scope: &'a mut ClusterScope<'p>,
    pub(super) connection: Arc<Connection>,
    pub(super) site: &'a SiteContext,
    /// The ProxmoxCluster, as seen from the site.
    pub(super) view: Arc<ProxmoxCluster>,
    pub(super) id: ClusterId,
    pub(super) desired: &'a DesiredImages,
    /// The builds at the site.
    pub(super) builds: Builds,
    pub(super) states: &'a mut BTreeMap<Uuid, InFlightState>,
}

impl Builder<'_, '_> {
    /// Advances every build of an image. Until one is ready, the image waits for whatever the
    /// latest build waits for. After that, it reports only the failure of another build.
    pub(super) async fn advance(&mut self, image: &str) -> Result<Progress, ReconcileError> {
        let mut uuids: Vec<_> = self.builds.of_image(image).map(|it| it.uuid).collect();
        let inventory = self.connection.inventory()?;
        if self.desired.needed.contains_key(image) && !self.builds.has_reachable(image, &inventory)
        {
            uuids.push(self.scope.backend.entropy.uuid());
        }
        let mut results = Vec::new();
        for uuid in uuids {
            results.extend(self.build(image, uuid).await.transpose());
        }
        let is_ready =
            |progress: &Result<Progress, ReconcileError>| matches!(progress, Ok((None, _)));
        if !results.iter().any(is_ready) {
            return results.pop().unwrap_or(Ok((None, None)));
        }
        // The other builds block no machine, but still need a reconcile, and perhaps the operator.
        let (mut failure, mut delays) = (None, Vec::new());
        for progress in results {
            match progress {
                Ok((_, delay)) => delays.extend(delay),
                Err(ReconcileError::Failed(cause)) => {
                    failure.get_or_insert(cause);
                    delays.push(SPARE_RETRY);
                }
                Err(ReconcileError::Conflict) => return Err(ReconcileError::Conflict),
            }
        }
        Ok((failure, delays.into_iter().min()))
    }

    /// Advances one build, starting it if it is new. Returns `None` once the build is gone.
    async fn build(&mut self, image: &str, uuid: Uuid) -> Result<Option<Progress>, ReconcileError> {
        self.catch_up(uuid)?;
        let mut executor = BuildExecutor {
            builder: self,
            image,
            uuid,
        };
        match capve_backend::run(&mut executor, &mut Observations::default()).await? {
            Outcome::Done(()) => Ok(self.find(uuid).map(|_| (None, None))),
            Outcome::Wait(cause, delay) => Ok(Some((Some(cause), delay))),
            Outcome::Block(cause) => Err(cause.into()),
        }
    }

    /// Recovers the templates that have the cluster's mark, in case the annotation was lost.
    pub(super) async fn recover_lost(&mut self) -> Result<(), ReconcileError> {
        let inventory = self.connection.inventory()?;
        for row in &inventory.resources.vms {
            if Build::may_be(row, self.id)
                && self.builds.0.iter().all(|it| it.vmid != Some(row.vmid))
                && inventory.reachable(&row.node).is_ok()
                && let Occupant::Vm(host, config) =
                    self.connection.occupant(row.vmid, Some(&row.node)).await?
                && let Some(mut build) = Build::from_template(
                    self.id,
                    &inventory.installation,
                    (&host, row.vmid),
                    &config,
                )
                && !self.is_stored(build.uuid)?
            {
                build.is_ready = config.is_template();
                build.site.clone_from(&self.site.name);
                self.builds.put(build);
                self.store().await?;
            }
        }
        Ok(())
    }

    /// Whether the annotation has this build, at any site.
    fn is_stored(&self, uuid: Uuid) -> Result<bool, Cause> {
        let all = Builds::of(&self.scope.infra.metadata)?;
        Ok(all.0.iter().any(|build| build.uuid == uuid))
    }

    fn find(&self, uuid: Uuid) -> Option<&Build> {
        self.builds.0.iter().find(|build| build.uuid == uuid)
    }

    fn now(&self) -> i64 {
        self.connection.now(&self.scope.backend.clock)
    }

    fn catch_up(&mut self, uuid: Uuid) -> Result<(), Cause> {
        let now = self.now();
        for build in &self.builds.0 {
            let inherited = || InFlightState::inherited(build, now);
            self.states.entry(build.uuid).or_insert_with(inherited);
        }
        match self.states.get(&uuid).and_then(|state| state.task.clone()) {
            Some((job, task)) => self.handle_reply(uuid, job, Ok(Some(task))),
            None => Ok(()),
        }
    }

    fn decide(&self, image: &str, uuid: Uuid, observations: &Observations) -> Plan<Action> {
        let inventory = self.connection.inventory()?;
        let input = PlanningInput {
            cluster: &self.view.spec,
            tenancy: &self.site.tenancy,
            id: self.id,
            given_up: annotation::get(&self.scope.infra.metadata, annotation::GIVE_UP_VM)
                .and_then(|text| text.parse().ok()),
            desired: self.desired,
            builds: &self.builds,
            inventory: &inventory,
            now: self.now(),
            observations,
        };
        if let Some((build, state)) = self.find(uuid).zip(self.states.get(&uuid)) {
            let is_in_use = self.builds.0.iter().any(|other| {
                let state = self.states.get(&other.uuid);
                build.shares_download(other, &inventory)
                    && state.is_some_and(InFlightState::may_change_download)
            });
            return image::decide(&input, build, state, is_in_use);
        }
        let spec = self.desired.needed.get(image);
        let Some((spec, image_spec)) = spec.zip(spec.and_then(ImageSpec::of).transpose()?) else {
            return Ok(Act(Action::Forget));
        };
        let build = image::new_build(&input, spec, &image_spec, uuid)?;
        Ok(Act(Action::Persist(build)))
    }

    async fn persist(&mut self, build: Build) -> Result<(), ReconcileError> {
        let (uuid, has_no_vm) = (build.uuid, build.vmid.is_none());
        self.builds.put(build);
        // The state is created before the write, which may succeed though its reply is lost.
        self.states.entry(uuid).or_default();
        self.store().await?;
        self.states.entry(uuid).or_default().is_vacated &= !has_no_vm;
        Ok(())
    }

    async fn act(&mut self, uuid: Uuid, action: Action) -> Result<(), ReconcileError> {
        let connection = self.connection.clone();
        let host = self.find(uuid).map(|build| build.host.clone());
        let changes = &connection.changes;
        let (job, reply) = match (action, &host) {
            (Action::Persist(build), _) => return self.persist(build).await,
            (Action::LeaveDisks(disks, build), _) => {
                self.scope.edit_leftovers(|_| false, disks).await?;
                return self.persist(build).await;
            }
            (Action::Forget, _) | (_, None) => {
                self.builds.0.retain(|build| build.uuid != uuid);
                self.store().await?;
                self.states.remove(&uuid);
                return Ok(());
            }
            (Action::Settle, _) => {
                self.states.entry(uuid).or_default().in_doubt = None;
                return Ok(());
            }
            (Action::Download(request), Some(host)) => {
                let note = format!("downloading {} on {host}", request.volume);
                self.scope.publish("Downloading", &note);
                let reply = changes.download(host, &request).await;
                (Job::Download(request.url), reply.map(Some))
            }
            (Action::Import(vmid, pool, config), Some(host)) => {
                let note = format!("building template {vmid} on {host}");
                self.scope.publish("Importing", &note);
                let create = changes.create_vm((host, vmid), pool.as_ref(), &config);
                (Job::Import, create.await.map(Some))
            }
            (Action::Convert(vm), _) => (Job::Convert, changes.make_template(&vm).await),
            (Action::Destroy(disposable), _) => {
                let (vmid, host) = (disposable.vm().vmid(), disposable.vm().host());
                let note = format!("destroying template {vmid} on {host}");
                self.scope.publish("Destroying", &note);
                (Job::Destroy, changes.destroy(&disposable).await.map(Some))
            }
            (Action::Delete(file), _) => (Job::Delete, changes.delete(&file).await.map(Some)),
        };
        Ok(self.handle_reply(uuid, job, reply)?)
    }

    /// Handles the reply to a call: a task to follow, a success or a failure.
    fn handle_reply(
        &mut self,
        uuid: Uuid,
        job: Job,
        reply: Result<Option<Upid>, Error>,
    ) -> Result<(), Cause> {
        let (now, waiter) = (self.now(), Waiter::Cluster(self.scope.key.clone()));
        let state = self.states.entry(uuid).or_default();
        let outcome = match reply {
            Ok(Some(task)) => {
                let Some(outcome) = self.connection.tasks.outcome(&task, waiter) else {
                    state.task = Some((job, task));
                    return Ok(());
                };
                outcome
            }
            Ok(None) => CallOutcome::Done,
            Err(error) => error.into(),
        };
        state.ended(&job, &outcome, now).map_or(Ok(()), Err)
    }

    /// Stores the builds. If the write fails they are reloaded, so that nothing unrecorded is made.
    pub(super) async fn store(&mut self) -> Result<(), ReconcileError> {
        let mut all = Builds::of(&self.scope.infra.metadata)?;
        all.0.retain(|build| !self.is_here(build));
        all.0.extend(self.builds.0.iter().cloned());
        let text = all.to_annotation();
        let written = self
            .scope
            .annotate(annotation::IMAGES, text.as_deref())
            .await;
        self.load()?;
        Ok(written?)
    }

    pub(super) fn load(&mut self) -> Result<(), Cause> {
        let mut builds = Builds::of(&self.scope.infra.metadata)?;
        builds.0.retain(|build| self.is_here(build));
        self.builds = builds;
        Ok(())
    }

    fn is_here(&self, build: &Build) -> bool {
        build.is_at(self.site.name.as_deref(), &self.scope.infra.spec)
    }
}

/// What an image waits for, and when to reconcile it again.
pub(super) type Progress = (Option<Cause>, Option<Duration>);

/// Runs the planner for one build.
struct BuildExecutor<'r, 'a, 'p> {
    builder: &'r mut Builder<'a, 'p>,
    image: &'r str,
    uuid: Uuid,
}

impl Executor for BuildExecutor<'_, '_, '_> {
    type Action = Action;
    type Output = ();

    fn decide(&mut self, observations: &Observations) -> Plan<Action> {
        self.builder.decide(self.image, self.uuid, observations)
    }

    async fn observe(&mut self, queries: Vec<Query>) -> Result<Vec<Observation>, ReconcileError> {
        let Builder { scope, site, .. } = &self.builder;
        let observer = Observer {
            backend: scope.backend,
            key: scope.key,
            site,
            infra: Some(&scope.infra),
        };
        observer.observe(queries).await
    }

    async fn act(
        &mut self,
        action: Action,
        observations: &mut Observations,
    ) -> Result<Option<Outcome>, ReconcileError> {
        let is_last = action == Action::Forget;
        self.builder.act(self.uuid, action).await?;
        observations.vm_changed();
        Ok(is_last.then_some(Outcome::Done(())))
    }
}
