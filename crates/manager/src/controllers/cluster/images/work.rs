//! Carries out the plan's steps for the builds of one image.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use capve_plan::{
    Reason, Why, annotation,
    cluster::Leftovers,
    image::{
        self, Action, Answers, Blueprint, Build, Builds, Facts, Job, Memory, Question, Step, Wishes,
    },
    machine::Outcome,
    mark::ClusterId,
    placement::{free_ids, no_free_vmid},
};
use capve_proxmox::{Error, NodeName, Upid, Vmid};
use uuid::Uuid;

use super::Standing;
use crate::controllers::{
    cluster::Pass,
    context::Halt,
    proxmox::{Connection, Waiter, facts::has_volume},
    standing::AtSite,
};

/// Far more than a build takes, with a look at each host of the largest Proxmox cluster.
const MOST_STEPS: usize = 1000;
/// How soon a build that fails is tried again, while another of its image is ready.
const SPARE_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Work<'a, 'p> {
    pub(super) pass: &'a mut Pass<'p>,
    pub(super) connection: Arc<Connection>,
    pub(super) site: &'a AtSite,
    /// The ProxmoxCluster as seen from there.
    pub(super) view: Arc<capve_api::v1alpha2::ProxmoxCluster>,
    pub(super) id: ClusterId,
    pub(super) wishes: &'a Wishes,
    /// Those at the site.
    pub(super) builds: Builds,
    pub(super) memories: &'a mut BTreeMap<Uuid, Memory>,
}

impl Work<'_, '_> {
    /// Until one of its builds is ready, an image waits for what the latest waits for. From then on
    /// it reports only another's failure.
    pub(super) async fn advance(&mut self, image: &str) -> Result<Standing, Halt> {
        let mut uuids: Vec<_> = self
            .builds
            .of_image(image)
            .map(|build| build.uuid)
            .collect();
        let inventory = self.connection.inventory()?;
        if self.wishes.asked.contains_key(image) && !self.builds.serve(image, &inventory) {
            uuids.push(self.pass.context.entropy.uuid());
        }
        let mut standings = Vec::new();
        for uuid in uuids {
            standings.extend(self.build(image, uuid).await.transpose());
        }
        let is_ready = |standing: &Result<Standing, Halt>| matches!(standing, Ok((None, _)));
        if !standings.iter().any(is_ready) {
            return standings.pop().unwrap_or(Ok((None, None)));
        }
        // The others hold no machine up, but still need their next pass, and perhaps a person.
        let (mut failure, mut delays) = (None, Vec::new());
        for standing in standings {
            match standing {
                Ok((_, delay)) => delays.extend(delay),
                Err(Halt::Failed(why)) => {
                    failure.get_or_insert(why);
                    delays.push(SPARE_RETRY);
                }
                Err(Halt::Outdated) => return Err(Halt::Outdated),
            }
        }
        Ok((failure, delays.into_iter().min()))
    }

    /// Takes one build as far as it goes, after beginning it if it is new. `None` once it is gone.
    async fn build(&mut self, image: &str, uuid: Uuid) -> Result<Option<Standing>, Halt> {
        self.catch_up(uuid)?;
        let mut answers = Answers::default();
        for _ in 0..MOST_STEPS {
            match self.decide(image, uuid, &answers)? {
                Step::Look(question) => self.look(question, &mut answers).await?,
                Step::Act(action) => {
                    let is_last = *action == Action::Forget;
                    self.act(uuid, *action).await?;
                    if is_last {
                        return Ok(None);
                    }
                    answers = Answers::default();
                }
                Step::Wait(why, delay) => return Ok(Some((Some(why), delay))),
                Step::Block(why) => return Err(why.into()),
                Step::Rest => return Ok(Some((None, None))),
            }
        }
        let message = format!("{MOST_STEPS} steps in a row have brought the image no further");
        Err(Why::new(Reason::ImageBuildFailed, message).into())
    }

    fn find(&self, uuid: Uuid) -> Option<&Build> {
        self.builds.0.iter().find(|build| build.uuid == uuid)
    }

    fn now(&self) -> i64 {
        self.connection.now(&self.pass.context.clock)
    }

    fn catch_up(&mut self, uuid: Uuid) -> Result<(), Why> {
        let now = self.now();
        for build in &self.builds.0 {
            self.memories
                .entry(build.uuid)
                .or_insert_with(|| Memory::inherited(build, now));
        }
        match self
            .memories
            .get(&uuid)
            .and_then(|memory| memory.task.clone())
        {
            Some((job, task)) => self.called(uuid, job, Ok(Some(task))),
            None => Ok(()),
        }
    }

    fn decide(&self, image: &str, uuid: Uuid, answers: &Answers) -> Result<Step, Why> {
        let inventory = self.connection.inventory()?;
        let facts = Facts {
            cluster: &self.view.spec,
            tenancy: &self.site.tenancy,
            id: self.id,
            given_up: annotation::get(&self.pass.infra.metadata, annotation::GIVE_UP_VM)
                .and_then(|text| text.parse().ok()),
            wishes: self.wishes,
            builds: &self.builds,
            inventory: &inventory,
            now: self.now(),
            answers,
        };
        if let Some((build, memory)) = self.find(uuid).zip(self.memories.get(&uuid)) {
            let is_in_use = self.builds.0.iter().any(|other| {
                build.shares_download(other, &inventory)
                    && self
                        .memories
                        .get(&other.uuid)
                        .is_some_and(Memory::may_change_download)
            });
            return Ok(image::advance(&facts, build, memory, is_in_use));
        }
        let spec = self.wishes.asked.get(image);
        Ok(match spec.zip(spec.and_then(Blueprint::of).transpose()?) {
            Some((spec, blueprint)) => image::begin(&facts, spec, &blueprint, uuid),
            None => Action::Forget.into(),
        })
    }

    async fn look(&self, question: Question, answers: &mut Answers) -> Result<(), Why> {
        let connection = &self.connection;
        match question {
            Question::Host(host) => {
                answers
                    .hosts
                    .insert(host.clone(), connection.host(&host).await);
            }
            Question::Volume(host, volume) => {
                let exists = has_volume(&self.connection.client, &host, &volume).await?;
                answers.volumes.insert((host, volume), exists);
            }
            Question::Occupant(vmid, host) => {
                answers.occupant = Some(connection.occupant(vmid, Some(&host)).await?);
            }
            Question::Busy(host, until) => {
                let mut is_busy = false;
                for kind in Job::TASK_KINDS {
                    let tasks = (connection.running(&host, kind, None).await).map_err(|error| {
                        Why::call_failed(format_args!("list the tasks of {host}"), &error)
                    })?;
                    is_busy |= tasks.iter().any(|upid| upid.start_time() <= until);
                }
                answers.is_busy = Some(is_busy);
            }
            Question::Vmid(host, range) => answers.vmid = Some(self.free_vmid(&host, range).await?),
            Question::Unfreed(host, vmid) => {
                answers.unfreed = Some(connection.unfreed(&host, vmid, None).await?);
            }
            Question::HomePool => answers.home_pool = Some(connection.home_pool().await?),
        }
        Ok(())
    }

    async fn free_vmid(
        &self,
        host: &NodeName,
        range: Option<RangeInclusive<u32>>,
    ) -> Result<Vmid, Why> {
        let (context, inventory) = (self.pass.context, self.connection.inventory()?);
        let space = self.connection.id_space(range).await?;
        let booked = || {
            let mut booked = context.ledger.vmids(&inventory.installation);
            booked.extend(self.builds.0.iter().filter_map(|build| build.vmid));
            booked
        };
        let mut taken = booked();
        taken.extend(
            Leftovers::of(&self.pass.infra.metadata)
                .unwrap_or_default()
                .disk_owners(),
        );
        for _ in 0..Connection::MOST_VMID_TRIES {
            let Some(vmid) = context.entropy.pick(&free_ids(&space, &inventory, &taken)) else {
                break;
            };
            if self
                .connection
                .is_unused((host, vmid), &mut taken, booked)
                .await?
            {
                return Ok(vmid);
            }
        }
        Err(no_free_vmid(&space))
    }

    async fn remember(&mut self, build: Build) -> Result<(), Halt> {
        let (uuid, has_no_vm) = (build.uuid, build.vmid.is_none());
        self.builds.put(build);
        // Before the write, which may land though its reply is lost.
        self.memories.entry(uuid).or_default();
        self.store().await?;
        self.memories.entry(uuid).or_default().is_vacated &= !has_no_vm;
        Ok(())
    }

    async fn act(&mut self, uuid: Uuid, action: Action) -> Result<(), Halt> {
        let (connection, host) = (
            self.connection.clone(),
            self.find(uuid).map(|build| build.host.clone()),
        );
        let changes = &connection.changes;
        let (job, reply) = match (action, &host) {
            (Action::Remember(build), _) => return self.remember(build).await,
            (Action::LeaveDisks(disks, build), _) => {
                let pass = &mut *self.pass;
                pass.infra = pass
                    .context
                    .edit_leftovers(&pass.infra, |_| false, disks)
                    .await?;
                return self.remember(build).await;
            }
            (Action::Forget, _) | (_, None) => {
                self.builds.0.retain(|build| build.uuid != uuid);
                self.store().await?;
                self.memories.remove(&uuid);
                return Ok(());
            }
            (Action::Settle, _) => {
                self.memories.entry(uuid).or_default().in_doubt = None;
                return Ok(());
            }
            (Action::Download(request), Some(host)) => {
                self.announce(
                    "Downloading",
                    &format!("downloading {} on {host}", request.volume),
                );
                let reply = changes.download(host, &request).await;
                (Job::Download(request.url), reply.map(Some))
            }
            (Action::Import(vmid, pool, config), Some(host)) => {
                self.announce("Importing", &format!("building template {vmid} on {host}"));
                let reply = changes
                    .create_vm((host, vmid), pool.as_ref(), &config)
                    .await;
                (Job::Import, reply.map(Some))
            }
            (Action::Convert(vm), _) => (Job::Convert, changes.make_template(&vm).await),
            (Action::Destroy(disposable), _) => {
                let (vmid, host) = (disposable.vm().vmid(), disposable.vm().host());
                self.announce(
                    "Destroying",
                    &format!("destroying template {vmid} on {host}"),
                );
                (Job::Destroy, changes.destroy(&disposable).await.map(Some))
            }
            (Action::Delete(file), _) => (Job::Delete, changes.delete(&file).await.map(Some)),
        };
        Ok(self.called(uuid, job, reply)?)
    }

    fn announce(&self, reason: &str, note: &str) {
        self.pass.context.tell(&*self.pass.infra, reason, note);
    }

    /// Takes in the reply to a call: a task to follow, an end, or a failure.
    fn called(
        &mut self,
        uuid: Uuid,
        job: Job,
        reply: Result<Option<Upid>, Error>,
    ) -> Result<(), Why> {
        let (now, waiter) = (self.now(), Waiter::Cluster(self.key().clone()));
        let memory = self.memories.entry(uuid).or_default();
        let outcome = match reply {
            Ok(Some(task)) => {
                let Some(outcome) = self.connection.tasks.outcome(&task, waiter) else {
                    memory.task = Some((job, task));
                    return Ok(());
                };
                outcome
            }
            Ok(None) => Outcome::Done,
            Err(error) => error.into(),
        };
        memory.ended(&job, &outcome, now).map_or(Ok(()), Err)
    }

    /// If the write fails, the builds are as they were stored, so that nothing is made unannounced.
    pub(super) async fn store(&mut self) -> Result<(), Halt> {
        let mut all = Builds::of(&self.pass.infra.metadata)?;
        all.0.retain(|build| !self.is_here(build));
        all.0.extend(self.builds.0.iter().cloned());
        let text = all.to_annotation();
        let written = self
            .pass
            .edit(|edit| edit.annotation(annotation::IMAGES, text.as_deref()))
            .await;
        self.load()?;
        Ok(written?)
    }

    pub(super) fn load(&mut self) -> Result<(), Why> {
        let mut builds = Builds::of(&self.pass.infra.metadata)?;
        builds.0.retain(|build| self.is_here(build));
        self.builds = builds;
        Ok(())
    }

    fn is_here(&self, build: &Build) -> bool {
        build.is_at(self.site.name.as_deref(), &self.pass.infra.spec)
    }
}
