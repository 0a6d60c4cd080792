//! What a program needs to run a VM's guest itself, as with [`Behaviour::External`].
//!
//! [`Behaviour::External`]: super::Behaviour::External

use std::collections::BTreeMap;

use bytes::Bytes;

/// The virtual hardware of a running VM.
#[derive(Clone, PartialEq, Eq)]
pub struct Hardware {
    /// The SMBIOS UUID that it was started with.
    pub uuid: String,
    /// Whether its chipset is q35, and not i440fx.
    pub q35: bool,
    /// Its processors.
    pub cpus: u64,
    /// Its memory.
    pub memory_mib: u64,
    /// Its NICs, in the order of their slots.
    pub nics: Vec<Card>,
    /// Its CD drives by slot, such as `ide0`, each with the image that is in it now.
    pub discs: BTreeMap<String, Option<Bytes>>,
}

/// A network card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// Proxmox's name for its model, such as `virtio`.
    pub model: String,
    /// Its MAC address, in lower case.
    pub mac: String,
}
