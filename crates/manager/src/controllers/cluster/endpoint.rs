//! Claims the control plane's endpoint from a pool, and keeps it for the cluster's life.

use capve_api::{
    capi::{Cluster, IPAddressClaim, IPAddressClaimSpec},
    keys,
    v1alpha2::PoolRef,
};
use capve_plan::{
    Reason, Why,
    annotation::{self, ADDRESS_HOLD},
    cluster::{addresses::is_given_back, endpoint},
};
use kube::api::ObjectMeta;

use super::Pass;
use crate::controllers::{
    context::Halt,
    machine::{hold_address, pool_facts, release_claim},
    runtime::{Edit, controller_reference},
};

impl Pass<'_> {
    /// Succeeds once the control plane has an endpoint.
    pub(super) async fn keep_endpoint(&mut self, cluster: &Cluster) -> Result<(), Halt> {
        let Some(pool) = endpoint::pool(&self.infra, cluster)? else {
            return Ok(());
        };
        let (context, name) = (self.context, endpoint::claim_name(&self.infra));
        let mut addresses = context
            .caches
            .addresses
            .in_namespace(&self.key.namespace)
            .into_iter();
        let address = addresses.find(|it| it.spec.claim_ref.name == name && !is_given_back(it));
        match context.caches.claims.get(&self.key.sibling(&name)) {
            Some(claim) => self.hold_claim(&claim, &pool).await?,
            // Another claim would get another address, unless its IPAddress has outlived the first.
            None if address.is_none() && endpoint::given(&self.infra, Some(cluster)).is_some() => {}
            None => {
                let source = pool.typed();
                // A pool of a kind that is not installed yet shows as a claim that is not served.
                match pool_facts(&context.kubernetes, &context.caches, self.key, &source).await {
                    Err(Halt::Failed(why)) if why.reason == Reason::IPPoolNotFound => {}
                    facts => facts?.check_open(&source, &self.key.namespace)?,
                }
                context.kubernetes.create(&self.claim(&name, &pool)).await?;
            }
        }
        if let Some(address) = address
            .as_ref()
            .filter(|address| address.metadata.deletion_timestamp.is_none())
        {
            hold_address(context, address).await?;
        }
        let (old, new) = (
            self.infra.spec.clone(),
            endpoint::claimed(&self.infra, cluster, &pool, address.as_deref())?,
        );
        if old != new {
            self.edit(|edit| edit.spec(&old, &new)).await?;
        }
        Ok(())
    }

    async fn hold_claim(
        &self,
        claim: &std::sync::Arc<IPAddressClaim>,
        pool: &PoolRef,
    ) -> Result<(), Halt> {
        let mut owners = claim.metadata.owner_references.iter().flatten();
        let controller = owners.find(|owner| owner.controller == Some(true));
        let name = endpoint::claim_name(&self.infra);
        if let Some(other) =
            controller.filter(|owner| owner.kind != "ProxmoxCluster" || owner.name != self.key.name)
        {
            let message = format!(
                "IPAddressClaim {name} belongs to {} {}; delete it if that is wrong",
                other.kind, other.name
            );
            return Err(Why::new(Reason::AddressClaimConflict, message).into());
        }
        // Until it is served, a claim follows a corrected pool.
        let has_endpoint = endpoint::given(&self.infra, self.cluster.as_deref()).is_some();
        let is_deleting = claim.metadata.deletion_timestamp.is_some();
        if !has_endpoint && (is_deleting || claim.spec.pool_ref != pool.typed()) {
            release_claim(self.context, &self.key.sibling(&name)).await?;
            let message = format!("waiting for the earlier IPAddressClaim {name} to go");
            return Err(Why::new(Reason::WaitingForStaticIPAllocation, message).into());
        }
        if !is_deleting {
            let edit = Edit::of(&claim.metadata)
                .hold(ADDRESS_HOLD)
                .owner(controller_reference(&*self.infra));
            self.context.edit(claim, edit).await?;
        }
        Ok(())
    }

    fn claim(&self, name: &str, pool: &PoolRef) -> IPAddressClaim {
        let filter = annotation::label(&self.infra.metadata, keys::label::WATCH_FILTER);
        let labels = [(keys::label::CLUSTER_NAME, self.cluster_key.name.as_str())]
            .into_iter()
            .chain(filter.map(|value| (keys::label::WATCH_FILTER, value)));
        IPAddressClaim {
            metadata: ObjectMeta {
                namespace: Some(self.key.namespace.clone()),
                name: Some(name.into()),
                labels: Some(
                    labels
                        .map(|(key, value)| (key.into(), value.into()))
                        .collect(),
                ),
                owner_references: Some(vec![controller_reference(&*self.infra)]),
                finalizers: Some(vec![ADDRESS_HOLD.into()]),
                ..ObjectMeta::default()
            },
            spec: IPAddressClaimSpec {
                cluster_name: Some(self.cluster_key.name.clone()),
                pool_ref: pool.typed(),
            },
            status: None,
        }
    }
}
