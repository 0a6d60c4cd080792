//! The watches, and which objects each change enqueues.

use std::{sync::Arc, time::Duration};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, InClusterIPPool, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxQuota, ProxmoxSite},
};
use capve_backend::{
    Caches, infra_key, owning_cluster,
    proxmox::{Signal, Waiter},
};
use capve_plan::{
    Key, annotation, cluster,
    ipam::{endpoint, machine_of_claim},
    tenancy,
};
use capve_runtime::{Cache, Change, Object, Scope, Severity};
use k8s_openapi::api::core::v1::{Namespace, ObjectReference};
use kube::api::ObjectMeta;
use tokio::sync::mpsc;

use super::{
    context::{Context, Watched},
    quota,
};

/// A cluster's status sums up its machines. This delay batches their changes into one write.
const LOCATIONS_DELAY: Duration = Duration::from_secs(3);

pub(super) async fn watch<K: Watched>(context: &Context) {
    let client = context.backend.kubernetes.client();
    let api = K::Scope::api(client, context.settings.namespace.as_deref());
    let on_change = |change| {
        K::changed(context, &change);
        K::changed_by_another(context, &change);
    };
    let on_unreadable = |metadata: &ObjectMeta, error: &str| {
        let object = ObjectReference {
            api_version: Some(K::api_version(&()).into()),
            kind: Some(K::kind(&()).into()),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        };
        let note = format!("capve cannot read this object, and passes over it: {error}");
        let events = &context.events;
        events.publish(object, Severity::Warning, "Unreadable", &note);
    };
    let cache = K::cache(&context.backend.caches);
    cache.watch(api, on_change, on_unreadable).await;
}

/// Enqueues the objects that each signal from a connection concerns.
pub(super) async fn relay(context: &Context, mut signals: mpsc::UnboundedReceiver<Signal>) {
    let (connections, scheduler) = (&context.backend.connections, &context.backend.scheduler);
    let (machines, clusters) = (&context.queues.machines, &context.queues.clusters);
    while let Some(signal) = signals.recv().await {
        match signal {
            Signal::TaskEnded(Waiter::Machine(machine)) => machines.enqueue(machine),
            Signal::TaskEnded(Waiter::Cluster(infra)) | Signal::Workload(infra) => {
                clusters.enqueue(infra);
            }
            Signal::Secret(secret) => enqueue_users(context, connections.users_of_secret(&secret)),
            Signal::Health(connection) => enqueue_users(context, connections.users_of(connection)),
            Signal::Rows {
                installation,
                changed,
                has_more_room,
            } => {
                machines.enqueue_all(scheduler.machines_at(&installation, &changed));
                if has_more_room {
                    machines.enqueue_all(scheduler.take_waiting());
                }
            }
        }
    }
}

/// Enqueues the users of a connection: ProxmoxClusters, and ProxmoxSites with everything at them.
fn enqueue_users(context: &Context, keys: Vec<Key>) {
    let (sites, infras): (Vec<_>, Vec<_>) =
        keys.into_iter().partition(|key| key.namespace.is_empty());
    enqueue_infras(context, infras);
    for site in sites {
        let infras = context.backend.caches.infras_at(&site.name);
        enqueue_infras(context, keys_of(&infras));
        let machines = context.backend.scheduler.machines_of_site(&site.name);
        context.queues.machines.enqueue_all(machines);
        context.queues.sites.enqueue(site);
    }
}

fn keys_of<K: Object>(objects: &[Arc<K>]) -> Vec<Key> {
    objects.iter().map(|it| Key::of(it.meta())).collect()
}

fn enqueue_infras(context: &Context, keys: Vec<Key>) {
    for key in keys {
        if let Some(infra) = context.backend.caches.infras.get(&key) {
            enqueue_machines(context, context.backend.caches.cluster_key(&infra));
        }
        context.queues.clusters.enqueue(key);
    }
}

/// Enqueues the cluster's machines and their templates.
fn enqueue_machines(context: &Context, cluster: Option<Key>) {
    let Some(cluster) = cluster else { return };
    let templates = context.backend.caches.templates_of(&cluster);
    context.queues.templates.enqueue_all(keys_of(&templates));
    let machines = context.backend.caches.machines_of(&cluster);
    context.queues.machines.enqueue_all(keys_of(&machines));
}

/// Enqueues an object's ProxmoxCluster after `delay`, if there is one. A cluster that is being
/// deleted is always enqueued at once, because it waits for its machines and addresses to go.
fn enqueue_infra_of(context: &Context, metadata: &ObjectMeta, delay: Option<Duration>) {
    let (caches, clusters) = (&context.backend.caches, &context.queues.clusters);
    let Some(infra) = owning_cluster(metadata).and_then(|key| caches.infra_of(&key)) else {
        return;
    };
    let is_deleting = infra.metadata.deletion_timestamp.is_some();
    if let Some(delay) = is_deleting.then_some(Duration::ZERO).or(delay) {
        clusters.enqueue_after(Key::of(&infra.metadata), delay);
    }
}

fn enqueue_claimant(context: &Context, key: &Key, claim: &str) {
    if let Some(machine) = machine_of_claim(claim) {
        context.queues.machines.enqueue(key.sibling(machine));
    } else if let Some(infra) = endpoint::cluster_of_claim(claim) {
        context.queues.clusters.enqueue(key.sibling(infra));
    }
}

/// The old and the new version of an object, each only if this manager selects it.
fn counted<'a, K: Object>(context: &Context, change: &'a Change<K>) -> [Option<&'a K>; 2] {
    let is_ours = |object: &&K| context.settings.selects(object.meta());
    [&change.old, &change.new].map(|version| version.as_deref().filter(is_ours))
}

impl Watched for ProxmoxCluster {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.infras
    }

    fn changed(context: &Context, change: &Change<Self>) {
        let (backend, objects) = (&context.backend, &context.metrics.objects);
        objects.cluster_changed(counted(context, change));
        let alters_admission = change.alters(|infra| {
            let order = annotation::get(&infra.metadata, annotation::ADMITTED);
            (order, &infra.metadata.deletion_timestamp)
        });
        if alters_admission {
            let new = change.new.as_deref();
            backend.scheduler.follow_order(&change.key, new);
            quota::enqueue_waiting(context);
        }

        let alters_machines = change.alters(|infra| {
            let metadata = &infra.metadata;
            let builds = annotation::get(metadata, annotation::IMAGES);
            let images = infra.status.as_ref().map_or(&[][..], |it| &it.images);
            let (id, deleted) = (cluster::id_of(infra), &metadata.deletion_timestamp);
            (&infra.spec, id, builds, images, deleted)
        });
        if let Some(infra) = change.versions().last().filter(|_| alters_machines) {
            enqueue_machines(context, context.backend.caches.cluster_key(infra));
        }
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        context.queues.clusters.enqueue(change.key.clone());
    }
}

impl Watched for ProxmoxMachine {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.machines
    }

    fn changed(context: &Context, change: &Change<Self>) {
        let (backend, objects) = (&context.backend, &context.metrics.objects);
        objects.machine_changed(counted(context, change));
        let alters_reservation = change.alters(|machine| {
            let metadata = &machine.metadata;
            let record = annotation::get(metadata, annotation::RECORD);
            (record, &metadata.deletion_timestamp, &metadata.labels)
        });
        if alters_reservation {
            quota::recount(context);
            let (machines, new) = (&context.queues.machines, change.new.as_deref());
            machines.enqueue_all(backend.address_book.follow(&change.key, new));
            machines.enqueue_all(backend.scheduler.follow(&change.key, new));
        }

        let with_image = change.versions().find(|it| it.spec.image.is_some());
        let alters_images = alters_reservation || change.alters(|machine| &machine.spec);
        if let Some(machine) = with_image.filter(|_| alters_images) {
            enqueue_infra_of(context, &machine.metadata, Some(Duration::ZERO));
        }

        let alters_cluster = change.alters(|machine| {
            let status = machine.status.as_ref();
            let host = status.and_then(|status| status.proxmox_node.as_ref());
            let is_over_quota = cluster::is_over_quota(machine);
            (host, machine.is_provisioned(), is_over_quota)
        });
        if let Some(machine) = change.versions().last().filter(|_| alters_cluster) {
            enqueue_infra_of(context, &machine.metadata, Some(LOCATIONS_DELAY));
        }
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        context.queues.machines.enqueue(change.key.clone());
    }
}

impl Watched for ProxmoxMachineTemplate {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.templates
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        context.queues.templates.enqueue(change.key.clone());
        let has_image = |template: &&Self| template.spec.template.spec.image.is_some();
        for template in change.versions().filter(has_image) {
            enqueue_infra_of(context, &template.metadata, Some(Duration::ZERO));
        }
    }
}

impl Watched for Cluster {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.clusters
    }

    fn changed(context: &Context, change: &Change<Self>) {
        if change.alters(|it| (&it.spec, &it.status, &it.metadata.deletion_timestamp)) {
            let infras = change.versions().filter_map(infra_key);
            context.queues.clusters.enqueue_all(infras);
            enqueue_machines(context, Some(change.key.clone()));
        }
    }
}

impl Watched for Machine {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.owners
    }

    fn changed(context: &Context, change: &Change<Self>) {
        if change.old.is_some() && change.new.is_some() && change.alters(Machine::is_outgoing) {
            quota::enqueue_waiting(context);
        }
        if change.alters(|machine| (&machine.spec, machine.node_name())) {
            let references = change.versions().map(|it| &it.spec.infrastructure_ref);
            let ours = references.filter(|reference| reference.kind == "ProxmoxMachine");
            let keys = ours.map(|reference| change.key.sibling(&reference.name));
            context.queues.machines.enqueue_all(keys);
        }
    }
}

impl Watched for IPAddressClaim {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.claims
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        enqueue_claimant(context, &change.key, &change.key.name);
        // The in-cluster IPAM provider names an address after its claim.
        context.queues.addresses.enqueue(change.key.clone());
    }
}

impl Watched for IPAddress {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.addresses
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        if let Some(address) = change.versions().last() {
            enqueue_claimant(context, &change.key, &address.spec.claim_ref.name);
            enqueue_infra_of(context, &address.metadata, None);
            context.queues.addresses.enqueue(change.key.clone());
        }
    }
}

impl Watched for InClusterIPPool {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.pools
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        let is_edited = change.alters(|pool| {
            let metadata = &pool.metadata;
            (
                &pool.spec,
                &metadata.annotations,
                &metadata.owner_references,
            )
        });
        let is_full = |pool: &Self| Some(pool.status.as_ref()?.ip_addresses.as_ref()?.free == 0);
        if !is_edited && !change.alters(is_full) {
            return;
        }
        // Pools are matched by name, because the owner reference may be what has to be restored.
        let caches = &context.backend.caches;
        let mut infras = caches.infras.in_namespace(&change.key.namespace);
        infras.retain(|infra| change.key.name.starts_with(&Key::of(&infra.metadata).name));
        enqueue_infras(context, keys_of(&infras));
    }
}

impl Watched for ProxmoxSite {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.sites
    }

    fn changed_by_another(context: &Context, change: &Change<Self>) {
        enqueue_users(context, vec![change.key.clone()]);
    }
}

impl Watched for ProxmoxQuota {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.quotas
    }

    fn changed_by_another(context: &Context, _: &Change<Self>) {
        quota::enqueue_waiting(context);
    }
}

impl Watched for Namespace {
    fn cache(caches: &Caches) -> &Cache<Self> {
        &caches.namespaces
    }

    fn changed(context: &Context, change: &Change<Self>) {
        if change.alters(|namespace| tenancy::tenant_of(&namespace.metadata)) {
            let infras = context.backend.caches.infras.in_namespace(&change.key.name);
            enqueue_infras(context, keys_of(&infras));
            quota::enqueue_waiting(context);
        }
    }
}
