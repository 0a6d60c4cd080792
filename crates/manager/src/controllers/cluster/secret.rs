//! Keeps a cluster's credentials Secret for as long as the cluster needs it.
//!
//! The Secret is the user's, so it gets no owner: Kubernetes would delete it with its owner. A
//! label makes clusterctl move it.
//!
//! An annotation on the Secret lists the clusters that use it. Each change is guarded by the
//! Secret's version, so if two clusters release it at once, one of them knows that it is the last.

use std::collections::BTreeSet;

use capve_api::keys;
use capve_plan::{
    Key, annotation,
    credentials::{holders, secret_key},
};
use capve_runtime::{Edit, KubernetesError, owner_reference};
use k8s_openapi::api::core::v1::Secret;

use crate::controllers::scope::ClusterScope;

/// This value distinguishes capve's label, which capve removes again, from the operator's.
const LABELLED_BY_US: &str = "capve";

pub(super) async fn reconcile(scope: &mut ClusterScope<'_>) -> Result<(), KubernetesError> {
    let wanted = secret_key(&scope.infra);
    if held_secret(scope) != wanted {
        if let Some(former) = held_secret(scope) {
            stop_using(scope, &former).await?;
        }
        let text = wanted.as_ref().map(Key::to_string);
        scope
            .annotate(annotation::HELD_SECRET, text.as_deref())
            .await?;
    }

    let lending = scope.settings.credentials.lending();
    let secret = scope.backend.connections.secret_of(scope.key);
    let Some(secret) = secret.filter(|secret| lending.check(secret, scope.key).is_ok()) else {
        return Ok(());
    };
    let mut holders = holders(&secret);
    holders.insert(scope.key.clone());
    let mut edit = with_holders(&secret, &holders).add_finalizer(keys::finalizer::SECRET);
    // CAPMOX and the first release made each cluster an owner.
    edit = edit.disown(&owner_reference(&*scope.infra));
    let has_label = annotation::label(&secret.metadata, keys::label::MOVE).is_some();
    if !has_label && secret.metadata.namespace == scope.infra.metadata.namespace {
        edit = edit.label(keys::label::MOVE, Some(LABELLED_BY_US));
    }
    scope.kubernetes().apply::<Secret>(&secret, edit).await
}

pub(super) async fn release(scope: &ClusterScope<'_>) -> Result<(), KubernetesError> {
    let keys = [held_secret(scope), secret_key(&scope.infra)];
    for key in keys.into_iter().flatten().collect::<BTreeSet<_>>() {
        stop_using(scope, &key).await?;
    }
    Ok(())
}

async fn stop_using(scope: &ClusterScope<'_>, key: &Key) -> Result<(), KubernetesError> {
    let Some(secret) = scope.kubernetes().get::<Secret>(key).await? else {
        return Ok(());
    };
    let mut others = holders(&secret);
    if key.namespace != scope.key.namespace && !others.contains(scope.key) {
        return Ok(());
    }
    let watched = scope.settings.namespace.as_ref();
    others.retain(|holder| {
        let is_unwatched = watched.is_some_and(|namespace| *namespace != holder.namespace);
        holder != scope.key && (is_unwatched || scope.backend.caches.infras.get(holder).is_some())
    });
    let us = owner_reference(&*scope.infra);
    let mut owners = secret.metadata.owner_references.iter().flatten();
    let is_shared =
        !others.is_empty() || owners.any(|owner| owner.kind == us.kind && owner.name != us.name);
    let mut edit = with_holders(&secret, &others).disown(&us);
    if !is_shared {
        edit = edit.remove_finalizer(keys::finalizer::SECRET);
        if annotation::label(&secret.metadata, keys::label::MOVE) == Some(LABELLED_BY_US) {
            edit = edit.label(keys::label::MOVE, None);
        }
    }
    scope.kubernetes().apply::<Secret>(&secret, edit).await
}

fn held_secret(scope: &ClusterScope<'_>) -> Option<Key> {
    let text = annotation::get(&scope.infra.metadata, annotation::HELD_SECRET)?;
    text.parse().ok()
}

fn with_holders<'a>(secret: &'a Secret, holders: &BTreeSet<Key>) -> Edit<'a> {
    let keys: Vec<_> = holders.iter().map(Key::to_string).collect();
    let list = (!keys.is_empty()).then(|| keys.join(","));
    Edit::of(&secret.metadata).annotation(annotation::HELD_BY, list.as_deref())
}
