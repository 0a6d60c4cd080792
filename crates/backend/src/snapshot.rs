//! The management cluster's objects at one moment, linked as the controllers link them.

use std::sync::Arc;

use capve_api::{
    capi::{Cluster, Machine, TypedRef},
    keys,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine},
};
use capve_plan::{
    Cause, Key, annotation, cluster, ipam::PoolInfo, record::Record, teardown::KnownMachines,
    tenancy,
};
use capve_runtime::Kubernetes;

use crate::{Caches, ReconcileError, is_paused, labelled_cluster, pool_info};

/// Clusters and machines.
pub struct Objects {
    caches: Caches,
}

/// A ProxmoxCluster with its Cluster.
#[derive(Clone, Debug)]
pub struct ClusterObjects {
    /// The Cluster's key, or the ProxmoxCluster's if no Cluster is known.
    pub key: Key,
    /// The ProxmoxCluster.
    pub infra: Arc<ProxmoxCluster>,
    /// The Cluster, if it exists.
    pub cluster: Option<Arc<Cluster>>,
}

impl ClusterObjects {
    /// Whether the controllers leave the cluster alone, as they do during a move.
    pub fn is_paused(&self) -> bool {
        let metadata = &self.infra.metadata;
        is_paused(metadata, self.cluster.as_deref())
            || annotation::get(metadata, keys::annotation::DELETE_FOR_MOVE).is_some()
    }
}

impl Objects {
    /// Links the objects in these lists.
    pub fn new(
        infras: Vec<ProxmoxCluster>,
        clusters: Vec<Cluster>,
        machines: Vec<ProxmoxMachine>,
        owners: Vec<Machine>,
    ) -> Self {
        let caches = Caches::default();
        caches.infras.fill(infras);
        caches.clusters.fill(clusters);
        caches.machines.fill(machines);
        caches.owners.fill(owners);
        Self { caches }
    }

    /// Every cluster, by namespace and name of its ProxmoxCluster.
    pub fn clusters(&self) -> Vec<ClusterObjects> {
        let infras = self.caches.infras.all().into_iter();
        infras.map(|infra| self.link(infra)).collect()
    }

    fn link(&self, infra: Arc<ProxmoxCluster>) -> ClusterObjects {
        let key = (self.caches.cluster_key(&infra)).unwrap_or_else(|| Key::of(&infra.metadata));
        ClusterObjects {
            cluster: self.caches.clusters.get(&key),
            key,
            infra,
        }
    }

    /// Every machine, by namespace and name.
    pub fn machines(&self) -> Vec<Arc<ProxmoxMachine>> {
        self.caches.machines.all()
    }

    /// The Machine that owns a ProxmoxMachine.
    pub fn owner_of(&self, machine: &ProxmoxMachine) -> Option<Arc<Machine>> {
        let name = annotation::capi_owner(&machine.metadata, "Machine")?;
        (self.caches.owners).get(&Key::of(&machine.metadata).sibling(name))
    }

    /// A machine's cluster.
    pub fn cluster_of(&self, machine: &ProxmoxMachine) -> Option<ClusterObjects> {
        let key = match self.owner_of(machine) {
            Some(owner) => Key::of(&owner.metadata).sibling(&owner.spec.cluster_name),
            None => labelled_cluster(&machine.metadata)?,
        };
        Some(self.link(self.caches.infra_of(&key)?))
    }

    /// The name of the site of one of `infra`'s machines.
    pub fn site_of(&self, machine: &ProxmoxMachine, infra: &ProxmoxCluster) -> Option<String> {
        let record = Record::of(&machine.metadata).ok().flatten();
        let pinned = (self.owner_of(machine)).and_then(|owner| owner.spec.failure_domain.clone());
        tenancy::site_of_machine(&infra.spec, record.as_ref(), pinned.as_deref()).map(Into::into)
    }

    /// The machines that a cluster's marks may stand for. Without an id it has marked nothing.
    pub fn known_machines(&self, cluster: &ClusterObjects) -> Option<KnownMachines> {
        let machines = self.caches.machines.in_namespace(&cluster.key.namespace);
        let metadata = machines.iter().map(|machine| &machine.metadata);
        Some(KnownMachines::new(
            cluster::id_of(&cluster.infra)?,
            metadata,
        ))
    }

    /// Reads an address pool of the machine with this key.
    pub async fn pool(
        &self,
        kube: &kube::Client,
        machine: &Key,
        pool: &TypedRef,
    ) -> Result<PoolInfo, Cause> {
        let kubernetes = Kubernetes::new(kube.clone());
        let info = pool_info(&kubernetes, &self.caches, machine, pool).await;
        info.map_err(ReconcileError::into_cause)
    }
}
