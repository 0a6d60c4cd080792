//! The parts of a cluster's deletion that no sub-reconciler owns: its machines and its addresses.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::{
    capi::{IPAddress, IPAddressClaim, InClusterIPPool},
    v1alpha2::ProxmoxMachine,
};
use capve_backend::{ReconcileError, is_of_cluster};
use capve_plan::{
    Cause, Key, Reason, annotation,
    annotation::ADDRESS_FINALIZER,
    cluster, ipam,
    ipam::{POOL_KIND, endpoint, machine_of_claim},
    ownership::Owned,
    record::Record,
};
use capve_runtime::Edit;
use kube::api::ObjectMeta;

use crate::controllers::{claims, scope::ClusterScope};

/// The names of the cluster's machines. If the cache has none, the API server is asked, which also
/// finds machines that cannot be decoded.
pub(super) async fn remaining_machines(
    scope: &ClusterScope<'_>,
) -> Result<Vec<String>, ReconcileError> {
    let id = cluster::id_of(&scope.infra);
    let name = |metadata: &ObjectMeta| {
        let record = || Record::of(metadata).ok().flatten();
        let is_ours = is_of_cluster(metadata, &scope.cluster_key)
            || record().is_some_and(|record| Some(record.cluster) == id);
        metadata.name.clone().filter(|_| is_ours)
    };
    let cached = scope.all_cached::<ProxmoxMachine>();
    let names: Vec<_> = cached.iter().filter_map(|it| name(&it.metadata)).collect();
    if !names.is_empty() {
        return Ok(names);
    }
    let live = scope
        .kubernetes()
        .list_metadata::<ProxmoxMachine>(&scope.key.namespace)
        .await?;
    Ok(live.iter().filter_map(name).collect())
}

/// Returns a function that adds to an error how the operator can finish the deletion anyway.
pub(super) fn give_up_hint(
    scope: &ClusterScope<'_>,
) -> impl Fn(ReconcileError) -> ReconcileError + use<> {
    let left = match scope.infra.spec.identity {
        Some(_) => "leftovers from Proxmox, which may leave the cluster's token valid",
        None => "leftovers from Proxmox",
    };
    let hint = format!(
        "; to finish without clearing {left}, annotate the ProxmoxCluster with {}=true",
        annotation::GIVE_UP_VM
    );
    move |error| match error {
        ReconcileError::Failed(cause)
            if ![Reason::WaitingForProxmox, Reason::Deleting].contains(&cause.reason) =>
        {
            cause.followed_by(&hint).into()
        }
        other => other,
    }
}

/// Releases the endpoint's claim, and those of machines whose finalizer was removed by hand.
pub(super) async fn release_claims(scope: &ClusterScope<'_>) -> Result<(), ReconcileError> {
    let is_ours = |metadata: &ObjectMeta| {
        is_of_cluster(metadata, &scope.cluster_key)
            && annotation::has_finalizer(metadata, ADDRESS_FINALIZER)
    };
    let mut names = BTreeSet::new();
    for claim in scope.all_cached::<IPAddressClaim>() {
        names.extend(is_ours(&claim.metadata).then(|| Key::of(&claim.metadata).name));
    }
    for address in scope.all_cached::<IPAddress>() {
        names.extend(is_ours(&address.metadata).then(|| address.spec.claim_ref.name.clone()));
    }

    // The cache may not show a claim that was just created, and an interrupted release may have
    // removed a claim's finalizer.
    let endpoint = scope.key.sibling(&endpoint::claim_name(&scope.infra));
    let live = scope.kubernetes().get::<IPAddressClaim>(&endpoint).await?;
    if live.is_some_and(|claim| is_of_cluster(&claim.metadata, &scope.cluster_key)) {
        names.insert(endpoint.name);
    }
    for name in names {
        claims::release(scope.writer, &scope.key.sibling(&name)).await?;
    }
    Ok(())
}

/// Deletes the cluster's pools. One that others use is left to Kubernetes' garbage collection.
pub(super) async fn delete_pools(scope: &ClusterScope<'_>) -> Result<(), ReconcileError> {
    let mut pools = scope.all_cached::<InClusterIPPool>();
    // The controllers start without the list of pools, since its CRD may not be installed.
    for pool in ipam::pools(&scope.infra) {
        if scope.cached::<InClusterIPPool>(&pool.name).is_none() {
            let key = scope.key.sibling(&pool.name);
            pools.extend(scope.kubernetes().get(&key).await?.map(Arc::new));
        }
    }

    for pool in pools {
        let Some(owned) = Owned::pool(&pool, &scope.infra, &scope.cluster_key) else {
            continue;
        };
        let name = Key::of(&pool.metadata).name;
        let mut in_use = scope.all_cached::<IPAddress>();
        in_use.retain(|address| {
            address.spec.pool_ref.kind == POOL_KIND && address.spec.pool_ref.name == name
        });
        let is_ours_to_return = |address: &Arc<IPAddress>| {
            let claim = &address.spec.claim_ref.name;
            (machine_of_claim(claim).is_some() || *claim == endpoint::claim_name(&scope.infra))
                && is_of_cluster(&address.metadata, &scope.cluster_key)
        };
        if in_use.iter().any(is_ours_to_return) {
            end_reuse_grace(scope, &pool).await?;
            let message = format!(
                "waiting for the IPAM provider to take back the addresses of InClusterIPPool {name}"
            );
            return Err(Cause::new(Reason::Deleting, message).into());
        }
        if in_use.is_empty() && pool.metadata.deletion_timestamp.is_none() {
            capve_backend::delete(scope.kubernetes(), owned).await?;
        }
    }
    Ok(())
}

/// The IPAM provider waits out the grace period that applied when a claim's deletion began, even if
/// the pool changes. Only a change to the claim makes it read the pool again.
async fn end_reuse_grace(
    scope: &ClusterScope<'_>,
    pool: &Arc<InClusterIPPool>,
) -> Result<(), ReconcileError> {
    let mut lifted = pool.spec.clone();
    lifted.address_reuse_grace_period_seconds = None;
    let edit = Edit::of(&pool.metadata).spec(&pool.spec, &lifted);
    scope.writer.edit(pool, edit).await?;
    let name = Key::of(&pool.metadata).name;
    for claim in scope.all_cached::<IPAddressClaim>() {
        let source = &claim.spec.pool_ref;
        if claim.metadata.deletion_timestamp.is_some()
            && is_of_cluster(&claim.metadata, &scope.cluster_key)
            && source.kind == POOL_KIND
            && source.name == name
        {
            let edit = Edit::of(&claim.metadata).annotation(annotation::GRACE_LIFTED, Some("true"));
            scope.writer.edit(&claim, edit).await?;
        }
    }
    Ok(())
}
