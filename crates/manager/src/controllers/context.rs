//! The state that all controllers share, and the writer that keeps their caches current.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_backend::{
    AddressBook, Backend, Caches, CloneSlots, SchedulerCache,
    proxmox::{ConnectionOptions, Connections, Signals},
};
use capve_plan::{Cause, Key};
use capve_runtime::{
    Cache, Change, Edit, Entropy, Events, Kubernetes, KubernetesError, Object, Queue, Severity,
};
use parking_lot::Mutex;
use serde::Serialize;

use super::{Metrics, Platform, Settings, Traces};

pub(super) struct Context {
    pub(super) settings: Settings,
    pub(super) backend: Backend,
    pub(super) queues: Queues,
    pub(super) events: Events,
    pub(super) metrics: Metrics,
    pub(super) traces: Traces,
    /// The ProxmoxClusters that need a search for orphans, because a machine left without cleanup.
    pub(super) to_search: Mutex<BTreeSet<Key>>,
}

#[derive(Default)]
pub(super) struct Queues {
    pub(super) machines: Queue,
    pub(super) clusters: Queue,
    pub(super) templates: Queue,
    pub(super) sites: Queue,
    pub(super) quotas: Queue,
    pub(super) addresses: Queue,
}

/// A kind that the controllers watch.
pub(super) trait Watched: Object {
    fn cache(caches: &Caches) -> &Cache<Self>;

    /// Enqueues what depends on the object, whoever changed it.
    fn changed(_context: &Context, _change: &Change<Self>) {}

    /// Enqueues the reconcile that writes the object, which need not run again for its own writes.
    fn changed_by_another(_context: &Context, _change: &Change<Self>) {}
}

impl Context {
    /// Returns the context, and the future that publishes its events, which the caller must poll.
    pub(super) fn new(
        settings: Settings,
        platform: Platform,
        signals: Signals,
    ) -> (Self, impl Future<Output = ()>) {
        let kubernetes = Kubernetes::new(platform.kube.clone());
        let (events, publisher) = Events::new(&kubernetes);
        let options = ConnectionOptions {
            dialer: platform.dialer,
            client: capve_proxmox::Options {
                max_in_flight: settings.proxmox_concurrency,
                ..capve_proxmox::Options::default()
            },
            max_reconciles: settings.machine_concurrency.get(),
            inventory_interval: Some(settings.inventory_interval),
            instruments: Some(platform.metrics.proxmox.clone()),
        };
        let credentials = settings.credentials.clone();
        let backend = Backend {
            kubernetes,
            caches: Caches::default(),
            connections: Connections::new(credentials, options, platform.kube, signals),
            scheduler: SchedulerCache::default(),
            address_book: AddressBook::default(),
            clone_slots: CloneSlots::new(settings.clones_per_node, settings.clones_per_storage),
            clock: platform.clock,
            entropy: Entropy::new(platform.seed),
        };
        let context = Self {
            settings,
            backend,
            queues: Queues::default(),
            events,
            metrics: platform.metrics,
            traces: platform.traces,
            to_search: Mutex::default(),
        };
        (context, publisher)
    }

    pub(super) fn writer(&self) -> Writer<'_> {
        Writer(self)
    }

    /// When to reconcile an object next: after `delay`, but no later than the periodic resync.
    pub(super) fn next_reconcile(&self, delay: Option<Duration>) -> Duration {
        let resync = self.backend.entropy.jitter(self.settings.sync_period);
        delay.map_or(resync, |delay| delay.min(resync))
    }
}

/// Writes objects and events. Each written object goes into the cache at once, and enqueues what
/// depends on it.
#[derive(Clone, Copy)]
pub(super) struct Writer<'a>(&'a Context);

impl<'a> Writer<'a> {
    pub(super) fn backend(self) -> &'a Backend {
        &self.0.backend
    }

    /// Applies the edit unless it changes nothing, and returns the resulting object.
    pub(super) async fn edit<K: Watched>(
        self,
        object: &Arc<K>,
        edit: Edit<'_>,
    ) -> Result<Arc<K>, KubernetesError> {
        if edit.is_empty() {
            return Ok(object.clone());
        }
        let written = self.backend().kubernetes.patch(&**object, edit).await?;
        Ok(self.update_cache(written))
    }

    /// Writes the status if it differs, and then returns the written object.
    pub(super) async fn write_status<K: Watched, S: Serialize + PartialEq>(
        self,
        object: &K,
        old: Option<&S>,
        new: &S,
    ) -> Result<Option<Arc<K>>, KubernetesError> {
        if old == Some(new) {
            return Ok(None);
        }
        let kubernetes = &self.backend().kubernetes;
        let written = kubernetes.replace_status(object, old, new).await?;
        Ok(Some(self.update_cache(written)))
    }

    pub(super) fn publish<K: Watched>(self, object: &K, reason: &str, note: &str) {
        let object = object.object_ref(&());
        self.0
            .events
            .publish(object, Severity::Normal, reason, note);
    }

    pub(super) fn publish_warning<K: Watched>(self, object: &K, reason: &str, note: &str) {
        let object = object.object_ref(&());
        self.0
            .events
            .publish(object, Severity::Warning, reason, note);
    }

    /// Publishes a warning, unless it repeats the `last` one.
    pub(super) fn warn<K: Watched>(self, object: &K, cause: &Cause, last: &mut Option<Cause>) {
        let last = last.replace(cause.clone());
        if last.is_none_or(|last| (last.reason, &last.message) != (cause.reason, &cause.message)) {
            self.publish_warning(object, cause.reason.as_str(), &cause.message);
        }
    }

    fn update_cache<K: Watched>(self, written: K) -> Arc<K> {
        if let Some(change) = K::cache(&self.backend().caches).insert_written(written.clone()) {
            K::changed(self.0, &change);
        }
        Arc::new(written)
    }
}
