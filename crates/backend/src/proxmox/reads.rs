//! Reads hosts, templates and volumes for the planners. Nothing is cached here.

use std::collections::BTreeSet;

use capve_plan::{
    Cause, Inventory,
    engine::HaEntries,
    privileges,
    privileges::FOR_SEEDS,
    scheduler::{Capabilities, CapabilityQuery, HostInfo, TemplateInfo},
};
use capve_proxmox::{
    Error, ErrorKind, GuestKind, HaStyle, NodeName, Permissions, PowerState, Reader, Storage,
    StorageId, StorageSettings, Vmid, VolumeId,
};
use futures::future::join_all;

/// What a host has for this client. `held_on` gives the privileges on a path, which hosts share.
pub(crate) async fn host<F: Future<Output = Result<Permissions, Error>>>(
    client: &Reader,
    name: &NodeName,
    held_on: impl Fn(String) -> F,
) -> Result<HostInfo, Error> {
    let (bridges, storages) = futures::try_join!(client.bridges(name), storages(client, name))?;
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
    Ok(HostInfo {
        bridges: bridges.into_iter().map(|bridge| bridge.name).collect(),
        thick_zfs: thick_zfs(client, &storages).await?,
        storages,
        seed_rights,
    })
}

/// A host's storages. Proxmox probes each in turn, so a few dead ones make the list time out. Each
/// is then asked separately, which shows whether it is active but not how full it is.
pub async fn storages(client: &Reader, host: &NodeName) -> Result<Vec<Storage>, Error> {
    let failure = match client.storages(host).await {
        Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Interrupted) => error,
        listed => return listed,
    };
    let mut settings = client.storage_settings().await?;
    settings.retain(|it| it.nodes.is_empty() || it.nodes.contains(host.as_str()));
    let probe = async |it: StorageSettings| {
        let content = it.content.first().map_or("images", String::as_str);
        let listed = client
            .storage_content(host, &it.id, content, Some(Vmid::MAX))
            .await;
        Storage {
            is_available: listed.is_ok(),
            id: it.id,
            kind: it.kind,
            content: it.content,
            is_shared: it.is_shared,
            total_bytes: None,
            available_bytes: None,
        }
    };
    let storages = join_all(settings.into_iter().map(probe)).await;
    if storages.iter().any(|storage| storage.is_available) {
        Ok(storages)
    } else {
        Err(failure)
    }
}

async fn thick_zfs(client: &Reader, storages: &[Storage]) -> Result<BTreeSet<StorageId>, Error> {
    let is_zfs = |kind: &str| matches!(kind, "zfspool" | "zfs");
    if !storages.iter().any(|storage| is_zfs(&storage.kind)) {
        return Ok(BTreeSet::new());
    }
    let settings = client.storage_settings().await?.into_iter();
    let thick = settings.filter(|it| is_zfs(&it.kind) && !it.is_sparse);
    Ok(thick.map(|it| it.id).collect())
}

/// What a host answers to the query. These only refine a check, so a failed call is left out.
pub(crate) async fn capabilities(
    client: &Reader,
    host: &NodeName,
    query: &CapabilityQuery,
) -> Capabilities {
    let mut has = Capabilities::default();
    if let Some(kind) = &query.cpu_type {
        has.cpu_types = client.cpu_types(host).await.unwrap_or_default();
        has.denied_cpu_mapping = denied_cpu_mapping(client, kind).await;
    }
    if query.mtus {
        has.mtus = client.interface_mtus(host).await.unwrap_or_default();
    }
    for mapping in &query.mediated {
        let free = client.free_mediated_devices(host, mapping).await.ok();
        has.free_mediated
            .extend(free.map(|free| (mapping.clone(), free)));
    }
    has
}

async fn denied_cpu_mapping(client: &Reader, cpu_type: &str) -> Option<String> {
    let path = privileges::cpu_mapping(cpu_type)?;
    let version = client.version().await.ok()?;
    let held = client.permissions(Some(&path)).await.ok()?;
    // Some builds of 9.1 need this privilege too, but their version does not show which.
    let is_needed = (version.major, version.minor) >= (9, 2);
    (is_needed && !held.allows(&path, privileges::FOR_MAPPINGS)).then_some(path)
}

/// The bridges of some running VMs.
pub(crate) async fn bridges_in_use(client: &Reader, inventory: &Inventory) -> BTreeSet<String> {
    const MAX_READS: usize = 20;
    let running = inventory.resources.vms.iter().filter(|row| {
        row.kind == GuestKind::Vm
            && row.power == PowerState::Running
            && inventory.reachable(&row.node).is_ok()
    });
    let reads = running
        .take(MAX_READS)
        .map(|row| client.vm_config(&row.node, row.vmid));
    let configs = join_all(reads).await.into_iter().flatten();
    let devices = configs.flat_map(|config| config.nets().into_values());
    devices.filter_map(|device| device.bridge).collect()
}

/// A template's configuration, and its snapshots if they are wanted.
pub(crate) async fn template(
    client: &Reader,
    host: &NodeName,
    vmid: Vmid,
    with_snapshots: bool,
) -> Result<TemplateInfo, Error> {
    let config = client.vm_config(host, vmid).await?;
    let snapshots = if with_snapshots {
        client.snapshots(host, vmid).await?
    } else {
        Vec::new()
    };
    let snapshots = snapshots.into_iter().map(|it| it.name).collect();
    Ok(TemplateInfo { config, snapshots })
}

/// Whether a host has this disk or file to import.
pub(crate) async fn has_volume(
    client: &Reader,
    host: &NodeName,
    volume: &VolumeId,
) -> Result<bool, Cause> {
    let (storage, owner) = (volume.storage(), volume.owner());
    let content = if owner.is_some() { "images" } else { "import" };
    match client.storage_content(host, &storage, content, owner).await {
        Ok(volumes) => Ok(volumes.iter().any(|known| known.id == *volume)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Err(error) => Err(Cause::call_failed(
            format_args!("look for {volume} on {host}"),
            &error,
        )),
    }
}

/// What the HA manager has for a VMID, and under a name.
pub(crate) async fn ha_entries(
    client: &Reader,
    vmid: Vmid,
    name: &str,
) -> Result<HaEntries, Error> {
    let style = client.ha_style().await?;
    let (resource, mut confinement) =
        futures::try_join!(client.ha_resource(vmid), client.ha_confinement(style, name))?;
    let mut name = name.to_owned();
    if style == HaStyle::Rules && confinement.is_none() {
        let migrated = HaStyle::rule_of_group(&name);
        confinement = client.ha_confinement(style, &migrated).await?;
        if confinement.is_some() {
            name = migrated;
        }
    }
    Ok(HaEntries {
        style,
        resource,
        confinement,
        name,
    })
}
