//! The answers to queries that no other module describes.

use std::collections::BTreeSet;

use capve_proxmox::{HaResource, HaStyle, NodeName, Vmid};

/// What the HA manager has for a machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HaEntries {
    /// Whether it has groups or rules.
    pub style: HaStyle,
    /// The entry of the machine's VMID.
    pub resource: Option<HaResource>,
    /// The hosts of the machine's group or rule.
    pub confinement: Option<BTreeSet<NodeName>>,
    /// The name of that group or rule. An upgrade to release 9 gives it another than capve did.
    pub name: String,
}

/// A VM at another id that has a machine's UUID, as a restored backup does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmCopy {
    /// Its host.
    pub host: NodeName,
    /// Its id.
    pub vmid: Vmid,
    /// Whether it runs.
    pub is_running: bool,
}
