//! Checks that the Cluster's pod and service networks do not overlap its nodes' networks.

use capve_api::capi::Cluster;
use capve_backend::ReconcileError;
use capve_plan::{Cause, ipam::NodeNetworks};

use crate::controllers::scope::ClusterScope;

/// Stores the outcome in `result`, for the status. An overlap is an error only for a new cluster,
/// whose networks can still be changed at no cost.
pub(super) async fn check(
    scope: &ClusterScope<'_>,
    cluster: &Cluster,
    result: &mut Option<Result<(), Cause>>,
) -> Result<(), ReconcileError> {
    if cluster.spec.cluster_network.is_none() {
        *result = Some(Ok(()));
        return Ok(());
    }
    let infra = scope.infra.clone();
    let machines = scope.machines();
    let templates = scope.backend.caches.templates_of(&scope.cluster_key);
    let specs = machines.iter().map(|machine| &machine.spec);
    let specs = specs.chain(templates.iter().map(|it| &it.spec.template.spec));
    let nodes = NodeNetworks {
        infra: &infra,
        owner: cluster,
        specs: specs.map(|spec| &spec.network).collect(),
        machines: machines.iter().map(AsRef::as_ref).collect(),
    };

    let mut pools = Vec::new();
    for pool in nodes.other_pools() {
        // The machines that use a pool report what is wrong with it.
        let info = scope.pool_info(&pool).await;
        pools.extend(info.ok().map(|info| (pool, info)));
    }
    let outcome = nodes.check(&pools);
    *result = Some(outcome.clone());
    match outcome {
        Err(cause) if nodes.is_new() => {
            let remedy = "nothing is made until the Cluster has another network there";
            Err(cause.followed_by(format_args!("; {remedy}")).into())
        }
        _ => Ok(()),
    }
}
