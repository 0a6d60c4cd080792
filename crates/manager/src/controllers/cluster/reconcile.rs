//! One cluster's reconcile, which calls each sub-reconciler in turn.

use std::time::Duration;

use capve_api::{capi::Cluster, keys, validate};
use capve_backend::{ReconcileError, is_paused};
use capve_plan::{
    Cause, Reason, annotation, cluster, cluster::Report, conditions::stays_paused, list,
    teardown::Leftovers,
};
use capve_proxmox::Trust;
use capve_runtime::{Backoff, KubernetesError};
use tokio::time::Instant;

use super::{admission, endpoint, id, networks, pools, secret, teardown};
use crate::controllers::{
    gc::{Disks, GarbageCollector},
    identity,
    identity::Identity,
    image::Images,
    leftovers,
    scope::ClusterScope,
    volumes::Volumes,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);

/// The state of a cluster between reconciles. Each sub-reconciler owns its part.
#[derive(Default)]
pub(super) struct Reconciler {
    pub(super) uid: Option<String>,
    pub(super) collector: GarbageCollector,
    disks: Disks,
    identity: Identity,
    images: Images,
    volumes: Volumes,
    /// The result of checking the networks, once this reconcile has done that.
    networks: Option<Result<(), Cause>>,
    /// When the cluster was first seen with its finalizer.
    finalizer_since: Option<Instant>,
    backoff: Backoff,
    warned: Option<Cause>,
}

impl Reconciler {
    /// Returns when to reconcile again, if a sub-reconciler asks for that.
    pub(super) async fn reconcile(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<Option<Duration>, ReconcileError> {
        let (infra, has_cluster) = (&*scope.infra, scope.cluster.is_some());
        let conditions = infra.status.as_ref().map_or(&[][..], |it| &it.conditions);
        if is_paused(&infra.metadata, scope.cluster.as_deref())
            || stays_paused(&infra.metadata, conditions, has_cluster)
        {
            let status = cluster::paused_status(infra, has_cluster, scope.backend.clock.now());
            let old = infra.status.as_ref();
            scope.writer.write_status(infra, old, &status).await?;
            return Ok(None);
        }

        self.networks = None;
        id::forget_copied(scope).await?;
        self.volumes.reconcile(scope).await?;
        let result = if scope.is_deleting() {
            match self.delete(scope).await {
                Ok(()) => return Ok(None),
                Err(error) => Err(error),
            }
        } else {
            self.provision(scope).await
        };
        if let Err(ReconcileError::Failed(cause)) = &result {
            self.report(scope, Some(cause)).await?;
        }
        let delay = result?;
        self.report(scope, None).await?;

        let next_search = Some(self.collector.reconcile(scope).await);
        // A disk that cannot be removed stays a leftover, and does not fail the reconcile.
        Box::pin(self.disks.reconcile(scope)).await.ok();
        self.report(scope, None).await?;
        let delays = [delay, next_search, self.disks.next_attempt()];
        Ok(delays.into_iter().flatten().min())
    }

    /// Backs off after an error, and warns of one that is not routine.
    pub(super) fn next_delay(
        &mut self,
        scope: &ClusterScope<'_>,
        result: Result<Option<Duration>, ReconcileError>,
    ) -> Option<Duration> {
        match result {
            Ok(delay) => {
                (self.warned, self.backoff) = (None, Backoff::default());
                return delay;
            }
            Err(ReconcileError::Failed(cause)) if !is_routine(cause.reason) => {
                scope.writer.warn(&*scope.infra, &cause, &mut self.warned);
            }
            Err(_) => {}
        }
        Some(self.backoff.next(FIRST_RETRY, &scope.backend.entropy))
    }

    async fn provision(
        &mut self,
        scope: &mut ClusterScope<'_>,
    ) -> Result<Option<Duration>, ReconcileError> {
        let is_owned = annotation::capi_owner(&scope.infra.metadata, "Cluster").is_some()
            || scope.infra.is_provisioned();
        let Some(cluster) = scope.cluster.clone().filter(|_| is_owned) else {
            let message = "no Cluster owns this ProxmoxCluster yet";
            return Err(Cause::new(Reason::WaitingForOwner, message).into());
        };
        let finalizer = keys::finalizer::CLUSTER;
        scope.edit(|edit| edit.add_finalizer(finalizer)).await?;
        if cluster::id_of(&scope.infra).is_none()
            && let Some((cause, _)) = scope.settings.finalizer_wait(&mut self.finalizer_since)
        {
            return Err(cause.into());
        }
        secret::reconcile(scope).await?;

        // Even while its home site is down, a cluster that has an id has work at the other sites.
        let identified = id::reconcile(scope).await;
        let Some(id) = cluster::id_of(&scope.infra) else {
            return identified.map(|()| None);
        };
        Cause::check(&validate::cluster_spec(&scope.infra.spec))?;
        let allowed = check_sites(scope);
        if !scope.infra.is_provisioned() && !cluster.is_infrastructure_provisioned() {
            allowed.clone()?;
        }
        Box::pin(networks::check(scope, &cluster, &mut self.networks)).await?;
        let admitted = Box::pin(admission::reconcile(scope, &cluster, id)).await?;
        pools::reconcile(scope, cluster.metadata.deletion_timestamp.is_some()).await?;

        // These steps are independent, so an error in one does not block the others.
        let endpoint = endpoint::reconcile(scope, &cluster).await;
        let identity = Box::pin(self.identity.reconcile(scope)).await;
        let images = Box::pin(self.images.reconcile(scope)).await;
        identified.and(endpoint)?;
        allowed?;
        Ok([admitted, identity?, images?].into_iter().flatten().min())
    }

    /// The finalizer and the credentials stay until the machines are gone and the cleanup is done.
    async fn delete(&mut self, scope: &mut ClusterScope<'_>) -> Result<(), ReconcileError> {
        if annotation::get(&scope.infra.metadata, annotation::CLEANED).is_none() {
            secret::reconcile(scope).await?;
            let machines = teardown::remaining_machines(scope).await?;
            if !machines.is_empty() {
                // Machines that CAPMOX made need the id to be taken over, even for their deletion.
                id::reconcile(scope).await?;
                // A full list of leftovers would block the machines' deletion.
                Box::pin(self.disks.reconcile(scope)).await.ok();
                let names = list(machines);
                let message = format!("waiting for the ProxmoxMachines {names} to be deleted");
                return Err(Cause::new(Reason::WaitingForMachines, message).into());
            }
            Box::pin(self.clean_up(scope)).await?;
            scope.annotate(annotation::CLEANED, Some("true")).await?;
        }
        secret::release(scope).await?;
        let finalizer = keys::finalizer::CLUSTER;
        Ok(scope.edit(|edit| edit.remove_finalizer(finalizer)).await?)
    }

    /// Removes what is left once the machines are gone. Each step can be repeated, and fails with
    /// what it waits for. Addresses come last, because a VM may use one until it is gone.
    async fn clean_up(&mut self, scope: &mut ClusterScope<'_>) -> Result<(), ReconcileError> {
        let hint = teardown::give_up_hint(scope);
        if !scope.is_given_up() {
            self.collector.sweep(scope).await.map_err(&hint)?;
            self.images.remove(scope).await.map_err(&hint)?;
            self.disks.reconcile(scope).await.map_err(&hint)?;
            let volumes = self.volumes.remove(scope).await;
            volumes.map_err(with_volumes_hint)?;
        }
        identity::remove(scope).await.map_err(&hint)?;
        teardown::release_claims(scope).await?;
        teardown::delete_pools(scope).await?;

        // The leftovers are deleted with the cluster, so this is the last chance to report them.
        for entry in &Leftovers::of(&scope.infra.metadata).unwrap_or_default().0 {
            leftovers::publish(scope.writer, &scope.infra, entry);
        }
        Ok(())
    }

    async fn report(
        &self,
        scope: &mut ClusterScope<'_>,
        waiting: Option<&Cause>,
    ) -> Result<(), KubernetesError> {
        let (at_home, inventory) = (scope.site.view(&scope.infra), scope.site.inventory());
        let is_insecure =
            (scope.site.connection()).is_ok_and(|it| it.access.trust == Trust::Insecure);
        let proxmox = match &inventory {
            Ok(inventory) => Some(Ok(cluster::proxmox_notes(&at_home, inventory, is_insecure))),
            Err(cause) if cause.reason == Reason::WaitingForProxmox => None,
            Err(cause) => Some(Err(cause.clone())),
        };
        let owner = scope.cluster.as_deref();
        let report = Report {
            waiting,
            proxmox,
            volumes: self.volumes.status.clone(),
            networks: self.networks.clone(),
            was_provisioned: owner.is_some_and(Cluster::is_infrastructure_provisioned),
            machines: &scope.machines(),
            inventory: inventory.as_deref().ok(),
            at_home: &at_home.spec,
            is_ending: owner.is_some_and(|it| it.metadata.deletion_timestamp.is_some()),
            images: self.images.status.clone(),
        };
        let (infra, now) = (&*scope.infra, scope.backend.clock.now());
        let status = cluster::status(infra, &report, now);
        let old = infra.status.as_ref();
        if let Some(written) = scope.writer.write_status(infra, old, &status).await? {
            scope.infra = written;
        }
        Ok(())
    }
}

/// Fails if a site does not exist or does not admit the namespace, but not if it is unreachable.
fn check_sites(scope: &ClusterScope<'_>) -> Result<(), Cause> {
    for site in scope.sites() {
        if let Err(cause) = site.connection
            && cause.reason == Reason::SiteNotFound
        {
            return Err(cause);
        }
        site.tenancy.access()?;
    }
    Ok(())
}

fn with_volumes_hint(error: ReconcileError) -> ReconcileError {
    const HINT: &str = "; to finish and leave the CSI volumes, set spec.cleanup.csiVolumes to Keep";
    match error {
        ReconcileError::Failed(cause) if !is_routine(cause.reason) => {
            cause.followed_by(HINT).into()
        }
        other => other,
    }
}

/// Whether every cluster waits for this reason at some time, so that it needs no warning.
fn is_routine(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::WaitingForOwner
            | Reason::WaitingForFinalizer
            | Reason::WaitingForProxmox
            | Reason::WaitingForAdmission
            | Reason::WaitingForMachines
            | Reason::WaitingForStaticIPAllocation
            | Reason::Deleting
    )
}
