//! The VMIDs that a new machine may take.

use std::{collections::BTreeSet, ops::RangeInclusive};

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::Vmid;

use crate::{Cause, Inventory, Reason};

/// The Proxmox CSI plugin names its volumes for this id, and a VM of that id would own them.
const CSI_VMID: u32 = 9999;
/// Enough ids that two managers seldom pick the same.
const CHOICES: usize = 1000;

/// Where to look for a free VMID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IdSpace {
    /// The spec's `vmIDRange`.
    Range(RangeInclusive<u32>),
    /// Above the id that Proxmox offers next, which the operator and other tools take, up to the
    /// end of the datacenter's range.
    Above(Vmid, u32),
}

/// The spec's `vmIDRange`.
pub fn vmid_range(spec: &ProxmoxMachineSpec) -> Option<RangeInclusive<u32>> {
    spec.vm_id_range.map(|range| range.start..=range.end)
}

/// Up to a thousand ids that are not known to be taken, to pick from at random.
pub fn free_ids(space: &IdSpace, inventory: &Inventory, taken: &BTreeSet<Vmid>) -> Vec<Vmid> {
    let range = match space {
        IdSpace::Range(range) => range.clone(),
        IdSpace::Above(next, last) => next.get() + 1..=*last,
    };
    (*range.start()..=Vmid::MAX.get().min(*range.end()))
        .filter(|&id| id != CSI_VMID)
        .filter_map(Vmid::new)
        .filter(|id| !taken.contains(id) && inventory.vm(*id).is_none())
        .take(CHOICES)
        .collect()
}

/// The cause for when [`free_ids`] finds none.
pub fn no_free_vmid(space: &IdSpace) -> Cause {
    let message = match space {
        IdSpace::Range(range) => {
            let (first, last) = (range.start(), range.end());
            format!("spec.vmIDRange: no id from {first} to {last} is free")
        }
        IdSpace::Above(_, last) => format!(
            "no VMID is free between Proxmox's next and {last}; widen the datacenter's range, or \
             set spec.vmIDRange"
        ),
    };
    Cause::new(Reason::NoFreeVMID, message).at("spec.vmIDRange")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{inventory, row, vmid};

    fn free(space: &IdSpace) -> Vec<u32> {
        let ids = free_ids(
            space,
            &inventory([row(9998, "pve1")]),
            &[vmid(10_000)].into(),
        );
        ids.into_iter().map(Vmid::get).collect()
    }

    #[test]
    fn leaves_out_guests_reservations_and_the_csi_plugins_id() {
        assert_eq!(free(&IdSpace::Range(9997..=10_001)), [9997, 10_001]);
    }

    #[test]
    fn never_offers_the_id_that_others_are_offered() {
        assert_eq!(
            free(&IdSpace::Above(vmid(100), 999_999)),
            (101..=1100).collect::<Vec<_>>()
        );
    }
}
