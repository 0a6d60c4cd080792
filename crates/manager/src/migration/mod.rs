//! Rewrites objects that are stored at an old version, so that a later release can drop it.

#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, ensure};
use capve_api::Kind;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 100;
const FIRST_RETRY: Duration = Duration::from_secs(2);
const MAX_RETRY: Duration = Duration::from_mins(10);

/// Returns once every kind is stored at one version. Just after an upgrade the API server cannot
/// reach the conversion webhook yet, so failures are expected, and retried.
pub async fn run(client: Client) {
    let mut pending = Kind::ALL.map(Kind::resource).to_vec();
    let mut pause = FIRST_RETRY;
    loop {
        for resource in std::mem::take(&mut pending) {
            if let Err(error) = migrate_kind(&client, &resource).await {
                warn!(kind = resource.kind, retry_in = ?pause, "cannot migrate stored objects: {error:#}");
                pending.push(resource);
            }
        }
        if pending.is_empty() {
            return;
        }
        sleep(pause).await;
        pause = (pause * 2).min(MAX_RETRY);
    }
}

async fn migrate_kind(client: &Client, resource: &ApiResource) -> anyhow::Result<()> {
    let crd_kind = ApiResource::erase::<CustomResourceDefinition>(&());
    let crds = Api::<DynamicObject>::all_with(client.clone(), &crd_kind);
    let name = format!("{}.{}", resource.plural, resource.group);
    let crd = timeout(CALL_TIMEOUT, crds.get(&name)).await??;
    let stored = json!([resource.version]);
    if crd.data["status"]["storedVersions"] == stored {
        return Ok(());
    }
    ensure!(
        versions_that_are("storage", &crd.data) == [&resource.version],
        "the CRD {name} does not store {}",
        resource.version
    );

    let served = versions_that_are("served", &crd.data);
    rewrite_all(client, resource, &served).await?;

    // The patch is guarded, in case the storage version has changed meanwhile.
    let patch = json!({
        "metadata": { "resourceVersion": crd.metadata.resource_version },
        "status": { "storedVersions": stored },
    });
    let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
    timeout(CALL_TIMEOUT, crds.patch_status(&name, &params, &patch)).await??;
    info!(
        kind = resource.kind,
        version = resource.version,
        "migrated stored objects"
    );
    Ok(())
}

fn versions_that_are<'a>(flag: &str, crd: &'a Value) -> Vec<&'a str> {
    let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    versions
        .filter(|version| version[flag] == true)
        .filter_map(|version| version["name"].as_str())
        .collect()
}

/// An object that cannot be written does not hold up the others.
async fn rewrite_all(
    client: &Client,
    resource: &ApiResource,
    served: &[&str],
) -> anyhow::Result<()> {
    let everywhere = Api::<DynamicObject>::all_with(client.clone(), resource);
    let mut params = ListParams::default().limit(PAGE_SIZE);
    let mut outcome = Ok(());
    loop {
        let page = timeout(CALL_TIMEOUT, everywhere.list_metadata(&params)).await??;
        for object in page.items {
            outcome = outcome.and(rewrite(client, resource, served, object.metadata).await);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return outcome;
        }
    }
}

/// The API server stores an object anew even for an empty patch, if its encoding would change.
async fn rewrite(
    client: &Client,
    resource: &ApiResource,
    served: &[&str],
    metadata: ObjectMeta,
) -> anyhow::Result<()> {
    let patch = Patch::Merge(forget_unserved_versions(&metadata, resource, served));
    let namespace = metadata.namespace.unwrap_or_default();
    let name = metadata.name.unwrap_or_default();
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, resource);
    let params = PatchParams::default();
    match timeout(CALL_TIMEOUT, api.patch_metadata(&name, &params, &patch)).await? {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        result => result
            .map(drop)
            .with_context(|| format!("cannot rewrite {namespace}/{name}")),
    }
}

/// Server-side apply fails on an object that has a field manager of a version that is gone.
fn forget_unserved_versions(
    metadata: &ObjectMeta,
    resource: &ApiResource,
    served: &[&str],
) -> Value {
    let entries = metadata.managed_fields.as_deref().unwrap_or_default();
    let is_served = |api_version: &str| {
        let version = api_version.rsplit('/').next();
        version.is_some_and(|version| served.contains(&version))
    };
    let kept: Vec<_> = entries
        .iter()
        .filter(|entry| entry.api_version.as_deref().is_none_or(is_served))
        .collect();
    if kept.len() == entries.len() {
        return json!({});
    }
    // The API server reads an empty list as "no change".
    let kept = if kept.is_empty() {
        json!([{
            "manager": "capve",
            "operation": "Update",
            "apiVersion": resource.api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": { "f:metadata": { "f:name": {} } },
        }])
    } else {
        json!(kept)
    };
    json!({ "metadata": { "resourceVersion": metadata.resource_version, "managedFields": kept } })
}
