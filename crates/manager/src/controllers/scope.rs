//! What the sub-reconcilers of a ProxmoxCluster are given.

use std::sync::Arc;

use capve_api::{capi::Cluster, v1alpha2::ProxmoxCluster};
use capve_backend::{Backend, ReconcileError, SiteContext};
use capve_plan::{Key, annotation, cluster, teardown::Leftover};
use capve_runtime::{Edit, KubernetesError};

use super::{Settings, context::Writer, leftovers};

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
    /// Every Proxmox that the cluster uses, its own first.
    pub(super) fn sites(&self) -> Vec<SiteContext> {
        let names = cluster::sites_of(&self.infra).into_iter();
        names
            .map(|name| self.backend.at_site(&self.infra, name.as_deref()))
            .collect()
    }

    pub(super) async fn edit(
        &mut self,
        change: impl FnOnce(Edit<'_>) -> Edit<'_>,
    ) -> Result<(), KubernetesError> {
        self.infra = self
            .writer
            .edit(&self.infra, change(Edit::of(&self.infra.metadata)))
            .await?;
        Ok(())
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
