//! Removes IPAddresses that have outlived their claims, which their IPAM provider never does.

use std::{sync::Arc, time::Duration};

use capve_api::{
    capi::{IPAddress, IPAddressClaim},
    v1alpha2::ProxmoxMachine,
};
use capve_backend::{is_paused, labelled_cluster};
use capve_plan::{
    Key,
    annotation::ADDRESS_FINALIZER,
    ipam::{
        unclaimed,
        unclaimed::{Claimant, PROTECT_ADDRESS},
    },
    ownership::Owned,
};
use capve_runtime::{Edit, KubernetesError};

use super::context::{Context, Watched};

/// No watch enqueues an address when its machine is deleted or its cluster is unpaused.
const RECHECK: Duration = Duration::from_secs(20);

pub(super) async fn reconcile(context: &Context, key: Key) -> Option<Duration> {
    let address = context.backend.caches.addresses.get(&key)?;
    let claim = key.sibling(&address.spec.claim_ref.name);
    let is_unclaimed = context.backend.caches.claims.get(&claim).is_none();
    let is_suspect =
        unclaimed::is_held_again(&address) || (is_unclaimed && unclaimed::may_be_orphan(&address));
    if !is_suspect {
        return None;
    }
    if let Err(error @ KubernetesError::Failed { .. }) = remove(context, &address, &claim).await {
        tracing::warn!(%error, "cannot remove an address whose claim is gone");
    }
    Some(RECHECK)
}

async fn remove(
    context: &Context,
    address: &Arc<IPAddress>,
    claim: &Key,
) -> Result<(), KubernetesError> {
    let caches = &context.backend.caches;
    let cluster_key = labelled_cluster(&address.metadata);
    let cluster = cluster_key.as_ref().and_then(|it| caches.clusters.get(it));
    if is_paused(&address.metadata, cluster.as_deref()) {
        return Ok(());
    }
    if unclaimed::is_held_again(address) {
        let edit = Edit::of(&address.metadata).remove_finalizer(ADDRESS_FINALIZER);
        return context.writer().edit(address, edit).await.map(drop);
    }
    let infra = cluster_key.and_then(|key| caches.infra_of(&key));
    let Some(infra) = infra.filter(|infra| {
        context.settings.selects(&infra.metadata) && !is_paused(&infra.metadata, None)
    }) else {
        return Ok(());
    };
    let is_unused = match unclaimed::claimant(address, &infra, context.backend.clock.now()) {
        Some(Claimant::Machine(machine)) => {
            is_gone::<ProxmoxMachine>(context, &claim.sibling(machine)).await?
        }
        Some(Claimant::Deleted) => true,
        None => false,
    };
    if let Some(owned) = Owned::address(address)
        && is_unused
        && is_gone::<IPAddressClaim>(context, claim).await?
    {
        let edit = Edit::of(&address.metadata).remove_finalizer(PROTECT_ADDRESS);
        context.writer().edit(address, edit).await?;
        capve_backend::delete(&context.backend.kubernetes, owned).await?;
        let (name, ip) = (&claim.name, &address.spec.address);
        let note = format!("removed IPAddress {name} ({ip}), whose claim was gone");
        context.writer().publish(&*infra, "AddressRemoved", &note);
    }
    Ok(())
}

/// The cache may be stale, so the API server must confirm that the object is gone.
async fn is_gone<K: Watched>(context: &Context, key: &Key) -> Result<bool, KubernetesError> {
    let is_cached = K::cache(&context.backend.caches).get(key).is_some();
    Ok(!is_cached && context.backend.kubernetes.get::<K>(key).await?.is_none())
}
