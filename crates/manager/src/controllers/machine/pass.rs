//! One pass over a machine: decide and carry out steps until one is a wait.

use std::{borrow::Cow, sync::Arc, time::Duration};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineSpec},
};
use capve_plan::{
    Inventory, Key, Reason, Why, annotation,
    conditions::stays_paused,
    domain,
    machine::{self, Answers, Facts, Memory, Outcome, Step},
    record::Record,
    tenancy::{self, Tenancy},
};
use capve_proxmox::Upid;
use tokio::time::Instant;

use super::{Inputs, Retry, State, Timeline};
use crate::controllers::{
    context::{Context, Halt, is_paused, labelled_cluster},
    proxmox::{Connection, Waiter},
    runtime::Backoff,
};

/// Proxmox cannot make a start or a destroy depend on what the VM is, so the proof that it is ours
/// must be as young as it can be.
const PROOF_LIFETIME: Duration = Duration::from_secs(1);
/// Far more than the longest way through, which a machine with ten devices takes.
const MOST_STEPS: usize = 200;
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(super) struct Pass<'a> {
    pub(super) context: &'a Context,
    pub(super) key: &'a Key,
    pub(super) state: &'a mut State,
    pub(super) machine: Arc<ProxmoxMachine>,
    pub(super) record: Option<Record>,
    pub(super) owner: Option<Arc<Machine>>,
    pub(super) cluster: Option<Arc<Cluster>>,
    /// Its ProxmoxCluster, as seen from its site.
    pub(super) infra: Option<Arc<ProxmoxCluster>>,
    pub(super) tenancy: Tenancy,
    pub(super) connection: Result<Arc<Connection>, Why>,
    pub(super) answers: Answers,
    pub(super) occupant_read: Instant,
}

/// How a pass ended.
pub(super) enum End {
    /// At a step that is no work.
    At(Step),
    /// At a failure, now or before, that is not yet due for another try.
    BackingOff,
    Outdated,
    Paused,
    /// The finalizer is gone.
    Finished,
}

impl<'a> Pass<'a> {
    pub(super) async fn run(
        context: &'a Context,
        key: &'a Key,
        machine: Arc<ProxmoxMachine>,
        state: &'a mut State,
    ) -> Option<Duration> {
        let in_line = context.metrics.passes.machine.in_line();
        let mut pass = Box::new(Self::new(context, key, machine, state));
        pass.catch_up();
        let connection = pass.connection.clone().ok();
        let _turn = match &connection {
            Some(connection) => connection.passes.acquire().await.ok(),
            None => None,
        };
        let _at_work = in_line.begin();
        // Boxed only now, so that the machines in line take little memory.
        Box::pin(async {
            pass.refresh_objects();
            pass.begin_timing();
            let end = match pass.work().await {
                Ok(end) => end,
                Err(Halt::Outdated) => End::Outdated,
                Err(Halt::Failed(why)) => pass.back_off(why),
            };
            pass.give_back(&end);
            pass.state.inputs = pass.inputs();
            pass.state.infra = pass.infra_key().filter(|_| pass.record.is_some());
            pass.report(end).await
        })
        .await
    }

    fn new(
        context: &'a Context,
        key: &'a Key,
        machine: Arc<ProxmoxMachine>,
        state: &'a mut State,
    ) -> Self {
        let mut pass = Self {
            context,
            key,
            state,
            machine,
            record: None,
            owner: None,
            cluster: None,
            infra: None,
            tenancy: Tenancy::default(),
            connection: Err(Why::no_cluster()),
            answers: Answers::default(),
            occupant_read: Instant::now(),
        };
        pass.refresh_objects();
        pass
    }

    /// Takes the objects from the caches, since a pass may have waited long for its turn.
    fn refresh_objects(&mut self) {
        let caches = &self.context.caches;
        let latest = caches.machines.get(self.key);
        if let Some(latest) =
            latest.filter(|latest| latest.metadata.uid == self.machine.metadata.uid)
        {
            self.machine = latest;
        }
        let metadata = &self.machine.metadata;
        self.record = Record::of(metadata).ok().flatten();
        self.owner = annotation::capi_owner(metadata, "Machine")
            .and_then(|name| caches.owners.get(&self.key.sibling(name)));
        let owners_cluster = self
            .owner
            .as_ref()
            .map(|owner| self.key.sibling(&owner.spec.cluster_name));
        let cluster = owners_cluster.or_else(|| labelled_cluster(metadata));
        self.cluster = cluster.as_ref().and_then(|key| caches.clusters.get(key));
        let Some(infra) = cluster.and_then(|key| caches.infra_of(&key)) else {
            (self.infra, self.connection) = (None, Err(Why::no_cluster()));
            return;
        };
        let pinned = self
            .owner
            .as_ref()
            .and_then(|owner| owner.spec.failure_domain.as_deref());
        let site = self.context.at_site(
            &infra,
            tenancy::site_of_machine(&infra.spec, self.record.as_ref(), pinned),
        );
        self.infra = Some(site.view(&infra));
        (self.tenancy, self.connection) = (site.tenancy, site.connection);
    }

    /// Takes in what has happened since the last pass.
    fn catch_up(&mut self) {
        if self.inputs() != self.state.inputs {
            (self.state.retry, self.state.backoff) = (None, Backoff::default());
            self.state.memory.look_again();
        }
        let Ok(connection) = self.connection.clone() else {
            return;
        };
        let running = self.state.memory.running().map(|(_, upid)| upid.clone());
        for upid in running.collect::<Vec<_>>() {
            let now = self.now();
            let outcome = connection
                .tasks
                .outcome(&upid, Waiter::Machine(self.key.clone()));
            if let Some(why) = outcome.and_then(|outcome| self.task_ended(&upid, &outcome, now)) {
                self.back_off(why);
            }
            if upid.kind() == "qmclone" && !self.state.memory.is_cloning() {
                self.release_clone_slot();
            }
        }
    }

    fn begin_timing(&mut self) {
        match &mut self.state.timeline {
            Some(timeline) => timeline.begin_pass(self.context),
            none => *none = Timeline::of(self.context, &self.machine, self.record.as_ref()),
        }
    }

    /// Says why to back off, if the task failed.
    pub(super) fn task_ended(&mut self, upid: &Upid, outcome: &Outcome, now: i64) -> Option<Why> {
        let why = self.state.memory.task_ended(upid, outcome, now);
        if let Some(timeline) = &mut self.state.timeline {
            let failure = why.as_ref().filter(|_| *outcome != Outcome::Done);
            timeline.task_ended(self.context, upid, failure);
        }
        why
    }

    async fn work(&mut self) -> Result<End, Halt> {
        if !self.context.settings.selects(&self.machine.metadata) {
            return Ok(End::Finished);
        }
        let (metadata, status) = (&self.machine.metadata, self.machine.status.as_ref());
        let conditions = status.map_or(&[][..], |status| &status.conditions);
        let is_paused = is_paused(metadata, self.cluster.as_deref())
            || stays_paused(metadata, conditions, self.cluster.is_some());
        self.keep_metadata(is_paused).await?;
        if is_paused {
            return Ok(End::Paused);
        }
        if let Err(why) = Record::of(&self.machine.metadata) {
            return Ok(End::At(Step::Block(why)));
        }
        if self.record.is_none()
            && self.machine.metadata.deletion_timestamp.is_none()
            && let Some((why, left)) = self
                .context
                .settings
                .finalizer_wait(&mut self.state.held_since)
        {
            return Ok(End::At(Step::Wait(why, Some(left))));
        }
        if self
            .state
            .retry
            .as_ref()
            .is_some_and(|retry| Instant::now() < retry.due)
        {
            return Ok(End::BackingOff);
        }
        self.state.retry = None;
        for _ in 0..MOST_STEPS {
            if self.occupant_read.elapsed() > PROOF_LIFETIME {
                self.answers.occupant = None;
            }
            self.meet_proxmox();
            match self.with_facts(machine::decide) {
                Step::Look(question) => Box::pin(self.look(*question)).await?,
                Step::Act(action) => {
                    if let Some(end) = Box::pin(self.act(*action)).await? {
                        return Ok(end);
                    }
                }
                step => return Ok(End::At(step)),
            }
        }
        let message = format!("{MOST_STEPS} steps in a row have brought the machine no further");
        Err(Why::new(Reason::ProxmoxCallFailed, message).into())
    }

    fn meet_proxmox(&mut self) {
        if !self.state.has_met_proxmox && self.inventory().is_ok() {
            self.state.has_met_proxmox = true;
            self.state.memory = Memory::new(self.record.as_ref(), self.now());
        }
    }

    pub(super) fn with_facts<T>(&self, read: impl FnOnce(&Facts<'_>) -> T) -> T {
        let (claims, addresses) = self.claims_and_addresses();
        let inventory = self.inventory();
        read(&Facts {
            machine: &self.machine,
            spec: &self.spec_in_domain(self.record.as_ref()),
            record: self.record.as_ref(),
            owner: self.owner.as_deref(),
            cluster: self.cluster.as_deref(),
            tenancy: &self.tenancy,
            infra: self.infra.as_deref(),
            claims: &claims,
            addresses: &addresses,
            inventory: inventory.as_deref(),
            now: self.now(),
            memory: &self.state.memory,
            answers: &self.answers,
        })
    }

    pub(super) fn spec_in_domain(&self, record: Option<&Record>) -> Cow<'_, ProxmoxMachineSpec> {
        let name = record.and_then(|record| record.domain.as_deref());
        match &self.infra {
            Some(infra) => domain::spec_in(&self.machine.spec, &infra.spec, name),
            None => Cow::Borrowed(&self.machine.spec),
        }
    }

    fn claims_and_addresses(&self) -> (Vec<Arc<IPAddressClaim>>, Vec<Arc<IPAddress>>) {
        let (caches, prefix) = (&self.context.caches, format!("{}-net", self.key.name));
        let claims = caches.claims.named(&self.key.namespace, &prefix);
        let mut addresses = caches.addresses.named(&self.key.namespace, &prefix);
        // An IPAM provider need not name an address for its claim.
        let names = claims
            .iter()
            .filter_map(|claim| claim.address_name())
            .filter(|name| !name.starts_with(&prefix));
        addresses.extend(names.filter_map(|name| caches.addresses.get(&self.key.sibling(name))));
        (claims, addresses)
    }

    pub(super) fn infra_key(&self) -> Option<Key> {
        Some(Key::of(&self.infra.as_ref()?.metadata))
    }

    pub(super) fn connection(&self) -> Result<Arc<Connection>, Why> {
        self.connection.clone()
    }

    pub(super) fn inventory(&self) -> Result<Arc<Inventory>, Why> {
        self.connection()?.inventory()
    }

    /// Unix seconds on Proxmox's clock, by which its tasks are dated.
    pub(super) fn now(&self) -> i64 {
        let clock = &self.context.clock;
        (self.connection.as_ref()).map_or_else(
            |_| clock.now().as_second(),
            |connection| connection.now(clock),
        )
    }

    fn inputs(&self) -> Inputs {
        let metadata = &self.machine.metadata;
        Inputs {
            generation: metadata.generation,
            is_deleting: metadata.deletion_timestamp.is_some(),
            connection: self
                .connection
                .as_ref()
                .ok()
                .map(|connection| connection.id),
            verdicts: [
                annotation::VM_IS_OURS,
                annotation::GIVE_UP_VM,
                annotation::DELETE_FOREIGN_DISKS,
            ]
            .map(|key| annotation::get(metadata, key).map(Into::into)),
        }
    }

    fn back_off(&mut self, why: Why) -> End {
        let delay = self.state.backoff.next(FIRST_RETRY, &self.context.entropy);
        self.context
            .warn(&*self.machine, &why, &mut self.state.warned);
        let now = self.context.clock.now();
        let shown = now.saturating_add(delay).unwrap_or(now);
        self.state.retry = Some(Retry {
            why,
            due: Instant::now() + delay,
            shown,
        });
        End::BackingOff
    }

    /// Returns a clone slot that is not in use, and a booking that has not made it into the record.
    fn give_back(&mut self, end: &End) {
        let is_in_line =
            matches!(end, End::At(Step::Wait(why, _)) if why.reason == Reason::WaitingForCloneSlot);
        // Without a connection the clone's end is never seen, and other clusters would wait for it.
        let is_in_use = self.state.memory.is_cloning() && self.connection.is_ok();
        if !is_in_line && !is_in_use {
            self.release_clone_slot();
        }
        // A machine keeps its host while it queues for a clone there.
        if !is_in_line && std::mem::take(&mut self.state.has_booked) {
            let latest = self.context.caches.machines.get(self.key);
            self.context
                .machine_queue
                .wake_all(self.context.ledger.follow(self.key, latest.as_deref()));
        }
    }

    fn release_clone_slot(&self) {
        self.context
            .machine_queue
            .wake_all(self.context.clone_slots.release(self.key));
    }
}
