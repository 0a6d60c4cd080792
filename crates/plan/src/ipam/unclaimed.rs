//! Which IPAddresses have outlived their claims, and are ours to remove.

use capve_api::{
    capi::{IPAM_GROUP, IPAddress, IPAddressClaim},
    v1alpha2::ProxmoxCluster,
};
use jiff::{SignedDuration, Timestamp};

use super::{GLOBAL_POOL_KIND, POOL_KIND, endpoint, machine_of_claim};
use crate::{
    annotation,
    annotation::{ADDRESS_FINALIZER, RELEASED},
    ownership::{Owned, controller, proven},
};

/// The finalizer that the in-cluster IPAM provider removes only while it deletes the claim.
pub const PROTECT_ADDRESS: &str = "ipam.cluster.x-k8s.io/ProtectAddress";
/// A restore may bring an address back before its claim and its machine.
const RESTORE_TIME: SignedDuration = SignedDuration::from_mins(10);

/// Whether capve has released the address, and the IPAM provider has deleted it.
pub fn is_released(address: &IPAddress) -> bool {
    address.metadata.deletion_timestamp.is_some()
        && annotation::get(&address.metadata, RELEASED).is_some()
}

/// Whether a released address has our finalizer again. The IPAM provider removes its own finalizer
/// by writing the whole list from its cache, which may still show ours.
pub fn is_held_again(address: &IPAddress) -> bool {
    is_released(address) && annotation::has_finalizer(&address.metadata, ADDRESS_FINALIZER)
}

/// Whether the address could be an orphan of ours, if its claim is gone.
///
/// Every address of a VM has our finalizer. Only the in-cluster provider's addresses count, since
/// another provider may have a record of its own to remove.
pub fn may_be_orphan(address: &IPAddress) -> bool {
    let (claim, pool) = (&address.spec.claim_ref.name, &address.spec.pool_ref);
    (machine_of_claim(claim).or(endpoint::cluster_of_claim(claim))).is_some()
        && !annotation::has_finalizer(&address.metadata, ADDRESS_FINALIZER)
        && pool.api_group == IPAM_GROUP
        && [POOL_KIND, GLOBAL_POOL_KIND].contains(&pool.kind.as_str())
}

/// Who might still claim an address again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimant<'a> {
    /// The ProxmoxMachine of this name, if it exists.
    Machine(&'a str),
    /// Nobody, since the address was the endpoint of a cluster that is being deleted.
    Deleted,
}

/// The claimant of an address that is labelled with this cluster; `None` if the address must stay.
pub fn claimant<'a>(
    address: &'a IPAddress,
    cluster: &ProxmoxCluster,
    now: Timestamp,
) -> Option<Claimant<'a>> {
    let claim = &address.spec.claim_ref.name;
    let is_deleting = cluster.metadata.deletion_timestamp.is_some();
    if *claim == endpoint::claim_name(cluster) {
        return is_deleting.then_some(Claimant::Deleted);
    }
    let created = address.metadata.creation_timestamp.as_ref()?;
    let is_settled = is_deleting || now.duration_since(created.0) >= RESTORE_TIME;
    let machine = machine_of_claim(claim).filter(|_| is_settled)?;
    Some(Claimant::Machine(machine))
}

impl<'a> Owned<&'a IPAddressClaim> {
    /// A claim that is named for a machine or an endpoint, and that nothing else controls.
    pub fn claim(claim: &'a IPAddressClaim) -> Option<Self> {
        let name = claim.metadata.name.as_deref()?;
        let claimant = (machine_of_claim(name).map(|name| ("ProxmoxMachine", name)))
            .or(endpoint::cluster_of_claim(name).map(|name| ("ProxmoxCluster", name)))?;
        let is_ours = controller(&claim.metadata).is_none_or(|owner| owner == claimant);
        proven(claim, is_ours)
    }
}

impl<'a> Owned<&'a IPAddress> {
    /// An address of the in-cluster provider that served one of our claims, and that no VM uses.
    pub fn address(address: &'a IPAddress) -> Option<Self> {
        proven(address, may_be_orphan(address))
    }
}
