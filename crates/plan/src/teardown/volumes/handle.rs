//! How the Proxmox CSI plugin names a volume.

use std::{fmt, str::FromStr};

use capve_proxmox::{NodeName, StorageId, Vmid, VolumeId};
use serde_with::{DeserializeFromStr, SerializeDisplay};

const MAX_BYTES: usize = 512;
const UID_BYTES: usize = 36;

/// A `volumeHandle`: `<region>/<host>/<storage>/vm-<vmid>-<name>`. A shared storage has no host,
/// and a file storage has `<vmid>/` before the name and a format after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Handle {
    pub(super) region: String,
    pub(super) host: Option<NodeName>,
    volume: VolumeId,
    owner: Vmid,
    /// The name of the PersistentVolume that the plugin created the volume for.
    pub(super) made_for: String,
}

impl Handle {
    /// The volume, as Proxmox names it.
    pub fn volume(&self) -> &VolumeId {
        &self.volume
    }

    /// The VMID in the volume's name. Usually no guest has that id.
    pub fn owner(&self) -> Vmid {
        self.owner
    }

    /// A provisioned PersistentVolume's name ends in the UID of its claim.
    pub(super) fn claim_uid(&self) -> Option<&str> {
        let start = self.made_for.len().checked_sub(UID_BYTES)?;
        self.made_for.get(start..)
    }

    fn parse(text: &str) -> Option<Self> {
        let [region, host, storage, disk] = text.splitn(4, '/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let storage: StorageId = storage.parse().ok()?;
        let volume: VolumeId = format!("{storage}:{disk}").parse().ok()?;
        let owner = volume.owner()?;
        let stem = match disk.strip_prefix(&format!("{owner}/")) {
            Some(file) => file.strip_suffix(".raw").or(file.strip_suffix(".qcow2"))?,
            None => disk,
        };
        let made_for = stem.strip_prefix(&format!("vm-{owner}-"))?;
        let is_plain = |word: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            !word.is_empty() && word.chars().all(is_allowed)
        };
        let host = (!host.is_empty()).then(|| host.parse()).transpose().ok()?;
        (text.len() <= MAX_BYTES && is_plain(region) && is_plain(made_for)).then(|| Self {
            region: region.into(),
            host,
            volume,
            owner,
            made_for: made_for.into(),
        })
    }
}

impl FromStr for Handle {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("expected <region>/<host>/<storage>/vm-<vmid>-<name>")
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.as_ref().map_or("", NodeName::as_str);
        let (storage, disk) = (self.volume.storage(), self.volume.name());
        write!(f, "{}/{host}/{storage}/{disk}", self.region)
    }
}
