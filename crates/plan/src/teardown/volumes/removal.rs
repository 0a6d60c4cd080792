//! Where a recorded CSI volume is, and which guests could be using it.

use capve_proxmox::{GuestKind, NodeName, NodeState, VmConfig, VmRow};

use super::{Handle, VolumeRecord};
use crate::{
    Cause, Inventory, Reason,
    ownership::{Owned, proven},
    record::File,
};

/// Where a volume would be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// The volume is here, if it still exists.
    At(File),
    /// capve does not remove the volume, for this reason.
    Nowhere(String),
}

/// Finds a host to remove the volume through. Fails while no host can use the volume's storage.
pub fn place(handle: &Handle, inventory: &Inventory) -> Result<Place, Cause> {
    let storage = handle.volume().storage();
    let mut rows: Vec<_> = inventory.resources.storages.iter().collect();
    rows.retain(|row| row.id == storage);
    let is_shared = rows.iter().any(|row| row.is_shared);
    match &handle.host {
        _ if is_shared => {}
        Some(host) => {
            inventory.reachable(host)?;
            rows.retain(|row| row.node == *host);
        }
        None if rows.is_empty() => {}
        None => return Ok(Place::Nowhere("it is replicated".into())),
    }
    if rows.is_empty() {
        let reason = format!("there is no storage {storage} for it");
        return Ok(Place::Nowhere(reason));
    }
    let is_online = |host: &NodeName| {
        let row = inventory.host(host.as_str());
        row.is_some_and(|row| row.state == NodeState::Online)
    };
    rows.retain(|row| row.is_available && is_online(&row.node));
    let Some(row) = rows.first() else {
        let message = format!("storage {storage} is not available");
        return Err(Cause::new(Reason::StorageNotFound, message));
    };
    Ok(Place::At(File {
        host: row.node.clone(),
        volume: handle.volume().clone(),
        shared: is_shared,
    }))
}

/// Whether this guest could have the volume as a disk.
pub fn may_attach(guest: &VmRow, file: &File) -> bool {
    guest.kind == GuestKind::Vm && (file.shared || guest.node == file.host)
}

/// Whether the VM has the volume as a disk, in use or not. Two storages may be one pool under two
/// names, so the volume's own name decides.
pub fn uses(config: &VmConfig, file: &File) -> bool {
    let drives = config.drives().into_values();
    let mut volumes = drives.filter_map(|drive| drive.volume);
    volumes.any(|volume| volume.name() == file.volume.name())
}

impl Owned<File> {
    /// A CSI volume whose claim the cluster was seen to have.
    pub fn csi_volume(record: &VolumeRecord, file: File) -> Option<Self> {
        let is_ours = (record.volumes.iter()).any(|handle| *handle.volume() == file.volume);
        proven(file, is_ours)
    }
}
