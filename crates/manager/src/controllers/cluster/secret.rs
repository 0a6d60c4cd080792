//! Keeps a cluster's credentials Secret for as long as the cluster needs it.
//!
//! It is the user's, so it is never owned: Kubernetes would delete it with its owner. A label has
//! clusterctl move it.
//!
//! The Secret lists its holders itself. Each change to that list is guarded by the Secret's version,
//! so of two clusters that let go at once, one is sure to be the last.

use std::collections::BTreeSet;

use capve_api::keys;
use capve_plan::{
    Key, annotation,
    credentials::{holders, secret_key},
};
use k8s_openapi::api::core::v1::Secret;

use super::Pass;
use crate::controllers::runtime::{Edit, KubernetesError, owner_reference};

/// Tells the label that capve takes off again from one that a person put on.
const LABELLED_BY_US: &str = "capve";

impl Pass<'_> {
    pub(super) async fn hold_secret(&mut self) -> Result<(), KubernetesError> {
        let wanted = secret_key(&self.infra);
        if self.held_secret() != wanted {
            if let Some(former) = self.held_secret() {
                self.let_go(&former).await?;
            }
            let text = wanted.as_ref().map(Key::to_string);
            self.edit(|edit| edit.annotation(annotation::HELD_SECRET, text.as_deref()))
                .await?;
        }
        let (lending, secret) = (
            self.context.settings.lending(),
            self.context.connections.secret_of(self.key),
        );
        let Some(secret) = secret.filter(|secret| lending.check(secret, self.key).is_ok()) else {
            return Ok(());
        };
        let mut holders = holders(&secret);
        holders.insert(self.key.clone());
        let mut edit = listing(&secret, &holders).hold(keys::finalizer::SECRET);
        // CAPMOX and the first release made each cluster an owner.
        edit = edit.disown(&owner_reference(&*self.infra));
        let has_label = annotation::label(&secret.metadata, keys::label::MOVE).is_some();
        if !has_label && secret.metadata.namespace == self.infra.metadata.namespace {
            edit = edit.label(keys::label::MOVE, Some(LABELLED_BY_US));
        }
        self.apply(&secret, edit).await
    }

    pub(super) async fn release_secret(&self) -> Result<(), KubernetesError> {
        let keys: BTreeSet<_> = self
            .held_secret()
            .into_iter()
            .chain(secret_key(&self.infra))
            .collect();
        for key in keys {
            self.let_go(&key).await?;
        }
        Ok(())
    }

    async fn let_go(&self, key: &Key) -> Result<(), KubernetesError> {
        let Some(secret) = self.context.kubernetes.get::<Secret>(key).await? else {
            return Ok(());
        };
        let mut others = holders(&secret);
        if key.namespace != self.key.namespace && !others.contains(self.key) {
            return Ok(());
        }
        let watched = self.context.settings.namespace.as_ref();
        others.retain(|holder| {
            let is_out_of_sight = watched.is_some_and(|namespace| *namespace != holder.namespace);
            holder != self.key
                && (is_out_of_sight || self.context.caches.infras.get(holder).is_some())
        });
        let us = owner_reference(&*self.infra);
        let mut owners = secret.metadata.owner_references.iter().flatten();
        let is_shared = !others.is_empty()
            || owners.any(|owner| owner.kind == us.kind && owner.name != us.name);
        let mut edit = listing(&secret, &others).disown(&us);
        if !is_shared {
            edit = edit.release(keys::finalizer::SECRET);
            if annotation::label(&secret.metadata, keys::label::MOVE) == Some(LABELLED_BY_US) {
                edit = edit.label(keys::label::MOVE, None);
            }
        }
        self.apply(&secret, edit).await
    }

    fn held_secret(&self) -> Option<Key> {
        annotation::get(&self.infra.metadata, annotation::HELD_SECRET)?
            .parse()
            .ok()
    }

    async fn apply(&self, secret: &Secret, edit: Edit<'_>) -> Result<(), KubernetesError> {
        if !edit.is_empty() {
            self.context.kubernetes.patch(secret, edit).await?;
        }
        Ok(())
    }
}

fn listing<'a>(secret: &'a Secret, holders: &BTreeSet<Key>) -> Edit<'a> {
    let list = holders
        .iter()
        .map(Key::to_string)
        .collect::<Vec<_>>()
        .join(",");
    Edit::of(&secret.metadata).annotation(
        annotation::HELD_BY,
        Some(list.as_str()).filter(|list| !list.is_empty()),
    )
}
