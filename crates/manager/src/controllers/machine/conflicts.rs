//! Finds who else has a machine's addresses.

use capve_plan::{Why, holders::Holder, identity::Occupant, machine::VmCopy, mark, record::Record};
use capve_proxmox::{GuestKind, NodeName, PowerState, VmConfig, VmRow, Vmid};

use super::pass::Pass;

impl Pass<'_> {
    /// Books the addresses for the VM at `vmid`. The inner error names who has one of them.
    pub(super) async fn book_addresses(
        &self,
        vmid: Vmid,
        holder: &Holder,
    ) -> Result<Result<(), Why>, Why> {
        let (context, inventory) = (self.context, self.inventory()?);
        let endpoints = context.caches.endpoints();
        let booked =
            (context.address_book).book(self.key, &inventory.installation, holder, &endpoints);
        if booked.is_err() {
            return Ok(booked);
        }
        let is_tagged = holder.tag_matcher();
        let is_suspect =
            |row: &VmRow| row.vmid != vmid && row.power == PowerState::Running && is_tagged(row);
        let others = self.read_vms(is_suspect).await?;
        Ok(
            (others.iter())
                .try_for_each(|(_, vmid, config)| holder.check_against_vm(*vmid, config)),
        )
    }

    /// A restored backup has its VM's name and tags, so VMs with either are read. A VM may have
    /// been renamed and have no tags, so if it went by other hands, untagged ones are read too.
    pub(super) async fn copies(&self, record: &Record) -> Result<Vec<VmCopy>, Why> {
        let is_tagged = record.holder().tag_matcher();
        let strangers = &self.connection()?.strangers;
        let has_vanished = record.doomed_disks.is_empty();
        let is_unknown = |row: &VmRow| {
            row.power == PowerState::Running && !row.tags.contains(mark::TAG) && !strangers.has(row)
        };
        let is_suspect = |row: &VmRow| {
            let is_alike = row.name.as_ref() == Some(&self.key.name) || is_tagged(row);
            row.vmid != record.vmid && (is_alike || has_vanished && is_unknown(row))
        };
        let mut copies = Vec::new();
        for (host, vmid, config) in self.read_vms(is_suspect).await? {
            if config.smbios_uuid() != Some(record.uuid) {
                strangers.note(vmid, &config);
            } else {
                let status = self.connection()?.client.vm_status(&host, vmid).await;
                let failed =
                    |error| Why::call_failed(format_args!("ask whether VM {vmid} runs"), &error);
                let is_running = status.map_err(failed)?.power == PowerState::Running;
                copies.push(VmCopy {
                    host,
                    vmid,
                    is_running,
                });
            }
        }
        Ok(copies)
    }

    /// The VMs with such a row, on the hosts that are up.
    async fn read_vms(
        &self,
        which: impl Fn(&VmRow) -> bool,
    ) -> Result<Vec<(NodeName, Vmid, VmConfig)>, Why> {
        let (connection, inventory, mut vms) = (self.connection()?, self.inventory()?, Vec::new());
        for row in &inventory.resources.vms {
            if row.kind == GuestKind::Vm
                && which(row)
                && inventory.reachable(&row.node).is_ok()
                && let Occupant::Vm(host, config) =
                    connection.occupant(row.vmid, Some(&row.node)).await?
            {
                vms.push((host, row.vmid, config));
            }
        }
        Ok(vms)
    }
}
