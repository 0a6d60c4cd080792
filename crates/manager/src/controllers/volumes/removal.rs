//! Removes a deleted cluster's recorded CSI volumes.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use capve_backend::{ReconcileError, SiteContext, proxmox::Connection};
use capve_plan::{
    Cause, Inventory, Reason, annotation, list,
    ownership::{Occupant, Owned},
    record::File,
    teardown::{
        volumes,
        volumes::{Handle, Place, VolumeRecord},
    },
};
use capve_proxmox::{TaskState, Upid, VmRow};
use capve_runtime::Edit;
use futures::{StreamExt, TryStreamExt, stream};

use crate::controllers::scope::ClusterScope;

/// Removals queue for their storage's lock, and fail if they wait too long.
const MAX_AT_ONCE: usize = 50;
const READS_AT_ONCE: usize = 4;

/// The volumes that are not to be removed after all, each with the cause.
type Spared = BTreeMap<Handle, String>;

/// The task that is removing each volume.
pub(super) type Tasks = BTreeMap<Handle, Upid>;

pub(super) async fn remove(
    scope: &ClusterScope<'_>,
    tasks: &mut Tasks,
) -> Result<(), ReconcileError> {
    let record = VolumeRecord::of(&scope.infra.metadata)?;
    let installations = record.volumes.iter().map(|it| record.installation_of(it));
    for installation in installations.collect::<BTreeSet<_>>() {
        let mut there = record.clone();
        there
            .volumes
            .retain(|it| record.installation_of(it) == installation);
        remove_from(scope, tasks, &site_of(scope, installation)?, &there).await?;
    }
    Ok(())
}

/// The cluster's site that leads to this installation.
fn site_of(scope: &ClusterScope<'_>, installation: &str) -> Result<SiteContext, Cause> {
    let message = "the credentials lead to another Proxmox than the CSI volumes are in";
    let mut problem = Cause::new(Reason::WrongInstallation, message);
    for site in scope.sites() {
        match site.inventory() {
            Ok(inventory) if inventory.installation == installation => return Ok(site),
            Ok(_) => {}
            Err(cause) => problem = cause,
        }
    }
    Err(problem)
}

async fn remove_from(
    scope: &ClusterScope<'_>,
    tasks: &mut Tasks,
    site: &SiteContext,
    record: &VolumeRecord,
) -> Result<(), ReconcileError> {
    let connection = site.connection()?;
    let inventory = connection.fresh_inventory().await?;
    for handle in &record.volumes {
        site.tenancy.check_csi_storage(&handle.volume().storage())?;
    }
    check_removals(tasks, &connection, record).await?;
    require_privileges(&connection, record).await?;

    let (present, mut spared) = find(&connection, &inventory, record).await?;
    spared.extend(in_use(&connection, &inventory, &present).await?);
    if !spared.is_empty() {
        return spare(scope, &spared).await;
    }
    for (handle, file) in present.iter().take(MAX_AT_ONCE) {
        let (volume, Some(file)) = (handle.volume(), Owned::csi_volume(record, file.clone()))
        else {
            continue;
        };
        let task = connection.changes.delete(&file).await;
        let task =
            task.map_err(|error| Cause::call_failed(format_args!("delete {volume}"), &error))?;
        tasks.insert(handle.clone(), task);
        let note = format!("deleting the CSI volume {volume}");
        scope.publish("DeletingVolume", &note);
    }
    Ok(wait_for(present.keys())?)
}

/// Fails with a wait for these volumes, unless there are none.
fn wait_for<'a>(handles: impl ExactSizeIterator<Item = &'a Handle>) -> Result<(), Cause> {
    if handles.len() == 0 {
        return Ok(());
    }
    let volumes = list(handles.map(Handle::volume));
    let message = format!("waiting for Proxmox to remove the CSI volumes {volumes}");
    Err(Cause::new(Reason::Deleting, message))
}

/// Fails while removals run. An unknown task is forgotten, since the storage's content decides.
async fn check_removals(
    all: &mut Tasks,
    connection: &Connection,
    record: &VolumeRecord,
) -> Result<(), Cause> {
    let is_here = |handle: &Handle, _: &mut _| record.volumes.contains(handle);
    let tasks: Vec<_> = all.extract_if(.., is_here).collect();
    let (mut running, mut outcome) = (BTreeMap::new(), Ok(()));
    for (handle, task) in tasks {
        match connection.client.task_status(&task).await {
            Ok(TaskState::Running) => drop(running.insert(handle, task)),
            Ok(TaskState::Failed(error)) => {
                let what = format!("delete {}", handle.volume());
                outcome = Err(Cause::failed(Reason::TaskFailed, what, &error));
            }
            Ok(TaskState::Ok { .. }) | Err(_) => {}
        }
    }
    let outcome = outcome.and(wait_for(running.keys()));
    all.extend(running);
    outcome
}

/// Without these privileges, Proxmox silently omits VMs and volumes from its lists.
async fn require_privileges(connection: &Connection, record: &VolumeRecord) -> Result<(), Cause> {
    let storages = record.volumes.iter().map(|it| it.volume().storage());
    let mut needed = BTreeSet::from([("/vms".to_owned(), "VM.Audit")]);
    for path in storages.map(|storage| format!("/storage/{storage}")) {
        needed.insert((path.clone(), "Datastore.Audit"));
        needed.insert((path, "Datastore.Allocate"));
    }
    for (path, privilege) in needed {
        if !connection.may(&path, privilege).await? {
            let message = format!("removing CSI volumes needs {privilege} on {path}");
            return Err(Cause::new(Reason::MissingPrivilege, message));
        }
    }
    Ok(())
}

/// Returns the recorded volumes that exist, and those whose storage cannot be searched.
async fn find(
    connection: &Connection,
    inventory: &Inventory,
    record: &VolumeRecord,
) -> Result<(BTreeMap<Handle, File>, Spared), Cause> {
    let (mut present, mut spared, mut contents) = (BTreeMap::new(), Spared::new(), BTreeMap::new());
    for handle in &record.volumes {
        let file = match volumes::place(handle, inventory)? {
            Place::At(file) => file,
            Place::Nowhere(detail) => {
                spared.insert(handle.clone(), detail);
                continue;
            }
        };
        let (host, storage, owner) = (&file.host, file.volume.storage(), Some(handle.owner()));
        let content = match contents.entry((host.clone(), storage.clone(), owner)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let content = connection
                    .client
                    .storage_content(host, &storage, "images", owner);
                unknown.insert(content.await.map_err(|error| {
                    Cause::call_failed(format_args!("list storage {storage} on {host}"), &error)
                })?)
            }
        };
        if content.iter().any(|volume| volume.id == file.volume) {
            present.insert(handle.clone(), file);
        }
    }
    Ok((present, spared))
}

/// Proxmox deletes a volume even if it is in use, so every VM that could use one is read first.
async fn in_use(
    connection: &Connection,
    inventory: &Inventory,
    present: &BTreeMap<Handle, File>,
) -> Result<Spared, Cause> {
    let mut spared = Spared::new();
    for owner in present.keys().map(Handle::owner).collect::<BTreeSet<_>>() {
        if !connection.is_free(owner).await? {
            let owned = present.keys().filter(|handle| handle.owner() == owner);
            spared.extend(owned.map(|handle| (handle.clone(), format!("guest {owner} owns it"))));
        }
    }

    let mut guests = inventory.resources.vms.clone();
    guests.retain(|guest| present.values().any(|it| volumes::may_attach(guest, it)));
    let read = |VmRow { vmid, node, .. }| async move {
        let consequence = format!(", so VM {vmid} cannot be checked for CSI volumes");
        let explain = |cause: Cause| Cause::new(cause.reason, cause.message + &consequence);
        inventory.reachable(&node).map_err(explain)?;
        Ok::<_, Cause>((vmid, connection.occupant(vmid, Some(&node)).await?))
    };
    let mut occupants = stream::iter(guests).map(read).buffered(READS_AT_ONCE);
    while let Some((vmid, occupant)) = occupants.try_next().await? {
        match occupant {
            Occupant::Vm(_, config) => {
                for (handle, _) in present.iter().filter(|(_, it)| volumes::uses(&config, it)) {
                    spared.insert(handle.clone(), format!("VM {vmid} has it attached"));
                }
            }
            Occupant::Hidden => {
                let message =
                    format!("VM {vmid} cannot be checked for CSI volumes without VM.Audit");
                return Err(Cause::new(Reason::MissingPrivilege, message));
            }
            Occupant::Nobody | Occupant::Container => {}
        }
    }
    Ok(spared)
}

/// Drops volumes from the record for good, since their user may later detach them for a moment.
async fn spare(scope: &ClusterScope<'_>, spared: &Spared) -> Result<(), ReconcileError> {
    let mut record = VolumeRecord::of(&scope.infra.metadata)?;
    record.volumes.retain(|handle| !spared.contains_key(handle));
    let text = record.to_annotation();
    let edit = Edit::of(&scope.infra.metadata).annotation(annotation::CSI_VOLUMES, text.as_deref());
    scope.writer.edit(&scope.infra, edit).await?;
    for (handle, detail) in spared {
        let note = format!("the CSI volume {} is left: {detail}", handle.volume());
        scope.publish_warning("VolumeLeft", &note);
    }
    Err(ReconcileError::Conflict)
}
