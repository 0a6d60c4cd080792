//! Looks for an overlap of the Cluster's pod and service networks with its nodes' networks.

use capve_api::capi::Cluster;
use capve_plan::{Why, cluster::NodeNetworks};

use super::Pass;
use crate::controllers::{context::Halt, machine::pool_facts};

impl Pass<'_> {
    /// Notes the outcome for the status. It fails only for a new cluster, whose networks can still be
    /// changed at no cost.
    pub(super) async fn check_networks(&mut self, cluster: &Cluster) -> Result<(), Halt> {
        if cluster.spec.cluster_network.is_none() {
            self.networks = Some(Ok(()));
            return Ok(());
        }
        let (context, infra) = (self.context, self.infra.clone());
        let machines = context.caches.machines_of(&self.cluster_key);
        let templates = context.caches.templates_of(&self.cluster_key);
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
            let facts = pool_facts(&context.kubernetes, &context.caches, self.key, &pool).await;
            pools.extend(facts.ok().map(|facts| (pool, facts)));
        }
        let outcome = nodes.check(&pools);
        self.networks = Some(outcome.clone());
        match outcome {
            Err(Why { reason, message }) if nodes.is_new() => {
                let remedy = "nothing is made until the Cluster has another network there";
                Err(Why::new(reason, format!("{message}; {remedy}")).into())
            }
            _ => Ok(()),
        }
    }
}
