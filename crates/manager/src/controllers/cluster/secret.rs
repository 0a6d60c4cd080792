//! Keeps a cluster's credentials Secret for as long as the cluster needs it.
//!
//! The Secret lists its holders itself. Each change to that list is guarded by the Secret's version,
//! so of two clusters that let go at once, one is sure to be the last.

use std::collections::BTreeSet;

use capve_api::keys;
use capve_plan::{Key, annotation, credentials::secret_key};
use k8s_openapi::api::core::v1::Secret;

use super::Pass;
use crate::controllers::runtime::{Edit, KubernetesError, owner_reference};

impl Pass<'_> {
    pub(super) async fn hold_secret(&mut self) -> Result<(), KubernetesError> {
        let wanted = secret_key(&self.infra);
        if self.held_secret() != wanted {
            if let Some(former) = self.held_secret() {
                self.let_go(&former, false).await?;
            }
            let text = wanted.as_ref().map(Key::to_string);
            self.edit(|edit| edit.annotation(annotation::HELD_SECRET, text.as_deref()))
                .await?;
        }
        let Some(secret) = self.context.connections.secret_of(self.key) else {
            return Ok(());
        };
        let mut holders = holders(&secret);
        holders.insert(self.key.clone());
        let mut edit = listing(&secret, &holders).hold(keys::finalizer::SECRET);
        // Kubernetes takes an owner in another namespace for gone, and would delete the Secret.
        if secret.metadata.namespace == self.infra.metadata.namespace {
            edit = edit.owner(owner_reference(&*self.infra));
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
            self.let_go(&key, true).await?;
        }
        Ok(())
    }

    /// As with CAPMOX, a Secret that only a deleted cluster owns is collected with it.
    async fn let_go(&self, key: &Key, is_deleting: bool) -> Result<(), KubernetesError> {
        let Some(secret) = self.context.kubernetes.get::<Secret>(key).await? else {
            return Ok(());
        };
        let mut others = holders(&secret);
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
        let mut edit = listing(&secret, &others);
        if !is_shared {
            edit = edit.release(keys::finalizer::SECRET);
        }
        let goes_with_us = is_deleting && key.namespace == self.key.namespace;
        if !goes_with_us || is_shared || self.is_named_by_a_living_cluster(key) {
            edit = edit.disown(&us);
        }
        self.apply(&secret, edit).await
    }

    /// One that is new or paused needs its Secret before it has come to hold it.
    fn is_named_by_a_living_cluster(&self, key: &Key) -> bool {
        self.context.caches.infras.all().iter().any(|infra| {
            infra.metadata.deletion_timestamp.is_none() && secret_key(infra).as_ref() == Some(key)
        })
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

fn holders(secret: &Secret) -> BTreeSet<Key> {
    let list = annotation::get(&secret.metadata, annotation::HELD_BY).unwrap_or_default();
    list.split(',')
        .filter_map(|holder| holder.parse().ok())
        .collect()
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
