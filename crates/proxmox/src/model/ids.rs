//! Identifiers. Each is validated when it is created, so none can change the meaning of a URL.

use std::{fmt, str::FromStr};

use derive_more::{Display, Into};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::ParseError;

/// The number of a VM or container, unique in its cluster.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, Into,
)]
#[serde(try_from = "i64", into = "u32")]
#[into(u32, i64)]
pub struct Vmid(u32);

impl Vmid {
    /// The lowest id that Proxmox allows.
    pub const MIN: Self = Self(100);
    /// The highest id that Proxmox allows.
    pub const MAX: Self = Self(999_999_999);

    /// The id, if Proxmox allows it.
    pub const fn new(id: u32) -> Option<Self> {
        if id >= Self::MIN.0 && id <= Self::MAX.0 {
            Some(Self(id))
        } else {
            None
        }
    }

    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }

    fn refuse(text: &str) -> ParseError {
        ParseError::new("VMID", text, "it must be a number from 100 to 999999999")
    }
}

impl TryFrom<i64> for Vmid {
    type Error = ParseError;

    fn try_from(id: i64) -> Result<Self, ParseError> {
        let vmid = u32::try_from(id).ok().and_then(Self::new);
        vmid.ok_or_else(|| Self::refuse(&id.to_string()))
    }
}

impl FromStr for Vmid {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let vmid = text.parse().ok().and_then(Self::new);
        vmid.ok_or_else(|| Self::refuse(text))
    }
}

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident, $what:literal, $is_valid:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Display, SerializeDisplay, DeserializeFromStr)]
        pub struct $name(String);

        impl $name {
            /// The text, as Proxmox writes it.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                if $is_valid(text) {
                    Ok(Self(text.to_owned()))
                } else {
                    Err(ParseError::new($what, text, $rule))
                }
            }
        }
    };
}

text_id!(
    /// The name of a Proxmox host, such as `pve1`.
    NodeName,
    "node name",
    |text| is_word(text, "-") && has_plain_ends(text),
    "use letters, digits and inner hyphens, without a domain"
);

text_id!(
    /// The name of a storage, such as `local-lvm`.
    StorageId,
    "storage name",
    is_storage,
    "use letters, digits and inner '-', '_' or '.', starting with a letter"
);

text_id!(
    /// The name of a resource pool, such as `k8s` or `k8s/prod`.
    PoolId,
    "pool name",
    |text: &str| text.split('/').count() <= 3 && text.split('/').all(|part| is_word(part, "-_.")),
    "use letters, digits, '-', '_' and '.', in at most three levels joined by '/'"
);

text_id!(
    /// A volume, such as `local:iso/seed.iso` or `ceph:vm-100-disk-0`.
    VolumeId,
    "volume id",
    |text: &str| text.split_once(':').is_some_and(|(storage, name)| {
        is_storage(storage) && !name.is_empty() && !name.contains(char::is_control)
    }),
    "it must be a storage name, a colon and the volume's name"
);

fn is_word(text: &str, punctuation: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

fn has_plain_ends(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain)
}

fn is_storage(text: &str) -> bool {
    is_word(text, "-_.")
        && has_plain_ends(text)
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
}

impl NodeName {
    /// The name that stands for whichever node receives the call.
    pub fn localhost() -> Self {
        Self("localhost".into())
    }
}

impl VolumeId {
    /// The ISO image of this name. Names that Proxmox would change on upload are refused.
    pub fn iso(storage: &StorageId, file_name: &str) -> Result<Self, ParseError> {
        let rule = "use up to 255 letters, digits, '-', '_' and '.', ending in .iso or .img";
        Self::file(storage, "iso", file_name, &["iso", "img"])
            .ok_or_else(|| ParseError::new("ISO file name", file_name, rule))
    }

    /// The disk image of this name, for VMs to import. Names that Proxmox would change are refused.
    pub fn import(storage: &StorageId, file_name: &str) -> Result<Self, ParseError> {
        let rule =
            "use up to 255 letters, digits, '-', '_' and '.', ending in .qcow2, .raw or .vmdk";
        Self::file(storage, "import", file_name, &["qcow2", "raw", "vmdk"])
            .ok_or_else(|| ParseError::new("disk image name", file_name, rule))
    }

    fn file(storage: &StorageId, folder: &str, name: &str, extensions: &[&str]) -> Option<Self> {
        let (stem, extension) = name.rsplit_once('.')?;
        let is_valid = is_word(stem, "-_.") && extensions.contains(&extension) && name.len() <= 255;
        is_valid.then(|| Self(format!("{storage}:{folder}/{name}")))
    }

    /// The storage that holds the volume.
    pub fn storage(&self) -> StorageId {
        StorageId(self.0.split(':').next().unwrap_or_default().to_owned())
    }

    /// The part after the storage's name, such as `iso/seed.iso`.
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, name)| name)
    }

    /// The file's name, if the volume is an ISO image.
    pub fn iso_file_name(&self) -> Option<&str> {
        self.name().strip_prefix("iso/")
    }

    /// The VM that owns this volume according to its name. Proxmox destroys the two together.
    pub fn owner(&self) -> Option<Vmid> {
        // File storages keep each VM's disks in a folder named after it.
        let (folder, file) = self.name().rsplit_once('/').unwrap_or(("", self.name()));
        let folder = folder.rsplit('/').next()?;
        if let Ok(vmid) = folder.parse() {
            return Some(vmid);
        }
        // Elsewhere only a linked clone has a slash, after the name of its base image.
        if !folder.is_empty() && !folder.starts_with("base") {
            return None;
        }
        match file.split('-').collect::<Vec<_>>()[..] {
            ["vm" | "base" | "subvol" | "basevol", vmid, _, ..] => vmid.parse().ok(),
            _ => None,
        }
    }
}

/// An Ethernet address. It prints in upper case, as Proxmox's own do; `{:x}` gives lower case.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct MacAddr(pub [u8; 6]);

impl FromStr for MacAddr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut octets = [0; 6];
        let is_valid = text.split(':').all(|pair| pair.len() == 2)
            && hex::decode_to_slice(text.replace(':', ""), &mut octets).is_ok();
        let rule = "it must be six pairs of hex digits joined by colons";
        is_valid
            .then_some(Self(octets))
            .ok_or_else(|| ParseError::new("MAC address", text, rule))
    }
}

impl fmt::Display for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|octet| format!("{octet:02X}")).join(":"))
    }
}

impl fmt::LowerHex for MacAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_string().to_ascii_lowercase())
    }
}
