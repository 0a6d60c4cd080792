//! Caches which VMs have nothing of capve's.

use std::{collections::BTreeMap, time::Duration};

use capve_plan::mark::Marking;
use capve_proxmox::{VmConfig, VmRow, Vmid, VolumeId};
use parking_lot::Mutex;
use tokio::time::Instant;

/// The VMs that were found to have nothing of capve's, so that searches need not read each again.
#[derive(Default)]
pub(crate) struct ForeignVms(Mutex<BTreeMap<Vmid, (String, Instant)>>);

impl ForeignVms {
    const LIFETIME: Duration = Duration::from_hours(24);

    pub(crate) fn has(&self, row: &VmRow) -> bool {
        (self.0.lock().get(&row.vmid)).is_some_and(|(name, read)| {
            row.name.as_ref() == Some(name) && read.elapsed() < Self::LIFETIME
        })
    }

    pub(crate) fn note(&self, vmid: Vmid, config: &VmConfig) {
        if let Some(name) = config.name()
            && Marking::of(config.description()) == Marking::None
            && attached_seeds(config).next().is_none()
        {
            self.0.lock().insert(vmid, (name.into(), Instant::now()));
        }
    }
}

pub(super) fn attached_seeds(config: &VmConfig) -> impl Iterator<Item = VolumeId> {
    let volumes = config
        .drives()
        .into_values()
        .filter_map(|drive| drive.volume);
    volumes.filter(|volume| {
        volume
            .iso_file_name()
            .is_some_and(|name| name.starts_with("capve-"))
    })
}
