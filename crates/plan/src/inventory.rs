//! The cached list of an installation's guests, hosts and storages.

use capve_proxmox::{NodeName, NodeRow, NodeState, Resources, VmRow, Vmid};

use crate::Cause;

/// One Proxmox installation as it was a few seconds ago.
///
/// An inventory lags, and omits what the credentials may not see. So it says where to look, and
/// never proves that a VM is ours or is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    /// The fingerprint of the installation's root CA.
    pub installation: String,
    /// The installation's guests, hosts and storages.
    pub resources: Resources,
}

impl Inventory {
    /// The guest with this id.
    pub fn vm(&self, vmid: Vmid) -> Option<&VmRow> {
        let vms = &self.resources.vms;
        vms.get(vms.binary_search_by_key(&vmid, |row| row.vmid).ok()?)
    }

    /// The host with this name.
    pub fn host(&self, name: &str) -> Option<&NodeRow> {
        let mut hosts = self.resources.nodes.iter();
        hosts.find(|row| row.name.as_str() == name)
    }

    /// The name of every host.
    pub fn hosts(&self) -> impl Iterator<Item = &NodeName> {
        self.resources.nodes.iter().map(|row| &row.name)
    }

    /// The hosts that are known to be up.
    pub fn online_hosts(&self) -> impl Iterator<Item = &NodeName> {
        let hosts = self.resources.nodes.iter();
        let online = hosts.filter(|row| row.state == NodeState::Online);
        online.map(|row| &row.name)
    }

    /// Fails for a host that is known to be down, so that no call waits on it.
    pub fn reachable(&self, host: &NodeName) -> Result<(), Cause> {
        match self.host(host.as_str()) {
            Some(row) if row.state == NodeState::Offline => Err(Cause::offline(host)),
            _ => Ok(()),
        }
    }
}
