//! Finds the VMs that may use a machine's addresses without being its VM.

use capve_plan::{
    Cause, engine::VmCopy, ipam::holders::Holder, mark, ownership::Occupant, record::Record,
};
use capve_proxmox::{GuestKind, NodeName, PowerState, VmConfig, VmRow, Vmid};

use super::Connection;

impl Connection {
    /// A restored backup has its VM's name and tags, so VMs with either are read. The VM may have
    /// been renamed and have no tags, so if someone else removed it, untagged VMs are read too.
    pub(crate) async fn copies(&self, name: &str, record: &Record) -> Result<Vec<VmCopy>, Cause> {
        let is_tagged = Holder::of(record).tag_matcher();
        let foreign_vms = &self.foreign_vms;
        let has_vanished = record.doomed_disks.is_empty();
        let is_unknown = |row: &VmRow| {
            row.power == PowerState::Running
                && !row.tags.contains(mark::TAG)
                && !foreign_vms.has(row)
        };
        let is_suspect = |row: &VmRow| {
            let is_alike = row.name.as_deref() == Some(name) || is_tagged(row);
            row.vmid != record.vmid && (is_alike || has_vanished && is_unknown(row))
        };
        let mut copies = Vec::new();
        for (host, vmid, config) in self.read_vms(is_suspect).await? {
            if config.smbios_uuid() == Some(record.uuid) {
                let is_running = self.power(&host, vmid).await?.power == PowerState::Running;
                copies.push(VmCopy {
                    host,
                    vmid,
                    is_running,
                });
            } else {
                foreign_vms.note(vmid, &config);
            }
        }
        Ok(copies)
    }

    /// The VMs with such a row, on the hosts that are up.
    pub(crate) async fn read_vms(
        &self,
        which: impl Fn(&VmRow) -> bool,
    ) -> Result<Vec<(NodeName, Vmid, VmConfig)>, Cause> {
        let (inventory, mut vms) = (self.inventory()?, Vec::new());
        for row in &inventory.resources.vms {
            if row.kind == GuestKind::Vm
                && which(row)
                && inventory.reachable(&row.node).is_ok()
                && let Occupant::Vm(host, config) = self.occupant(row.vmid, Some(&row.node)).await?
            {
                vms.push((host, row.vmid, config));
            }
        }
        Ok(vms)
    }
}
