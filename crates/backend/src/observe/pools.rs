//! Reads an address pool of any IPAM provider.

use capve_api::capi::{IPAM_GROUP, InClusterIPPool, TypedRef};
use capve_plan::{
    Cause, Key, Reason,
    ipam::{GLOBAL_POOL_KIND, POOL_KIND, PoolInfo},
};
use capve_runtime::{Kubernetes, call};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
};

use crate::{Caches, ReconcileError};

const IN_CLUSTER_VERSION: &str = "v1alpha2";

/// Reads an address pool for the object with the key `machine`.
pub async fn pool_info(
    kubernetes: &Kubernetes,
    caches: &Caches,
    machine: &Key,
    pool: &TypedRef,
) -> Result<PoolInfo, ReconcileError> {
    let is_in_cluster =
        pool.api_group == IPAM_GROUP && [POOL_KIND, GLOBAL_POOL_KIND].contains(&pool.kind.as_str());
    let watched = caches.pools.get(&machine.sibling(&pool.name));
    if let Some(watched) = watched.filter(|_| is_in_cluster && pool.kind == POOL_KIND) {
        return Ok(PoolInfo::of(pool, &watched)?);
    }
    if !is_in_cluster {
        let found = of_another_provider(kubernetes, machine, pool).await?;
        let Some(found) = found else {
            return Ok(PoolInfo::default());
        };
        return Ok(PoolInfo {
            metric: PoolInfo::metric_of(pool, &found.metadata)?,
            is_closed: is_closed(caches, &machine.namespace, pool, &found.metadata),
            ..PoolInfo::default()
        });
    }
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        IPAM_GROUP,
        IN_CLUSTER_VERSION,
        &pool.kind,
    ));
    let namespace = (pool.kind == POOL_KIND).then_some(machine.namespace.as_str());
    // The two kinds differ only in scope.
    match get(kubernetes, &kind, namespace, pool)
        .await?
        .map(DynamicObject::try_parse::<InClusterIPPool>)
    {
        Some(Ok(found)) => Ok(PoolInfo {
            is_closed: is_closed(caches, &machine.namespace, pool, &found.metadata),
            ..PoolInfo::of(pool, &found)?
        }),
        Some(Err(_)) => Ok(PoolInfo::default()),
        None => Ok(PoolInfo {
            is_missing: true,
            ..PoolInfo::default()
        }),
    }
}

fn is_closed(caches: &Caches, namespace: &str, pool: &TypedRef, metadata: &ObjectMeta) -> bool {
    let users = || {
        let mut addresses = caches.addresses.all();
        addresses
            .retain(|it| it.spec.pool_ref.kind == pool.kind && it.spec.pool_ref.name == pool.name);
        let namespaces = addresses
            .iter()
            .filter_map(|it| it.metadata.namespace.clone());
        namespaces.collect()
    };
    metadata.namespace.is_none() && PoolInfo::is_closed_to(namespace, metadata, &users())
}

/// Only such a pool's metadata is needed, so a pool that we may not read counts as having none.
async fn of_another_provider(
    kubernetes: &Kubernetes,
    machine: &Key,
    pool: &TypedRef,
) -> Result<Option<DynamicObject>, ReconcileError> {
    let Some((resource, is_namespaced)) = kubernetes.discover(&pool.api_group, &pool.kind).await?
    else {
        let message = format!(
            "spec.network: the kind {} is not installed in {}",
            pool.kind, pool.api_group
        );
        return Err(Cause::new(Reason::IPPoolNotFound, message).into());
    };

    get(
        kubernetes,
        &resource,
        is_namespaced.then_some(machine.namespace.as_str()),
        pool,
    )
    .await
}

async fn get(
    kubernetes: &Kubernetes,
    resource: &ApiResource,
    namespace: Option<&str>,
    pool: &TypedRef,
) -> Result<Option<DynamicObject>, ReconcileError> {
    let client = kubernetes.client();
    let api = match namespace {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client, namespace, resource),
        None => Api::all_with(client, resource),
    };
    let request = async {
        match api.get_opt(&pool.name).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(None),
            other => other,
        }
    };
    Ok(call("read", &format!("{} {}", pool.kind, pool.name), request).await?)
}
