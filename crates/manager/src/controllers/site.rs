//! The ProxmoxSite controller: reports on a site, and keeps it and its Secret while in use.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capve_api::v1alpha2::ProxmoxSite;
use capve_backend::labelled_cluster;
use capve_plan::{
    Cause, Key, Reason, annotation, annotation::SITE_FINALIZER, cluster, site::Findings,
};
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
        tracing::warn!(site = %key, %error, "reconciling a site failed");
    }
    let delay = outcome.unwrap_or(AFTER_FAILURE);
    Some(context.backend.entropy.jitter(delay))
}

async fn reconcile_site(
    context: &Context,
    key: &Key,
    site: Arc<ProxmoxSite>,
) -> Result<Duration, KubernetesError> {
    let (backend, writer) = (&context.backend, context.writer());
    let users = users(context, key);
    let is_deleting = site.metadata.deletion_timestamp.is_some();
    let held = annotation::get(&site.metadata, annotation::HELD_SECRET)
        .and_then(|text| text.parse::<Key>().ok());
    let wanted = context.backend.connections.secret_key_of(&site);
    if is_deleting && users.is_empty() {
        for secret in held.into_iter().chain([wanted]).collect::<BTreeSet<_>>() {
            release_secret(context, &site, &secret).await?;
        }
        let edit = Edit::of(&site.metadata).remove_finalizer(SITE_FINALIZER);
        writer.edit(&site, edit).await?;
        return Ok(INTERVAL);
    }

    if let Some(former) = held.filter(|held| *held != wanted) {
        release_secret(context, &site, &former).await?;
    }
    let edit = Edit::of(&site.metadata)
        .add_finalizer(SITE_FINALIZER)
        .annotation(annotation::HELD_SECRET, Some(&wanted.to_string()));
    let site = writer.edit(&site, edit).await?;
    let connection = context.backend.connections.of_site(&site);
    if let Some(secret) = context.backend.connections.secret_of(key) {
        // The owner is what makes `clusterctl move` take the Secret along.
        let edit = Edit::of(&secret.metadata).add_finalizer(SITE_FINALIZER);
        let edit = edit.owner(owner_reference(&*site));
        backend.kubernetes.apply(&*secret, edit).await?;
    }

    let observe = async {
        let connection = connection?;
        let (inventory, client) = (connection.inventory()?, &connection.client);
        let (version, permissions, cluster) = futures::join!(
            client.version(),
            client.permissions(None),
            client.cluster_status()
        );
        let failed = |error| Cause::call_failed("look at the site", &error);
        let (version, permissions) = (version.map_err(failed)?, permissions.map_err(failed)?);
        let is_quorate = cluster.ok().map(|cluster| cluster.is_quorate);
        Ok((inventory, version, is_quorate, permissions))
    };
    let observed: Result<_, Cause> = observe.await;
    let findings = match &observed {
        Err(cause) if cause.reason == Reason::WaitingForProxmox => return Ok(AFTER_FAILURE),
        Err(cause) => Err(cause.clone()),
        Ok((inventory, version, is_quorate, permissions)) => Ok(Findings {
            inventory,
            version: *version,
            is_quorate: *is_quorate,
            permissions,
        }),
    };
    let status = capve_plan::site::status(&site, findings, &users, backend.clock.now());
    let old = site.status.as_ref();
    writer.write_status(&*site, old, &status).await?;
    Ok(if is_deleting || observed.is_err() {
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
        let infra = cluster.and_then(|cluster| caches.infra_of(&cluster));
        Some(infra.map_or(key, |infra| Key::of(&infra.metadata)))
    };
    let machines = context.backend.scheduler.machines_of_site(&site.name);
    let mut users: BTreeSet<_> = infras.iter().map(|it| Key::of(&it.metadata)).collect();
    users.extend(machines.into_iter().filter_map(of_machine));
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
    let mut edit = Edit::of(&secret.metadata).disown(&us);
    if !owners.any(|owner| owner.kind == us.kind && owner.name != us.name) {
        edit = edit.remove_finalizer(SITE_FINALIZER);
    }
    context.backend.kubernetes.apply(&secret, edit).await
}
