//! Admits a new cluster whole or not at all, and keeps its room until its machines have taken it.

use std::time::Duration;

use capve_api::capi::{Cluster, MachineDeployment, TEMPLATE_POINTERS, TypedRef};
use capve_plan::{
    Reason, Why, annotation, domain,
    mark::ClusterId,
    quota::{Order, Part},
    record::Record,
};
use kube::{Api, api::DynamicObject};
use serde::Deserialize;

use super::Pass;
use crate::controllers::{context::Halt, runtime::call, templates};

/// Seconds for `kubectl apply` to get from the Cluster to its last MachineDeployment.
const APPLY_TIME: i64 = 5;
/// Seconds for Cluster API to make a topology's MachineDeployments. If its first try fails, it makes
/// them only once the control plane is up, which waits for the admission.
const TOPOLOGY_TIME: i64 = 60;
/// Nothing tells of a pool that is scaled down before its machines are made.
const WHILE_RESERVED: Duration = Duration::from_secs(30);

impl Pass<'_> {
    /// Succeeds once the cluster may make VMs. Says when to look again.
    pub(super) async fn admit(
        &mut self,
        cluster: &Cluster,
        id: ClusterId,
    ) -> Result<Option<Duration>, Halt> {
        let context = self.context;
        let mut machines = context.caches.machines_of(&self.cluster_key);
        machines
            .retain(|machine| Record::of(&machine.metadata).is_ok_and(|record| record.is_some()));
        let order = if let Some(stored) = Order::of(&self.infra.metadata) {
            let order = match self.order(cluster).await {
                Ok(now) => stored.at_most(&now),
                Err(_) => stored,
            };
            let is_taken =
                self.infra.is_provisioned() && machines.len() as u64 >= order.total.machines;
            (!is_taken && cluster.metadata.deletion_timestamp.is_none()).then_some(order)
        } else {
            let is_new = !self.infra.is_provisioned()
                && !cluster.is_infrastructure_provisioned()
                && machines.is_empty();
            let tenant = || context.caches.tenant(&self.site.tenancy.tenant);
            if !is_new || tenant().quotas.is_empty() {
                return Ok(None);
            }
            let order = self.order(cluster).await?;
            context.ledger.admit(self.key, id, &order, &tenant())?;
            Some(order)
        };
        let text = order.as_ref().map(Order::to_annotation);
        let written = self
            .edit(|edit| edit.annotation(annotation::ADMITTED, text.as_deref()))
            .await;
        context.ledger.follow_order(self.key, Some(&self.infra));
        written?;
        Ok(order.map(|_| WHILE_RESERVED))
    }

    /// What the cluster's control plane and pools need as they are now.
    async fn order(&self, cluster: &Cluster) -> Result<Order, Halt> {
        let (context, now) = (self.context, self.context.clock.now().as_second());
        let mut pools = context
            .kubernetes
            .list::<MachineDeployment>(&self.key.namespace)
            .await?;
        pools.retain(|pool| pool.spec.cluster_name == self.cluster_key.name);
        let age = now
            - cluster
                .metadata
                .creation_timestamp
                .as_ref()
                .map_or(0, |time| time.0.as_second());
        let is_incomplete = match &cluster.spec.topology {
            Some(topology) => {
                pools.len() < topology.workers.machine_deployments.len() && age < TOPOLOGY_TIME
            }
            None => age < APPLY_TIME,
        };
        if is_incomplete {
            return Err(waiting_for("its MachineDeployments").into());
        }
        let of_pool = |pool: MachineDeployment| {
            let (replicas, machine) = (pool.spec.replicas.unwrap_or(1), pool.spec.template.spec);
            (
                Part {
                    replicas,
                    domains: vec![machine.failure_domain],
                },
                machine.infrastructure_ref,
            )
        };
        let parts = self
            .control_plane(cluster)
            .await?
            .into_iter()
            .chain(pools.into_iter().map(of_pool));
        let mut order = Order {
            at: now,
            ..Order::default()
        };
        for (part, reference) in parts
            .filter(|(part, to)| part.replicas > 0 && to.kind == "ProxmoxMachineTemplate")
            .collect::<Vec<_>>()
        {
            let template = context
                .caches
                .templates
                .get(&self.key.sibling(&reference.name));
            let template = template.ok_or_else(|| {
                waiting_for(&format!("ProxmoxMachineTemplate {}", reference.name))
            })?;
            let mut domains = Vec::new();
            for (name, site) in part.sites(&self.infra.spec) {
                let spec = domain::spec_in(&template.spec.template.spec, &self.infra.spec, name);
                let base = templates::base(context, &self.infra, site, &spec).await?;
                domains.push((site, Order::each(&spec, &base)));
            }
            order.add(part.replicas, &domains);
        }
        Ok(order)
    }

    /// The control plane and its machines' template, if it has machines.
    async fn control_plane(&self, cluster: &Cluster) -> Result<Option<(Part, TypedRef)>, Halt> {
        let Some(TypedRef {
            api_group,
            kind,
            name,
        }) = &cluster.spec.control_plane_ref
        else {
            return Ok(None);
        };
        let (kubernetes, what) = (&self.context.kubernetes, format!("{kind} {name}"));
        let (resource, _) = kubernetes
            .discover(api_group, kind)
            .await?
            .ok_or_else(|| waiting_for(&what))?;
        let api = Api::<DynamicObject>::namespaced_with(
            kubernetes.client(),
            &self.key.namespace,
            &resource,
        );
        let found = call("read", &what, api.get_opt(name))
            .await?
            .ok_or_else(|| waiting_for(&what))?
            .data;
        let template = TEMPLATE_POINTERS
            .iter()
            .find_map(|pointer| TypedRef::deserialize(found.pointer(pointer)?).ok());
        let replicas = found["spec"]["replicas"].as_u64().unwrap_or(1);
        Ok(template.map(|template| (Part::control_plane(replicas, &self.infra.spec), template)))
    }
}

fn waiting_for(what: &str) -> Why {
    Why::new(
        Reason::WaitingForAdmission,
        format!("waiting for {what}, to hold the whole cluster against its quotas"),
    )
}
