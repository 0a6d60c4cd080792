//! What the sub-reconcilers of a ProxmoxCluster are given.

use std::sync::Arc;

use capve_api::{
    capi::{Cluster, TypedRef},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine},
};
use capve_backend::{Backend, ReconcileError, SiteContext};
use capve_plan::{Key, annotation, cluster, ipam::PoolInfo, teardown::Leftover};
use capve_runtime::{Edit, Kubernetes, KubernetesError};

use super::{
    Settings,
    context::{Watched, Writer},
    leftovers,
};

/// One cluster during one reconcile.
pub(super) struct ClusterScope<'a> {
    pub(super) backend: &'a Backend,
    pub(super) settings: &'a Settings,
    pub(super) writer: Writer<'a>,
    pub(super) key: &'a Key,
    /// The ProxmoxCluster, with every write of this reconcile.
    pub(super) infra: Arc<ProxmoxCluster>,
    /// The key of the owning Cluster, which may be gone.
    pub(super) cluster_key: Key,
    pub(super) cluster: Option<Arc<Cluster>>,
    /// The cluster's home site.
    pub(super) site: SiteContext,
}

impl ClusterScope<'_> {
    pub(super) fn kubernetes(&self) -> &Kubernetes {
        &self.backend.kubernetes
    }

    /// The cached object with this name in the cluster's namespace.
    pub(super) fn cached<K: Watched>(&self, name: &str) -> Option<Arc<K>> {
        K::cache(&self.backend.caches).get(&self.key.sibling(name))
    }

    /// The cached objects of a kind in the cluster's namespace.
    pub(super) fn all_cached<K: Watched>(&self) -> Vec<Arc<K>> {
        K::cache(&self.backend.caches).in_namespace(&self.key.namespace)
    }

    pub(super) fn machines(&self) -> Vec<Arc<ProxmoxMachine>> {
        self.backend.caches.machines_of(&self.cluster_key)
    }

    pub(super) async fn pool_info(&self, pool: &TypedRef) -> Result<PoolInfo, ReconcileError> {
        capve_backend::pool_info(self.kubernetes(), &self.backend.caches, self.key, pool).await
    }

    /// Every Proxmox that the cluster uses, its own first.
    pub(super) fn sites(&self) -> Vec<SiteContext> {
        let at_site = |name: Option<String>| self.backend.at_site(&self.infra, name.as_deref());
        let names = cluster::sites_of(&self.infra);
        names.into_iter().map(at_site).collect()
    }

    pub(super) async fn edit(
        &mut self,
        change: impl FnOnce(Edit<'_>) -> Edit<'_>,
    ) -> Result<(), KubernetesError> {
        let edit = change(Edit::of(&self.infra.metadata));
        self.infra = self.writer.edit(&self.infra, edit).await?;
        Ok(())
    }

    /// Sets an annotation of the ProxmoxCluster, or removes it.
    pub(super) async fn annotate(
        &mut self,
        key: &str,
        value: Option<&str>,
    ) -> Result<(), KubernetesError> {
        self.edit(|edit| edit.annotation(key, value)).await
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.infra.metadata.deletion_timestamp.is_some()
    }

    /// Whether the operator wants the deletion to finish without cleaning up in Proxmox.
    pub(super) fn is_given_up(&self) -> bool {
        annotation::get(&self.infra.metadata, annotation::GIVE_UP_VM) == Some("true")
    }

    pub(super) fn publish(&self, reason: &str, note: &str) {
        self.writer.publish(&*self.infra, reason, note);
    }

    pub(super) fn publish_warning(&self, reason: &str, note: &str) {
        self.writer.publish_warning(&*self.infra, reason, note);
    }

    /// Replaces the leftovers that are `outdated` with `new`.
    pub(super) async fn edit_leftovers(
        &mut self,
        outdated: impl Fn(&Leftover) -> bool,
        new: Vec<Leftover>,
    ) -> Result<(), ReconcileError> {
        self.infra = leftovers::edit(self.writer, &self.infra, outdated, new).await?;
        Ok(())
    }
}
