//! Reads and writes an identity's Secret.

use std::collections::BTreeMap;

use capve_api::keys;
use capve_plan::{
    Key, annotation,
    identity::{Owner, SECRET_TYPE, secret_name},
};
use capve_runtime::{KubernetesError, call, owner_reference};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::controllers::scope::ClusterScope;

pub(super) async fn read(scope: &ClusterScope<'_>) -> Result<Option<Secret>, KubernetesError> {
    scope.kubernetes().get(&key(scope)).await
}

/// Writes only what differs, and only onto the version that was read.
pub(super) async fn deliver(
    scope: &ClusterScope<'_>,
    old: Option<&Secret>,
    owner: &Owner,
    data: BTreeMap<String, ByteString>,
) -> Result<(), KubernetesError> {
    let (kubernetes, key) = (scope.kubernetes(), key(scope));
    let mut new = old.cloned().unwrap_or_default();
    new.metadata.namespace = Some(key.namespace.clone());
    new.metadata.name = Some(key.name.clone());
    let (label, cluster) = (keys::label::CLUSTER_NAME, scope.cluster_key.name.clone());
    new.labels_mut().insert(label.into(), cluster);
    new.annotations_mut()
        .insert(annotation::IDENTITY.into(), owner.mark());
    let (us, owners) = (owner_reference(&*scope.infra), new.owner_references_mut());
    if !owners.contains(&us) {
        // After a restore, the old reference has another UID.
        owners.retain(|other| other.kind != us.kind);
        owners.push(us);
    }
    new.data = Some(data);

    let Some(old) = old else {
        new.type_ = Some(SECRET_TYPE.into());
        return kubernetes.create(&new).await.map(drop);
    };
    if new != *old {
        let mut patch = json!({ "metadata": {
                "resourceVersion": new.metadata.resource_version,
                "labels": new.metadata.labels,
                "annotations": new.metadata.annotations,
                "ownerReferences": new.metadata.owner_references,
            } });
        for name in old.data.iter().flat_map(BTreeMap::keys) {
            patch["data"][name] = Value::Null;
        }
        for (name, value) in new.data.iter().flatten() {
            patch["data"][name] = json!(value);
        }
        let api = kubernetes.api::<Secret>(&key.namespace);
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let what = format!("Secret {key}");
        call("update", &what, api.patch(&key.name, &params, &patch)).await?;
    }
    Ok(())
}

fn key(scope: &ClusterScope<'_>) -> Key {
    scope.key.sibling(&secret_name(&scope.key.name))
}
