//! The watched objects of the management cluster, and the lookups across them.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, InClusterIPPool, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxQuota, ProxmoxSite},
};
use capve_plan::{
    Key, annotation, cluster,
    ipam::{endpoint, holders::Endpoints},
    tenancy,
};
use capve_runtime::Cache;
use k8s_openapi::api::core::v1::Namespace;

use crate::{infra_key, is_of_cluster, labelled_cluster, owning_cluster};

/// One cache for each watched kind.
#[expect(missing_docs, reason = "each field's type says what it holds")]
#[derive(Default)]
pub struct Caches {
    pub infras: Cache<ProxmoxCluster>,
    pub machines: Cache<ProxmoxMachine>,
    pub templates: Cache<ProxmoxMachineTemplate>,
    pub clusters: Cache<Cluster>,
    pub owners: Cache<Machine>,
    pub claims: Cache<IPAddressClaim>,
    pub addresses: Cache<IPAddress>,
    pub pools: Cache<InClusterIPPool>,
    pub sites: Cache<ProxmoxSite>,
    pub quotas: Cache<ProxmoxQuota>,
    pub namespaces: Cache<Namespace>,
}

impl Caches {
    /// Waits for every kind that a decision could mistake for absent.
    pub async fn listed(&self) {
        self.infras.listed().await;
        self.machines.listed().await;
        self.templates.listed().await;
        self.clusters.listed().await;
        self.owners.listed().await;
        self.claims.listed().await;
        self.addresses.listed().await;
        self.sites.listed().await;
        self.quotas.listed().await;
        self.namespaces.listed().await;
    }

    /// The ProxmoxCluster of the Cluster with this key, even if that Cluster is gone.
    pub fn infra_of(&self, cluster: &Key) -> Option<Arc<ProxmoxCluster>> {
        if let Some(found) = self.clusters.get(cluster) {
            return self.infras.get(&infra_key(&found)?);
        }
        let mut infras = self.infras.in_namespace(&cluster.namespace).into_iter();
        infras.find(|infra| self.cluster_key(infra).as_ref() == Some(cluster))
    }

    /// The key of a ProxmoxCluster's Cluster, even if its owner reference was lost.
    pub fn cluster_key(&self, infra: &ProxmoxCluster) -> Option<Key> {
        let key = Key::of(&infra.metadata);
        if let Some(owner) = annotation::capi_owner(&infra.metadata, "Cluster") {
            return Some(key.sibling(owner));
        }
        let mut clusters = self.clusters.in_namespace(&key.namespace).into_iter();
        let referring = clusters.find(|cluster| infra_key(cluster).as_ref() == Some(&key));
        referring
            .map(|cluster| Key::of(&cluster.metadata))
            .or_else(|| labelled_cluster(&infra.metadata))
    }

    /// The endpoint of every cluster that has an id.
    pub fn endpoints(&self) -> Endpoints {
        let endpoint = |infra: Arc<ProxmoxCluster>| {
            let owner = self
                .cluster_key(&infra)
                .and_then(|key| self.clusters.get(&key));
            let address = endpoint::address(&infra, owner.as_deref())?;
            Some((cluster::id_of(&infra)?, (Key::of(&infra.metadata), address)))
        };
        self.infras.all().into_iter().filter_map(endpoint).collect()
    }

    /// The ProxmoxMachineTemplates of the Cluster with this key.
    pub fn templates_of(&self, cluster: &Key) -> Vec<Arc<ProxmoxMachineTemplate>> {
        let mut templates = self.templates.in_namespace(&cluster.namespace);
        templates.retain(|template| owning_cluster(&template.metadata).as_ref() == Some(cluster));
        templates
    }

    /// The ProxmoxMachines of the Cluster with this key.
    pub fn machines_of(&self, cluster: &Key) -> Vec<Arc<ProxmoxMachine>> {
        let mut machines = self.machines.in_namespace(&cluster.namespace);
        machines.retain(|machine| is_of_cluster(&machine.metadata, cluster));
        machines
    }

    /// A namespace's tenant, which is unknown until the watch has delivered the Namespace.
    pub fn tenant_of(&self, namespace: &str) -> Option<String> {
        let namespace = self.namespaces.get(&Key::global(namespace))?;
        Some(tenancy::tenant_of(&namespace.metadata).into())
    }

    /// A tenant's quotas and namespaces. Both are empty if it has no quota.
    pub fn tenant(&self, name: &str) -> Tenant {
        let mut quotas = self.quotas.all();
        quotas.retain(|quota| quota.spec.tenant.trim() == name);
        if quotas.is_empty() {
            return Tenant::default();
        }
        let mut namespaces = self.namespaces.all();
        namespaces.retain(|namespace| tenancy::tenant_of(&namespace.metadata) == name);
        let namespaces: BTreeSet<_> = namespaces
            .iter()
            .map(|it| Key::of(&it.metadata).name)
            .collect();
        Tenant {
            outgoing: namespaces
                .iter()
                .flat_map(|namespace| self.outgoing(namespace))
                .collect(),
            quotas,
            namespaces,
        }
    }

    /// The ProxmoxMachines whose Machines are being deleted, or are going to be replaced.
    pub fn outgoing(&self, namespace: &str) -> Vec<Key> {
        let owners = self.owners.in_namespace(namespace).into_iter();
        let outgoing = owners.filter(|owner| owner.is_outgoing());
        outgoing
            .map(|owner| Key::new(namespace, &owner.spec.infrastructure_ref.name))
            .collect()
    }

    /// The ProxmoxClusters that name a site, or have an image there.
    pub fn infras_at(&self, site: &str) -> Vec<Arc<ProxmoxCluster>> {
        let mut infras = self.infras.all();
        infras.retain(|infra| {
            cluster::sites_of(infra)
                .iter()
                .any(|name| name.as_deref() == Some(site))
        });
        infras
    }
}

/// What the scheduler cache needs to hold a tenant to its quotas.
#[derive(Default)]
pub struct Tenant {
    /// The tenant's quotas.
    pub quotas: Vec<Arc<ProxmoxQuota>>,
    /// The tenant's namespaces.
    pub namespaces: BTreeSet<String>,
    /// The ProxmoxMachines that are being deleted, or that a rollout is going to replace.
    pub outgoing: BTreeSet<Key>,
}
