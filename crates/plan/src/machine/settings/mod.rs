//! Brings a VM's configuration, disks and HA entries in line with its spec.

pub(super) mod configure;
pub(super) mod disks;
pub(super) mod drives;
pub(super) mod ha;
pub(super) mod resize;
