//! The choices that Proxmox has rejected for a machine, which its next try avoids.

use std::collections::BTreeSet;

use capve_proxmox::{Error, ErrorKind, NodeName, StorageId, Vmid, VolumeId};

use super::Job;

/// Everything that has made a call for this machine fail.
#[derive(Debug, Default)]
pub(super) struct Rejections {
    pub(super) hosts: BTreeSet<NodeName>,
    pub(super) vmids: BTreeSet<Vmid>,
    pub(super) tags: BTreeSet<String>,
    /// Whether a tag was refused again though capve left it unchanged. A failed call has then left
    /// the tag pending, and Proxmox compares each new list of tags with the list before that call.
    pub(super) has_stuck_tags: bool,
    /// The ISO images and the storages whose absence has failed a start.
    media: BTreeSet<VolumeId>,
    storages: BTreeSet<StorageId>,
}

impl Rejections {
    /// Notes the tag or the medium that an error names. Returns true if the next try differs by
    /// leaving it out, and so can follow at once.
    pub(super) fn can_work_around(&mut self, job: &Job, error: &Error) -> bool {
        match (job, error.refused_tag(), error.iso()) {
            (Job::Configure, Some(tag), _) => {
                self.tags.insert(tag.into()) || !std::mem::replace(&mut self.has_stuck_tags, true)
            }
            (Job::Start, _, Some(iso)) if !is_seed(&iso) => self.media.insert(iso),
            // The storage may be that of a disk, so this failure is still reported.
            (Job::Start, ..) => {
                self.storages.extend(error.storage());
                false
            }
            _ => false,
        }
    }

    pub(super) fn is_missing(&self, medium: &VolumeId) -> bool {
        self.media.contains(medium) || self.storages.contains(&medium.storage())
    }
}

/// Whether an error says that the seed, or a storage that the seed may be on, is gone.
pub(super) fn may_be_about_seed(error: &Error) -> bool {
    let is_storage_gone = error.kind() == ErrorKind::NotFound && error.storage().is_some();
    error.iso().map_or(is_storage_gone, |iso| is_seed(&iso))
}

fn is_seed(iso: &VolumeId) -> bool {
    (iso.iso_file_name()).is_some_and(|name| name.starts_with("capve-"))
}
