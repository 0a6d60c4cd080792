//! Keeps the cluster's address pools as its spec describes them.

use capve_api::{
    capi::{IPAddress, InClusterIPPool, InClusterIPPoolSpec},
    keys,
    net::parse_address,
};
use capve_backend::ReconcileError;
use capve_plan::{
    Cause, Reason, ipam,
    ipam::{Pool, endpoint},
    ownership::Owned,
};
use capve_runtime::{Edit, KubernetesError, controller_reference};

use crate::controllers::{claims, scope::ClusterScope};

/// A pool that the spec no longer names stays until the cluster goes, since machines may use it.
pub(super) async fn reconcile(
    scope: &ClusterScope<'_>,
    is_ending: bool,
) -> Result<(), ReconcileError> {
    for pool in ipam::pools(&scope.infra) {
        let Some(stored) = scope.cached::<InClusterIPPool>(&pool.name) else {
            if !is_ending {
                create_pool(scope, &pool).await?;
            }
            continue;
        };
        if Owned::pool(&stored, &scope.infra, &scope.cluster_key).is_none() {
            let message = format!(
                "InClusterIPPool {} exists, and was not made for this cluster; name it in \
                     ipv4PoolRef or ipv6PoolRef, or rename the cluster or its zone",
                pool.name
            );
            return Err(Cause::new(Reason::InvalidSpec, message).into());
        }
        let spec = InClusterIPPoolSpec {
            excluded_addresses: exclusions(scope, &pool, &stored.spec.excluded_addresses),
            ..pool.spec(is_ending)
        };
        let mut edit = Edit::of(&stored.metadata)
            .owner(controller_reference(&*scope.infra))
            .spec(&stored.spec, &spec);
        for (key, value) in pool.annotations() {
            edit = edit.annotation(key, value.as_deref());
        }
        let written = scope.writer.edit(&stored, edit).await;
        written.map_err(|error| explain(&pool, error))?;
    }
    Ok(())
}

/// The addresses already `excluded`, plus the endpoint if it is in the pool and has no claim.
fn exclusions(scope: &ClusterScope<'_>, pool: &Pool<'_>, excluded: &[String]) -> Vec<String> {
    let is_claimed = scope.infra.spec.control_plane_endpoint_pool_ref.is_some();
    let given = endpoint::given(&scope.infra, scope.cluster.as_deref()).filter(|_| !is_claimed);
    // The IPAM provider refuses to exclude an address that it has handed out.
    let is_free = |address| {
        let all = scope.all_cached::<IPAddress>();
        all.iter().all(|it| {
            it.spec.pool_ref.name != pool.name
                || parse_address(&it.spec.address).ok() != Some(address)
        })
    };
    let address = given.and_then(|endpoint| endpoint.host.parse().ok());
    let new = address.filter(|&address| pool.contains(address) && is_free(address));
    let new = new
        .map(|it| it.to_string())
        .filter(|it| !excluded.contains(it));
    excluded.iter().cloned().chain(new).collect()
}

async fn create_pool(scope: &ClusterScope<'_>, pool: &Pool<'_>) -> Result<(), ReconcileError> {
    let filter = scope.settings.watch_filter.as_deref();
    let labels = claims::present([
        (keys::label::ZONE, Some(pool.zone)),
        (keys::label::CLUSTER_NAME, Some(&scope.cluster_key.name)),
        (keys::label::WATCH_FILTER, filter),
    ]);
    let mut object = pool.object();
    object.spec.excluded_addresses = exclusions(scope, pool, &[]);
    object.metadata.namespace = Some(scope.key.namespace.clone());
    object.metadata.labels = Some(labels);
    object.metadata.owner_references = Some(vec![controller_reference(&*scope.infra)]);
    let written = scope.kubernetes().create(&object).await;
    written.map(drop).map_err(|error| explain(pool, error))
}

/// Adds advice to the error if the IPAM provider is missing or refuses the spec.
fn explain(pool: &Pool<'_>, error: KubernetesError) -> ReconcileError {
    let KubernetesError::Failed { code, detail, .. } = &error else {
        return error.into();
    };
    match code {
        Some(404) => {
            let message = format!(
                "{error}; this needs the in-cluster IPAM provider (clusterctl init --ipam in-cluster)"
            );
            Cause::new(Reason::KubernetesCallFailed, message).into()
        }
        Some(400 | 422) => {
            let (family, zone) = (if pool.is_ipv6 { 6 } else { 4 }, pool.zone);
            let message =
                format!("the IPAM provider refuses ipv{family}Config of the zone {zone}: {detail}");
            Cause::new(Reason::InvalidSpec, message).into()
        }
        _ => error.into(),
    }
}
