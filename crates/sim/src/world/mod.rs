//! The installation's state, and the queue of events that moves it through time.

mod accounts;
mod actions;
mod configure;
pub mod devices;
mod external;
mod ha;
mod hardware;
mod hosts;
mod hotplug;
pub mod images;
mod leases;
mod locks;
mod machines;
mod migration;
mod outages;
mod power;
mod record;
mod rules;
mod script;
mod setup;
pub mod statistics;
mod tasks;
pub mod volumes;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

pub use hardware::qemu_exits;
pub use hosts::{Certificate, Certificates, Host, PORT, Power};
pub use locks::Lock;
pub use machines::{Machine, Settings};
pub use migration::StorageMap;
pub use rules::{Faults, Subject};
pub use script::Script;
pub use tasks::TaskEntry;
use tokio::sync::watch;
pub use workers::Worker;

use crate::{
    access::{Access, Privileges},
    api::Schema,
    config::{Image, Network, Storage, TagPolicy, Timing, Version},
    guests::Behaviour,
    state::{Change, Effect, HaConfinement, Origin, RefusedUpload, Target, Vm},
    wire::{Failure, Result, die},
};

type Event = Box<dyn FnOnce(&mut World) + Send>;

pub struct World {
    pub name: String,
    pub version: Version,
    pub timing: Timing,
    pub schema: Option<Arc<Schema>>,
    pub certificates: Certificates,
    pub rng: fastrand::Rng,
    seed: u64,
    jitter: BTreeMap<Duration, fastrand::Rng>,

    epoch: u64,
    pub now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    last_id: u64,
    /// The origin that the journal records now. An event inherits it from its scheduler.
    pub cause: Arc<Origin>,

    pub hosts: Vec<Host>,
    quorate: bool,
    /// The host whose call or task runs now, if it is isolated from the others.
    isolated_host: Option<usize>,
    pub cpu_models: Vec<String>,
    pub mediated: BTreeMap<String, BTreeMap<String, u8>>,
    pub tag_policy: TagPolicy,
    pub next_ids: Option<std::ops::Range<u32>>,
    pub access: Access,
    pub pools: BTreeMap<String, Pool>,
    pub ha_confinements: BTreeMap<String, HaConfinement>,
    /// Whether HA uses groups, as on version 8 and on 9 until they are migrated, or rules.
    pub has_ha_groups: bool,
    /// The downloadable images, by URL.
    pub images: BTreeMap<String, Image>,
    networks: BTreeMap<String, Network>,
    /// Where each bridge's DHCP server looks for its next free lease.
    next_lease: BTreeMap<String, u32>,
    pub vms: BTreeMap<u32, Machine>,
    pub default_behaviour: Behaviour,
    pub storages: Vec<Storage>,
    pub volumes: volumes::Volumes,
    outages: outages::Outages,
    pub refused_uploads: Vec<RefusedUpload>,
    pub statistics: statistics::Statistics,
    pub tasks: Vec<TaskEntry>,
    task_by_upid: BTreeMap<String, usize>,
    workers: BTreeMap<u64, Worker>,
    locks: locks::Locks,

    pub faults: Faults,
    ended: Vec<Vm>,
    pub journal: Vec<Change>,
    pub journal_length: watch::Sender<usize>,
    /// The number of calls, by caller, method and route.
    pub calls: BTreeMap<(String, String, &'static str), u64>,
    pub violations: BTreeSet<String>,
}

pub struct Pool {
    pub comment: Option<String>,
    pub storages: BTreeSet<String>,
    pub created: Origin,
}

impl World {
    /// Runs, in order and each at its own time, the events that are due by `now`.
    pub fn advance(&mut self, now: Duration) {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= now) {
            self.now = next.key().0;
            next.remove()(self);
        }
        self.now = self.now.max(now);
    }

    pub fn next_event(&self) -> Option<Duration> {
        self.events.keys().next().map(|(due, _)| *due)
    }

    pub fn after(&mut self, delay: Duration, event: impl FnOnce(&mut Self) + Send + 'static) {
        let key = (self.now.saturating_add(delay), self.next_id());
        let cause = self.cause.clone();
        let event = move |world: &mut Self| {
            world.cause = cause;
            event(world);
        };
        self.events.insert(key, Box::new(event));
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn unix(&self, time: Duration) -> u64 {
        self.epoch + time.as_secs()
    }

    /// One of the profile's durations, varied by its jitter. Each has its own series, so that the
    /// nth clone takes equally long for any two clients, whatever else they do.
    pub fn jittered(&mut self, pick: impl FnOnce(&Timing) -> Duration) -> Duration {
        let (usual, seed) = (pick(&self.timing), self.seed);
        let series = self.jitter.entry(usual).or_insert_with(|| {
            fastrand::Rng::with_seed(seed ^ usual.as_secs_f64().to_bits()).fork()
        });
        usual.mul_f64(1.0 + self.timing.jitter * (2.0 * series.f64() - 1.0))
    }

    pub fn blame(&mut self, caller: &str, call: String) {
        self.cause = Arc::new(Origin {
            caller: caller.into(),
            call,
            at: self.now,
        });
    }

    pub fn origin(&self) -> Origin {
        Origin::clone(&self.cause)
    }

    pub fn note(&mut self, target: Target, effect: Effect, detail: impl Into<String>) {
        let (at, origin, detail) = (self.now, self.origin(), detail.into());
        self.journal.push(Change {
            at,
            origin,
            target,
            effect,
            detail,
        });
        self.journal_length.send_replace(self.journal.len());
    }

    pub fn require_quorum(&self) -> Result<()> {
        if !self.has_quorum() {
            die!("cluster not ready - no quorum?");
        }
        Ok(())
    }

    /// The privileges of `who` at an ACL path, with those that a pool passes to its members.
    pub fn privileges(&self, who: &str, path: &str) -> Privileges {
        let pool = match path.rsplit_once('/') {
            Some(("/vms", vmid)) => vmid
                .parse()
                .ok()
                .and_then(|vmid| self.vms.get(&vmid)?.record.pool.as_ref()),
            Some(("/storage", storage)) => self
                .pools
                .iter()
                .find(|(_, pool)| pool.storages.contains(storage))
                .map(|(id, _)| id),
            _ => None,
        };
        self.access.privileges(who, path, pool.map(String::as_str))
    }

    /// Whether the current caller has any of these privileges.
    pub fn may(&self, path: &str, any_of: &[&str]) -> bool {
        let held = self.privileges(&self.cause.caller, path);
        any_of.iter().any(|name| held.has(name))
    }

    pub fn require(&self, path: &str, any_of: &[&str]) -> Result<()> {
        if self.may(path, any_of) {
            Ok(())
        } else {
            Err(Failure::forbidden(format_args!(
                "{path}, {}",
                any_of.join("|")
            )))
        }
    }
}
