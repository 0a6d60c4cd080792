//! Claims the control plane's endpoint from a pool, and keeps it for the cluster's life.

use std::sync::Arc;

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim},
    v1alpha2::PoolRef,
};
use capve_backend::ReconcileError;
use capve_plan::{
    Cause, Reason,
    annotation::ADDRESS_FINALIZER,
    ipam::{endpoint, unclaimed::is_released},
};
use capve_runtime::{Edit, controller_reference};

use crate::controllers::{claims, scope::ClusterScope};

/// Succeeds once the control plane has an endpoint.
pub(super) async fn reconcile(
    scope: &mut ClusterScope<'_>,
    cluster: &Cluster,
) -> Result<(), ReconcileError> {
    let Some(pool) = endpoint::pool(&scope.infra, cluster)? else {
        return Ok(());
    };
    let name = endpoint::claim_name(&scope.infra);
    let mut addresses = scope.all_cached::<IPAddress>().into_iter();
    let address = addresses.find(|it| it.spec.claim_ref.name == name && !is_released(it));
    match scope.cached(&name) {
        Some(claim) => adopt_claim(scope, &claim, &pool).await?,
        // A new claim would get a different address, unless the old IPAddress still exists.
        None if address.is_none() && endpoint::given(&scope.infra, Some(cluster)).is_some() => {}
        None => {
            let source = pool.typed();
            // A pool whose kind is not installed yet shows up later, as a claim without an address.
            match scope.pool_info(&source).await {
                Err(ReconcileError::Failed(cause)) if cause.reason == Reason::IPPoolNotFound => {}
                info => info?.check_open(&source, &scope.key.namespace)?,
            }
            let claim = claims::new(&*scope.infra, &name, Some(&scope.cluster_key.name), source);
            scope.kubernetes().create(&claim).await?;
        }
    }

    if let Some(address) = &address
        && address.metadata.deletion_timestamp.is_none()
    {
        claims::protect_address(scope.writer, address).await?;
    }
    let old = scope.infra.spec.clone();
    let new = endpoint::claimed(&scope.infra, cluster, &pool, address.as_deref())?;
    if old != new {
        scope.edit(|edit| edit.spec(&old, &new)).await?;
    }
    Ok(())
}

async fn adopt_claim(
    scope: &ClusterScope<'_>,
    claim: &Arc<IPAddressClaim>,
    pool: &PoolRef,
) -> Result<(), ReconcileError> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    let controller = owners.find(|owner| owner.controller == Some(true));
    let name = endpoint::claim_name(&scope.infra);
    if let Some(other) =
        controller.filter(|owner| owner.kind != "ProxmoxCluster" || owner.name != scope.key.name)
    {
        let (kind, owner) = (&other.kind, &other.name);
        let message =
            format!("IPAddressClaim {name} belongs to {kind} {owner}; delete it if that is wrong");
        return Err(Cause::new(Reason::AddressClaimConflict, message).into());
    }
    // Until the cluster has an endpoint, a change of pool replaces the claim.
    let has_endpoint = endpoint::given(&scope.infra, scope.cluster.as_deref()).is_some();
    let is_deleting = claim.metadata.deletion_timestamp.is_some();
    if !has_endpoint && (is_deleting || claim.spec.pool_ref != pool.typed()) {
        claims::release(scope.writer, &scope.key.sibling(&name)).await?;
        let message = format!("waiting for the earlier IPAddressClaim {name} to go");
        return Err(Cause::new(Reason::WaitingForStaticIPAllocation, message).into());
    }
    if !is_deleting {
        let edit = Edit::of(&claim.metadata)
            .add_finalizer(ADDRESS_FINALIZER)
            .owner(controller_reference(&*scope.infra));
        scope.writer.edit(claim, edit).await?;
    }
    Ok(())
}
