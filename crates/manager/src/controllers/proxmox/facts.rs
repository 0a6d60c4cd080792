//! Reads what the plan asks about hosts, templates and volumes. Nothing is remembered here.

use std::collections::BTreeSet;

use capve_plan::{
    Why,
    placement::{HostFacts, TemplateFacts},
    privileges::FOR_SEEDS,
};
use capve_proxmox::{Client, Error, ErrorKind, NodeName, Permissions, Vmid, VolumeId};

/// What a host has for this client. `held_on` gives the privileges on a path, which hosts share.
pub async fn host<F: Future<Output = Result<Permissions, Error>>>(
    client: &Client,
    name: &NodeName,
    held_on: impl Fn(String) -> F,
) -> Result<HostFacts, Error> {
    let (bridges, storages) = futures::try_join!(client.bridges(name), client.storages(name))?;
    let mut seed_rights = BTreeSet::new();
    for storage in &storages {
        if !storage.content.contains("iso") {
            continue;
        }
        let path = format!("/storage/{}", storage.id);
        let held = held_on(path.clone()).await?;
        if FOR_SEEDS.iter().all(|name| held.allows(&path, name)) {
            seed_rights.insert(storage.id.clone());
        }
    }
    Ok(HostFacts {
        bridges: bridges.into_iter().map(|bridge| bridge.name).collect(),
        storages,
        seed_rights,
    })
}

/// A template's configuration, and its snapshots if they are wanted.
pub async fn template(
    client: &Client,
    host: &NodeName,
    vmid: Vmid,
    with_snapshots: bool,
) -> Result<TemplateFacts, Error> {
    let config = client.vm_config(host, vmid).await?;
    let snapshots = if with_snapshots {
        client.snapshots(host, vmid).await?
    } else {
        Vec::new()
    };
    let snapshots = snapshots.into_iter().map(|it| it.name).collect();
    Ok(TemplateFacts { config, snapshots })
}

/// Whether a host has this disk or file to import.
pub async fn has_volume(client: &Client, host: &NodeName, volume: &VolumeId) -> Result<bool, Why> {
    let (storage, owner) = (volume.storage(), volume.owner());
    let content = if owner.is_some() { "images" } else { "import" };
    match client.storage_content(host, &storage, content, owner).await {
        Ok(volumes) => Ok(volumes.iter().any(|known| known.id == *volume)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Why::call_failed(
            format_args!("look for {volume} on {host}"),
            &error,
        )),
    }
}
