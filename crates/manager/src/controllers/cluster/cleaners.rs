//! What a cluster's deletion clears away once its machines are gone.
//!
//! Each cleaner is small, can be repeated, and says "not yet" by failing with what it waits for.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::{capi::InClusterIPPool, v1alpha2::ProxmoxMachine};
use capve_plan::{
    Key, Reason, Why,
    annotation::{self, ADDRESS_HOLD},
    cluster::{self, Leftovers, POOL_KIND, Search},
    list,
    machine::machine_of_claim,
    provenance::Owned,
    record::Record,
};
use futures::{FutureExt, future::BoxFuture};
use kube::api::ObjectMeta;
use tokio::time::Instant;

use super::{Pass, volumes::csi_volumes};
use crate::controllers::{
    context::{Halt, is_of_cluster},
    machine::release_claim,
    runtime::Edit,
};

type Cleaner = for<'a> fn(&'a mut Pass<'_>) -> BoxFuture<'a, Result<(), Halt>>;

const CLEANERS: [Cleaner; 7] = [
    |pass| half_made_vms_and_seeds(pass).boxed(),
    |pass| image_templates(pass).boxed(),
    |pass| unfreed_disks(pass).boxed(),
    |pass| csi_volumes(pass).boxed(),
    |pass| identity(pass).boxed(),
    |pass| address_claims(pass).boxed(),
    |pass| address_pools(pass).boxed(),
];

impl Pass<'_> {
    /// The names of the cluster's machines. None in the cache is checked past it, which also finds
    /// those that cannot be read.
    pub(super) async fn remaining_machines(&self) -> Result<Vec<String>, Halt> {
        let id = cluster::id_of(&self.infra);
        let name = |metadata: &ObjectMeta| {
            let has_our_id = || {
                Record::of(metadata)
                    .ok()
                    .flatten()
                    .is_some_and(|record| Some(record.cluster) == id)
            };
            metadata
                .name
                .clone()
                .filter(|_| is_of_cluster(metadata, &self.cluster_key) || has_our_id())
        };
        let cached = self
            .context
            .caches
            .machines
            .in_namespace(&self.key.namespace);
        let names: Vec<_> = cached
            .iter()
            .filter_map(|machine| name(&machine.metadata))
            .collect();
        if !names.is_empty() {
            return Ok(names);
        }
        let live = self
            .context
            .kubernetes
            .list_metadata::<ProxmoxMachine>(&self.key.namespace)
            .await?;
        Ok(live.iter().filter_map(name).collect())
    }

    /// Runs the cleaners in order. Addresses come last, since a VM may use one until it is gone.
    pub(super) async fn clean(&mut self) -> Result<(), Halt> {
        for cleaner in CLEANERS {
            cleaner(self).await?;
        }
        // The list is about to go with the cluster, so this is the last chance to tell of it.
        for entry in &Leftovers::of(&self.infra.metadata).unwrap_or_default().0 {
            self.context.tell_of_leftover(&self.infra, entry);
        }
        Ok(())
    }
}

fn not_yet(message: String) -> Result<(), Halt> {
    Err(Why::new(Reason::Deleting, message).into())
}

/// How far the search of a deleted cluster's sites has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Sweep {
    /// When it began, by which time every machine was gone.
    began: Option<Instant>,
    /// Whether a thorough search has found nothing to remove, so that later passes need not repeat it.
    is_done: bool,
}

/// A whole VM with no machine was given up or had its finalizer removed, by a person's choice. It is
/// left, with its seed.
async fn half_made_vms_and_seeds(pass: &mut Pass<'_>) -> Result<(), Halt> {
    let is_needless = is_given_up(pass) || pass.sweep.is_done;
    let Some(id) = cluster::id_of(&pass.infra).filter(|_| !is_needless) else {
        return Ok(());
    };
    let began = *pass.sweep.began.get_or_insert_with(Instant::now);
    let removal = async {
        let mut going = Vec::new();
        for site in pass.sites().iter().filter(|site| !is_missing(site)) {
            pass.await_clones(site, began).await?;
            let found = pass.search(site, id, Search::Thorough).await?;
            for orphan in found.vms.iter().filter(|orphan| orphan.is_half_made) {
                if pass.destroy_if_stopped(&found, orphan).await? {
                    going.push(format!("VM {}", orphan.vm.vmid()));
                }
            }
            for (_, seed) in found.loose_seeds() {
                found.delete_seed(seed).await?;
                going.push(seed.volume.to_string());
            }
        }
        Ok(going)
    };
    match removal.await {
        Ok(going) if going.is_empty() => {
            pass.sweep.is_done = true;
            Ok(())
        }
        Ok(going) => not_yet(format!("waiting for Proxmox to remove {}", list(going))),
        Err(halt) => Err(with_way_out(pass, halt)),
    }
}

async fn unfreed_disks(pass: &mut Pass<'_>) -> Result<(), Halt> {
    if is_given_up(pass) {
        return Ok(());
    }
    let outcome = pass.remove_disks().await;
    outcome.map_err(|halt| with_way_out(pass, halt))
}

async fn image_templates(pass: &mut Pass<'_>) -> Result<(), Halt> {
    if is_given_up(pass) || cluster::id_of(&pass.infra).is_none() {
        return Ok(());
    }
    let outcome = pass.remove_images().await;
    outcome.map_err(|halt| with_way_out(pass, halt))
}

async fn identity(pass: &mut Pass<'_>) -> Result<(), Halt> {
    let outcome = pass.remove_identity(is_given_up(pass)).await;
    outcome.map_err(|halt| with_way_out(pass, halt))
}

/// A site cannot go while the cluster has anything there, so one that is missing was mistyped.
pub(super) fn is_missing(site: &crate::controllers::standing::AtSite) -> bool {
    site.name.is_some() && site.tenancy.site.is_none()
}

fn is_given_up(pass: &Pass<'_>) -> bool {
    annotation::get(&pass.infra.metadata, annotation::GIVE_UP_VM) == Some("true")
}

fn with_way_out(pass: &Pass<'_>, halt: Halt) -> Halt {
    let left = match pass.infra.spec.identity {
        Some(_) => "leftovers from Proxmox, which may leave the cluster's token valid",
        None => "leftovers from Proxmox",
    };
    match halt {
        Halt::Failed(why)
            if ![Reason::WaitingForProxmox, Reason::Deleting].contains(&why.reason) =>
        {
            let message = format!(
                "{}; to finish without clearing {left}, annotate the ProxmoxCluster \
                 with {}=true",
                why.message,
                annotation::GIVE_UP_VM
            );
            Why::new(why.reason, message).into()
        }
        halt => halt,
    }
}

/// The endpoint's claim, and those of machines whose finalizer was removed by hand.
async fn address_claims(pass: &Pass<'_>) -> Result<(), Halt> {
    let (caches, namespace) = (&pass.context.caches, &pass.key.namespace);
    let is_ours = |metadata: &ObjectMeta| {
        is_of_cluster(metadata, &pass.cluster_key) && annotation::is_held(metadata, ADDRESS_HOLD)
    };
    let claims = caches
        .claims
        .in_namespace(namespace)
        .into_iter()
        .filter(|claim| is_ours(&claim.metadata));
    let addresses = caches
        .addresses
        .in_namespace(namespace)
        .into_iter()
        .filter(|address| is_ours(&address.metadata));
    let names = claims.map(|claim| Key::of(&claim.metadata).name);

    let mut names: BTreeSet<_> = names
        .chain(addresses.map(|address| address.spec.claim_ref.name.clone()))
        .collect();
    // The watch may not show a claim that was made a moment ago, and one may have lost its hold to
    // a release that was cut short.
    let endpoint = pass
        .key
        .sibling(&cluster::endpoint::claim_name(&pass.infra));
    let live = pass
        .context
        .kubernetes
        .get::<capve_api::capi::IPAddressClaim>(&endpoint)
        .await?;
    names.extend(
        live.filter(|claim| is_of_cluster(&claim.metadata, &pass.cluster_key))
            .map(|_| endpoint.name),
    );
    for name in names {
        release_claim(pass.context, &pass.key.sibling(&name)).await?;
    }
    Ok(())
}

/// A pool that others take addresses from is left to the garbage collector, which waits for them.
async fn address_pools(pass: &Pass<'_>) -> Result<(), Halt> {
    let (caches, namespace) = (&pass.context.caches, &pass.key.namespace);
    let named: Vec<_> = cluster::pools(&pass.infra)
        .into_iter()
        .map(|pool| pool.name)
        .collect();
    let mut pools = caches.pools.in_namespace(namespace);
    // The controllers start without the list of pools, since its CRD may not be installed.
    for key in named.iter().map(|name| pass.key.sibling(name)) {
        if caches.pools.get(&key).is_none() {
            let live = pass.context.kubernetes.get(&key).await?;
            pools.extend(live.map(std::sync::Arc::new));
        }
    }
    for pool in pools {
        let Some(owned) = Owned::pool(&pool, &pass.infra, &pass.cluster_key) else {
            continue;
        };
        let name = Key::of(&pool.metadata).name;
        let mut in_use = caches.addresses.in_namespace(namespace);
        in_use.retain(|address| {
            address.spec.pool_ref.kind == POOL_KIND && address.spec.pool_ref.name == name
        });
        let is_ours_to_return = |claim: &str, metadata| {
            (machine_of_claim(claim).is_some()
                || claim == cluster::endpoint::claim_name(&pass.infra))
                && is_of_cluster(metadata, &pass.cluster_key)
        };
        if in_use
            .iter()
            .any(|address| is_ours_to_return(&address.spec.claim_ref.name, &address.metadata))
        {
            end_reuse_grace(pass, &pool).await?;
            return not_yet(format!(
                "waiting for the IPAM provider to take back the addresses of InClusterIPPool {name}"
            ));
        }
        if in_use.is_empty() && pool.metadata.deletion_timestamp.is_none() {
            pass.context.kubernetes.delete(owned).await?;
        }
    }
    Ok(())
}

/// The IPAM provider sleeps through the grace period that a claim's deletion began with, whatever
/// becomes of the pool. Only a change to the claim wakes it.
async fn end_reuse_grace(pass: &Pass<'_>, pool: &Arc<InClusterIPPool>) -> Result<(), Halt> {
    let context = pass.context;
    let mut lifted = pool.spec.clone();
    lifted.address_reuse_grace_period_seconds = None;
    let edit = Edit::of(&pool.metadata).spec(&pool.spec, &lifted);
    context.edit(pool, edit).await?;
    let name = Key::of(&pool.metadata).name;
    for claim in context.caches.claims.in_namespace(&pass.key.namespace) {
        let source = &claim.spec.pool_ref;
        if claim.metadata.deletion_timestamp.is_some()
            && is_of_cluster(&claim.metadata, &pass.cluster_key)
            && source.kind == POOL_KIND
            && source.name == name
        {
            let edit = Edit::of(&claim.metadata).annotation(annotation::GRACE_LIFTED, Some("true"));
            context.edit(&claim, edit).await?;
        }
    }
    Ok(())
}
