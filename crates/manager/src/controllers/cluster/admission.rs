//! Admits a new cluster only if all of it fits its quotas, and reserves that room for its machines.

use std::time::Duration;

use capve_api::{
    capi::{Cluster, MachineDeployment, TEMPLATE_POINTERS, TypedRef},
    v1alpha2::ProxmoxMachineTemplate,
};
use capve_backend::ReconcileError;
use capve_plan::{
    Cause, Reason, annotation, domain,
    mark::ClusterId,
    quota::{Order, Part},
    record::Record,
};
use capve_runtime::call;
use kube::{Api, api::DynamicObject};
use serde::Deserialize;

use crate::controllers::{scope::ClusterScope, template};

/// Seconds for `kubectl apply` to get from the Cluster to its last MachineDeployment.
const APPLY_TIME: i64 = 5;
/// Seconds for Cluster API to create a topology's MachineDeployments. If the first try fails, it
/// creates them only once the control plane is up, which itself waits for the admission.
const TOPOLOGY_TIME: i64 = 60;
/// No watch reports a MachineDeployment that is scaled down before its machines exist.
const WHILE_RESERVED: Duration = Duration::from_secs(30);

/// Succeeds once the cluster may create VMs, and returns when to reconcile again.
pub(super) async fn reconcile(
    scope: &mut ClusterScope<'_>,
    cluster: &Cluster,
    id: ClusterId,
) -> Result<Option<Duration>, ReconcileError> {
    let backend = scope.backend;
    let mut machines = scope.machines();
    machines.retain(|machine| Record::of(&machine.metadata).is_ok_and(|record| record.is_some()));
    let order = if let Some(stored) = Order::of(&scope.infra.metadata) {
        let order = match current_order(scope, cluster).await {
            Ok(now) => stored.at_most(&now),
            Err(_) => stored,
        };
        let is_taken =
            scope.infra.is_provisioned() && machines.len() as u64 >= order.total.machines;
        (!is_taken && cluster.metadata.deletion_timestamp.is_none()).then_some(order)
    } else {
        let is_new = !scope.infra.is_provisioned()
            && !cluster.is_infrastructure_provisioned()
            && machines.is_empty();
        let tenant = || backend.caches.tenant(&scope.site.tenancy.tenant);
        if !is_new || tenant().quotas.is_empty() {
            return Ok(None);
        }
        let order = current_order(scope, cluster).await?;
        backend.scheduler.admit(scope.key, id, &order, &tenant())?;
        Some(order)
    };

    let text = order.as_ref().map(Order::to_annotation);
    let written = scope.annotate(annotation::ADMITTED, text.as_deref()).await;
    let scheduler = &backend.scheduler;
    scheduler.follow_order(scope.key, Some(&scope.infra));
    written?;
    Ok(order.map(|_| WHILE_RESERVED))
}

/// What the cluster's control plane and MachineDeployments need now.
async fn current_order(
    scope: &ClusterScope<'_>,
    cluster: &Cluster,
) -> Result<Order, ReconcileError> {
    let now = scope.backend.clock.now().as_second();
    let mut pools: Vec<MachineDeployment> = scope.kubernetes().list(&scope.key.namespace).await?;
    pools.retain(|pool| pool.spec.cluster_name == scope.cluster_key.name);
    let created = cluster.metadata.creation_timestamp.as_ref();
    let age = now - created.map_or(0, |time| time.0.as_second());
    let is_incomplete = match &cluster.spec.topology {
        Some(topology) => {
            pools.len() < topology.workers.machine_deployments.len() && age < TOPOLOGY_TIME
        }
        None => age < APPLY_TIME,
    };
    if is_incomplete {
        return Err(waiting_for("its MachineDeployments").into());
    }

    let mut parts = Vec::from_iter(control_plane(scope, cluster).await?);
    for pool in pools {
        let (replicas, machine) = (pool.spec.replicas.unwrap_or(1), pool.spec.template.spec);
        let domains = vec![machine.failure_domain];
        parts.push((Part { replicas, domains }, machine.infrastructure_ref));
    }
    parts.retain(|(part, to)| part.replicas > 0 && to.kind == "ProxmoxMachineTemplate");

    let mut order = Order {
        at: now,
        ..Order::default()
    };
    for (part, reference) in parts {
        let template = scope.cached::<ProxmoxMachineTemplate>(&reference.name);
        let template = template
            .ok_or_else(|| waiting_for(&format!("ProxmoxMachineTemplate {}", reference.name)))?;
        let mut domains = Vec::new();
        for (name, site) in part.sites(&scope.infra.spec) {
            let spec = domain::spec_in(&template.spec.template.spec, &scope.infra.spec, name);
            let base = template::base(scope.backend, &scope.infra, site, &spec).await?;
            domains.push((site, Order::each(&spec, &base)?));
        }
        order.add(part.replicas, &domains);
    }
    Ok(order)
}

/// The control plane and its machines' template, if it has machines.
async fn control_plane(
    scope: &ClusterScope<'_>,
    cluster: &Cluster,
) -> Result<Option<(Part, TypedRef)>, ReconcileError> {
    let Some(reference) = &cluster.spec.control_plane_ref else {
        return Ok(None);
    };
    let (kind, name) = (&reference.kind, &reference.name);
    let (kubernetes, what) = (scope.kubernetes(), format!("{kind} {name}"));
    let discovered = kubernetes.discover(&reference.api_group, kind).await?;
    let (resource, _) = discovered.ok_or_else(|| waiting_for(&what))?;
    let api =
        Api::<DynamicObject>::namespaced_with(kubernetes.client(), &scope.key.namespace, &resource);
    let found = call("read", &what, api.get_opt(name)).await?;
    let found = found.ok_or_else(|| waiting_for(&what))?.data;
    let template = TEMPLATE_POINTERS
        .iter()
        .find_map(|pointer| TypedRef::deserialize(found.pointer(pointer)?).ok());
    let replicas = found["spec"]["replicas"].as_u64().unwrap_or(1);
    Ok(template.map(|template| (Part::control_plane(replicas, &scope.infra.spec), template)))
}

fn waiting_for(what: &str) -> Cause {
    let message = format!("waiting for {what}, to hold the whole cluster against its quotas");
    Cause::new(Reason::WaitingForAdmission, message)
}
