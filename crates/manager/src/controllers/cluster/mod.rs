//! The ProxmoxCluster controller, which keeps one `Reconciler` for each cluster.

mod admission;
mod endpoint;
mod id;
mod networks;
mod pools;
mod reconcile;
mod secret;
mod teardown;

use std::{collections::BTreeMap, time::Duration};

use capve_api::keys;
use capve_backend::ReconcileError;
use capve_plan::{Key, annotation, teardown::Leftovers, tenancy};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::reconcile::Reconciler;
use super::{context::Context, scope::ClusterScope};

pub(super) struct Controller<'a> {
    context: &'a Context,
    turns: Semaphore,
    reconcilers: Mutex<BTreeMap<Key, Reconciler>>,
}

impl<'a> Controller<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        let limit = context.settings.cluster_concurrency.get();
        Self {
            context,
            turns: Semaphore::new(limit.min(Semaphore::MAX_PERMITS)),
            reconcilers: Mutex::default(),
        }
    }

    /// Reconciles a cluster, and returns when the next reconcile is due.
    pub(super) async fn reconcile(&self, key: Key) -> Option<Duration> {
        let context = self.context;
        let (backend, settings, metrics) = (&context.backend, &context.settings, &context.metrics);
        let queued = metrics.reconciles.cluster.queued();
        let _turn = self.turns.acquire().await;
        let _active = queued.begin();

        let reconciler = self.reconcilers.lock().remove(&key);
        let must_search = context.to_search.lock().remove(&key);
        let Some(infra) = backend.caches.infras.get(&key) else {
            backend.connections.forget(&key);
            metrics.objects.forget_orphans(&key);
            return None;
        };
        let metadata = &infra.metadata;
        let is_left_alone = match metadata.deletion_timestamp {
            // Even an externally managed cluster is cleaned up, if it has capve's finalizer.
            Some(_) => !annotation::has_finalizer(metadata, keys::finalizer::CLUSTER),
            None => annotation::get(metadata, keys::annotation::MANAGED_BY).is_some(),
        };
        if is_left_alone || !settings.selects(metadata) {
            return None;
        }

        let reconciler = reconciler.filter(|it| it.uid == metadata.uid);
        let mut reconciler = reconciler.unwrap_or_default();
        reconciler.uid.clone_from(&metadata.uid);
        if must_search {
            reconciler.collector.request_search();
        }
        let cluster_key = (backend.caches.cluster_key(&infra)).unwrap_or_else(|| key.clone());
        let mut scope = ClusterScope {
            backend,
            settings,
            writer: context.writer(),
            key: &key,
            cluster: backend.caches.clusters.get(&cluster_key),
            cluster_key,
            site: backend.at_site(&infra, tenancy::home(&infra.spec)),
            infra,
        };
        let result = Box::pin(reconciler.reconcile(&mut scope)).await;
        let has_failed = matches!(result, Err(ReconcileError::Failed(_)));
        metrics.reconciles.cluster.reconciled(has_failed);
        let delay = reconciler.next_delay(&scope, result);

        if let Ok(leftovers) = Leftovers::of(&scope.infra.metadata) {
            metrics.objects.found_orphans(&key, &leftovers);
        }
        self.reconcilers.lock().insert(key, reconciler);
        Some(context.next_reconcile(delay))
    }
}
