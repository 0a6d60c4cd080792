//! The ProxmoxSite controller: reports on a site, and keeps it and its Secret while in use.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_api::v1alpha2::ProxmoxSite;
use capve_backend::labelled_cluster;
use capve_plan::{Cause, Key, Reason, annotation, annotation::SITE_HOLD, cluster, site::Findings};
use capve_runtime::{Edit, KubernetesError, owner_reference};
use k8s_openapi::api::core::v1::Secret;

use super::context::Context;

/// Free capacity changes with every VM, so it is refreshed on a timer to save writes and calls.
const INTERVAL: Duration = Duration::from_mins(2);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Reconciles a site, and returns when the next reconcile is due.
pub(super) async fn reconcile(context: &Context, key: Key) -> Option<Duration> {
    let Some(site) = context.backend.caches.sites.get(&key) else {
        context.backend.connections.forget(&key);
        return None;
    };
    if !context.settings.selects(&site.metadata) {
        return None;
    }
    let outcome = Box::pin(reconcile_site(context, &key, site)).await;
    context.metrics.reconciles.site.reconciled(outcome.is_err());
    if let Err(error @ KubernetesError::Failed { .. }) = &outcome {
        tracing::warn!(site = %key, %error, "a pass over a site failed");
    }
    Some(
        context
            .backend
            .entropy
            .jitter(outcome.unwrap_or(AFTER_FAILURE)),
    )
}

async fn reconcile_site(
    context: &Context,
    key: &Key,
    site: Arc<ProxmoxSite>,
) -> Result<Duration, KubernetesError> {
    let (users, is_deleting) = (
        users(context, key),
        site.metadata.deletion_timestamp.is_some(),
    );
    let held = annotation::get(&site.metadata, annotation::HELD_SECRET)
        .and_then(|text| text.parse::<Key>().ok());
    let wanted = context.backend.connections.secret_key_of(&site);
    if is_deleting && users.is_empty() {
        for secret in held.into_iter().chain([wanted]).collect::<BTreeSet<_>>() {
            release_secret(context, &site, &secret).await?;
        }
        context
            .writer()
            .edit(&site, Edit::of(&site.metadata).remove_finalizer(SITE_HOLD))
            .await?;
        return Ok(INTERVAL);
    }
    if let Some(former) = held.filter(|held| *held != wanted) {
        release_secret(context, &site, &former).await?;
    }
    let edit = Edit::of(&site.metadata)
        .add_finalizer(SITE_HOLD)
        .annotation(annotation::HELD_SECRET, Some(&wanted.to_string()));
    let site = context.writer().edit(&site, edit).await?;
    let connection = context.backend.connections.of_site(&site);
    if let Some(secret) = context.backend.connections.secret_of(key) {
        // The owner is what makes `clusterctl move` take the Secret along.
        context
            .backend
            .kubernetes
            .apply(
                &*secret,
                Edit::of(&secret.metadata)
                    .add_finalizer(SITE_HOLD)
                    .owner(owner_reference(&*site)),
            )
            .await?;
    }

    let look = async {
        let connection = connection?;
        let (inventory, client) = (connection.inventory()?, &connection.client);
        let (version, permissions, cluster) = futures::join!(
            client.version(),
            client.permissions(None),
            client.cluster_status()
        );
        let failed = |error| Cause::call_failed("look at the site", &error);
        Ok((
            inventory,
            version.map_err(failed)?,
            permissions.map_err(failed)?,
            cluster.ok(),
        ))
    };
    let seen: Result<_, Cause> = look.await;
    if seen
        .as_ref()
        .is_err_and(|cause| cause.reason == Reason::WaitingForProxmox)
    {
        return Ok(AFTER_FAILURE);
    }
    let findings =
        seen.as_ref()
            .map_err(Clone::clone)
            .map(|(inventory, version, permissions, cluster)| Findings {
                inventory,
                version: *version,
                is_quorate: cluster.as_ref().map(|cluster| cluster.is_quorate),
                permissions,
            });
    let status = capve_plan::site::status(&site, findings, &users, context.backend.clock.now());
    context
        .writer()
        .report(&*site, site.status.as_ref(), &status)
        .await?;
    Ok(if is_deleting || seen.is_err() {
        AFTER_FAILURE
    } else {
        INTERVAL
    })
}

/// The clusters that use a site. A cluster without an id has made nothing, and does not count.
fn users(context: &Context, site: &Key) -> Vec<Key> {
    let caches = &context.backend.caches;
    let mut infras = caches.infras_at(&site.name);
    infras.retain(|infra| cluster::id_of(infra).is_some());
    let of_machine = |key: Key| {
        let cluster = labelled_cluster(&caches.machines.get(&key)?.metadata);
        Some(
            cluster
                .and_then(|cluster| caches.infra_of(&cluster))
                .map_or(key, |infra| Key::of(&infra.metadata)),
        )
    };
    let remembered = context
        .backend
        .scheduler
        .machines_of_site(&site.name)
        .into_iter()
        .filter_map(of_machine);
    let users: BTreeSet<_> = infras
        .iter()
        .map(|infra| Key::of(&infra.metadata))
        .chain(remembered)
        .collect();
    users.into_iter().collect()
}

/// The Secret is the platform team's, so it outlives the site.
async fn release_secret(
    context: &Context,
    site: &ProxmoxSite,
    key: &Key,
) -> Result<(), KubernetesError> {
    let Some(secret) = context.backend.kubernetes.get::<Secret>(key).await? else {
        return Ok(());
    };
    let us = owner_reference(site);
    let mut owners = secret.metadata.owner_references.iter().flatten();
    let edit = Edit::of(&secret.metadata).disown(&us);
    let is_shared = owners.any(|owner| owner.kind == us.kind && owner.name != us.name);
    context
        .backend
        .kubernetes
        .apply(
            &secret,
            if is_shared {
                edit
            } else {
                edit.remove_finalizer(SITE_HOLD)
            },
        )
        .await
}
