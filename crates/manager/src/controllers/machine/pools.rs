//! What can be learnt of an address pool, whichever IPAM provider's it is.

use capve_api::{
    capi::{IPAM_GROUP, TypedRef},
    keys,
};
use capve_plan::{Key, Reason, Why, annotation, cluster::POOL_KIND, machine::PoolFacts};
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
        let usage = cached
            .status
            .as_ref()
            .and_then(|status| status.ip_addresses.as_ref());
        return read(pool, &cached.metadata, usage.map(|usage| usage.free));
    }
    let found = if is_in_cluster {
        let kind = GroupVersionKind::gvk(IPAM_GROUP, IN_CLUSTER_VERSION, &pool.kind);
        let namespace = (pool.kind == POOL_KIND).then_some(machine.namespace.as_str());
        get(context, &ApiResource::from_gvk(&kind), namespace, pool).await?
    } else {
        of_another_provider(context, machine, pool).await?
    };
    match found {
        Some(found) => read(
            pool,
            &found.metadata,
            found.data["status"]["ipAddresses"]["free"].as_i64(),
        ),
        None => Ok(PoolFacts {
            is_missing: is_in_cluster,
            ..PoolFacts::default()
        }),
    }
}

/// Only the metric is wanted of such a pool, so one that we may not read is taken to have none.
async fn of_another_provider(
    context: &Context,
    machine: &Key,
    pool: &TypedRef,
) -> Result<Option<DynamicObject>, Halt> {
    let client = context.kubernetes.client();
    let discover = async {
        match kube::discovery::group(&client, &pool.api_group).await {
            Err(kube::Error::Discovery(_)) => Ok(None),
            other => other.map(Some),
        }
    };
    let group = call("discover", &pool.api_group, discover).await?;
    let kinds = group
        .iter()
        .flat_map(kube::discovery::ApiGroup::resources_by_stability);
    let Some((resource, capabilities)) = kinds
        .into_iter()
        .find(|(resource, _)| resource.kind == pool.kind)
    else {
        let message = format!(
            "spec.network: the kind {} is not installed in {}",
            pool.kind, pool.api_group
        );
        return Err(Why::new(Reason::IPPoolNotFound, message).into());
    };
    let is_namespaced = capabilities.scope == kube::discovery::Scope::Namespaced;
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

fn read(pool: &TypedRef, metadata: &ObjectMeta, free: Option<i64>) -> Result<PoolFacts, Halt> {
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
    Ok(PoolFacts {
        is_missing: false,
        is_full: free == Some(0),
        metric: metric.transpose()?,
    })
}
