//! Reads the clusters and machines that a command is about.

use capve_backend::{ClusterObjects, Objects};
use capve_plan::list;

use crate::{exit::Failure, management::Management};

/// Lists the clusters and machines in the chosen namespace, or in all.
pub async fn objects(management: &Management) -> Result<Objects, Failure> {
    let (infras, clusters, machines, owners) = futures::try_join!(
        management.list(),
        management.list(),
        management.list(),
        management.list()
    )?;
    Ok(Objects::new(infras, clusters, machines, owners))
}

/// The clusters whose Cluster or ProxmoxCluster has this name, or else all.
pub fn named(objects: &Objects, name: Option<&str>) -> Vec<ClusterObjects> {
    let mut clusters = objects.clusters();
    clusters.retain(|cluster| {
        name.is_none_or(|name| {
            cluster.key.name == name || cluster.infra.metadata.name.as_deref() == Some(name)
        })
    });
    clusters
}

/// Like [`named`], but fails if no cluster has the name.
pub fn clusters(
    management: &Management,
    objects: &Objects,
    name: Option<&str>,
) -> Result<Vec<ClusterObjects>, Failure> {
    let clusters = named(objects, name);
    match name {
        Some(name) if clusters.is_empty() => {
            let others = objects.clusters().into_iter().map(|it| it.key.name);
            Err(not_found(management, "cluster", name, others))
        }
        _ => Ok(clusters),
    }
}

/// The failure for a name that does not exist. Its message lists the names that do.
pub fn not_found(
    management: &Management,
    kind: &str,
    name: &str,
    others: impl Iterator<Item = String>,
) -> Failure {
    let (place, others) = (place(management), list(others));
    let message = format!("there is no {kind} {name} in {place}; there are: {others}");
    Failure::usage(message)
}

/// Describes the namespaces that the command covers, for a message.
pub fn place(management: &Management) -> String {
    if management.all_namespaces {
        return "any namespace".into();
    }
    format!("the namespace {}", management.namespace)
}
