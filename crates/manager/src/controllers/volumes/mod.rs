//! Records which CSI volumes are a cluster's, and removes them with the cluster.

use capve_api::capi::Machine;

mod kubeconfig;
mod removal;
mod watch;

use std::collections::BTreeMap;

use capve_backend::ReconcileError;
use capve_plan::{
    Cause, Key, annotation,
    record::Record,
    teardown::volumes::{VolumeRecord, is_opted_in},
};
use capve_runtime::KubernetesError;
use watch::Watch;

use super::scope::ClusterScope;

/// The state of a cluster's volumes between reconciles.
#[derive(Default)]
pub(super) struct Volumes {
    watch: Option<Watch>,
    /// How many volumes are recorded, or why the record may be stale. `None` until that is known.
    pub(super) status: Option<Result<usize, Cause>>,
    /// The tasks that are removing volumes.
    tasks: removal::Tasks,
}

impl Volumes {
    /// Updates the stored volume record from the latest snapshot of the workload cluster.
    pub(super) async fn reconcile(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<(), KubernetesError> {
        if !is_opted_in(&scope.infra) {
            // The record would go stale, and must not be used if the cluster opts in again later.
            *self = Self::default();
            return scope.annotate(annotation::CSI_VOLUMES, None).await;
        }
        let snapshot = self.watch(scope).snapshot();
        let mut record = match VolumeRecord::of(&scope.infra.metadata) {
            Ok(record) => record,
            Err(cause) => {
                self.status = Some(Err(cause));
                return Ok(());
            }
        };
        let Some(workload) = snapshot.workload else {
            self.status = snapshot.problem.map(Err);
            return Ok(());
        };
        record.withdraw(&workload);
        // During deletion nothing is added, so that a volume that was spared stays spared.
        let admitted = match scope.infra.metadata.deletion_timestamp {
            None => record.admit(&workload, &nodes(scope)),
            Some(_) => Ok(()),
        };
        let status = snapshot.problem.map_or(admitted, Err);
        self.status = Some(status.map(|()| record.volumes.len()));
        let text = record.to_annotation();
        scope
            .annotate(annotation::CSI_VOLUMES, text.as_deref())
            .await
    }

    fn watch(&mut self, scope: &ClusterScope<'_>) -> &Watch {
        let name = format!("{}-kubeconfig", scope.cluster_key.name);
        let secret = scope.key.sibling(&name);
        self.watch.take_if(|watch| watch.secret != secret);
        self.watch.get_or_insert_with(|| {
            let client = scope.kubernetes().client();
            let signals = scope.backend.connections.signals.clone();
            Watch::start(client, secret, scope.key.clone(), signals)
        })
    }

    /// Succeeds once a deleted cluster's recorded volumes are gone, if it asks for that.
    pub(super) async fn remove(&mut self, scope: &ClusterScope<'_>) -> Result<(), ReconcileError> {
        if !is_opted_in(&scope.infra) {
            return Ok(());
        }
        removal::remove(scope, &mut self.tasks).await
    }
}

/// The installation of each of the cluster's machines, by the name of its Node.
fn nodes(scope: &ClusterScope<'_>) -> BTreeMap<String, String> {
    let machines = scope.machines().into_iter();
    let nodes = machines.filter_map(|machine| {
        let installation = Record::of(&machine.metadata).ok()??.installation;
        let owner = annotation::capi_owner(&machine.metadata, "Machine")
            .and_then(|name| scope.cached::<Machine>(name));
        // A Node has its machine's name unless its bootstrap data gives another.
        let node = owner.as_ref().and_then(|owner| owner.node_name());
        let node = node.map_or_else(|| Key::of(&machine.metadata).name, Into::into);
        Some((node, installation))
    });
    nodes.collect()
}
