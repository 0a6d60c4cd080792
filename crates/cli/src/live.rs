//! Reads the clusters and machines that a command is about.

use capve_backend::{ClusterObjects, Objects};
use capve_plan::list;

use crate::{
    exit::{Exit, Failure},
    management::Management,
};

/// The objects of the chosen namespace, or of all.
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

/// As [`named`], but a name must be found.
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

/// Says that there is no such thing, and which there are.
pub fn not_found(
    management: &Management,
    kind: &str,
    name: &str,
    others: impl Iterator<Item = String>,
) -> Failure {
    let (place, others) = (place(management), list(others));
    let message = format!("there is no {kind} {name} in {place}; there are: {others}");
    Failure::new(Exit::Usage, message)
}

/// Where the command looks, for a message.
pub fn place(management: &Management) -> String {
    if management.all_namespaces {
        return "any namespace".into();
    }
    format!("the namespace {}", management.namespace)
}

/// Text from Proxmox or from a tenant, made harmless to a terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
