//! What a program needs to run a VM's guest itself, as with [`Behaviour::External`].
//!
//! [`Behaviour::External`]: super::Behaviour::External

use std::collections::BTreeMap;

use bytes::Bytes;

/// The virtual hardware of a running VM.
#[derive(Clone, PartialEq, Eq)]
pub struct Hardware {
    /// The SMBIOS UUID that the VM was started with.
    pub uuid: String,
    /// Whether the VM's chipset is q35, and not i440fx.
    pub q35: bool,
    /// The VM's processors.
    pub cpus: u64,
    /// The VM's memory.
    pub memory_mib: u64,
    /// The VM's NICs, in the order of their slots.
    pub nics: Vec<Card>,
    /// The VM's CD drives by slot, such as `ide0`, each with the image that is in it now.
    pub discs: BTreeMap<String, Option<Bytes>>,
}

/// A network card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// Proxmox's name for the card's model, such as `virtio`.
    pub model: String,
    /// The card's MAC address, in lower case.
    pub mac: String,
}
