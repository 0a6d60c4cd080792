//! How objects name the Cluster that they belong to.

use capve_api::{capi::Cluster, keys};
use capve_plan::{Key, annotation};
use kube::core::ObjectMeta;

/// The ProxmoxCluster that a Cluster refers to.
pub fn infra_key(cluster: &Cluster) -> Option<Key> {
    let reference = cluster.spec.infrastructure_ref.as_ref()?;
    (reference.kind == "ProxmoxCluster")
        .then(|| Key::of(&cluster.metadata).sibling(&reference.name))
}

/// The Cluster that an object is labelled with.
pub fn labelled_cluster(metadata: &ObjectMeta) -> Option<Key> {
    annotation::label(metadata, keys::label::CLUSTER_NAME)
        .map(|name| Key::of(metadata).sibling(name))
}

/// The Cluster that owns an object, or else the one that it is labelled with.
pub fn owning_cluster(metadata: &ObjectMeta) -> Option<Key> {
    let owner = annotation::capi_owner(metadata, "Cluster");
    owner
        .map(|name| Key::of(metadata).sibling(name))
        .or_else(|| labelled_cluster(metadata))
}

/// Whether an object is labelled with this Cluster.
pub fn is_of_cluster(metadata: &ObjectMeta, cluster: &Key) -> bool {
    annotation::label(metadata, keys::label::CLUSTER_NAME) == Some(&cluster.name)
}

/// Whether Cluster API has paused an object or its Cluster.
pub fn is_paused(metadata: &ObjectMeta, cluster: Option<&Cluster>) -> bool {
    annotation::get(metadata, keys::annotation::PAUSED).is_some()
        || cluster.is_some_and(Cluster::is_paused)
}
