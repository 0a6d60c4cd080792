//! Keeps the cluster's address pools as its spec describes them.

use capve_api::keys;
use capve_plan::{
    Reason, Why,
    cluster::{self, Pool},
};

use super::Pass;
use crate::controllers::{
    context::Halt,
    runtime::{Edit, KubernetesError, controller_reference},
};

impl Pass<'_> {
    /// A pool that the spec no longer names stays until the cluster goes, since machines may use it.
    pub(super) async fn keep_pools(&self, is_ending: bool) -> Result<(), Halt> {
        for pool in cluster::pools(&self.infra) {
            let Some(stored) = self.context.caches.pools.get(&self.key.sibling(&pool.name)) else {
                if !is_ending {
                    self.create_pool(&pool).await?;
                }
                continue;
            };
            let us = controller_reference(&*self.infra);
            let mut owners = stored.metadata.owner_references.iter().flatten();
            if let Some(other) = owners.find(|owner| {
                owner.controller == Some(true) && (owner.kind != us.kind || owner.name != us.name)
            }) {
                let message = format!(
                    "InClusterIPPool {} belongs to {} {}; rename the cluster or its zone",
                    pool.name, other.kind, other.name
                );
                return Err(Why::new(Reason::InvalidSpec, message).into());
            }
            let mut edit = Edit::of(&stored.metadata)
                .owner(us)
                .spec(&stored.spec, &pool.spec(is_ending));
            for (key, value) in pool.annotations() {
                edit = edit.annotation(key, value.as_deref());
            }
            let written = self.context.edit(&stored, edit).await;
            written.map_err(|error| explain(&pool, error))?;
        }
        Ok(())
    }

    async fn create_pool(&self, pool: &Pool<'_>) -> Result<(), Halt> {
        let filter = self.context.settings.watch_filter.clone();
        let labels = [
            (keys::label::ZONE, Some(pool.zone.to_owned())),
            (
                keys::label::CLUSTER_NAME,
                Some(self.cluster_key.name.clone()),
            ),
            (keys::label::WATCH_FILTER, filter),
        ];
        let labels = labels.into_iter();
        let labels = labels.filter_map(|(key, value)| Some((key.into(), value?)));
        let mut object = pool.object();
        object.metadata.namespace = Some(self.key.namespace.clone());
        object.metadata.labels = Some(labels.collect());
        object.metadata.owner_references = Some(vec![controller_reference(&*self.infra)]);
        let written = self.context.kubernetes.create(&object).await;
        written.map(drop).map_err(|error| explain(pool, error))
    }
}

/// Tells a missing IPAM provider and its refusal of the spec from any other failure.
fn explain(pool: &Pool<'_>, error: KubernetesError) -> Halt {
    let KubernetesError::Failed { code, cause, .. } = &error else {
        return error.into();
    };
    match code {
        Some(404) => {
            let message = format!(
                "{error}; this needs the in-cluster IPAM provider (clusterctl init --ipam in-cluster)"
            );
            Why::new(Reason::KubernetesCallFailed, message).into()
        }
        Some(400 | 422) => {
            let (family, zone) = (if pool.is_ipv6 { 6 } else { 4 }, pool.zone);
            let message =
                format!("the IPAM provider refuses ipv{family}Config of the zone {zone}: {cause}");
            Why::new(Reason::InvalidSpec, message).into()
        }
        _ => error.into(),
    }
}
