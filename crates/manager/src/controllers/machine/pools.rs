//! What can be learnt of an address pool, whichever IPAM provider's it is.

use capve_api::{
    capi::{IPAM_GROUP, InClusterIPPool, TypedRef},
    keys,
    net::parse_address,
};
use capve_plan::{
    Key, Reason, Why, annotation,
    cluster::POOL_KIND,
    machine::{Gateway, PoolFacts},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
};

use crate::controllers::{
    context::{Context, Halt},
    runtime::call,
};

const GLOBAL_POOL_KIND: &str = "GlobalInClusterIPPool";
const IN_CLUSTER_VERSION: &str = "v1alpha2";

pub(super) async fn facts(
    context: &Context,
    machine: &Key,
    pool: &TypedRef,
) -> Result<PoolFacts, Halt> {
    let is_in_cluster =
        pool.api_group == IPAM_GROUP && [POOL_KIND, GLOBAL_POOL_KIND].contains(&pool.kind.as_str());
    let cached = context.caches.pools.get(&machine.sibling(&pool.name));
    if let Some(cached) = cached.filter(|_| is_in_cluster && pool.kind == POOL_KIND) {
        return of_in_cluster_pool(pool, &cached);
    }
    if !is_in_cluster {
        let found = of_another_provider(context, machine, pool).await?;
        let metric = found
            .map(|found| metric(pool, &found.metadata))
            .transpose()?
            .flatten();
        return Ok(PoolFacts {
            metric,
            ..PoolFacts::default()
        });
    }
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        IPAM_GROUP,
        IN_CLUSTER_VERSION,
        &pool.kind,
    ));
    let namespace = (pool.kind == POOL_KIND).then_some(machine.namespace.as_str());
    // The two kinds differ only in scope.
    match get(context, &kind, namespace, pool)
        .await?
        .map(DynamicObject::try_parse)
    {
        Some(Ok(found)) => of_in_cluster_pool(pool, &found),
        Some(Err(_)) => Ok(PoolFacts::default()),
        None => Ok(PoolFacts {
            is_missing: true,
            ..PoolFacts::default()
        }),
    }
}

fn of_in_cluster_pool(reference: &TypedRef, pool: &InClusterIPPool) -> Result<PoolFacts, Halt> {
    let usage = pool
        .status
        .as_ref()
        .and_then(|status| status.ip_addresses.as_ref());
    Ok(PoolFacts {
        is_missing: false,
        is_full: usage.is_some_and(|usage| usage.free == 0),
        metric: metric(reference, &pool.metadata)?,
        gateway: match pool.spec.gateway.as_deref() {
            None | Some("") => Gateway::None,
            Some(text) => parse_address(text).map_or(Gateway::Unknown, Gateway::At),
        },
    })
}

/// Only the metric is wanted of such a pool, so one that we may not read is taken to have none.
async fn of_another_provider(
    context: &Context,
    machine: &Key,
    pool: &TypedRef,
) -> Result<Option<DynamicObject>, Halt> {
    let Some((resource, is_namespaced)) = context
        .kubernetes
        .discover(&pool.api_group, &pool.kind)
        .await?
    else {
        let message = format!(
            "spec.network: the kind {} is not installed in {}",
            pool.kind, pool.api_group
        );
        return Err(Why::new(Reason::IPPoolNotFound, message).into());
    };

    get(
        context,
        &resource,
        is_namespaced.then_some(machine.namespace.as_str()),
        pool,
    )
    .await
}

async fn get(
    context: &Context,
    resource: &ApiResource,
    namespace: Option<&str>,
    pool: &TypedRef,
) -> Result<Option<DynamicObject>, Halt> {
    let client = context.kubernetes.client();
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

fn metric(pool: &TypedRef, metadata: &ObjectMeta) -> Result<Option<u32>, Why> {
    let names = [
        keys::annotation::GATEWAY_METRIC,
        keys::annotation::LEGACY_METRIC,
    ];
    let mut given = names
        .into_iter()
        .filter_map(|name| Some((name, annotation::get(metadata, name)?)));
    let metric = given
        .find(|(_, text)| !text.is_empty())
        .map(|(name, text)| {
            text.parse().map_err(|_| {
                let message = format!(
                    "annotation {name} of {} {} is {text:?}, not a metric",
                    pool.kind, pool.name
                );
                Why::new(Reason::InvalidNetwork, message)
            })
        });
    metric.transpose()
}
