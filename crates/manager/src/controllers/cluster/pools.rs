//! Keeps the cluster's address pools as its spec describes them.

use std::collections::BTreeMap;

use capve_api::{capi::InClusterIPPool, keys};
use capve_plan::{
    Reason, Why,
    cluster::{self, Pool},
};
use kube::api::ObjectMeta;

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
            for (key, value) in annotations(&pool) {
                edit = edit.annotation(&key, Some(&value));
            }
            self.context.edit(&stored, edit).await?;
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
        let object = InClusterIPPool {
            metadata: ObjectMeta {
                namespace: Some(self.key.namespace.clone()),
                name: Some(pool.name.clone()),
                labels: Some(
                    labels
                        .into_iter()
                        .filter_map(|(key, value)| Some((key.into(), value?)))
                        .collect(),
                ),
                annotations: Some(annotations(pool)),
                owner_references: Some(vec![controller_reference(&*self.infra)]),
                ..ObjectMeta::default()
            },
            spec: pool.spec(false),
            status: None,
        };
        match self.context.kubernetes.create(&object).await {
            Ok(_) => Ok(()),
            Err(KubernetesError::Outdated(_)) => Err(Halt::Outdated),
            Err(error) => {
                let message = format!(
                    "{error}; this needs the in-cluster IPAM provider (clusterctl init --ipam in-cluster)"
                );
                Err(Why::new(Reason::KubernetesCallFailed, message).into())
            }
        }
    }
}

fn annotations(pool: &Pool<'_>) -> BTreeMap<String, String> {
    let metric = pool
        .config
        .metric
        .map(|metric| metric.to_string())
        .unwrap_or_default();
    let family = if pool.is_ipv6 { "ipv6" } else { "ipv4" };
    BTreeMap::from([
        (keys::annotation::IP_FAMILY.into(), family.into()),
        (keys::annotation::GATEWAY_METRIC.into(), metric.clone()),
        (keys::annotation::LEGACY_METRIC.into(), metric),
    ])
}
