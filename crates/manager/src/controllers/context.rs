//! What the controllers share.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, InClusterIPPool, Machine},
    keys,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxQuota, ProxmoxSite},
};
use capve_plan::{Key, Why, annotation, cluster, holders::Endpoints};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::mpsc;

use super::{
    Clock, Metrics, Platform, Settings, Traces,
    proxmox::{AddressBook, CloneSlots, Connections, Ledger, Signal, Signals},
    routing::Watched,
    runtime::{Cache, Edit, Entropy, Events, Kubernetes, KubernetesError, Queue, Severity},
};

pub(super) struct Context {
    pub(super) settings: Settings,
    pub(super) kubernetes: Kubernetes,
    pub(super) clock: Clock,
    pub(super) entropy: Entropy,
    pub(super) metrics: Metrics,
    pub(super) traces: Traces,
    pub(super) events: Events,
    pub(super) caches: Caches,
    pub(super) connections: Connections,
    pub(super) signals: Signals,
    pub(super) ledger: Ledger,
    pub(super) address_book: AddressBook,
    /// The ProxmoxClusters that have lost a machine before it had removed all that it made.
    pub(super) to_search: Mutex<BTreeSet<Key>>,
    pub(super) clone_slots: CloneSlots,
    pub(super) machine_queue: Queue,
    pub(super) cluster_queue: Queue,
    pub(super) template_queue: Queue,
    pub(super) site_queue: Queue,
    pub(super) quota_queue: Queue,
    pub(super) address_queue: Queue,
}

#[derive(Default)]
pub(super) struct Caches {
    pub(super) infras: Cache<ProxmoxCluster>,
    pub(super) machines: Cache<ProxmoxMachine>,
    pub(super) templates: Cache<ProxmoxMachineTemplate>,
    pub(super) clusters: Cache<Cluster>,
    pub(super) owners: Cache<Machine>,
    pub(super) claims: Cache<IPAddressClaim>,
    pub(super) addresses: Cache<IPAddress>,
    pub(super) pools: Cache<InClusterIPPool>,
    pub(super) sites: Cache<ProxmoxSite>,
    pub(super) quotas: Cache<ProxmoxQuota>,
    pub(super) namespaces: Cache<Namespace>,
}

/// Why a pass ends early.
#[derive(Debug)]
pub(super) enum Halt {
    /// It rested on an object that has changed. The watch is about to bring the news.
    Outdated,
    /// Something failed, and is tried again after a while.
    Failed(Why),
}

impl From<KubernetesError> for Halt {
    fn from(error: KubernetesError) -> Self {
        match error {
            KubernetesError::Outdated(_) => Self::Outdated,
            KubernetesError::Failed { .. } => Self::Failed(Why::from(&error)),
        }
    }
}

impl From<Why> for Halt {
    fn from(why: Why) -> Self {
        Self::Failed(why)
    }
}

impl Context {
    /// The context, with Proxmox's signals and the publisher of events, which the caller must drive.
    pub(super) fn new(
        settings: Settings,
        platform: Platform,
    ) -> (
        Self,
        mpsc::UnboundedReceiver<Signal>,
        impl Future<Output = ()>,
    ) {
        let kubernetes = Kubernetes::new(platform.kube.clone());
        let (events, publisher) = Events::new(&kubernetes);
        let (sender, signals) = mpsc::unbounded_channel();
        let context = Self {
            connections: Connections::new(&settings, &platform, sender.clone()),
            signals: sender,
            clone_slots: CloneSlots::new(settings.clones_per_node, settings.clones_per_storage),
            ledger: Ledger::default(),
            address_book: AddressBook::default(),
            to_search: Mutex::default(),
            clock: platform.clock,
            entropy: Entropy::new(platform.seed),
            metrics: platform.metrics,
            traces: platform.traces,
            caches: Caches::default(),
            machine_queue: Queue::default(),
            cluster_queue: Queue::default(),
            template_queue: Queue::default(),
            site_queue: Queue::default(),
            quota_queue: Queue::default(),
            address_queue: Queue::default(),
            settings,
            kubernetes,
            events,
        };
        (context, signals, publisher)
    }

    /// Applies the edit unless it changes nothing, and gives the object as it then is.
    pub(super) async fn edit<K: Watched>(
        &self,
        object: &Arc<K>,
        edit: Edit<'_>,
    ) -> Result<Arc<K>, KubernetesError> {
        if edit.is_empty() {
            return Ok(object.clone());
        }
        let written = self.kubernetes.patch(&**object, edit).await?;
        Ok(self.take_in(written))
    }

    /// Writes the status if it differs, and then gives the object as it is.
    pub(super) async fn report<K: Watched, S: Serialize + PartialEq>(
        &self,
        object: &K,
        old: Option<&S>,
        new: &S,
    ) -> Result<Option<Arc<K>>, KubernetesError> {
        if old == Some(new) {
            return Ok(None);
        }
        Ok(Some(self.take_in(
            self.kubernetes.replace_status(object, old, new).await?,
        )))
    }

    pub(super) fn tell<K: Watched>(&self, object: &K, reason: &str, note: &str) {
        self.events
            .tell(object.object_ref(&()), Severity::Normal, reason, note);
    }

    /// Tells of trouble, unless it is the trouble that was `last` told of.
    pub(super) fn warn<K: Watched>(&self, object: &K, why: &Why, last: &mut Option<Why>) {
        if last.replace(why.clone()).as_ref() != Some(why) {
            self.events.tell(
                object.object_ref(&()),
                Severity::Warning,
                why.reason.as_str(),
                &why.message,
            );
        }
    }

    fn take_in<K: Watched>(&self, written: K) -> Arc<K> {
        if let Some(change) = K::cache(&self.caches).remember(written.clone()) {
            K::changed(self, &change);
        }
        Arc::new(written)
    }
}

impl Caches {
    /// Waits for every kind that a decision could mistake for absent.
    pub(super) async fn listed(&self) {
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
    pub(super) fn infra_of(&self, cluster: &Key) -> Option<Arc<ProxmoxCluster>> {
        if let Some(found) = self.clusters.get(cluster) {
            return self.infras.get(&infra_key(&found)?);
        }
        let mut infras = self.infras.in_namespace(&cluster.namespace).into_iter();
        infras.find(|infra| self.cluster_key(infra).as_ref() == Some(cluster))
    }

    /// The key of a ProxmoxCluster's Cluster, even if its owner reference was lost.
    pub(super) fn cluster_key(&self, infra: &ProxmoxCluster) -> Option<Key> {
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
    pub(super) fn endpoints(&self) -> Endpoints {
        let endpoint = |infra: Arc<ProxmoxCluster>| {
            let owner = self
                .cluster_key(&infra)
                .and_then(|key| self.clusters.get(&key));
            let address = cluster::endpoint::address(&infra, owner.as_deref())?;
            Some((cluster::id_of(&infra)?, (Key::of(&infra.metadata), address)))
        };
        self.infras.all().into_iter().filter_map(endpoint).collect()
    }

    /// The ProxmoxMachineTemplates of the Cluster with this key.
    pub(super) fn templates_of(&self, cluster: &Key) -> Vec<Arc<ProxmoxMachineTemplate>> {
        let mut templates = self.templates.in_namespace(&cluster.namespace);
        templates.retain(|template| owning_cluster(&template.metadata).as_ref() == Some(cluster));
        templates
    }

    /// The ProxmoxMachines of the Cluster with this key.
    pub(super) fn machines_of(&self, cluster: &Key) -> Vec<Arc<ProxmoxMachine>> {
        let mut machines = self.machines.in_namespace(&cluster.namespace);
        machines.retain(|machine| is_of_cluster(&machine.metadata, cluster));
        machines
    }
}

/// The ProxmoxCluster that a Cluster refers to.
pub(super) fn infra_key(cluster: &Cluster) -> Option<Key> {
    let reference = cluster.spec.infrastructure_ref.as_ref()?;
    (reference.kind == "ProxmoxCluster")
        .then(|| Key::of(&cluster.metadata).sibling(&reference.name))
}

/// The Cluster that an object is labelled with.
pub(super) fn labelled_cluster(metadata: &ObjectMeta) -> Option<Key> {
    annotation::label(metadata, keys::label::CLUSTER_NAME)
        .map(|name| Key::of(metadata).sibling(name))
}

/// The Cluster that owns an object, or else the one that it is labelled with.
pub(super) fn owning_cluster(metadata: &ObjectMeta) -> Option<Key> {
    let owner = annotation::capi_owner(metadata, "Cluster");
    owner
        .map(|name| Key::of(metadata).sibling(name))
        .or_else(|| labelled_cluster(metadata))
}

pub(super) fn is_of_cluster(metadata: &ObjectMeta, cluster: &Key) -> bool {
    annotation::label(metadata, keys::label::CLUSTER_NAME) == Some(&cluster.name)
}

pub(super) fn is_paused(metadata: &ObjectMeta, cluster: Option<&Cluster>) -> bool {
    annotation::get(metadata, keys::annotation::PAUSED).is_some()
        || cluster.is_some_and(Cluster::is_paused)
}
