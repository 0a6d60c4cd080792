//! Finds out what is at a VMID now, and where to look for a free one.
//!
//! Neither an error nor a missing row proves absence: "does not exist" means "not on this host", and
//! credentials with rights only on a pool are refused whatever is outside it. Only Proxmox calling
//! the id free does, and only with quorum.

use std::{collections::BTreeSet, ops::RangeInclusive};

use capve_plan::{Cause, Inventory, Reason, ownership::Occupant, scheduler::IdSpace};
use capve_proxmox::{ErrorKind, GuestKind, NodeName, NodeState, Vmid};

use super::Connection;

impl Connection {
    /// The inventory hides guests that the credentials may not see, so an id may turn out to be taken.
    pub(crate) const MAX_VMID_TRIES: usize = 50;

    pub(crate) async fn id_space(
        &self,
        range: Option<RangeInclusive<u32>>,
    ) -> Result<IdSpace, Cause> {
        match range {
            Some(range) => Ok(IdSpace::Range(range)),
            None => (self.next_ids().await)
                .map_err(|error| Cause::call_failed("ask for a free VMID", &error)),
        }
    }

    /// Whether a new VM on this host may take this id: no guest has it, and no volume is named for it.
    /// Adds what it finds to be in use to `taken`. `reserved` gives the ids of our own VMs.
    pub(crate) async fn is_unused(
        &self,
        (host, vmid): (&NodeName, Vmid),
        taken: &mut BTreeSet<Vmid>,
        reserved: impl Fn() -> BTreeSet<Vmid>,
    ) -> Result<bool, Cause> {
        let others = || {
            reserved()
                .into_iter()
                .filter(|other| *other != vmid)
                .collect()
        };
        let (is_free, owners) =
            futures::join!(self.is_free(vmid), self.volume_owners(host, others));
        taken.extend(owners);
        taken.extend((!is_free?).then_some(vmid));
        Ok(!taken.contains(&vmid))
    }

    /// What is at a VMID now. The likely host is asked first, which usually takes only one call.
    pub async fn occupant(
        &self,
        vmid: Vmid,
        likely_host: Option<&NodeName>,
    ) -> Result<Occupant, Cause> {
        let inventory = self.inventory()?;
        let mut first_try = Ok(None);
        if let Some(host) = likely_host {
            first_try = self.read(&inventory, host, vmid).await;
        }
        if let Ok(Some(found)) = first_try {
            return Ok(found);
        }
        if self.is_free(vmid).await? {
            return Ok(Occupant::Nobody);
        }
        let inventory = self.fresh_inventory().await?;
        let found = match inventory.vm(vmid) {
            Some(row) if row.kind == GuestKind::Container => Some(Occupant::Container),
            Some(row) => self.read(&inventory, &row.node, vmid).await?,
            None => first_try?,
        };
        match found {
            Some(found) => Ok(found),
            None if self.is_free(vmid).await? => Ok(Occupant::Nobody),
            None if inventory.vm(vmid).is_none() => Ok(Occupant::Hidden),
            None => {
                let message = format!(
                    "VM {vmid} is not on the host that Proxmox lists it on; it may be moving"
                );
                Err(Cause::new(Reason::ProxmoxCallFailed, message))
            }
        }
    }

    /// Whether Proxmox calls a VMID free, and has the quorum to know.
    pub async fn is_free(&self, vmid: Vmid) -> Result<bool, Cause> {
        let is_free = self.client.is_id_free(vmid).await.map_err(|error| {
            Cause::call_failed(format_args!("ask whether VMID {vmid} is free"), &error)
        })?;
        if is_free {
            self.check_quorum().await?;
        }
        Ok(is_free)
    }

    /// A host that has lost quorum still answers, from a list of guests that may be out of date.
    async fn check_quorum(&self) -> Result<(), Cause> {
        let inventory = self.inventory()?;
        let hosts = &inventory.resources.nodes;
        let offline = hosts
            .iter()
            .filter(|host| host.state == NodeState::Offline)
            .count();
        if offline == 0 {
            return Ok(());
        }
        let problem = match self.client.cluster_status().await {
            Ok(status) if status.is_quorate => return Ok(()),
            Ok(_) => "the host that answers has no quorum",
            Err(error) if error.kind() != ErrorKind::Forbidden => {
                return Err(Cause::call_failed(
                    "ask whether the hosts have quorum",
                    &error,
                ));
            }
            Err(_) if offline * 2 < hosts.len() => return Ok(()),
            Err(_) => {
                "half of the hosts or more are offline, and only Sys.Audit on / would show that the rest have quorum"
            }
        };
        let message = format!("no VMID can be taken for free: {problem}");
        Err(Cause::new(Reason::NoQuorum, message))
    }

    /// Gives `None` if the VM cannot be read on this host, which says nothing about other hosts.
    async fn read(
        &self,
        inventory: &Inventory,
        host: &NodeName,
        vmid: Vmid,
    ) -> Result<Option<Occupant>, Cause> {
        inventory.reachable(host)?;
        match self.client.vm_config(host, vmid).await {
            Ok(config) => Ok(Some(Occupant::Vm(host.clone(), config))),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Forbidden) => {
                Ok(None)
            }
            Err(error) => Err(Cause::call_failed(
                format_args!("read VM {vmid} on {host}"),
                &error,
            )),
        }
    }
}
