//! Creates and releases IPAddressClaims, with the labels and annotations that CAPMOX gave them.

use std::{collections::BTreeMap, sync::Arc};

use capve_api::{
    capi::{IPAddress, IPAddressClaim, IPAddressClaimSpec, TypedRef},
    keys,
    v1alpha2::ProxmoxMachine,
};
use capve_plan::{
    Key, annotation,
    annotation::{ADDRESS_FINALIZER, RELEASED},
    ipam::AddressSlot,
    ownership::Owned,
};
use capve_runtime::{Edit, KubernetesError, Object, controller_reference};
use kube::{ResourceExt, api::ObjectMeta};

use super::context::{Watched, Writer};

/// A claim that `owner` controls, and that has our finalizer from the start.
pub(super) fn new<K: Object>(
    owner: &K,
    name: &str,
    cluster: Option<&str>,
    pool_ref: TypedRef,
) -> IPAddressClaim {
    let filter = annotation::label(owner.meta(), keys::label::WATCH_FILTER);
    let labels = [
        (keys::label::CLUSTER_NAME, cluster),
        (keys::label::WATCH_FILTER, filter),
    ];
    IPAddressClaim {
        metadata: ObjectMeta {
            namespace: owner.namespace(),
            name: Some(name.into()),
            labels: Some(present(labels)),
            owner_references: Some(vec![controller_reference(owner)]),
            finalizers: Some(vec![ADDRESS_FINALIZER.into()]),
            ..ObjectMeta::default()
        },
        spec: IPAddressClaimSpec {
            cluster_name: cluster.map(Into::into),
            pool_ref,
        },
        status: None,
    }
}

/// The labels or annotations that have a value.
pub(super) fn present<const N: usize>(
    pairs: [(&str, Option<&str>); N],
) -> BTreeMap<String, String> {
    let entry = |(key, value): (&str, Option<&str>)| Some((key.into(), value?.into()));
    pairs.into_iter().filter_map(entry).collect()
}

pub(super) async fn create(
    writer: Writer<'_>,
    machine: &ProxmoxMachine,
    cluster: Option<&str>,
    slot: &AddressSlot,
) -> Result<(), KubernetesError> {
    let (zone, position) = (slot.zone.as_deref(), slot.position.to_string());
    let mut claim = new(machine, &slot.claim, cluster, slot.pool.clone());
    let labels = present([(keys::label::ZONE, zone)]);
    claim.labels_mut().extend(labels);
    claim.metadata.annotations = Some(present([
        (keys::annotation::POOL_REF_COUNTER, Some(&position)),
        (keys::annotation::DEFAULT_GATEWAY, zone.map(|_| "true")),
    ]));
    match writer.backend().kubernetes.create(&claim).await {
        Ok(_) | Err(KubernetesError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Adds a finalizer that keeps an address reserved even if its claim is deleted.
pub(super) async fn protect_address(
    writer: Writer<'_>,
    address: &Arc<IPAddress>,
) -> Result<(), KubernetesError> {
    let edit = Edit::of(&address.metadata)
        .add_finalizer(ADDRESS_FINALIZER)
        .annotation(RELEASED, None);
    writer.edit(address, edit).await.map(drop)
}

/// Removes our finalizer from a claim and its address, and deletes the claim, if it is ours.
pub(super) async fn release(writer: Writer<'_>, key: &Key) -> Result<(), KubernetesError> {
    let claim = latest::<IPAddressClaim>(writer, key).await?;
    let found = claim.as_deref();
    if found.is_some_and(|claim| Owned::claim(claim).is_none()) {
        return Ok(());
    }
    let name = found.and_then(|it| it.address_name()).unwrap_or(&key.name);
    let address = latest::<IPAddress>(writer, &key.sibling(name)).await?;
    if let Some(address) =
        address.filter(|it| annotation::has_finalizer(&it.metadata, ADDRESS_FINALIZER))
    {
        let edit = Edit::of(&address.metadata)
            .remove_finalizer(ADDRESS_FINALIZER)
            .annotation(RELEASED, Some("true"));
        writer.edit(&address, edit).await?;
    }
    let claim = match claim {
        Some(claim) if claim.metadata.deletion_timestamp.is_none() => {
            // The API server removes a claim without finalizers even if the IPAM provider adds its
            // own meanwhile, and the provider then makes an address that nothing releases. So the
            // claim is deleted while it has our finalizer.
            let edit = Edit::of(&claim.metadata).add_finalizer(ADDRESS_FINALIZER);
            let held = writer.edit(&claim, edit).await?;
            if let Some(owned) = Owned::claim(&held) {
                capve_backend::delete(&writer.backend().kubernetes, owned).await?;
            }
            writer.backend().kubernetes.get(key).await?.map(Arc::new)
        }
        claim => claim,
    };
    if let Some(claim) = claim {
        let edit = Edit::of(&claim.metadata).remove_finalizer(ADDRESS_FINALIZER);
        writer.edit(&claim, edit).await?;
    }
    Ok(())
}

/// Trusts the cache if it shows our finalizer, because the write is guarded. Otherwise the cache
/// may be stale, and a finalizer that is missed would stay for ever.
async fn latest<K: Watched>(
    writer: Writer<'_>,
    key: &Key,
) -> Result<Option<Arc<K>>, KubernetesError> {
    match K::cache(&writer.backend().caches).get(key) {
        Some(cached) if annotation::has_finalizer(cached.meta(), ADDRESS_FINALIZER) => {
            Ok(Some(cached))
        }
        _ => Ok(writer.backend().kubernetes.get(key).await?.map(Arc::new)),
    }
}
