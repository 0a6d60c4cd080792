//! How a template's disks get to a host, and the space that they take there.

use std::collections::BTreeMap;

use capve_api::v1alpha2::{DiskFormat, ProxmoxMachineSpec};
use capve_proxmox::{Drive, NodeName, Storage, StorageId};

use super::{HostInfo, Source};
use crate::{
    Cause, Reason,
    cause::parsed,
    record::Transit,
    tenancy::Tenancy,
    vm::{GIB, disks, first_disk},
};

/// The way from a template to a VM on a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// The storage that the clone call names.
    pub clone_to: Option<StorageId>,
    /// The move that follows, if Proxmox can clone only on the template's host.
    pub transit: Option<Transit>,
    /// The format that the clone's disks must have for that move.
    pub format: Option<DiskFormat>,
}

/// Finds the route to a host. Proxmox clones across hosts only from and to shared storage.
pub(super) fn route(
    spec: &ProxmoxMachineSpec,
    source: &Source<'_>,
    at_source: Option<&HostInfo>,
    (host, info): (&NodeName, &HostInfo),
    tenancy: &Tenancy,
) -> Result<Route, Cause> {
    let named: Option<StorageId> = parsed("spec.storage", spec.storage.as_deref())?;
    let for_disks = |id| info.storage_for(host, "images", "spec.storage", Some(id));
    let target = named.as_ref().map(for_disks).transpose()?;
    let is_local = |id: &StorageId| at_source.is_some_and(|info| info.is_local(id));
    let storage_of = |drive: Drive| drive.volume.map(|volume| volume.storage());
    let mut drives = source.config.drives();
    drives.retain(|key, _| !key.starts_with("unused"));
    let mut storages = drives.into_values().filter_map(storage_of);
    let is_bound = storages.any(|id| is_local(&id));
    if *host == source.host || (!is_bound && target.is_none_or(|storage| storage.is_shared)) {
        return Ok(Route {
            clone_to: named,
            ..Route::default()
        });
    }

    let (template, there) = (source.vmid, &source.host);
    let unfit = |field, problem| Err(Cause::about(Reason::StorageNotFound, field, problem));
    let in_use = disks(source.config).filter_map(|(_, drive)| storage_of(drive));
    let in_use: Vec<_> = in_use.collect();
    if !spec.is_full_clone() && in_use.iter().any(is_local) {
        let problem = format!(
            "template {template} is on local storage, so a linked clone of it cannot leave {there} \
             for {host}"
        );
        return unfit("spec.full", problem);
    }
    let has =
        |info: &HostInfo, id: &StorageId| info.holding("images").any(|storage| storage.id == *id);
    let moved: Vec<_> = (in_use.iter().filter(|id| is_local(id)))
        .filter_map(|id| at_source?.storage(id))
        .collect();
    let (clone_to, storage) = match named {
        Some(id) if at_source.is_some_and(|info| has(info, &id)) => (Some(id), None),
        // A move leaves the disks on shared storage where they are.
        Some(id) if !in_use.iter().all(is_local) => {
            let problem = format!(
                "template {template} reaches {id} on {host} only by way of a storage of that name \
                 on {there}, which has none"
            );
            return unfit("spec.storage", problem);
        }
        Some(id) => (None, Some(id)),
        None if in_use.iter().all(|id| !is_local(id) || has(info, id)) => (None, None),
        None => {
            let permitted = info.permitted(tenancy);
            let mut reachable = permitted.clone();
            (reachable.storages).retain(|to| moved.iter().all(|from| can_move(from, to)));
            let choose = |info: &HostInfo| {
                let storage = info.storage_for(host, "images", "spec.storage", None);
                storage.map(|storage| storage.id.clone())
            };
            let id = choose(&reachable).or_else(|_| choose(&permitted))?;
            (None, Some(id))
        }
    };
    let format = match storage.as_ref().and_then(|id| info.storage(id)) {
        Some(to) => format_for_move(spec, source, &moved, (host, to))?,
        None => None,
    };
    Ok(Route {
        clone_to,
        transit: Some(Transit { storage }),
        format,
    })
}

/// Proxmox moves a stopped VM's disk out of ZFS, or into it, only as a ZFS stream.
fn can_move(from: &Storage, to: &Storage) -> bool {
    (from.kind == "zfspool") == (to.kind == "zfspool")
}

/// The format that the disks must be cloned in: a move keeps it, and a block storage holds only raw
/// disks. Fails unless Proxmox can move the disks from the `moved` storages to the target.
fn format_for_move(
    spec: &ProxmoxMachineSpec,
    source: &Source<'_>,
    moved: &[&Storage],
    (host, to): (&NodeName, &Storage),
) -> Result<Option<DiskFormat>, Cause> {
    let (template, there) = (source.vmid, &source.host);
    if let Some(from) = moved.iter().find(|from| !can_move(from, to)) {
        let message = format!(
            "Proxmox cannot move a clone of template {template} from {} ({}) on {there} to {} ({}) \
             on {host}; put a copy of the template there, and use spec.templateSelector",
            from.id, from.kind, to.id, to.kind
        );
        return Err(Cause::new(Reason::StorageNotFound, message).at("spec.templateSelector"));
    }
    let is_block = ["lvm", "lvmthin", "rbd"].contains(&to.kind.as_str());
    match spec.format {
        Some(format) if is_block && format != DiskFormat::Raw => Err(Cause::invalid(
            "spec.format",
            format_args!("{} on {host} holds only raw disks", to.id),
        )),
        _ => Ok(is_block.then_some(DiskFormat::Raw)),
    }
}

/// The bytes that the VM needs free on each storage of its host. Fails if one is not active there.
pub(super) fn space(
    spec: &ProxmoxMachineSpec,
    (source, at_source): (&Source<'_>, Option<&HostInfo>),
    route: &Route,
    (host, info): (&NodeName, &HostInfo),
) -> Result<Vec<(Storage, u64)>, Cause> {
    let moved_to = route.transit.as_ref().and_then(|it| it.storage.as_ref());
    let final_storage = |drive: &Drive| {
        let chosen = moved_to.or(route.clone_to.as_ref()).cloned();
        chosen.or_else(|| Some(drive.volume.as_ref()?.storage()))
    };
    let mut sizes = BTreeMap::<Option<StorageId>, u64>::new();
    let mut add = |storage, bytes: u64| {
        let sum = sizes.entry(storage).or_default();
        *sum = sum.saturating_add(bytes);
    };
    for (key, drive) in disks(source.config) {
        let boot = spec.boot_volume().filter(|boot| boot.disk.trim() == key);
        let bytes = boot.map(|boot| u64::from(boot.size_gb) * GIB);
        let bytes = bytes.or(drive.size_bytes).unwrap_or(0);
        add(final_storage(&drive), bytes);
    }
    for (index, volume) in spec.data_volumes().iter().enumerate() {
        let field = format!("spec.disks.dataVolumes[{index}].storage");
        let storage = match parsed(field.as_str(), volume.storage.as_deref())? {
            Some(id) => {
                info.storage_for(host, "images", &field, Some(&id))?;
                Some(id)
            }
            None => first_disk(source.config).as_ref().and_then(final_storage),
        };
        add(storage, u64::from(volume.size_gb) * GIB);
    }

    let of_template = disks(source.config).filter_map(|(_, drive)| Some(drive.volume?.storage()));
    let read = of_template.map(|id| (id, &source.host, at_source));
    let written = sizes.keys().flatten().cloned();
    for (id, host, info) in read.chain(written.map(|id| (id, host, Some(info)))) {
        // The credentials need not see a storage that is only copied from.
        let is_visible = at_source.is_some_and(|info| info.storage(&id).is_some());
        let storage = info.and_then(|info| info.storage(&id));
        if storage.map_or(is_visible, |storage| !storage.is_available) {
            let message = format!("storage {id}, which the machine needs, is not active on {host}");
            return Err(Cause::new(Reason::StorageNotFound, message));
        }
    }

    let needed = |storage: &Storage| {
        let bytes = *sizes.get(&Some(storage.id.clone()))?;
        // The other kinds can allocate as the guest writes, and are overcommitted on purpose.
        let is_thick = ["lvm", "iscsi", "iscsidirect"].contains(&storage.kind.as_str())
            || (info.thick_zfs.contains(&storage.id) && spec.is_full_clone());
        Some((storage.clone(), if is_thick { bytes } else { bytes / 10 }))
    };
    Ok(info.storages.iter().filter_map(needed).collect())
}
