//! The answers to queries that no other module describes.

use std::collections::BTreeSet;

use capve_proxmox::{HaResource, HaStyle, NodeName, Vmid};

/// What the HA manager has for a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaEntries {
    /// Whether the HA manager uses groups or rules.
    pub style: HaStyle,
    /// The entry of the machine's VMID.
    pub resource: Option<HaResource>,
    /// The hosts of the machine's group or rule.
    pub confinement: Option<BTreeSet<NodeName>>,
    /// The name of that group or rule. An upgrade to Proxmox VE 9 changes the name that capve gave.
    pub name: String,
}

/// A VM at another id that has a machine's UUID, as a restored backup does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmCopy {
    /// The host of the copy.
    pub host: NodeName,
    /// The VMID of the copy.
    pub vmid: Vmid,
    /// Whether the copy is running.
    pub is_running: bool,
}
