//! Stops tenants from changing what capve stores on their objects, and the fields that name a VM.
//!
//! A record or a cluster id says which VMs and files an object owns, and how it counts in a quota.
//! Whoever could write one could claim another tenant's VMs.

use std::{collections::BTreeMap, time::Duration};

use capve_api::{
    GROUP,
    keys::{annotation, finalizer},
};
use k8s_openapi::api::{
    authentication::v1::UserInfo,
    authorization::v1::{ResourceAttributes, SubjectAccessReviewSpec},
};
use kube::{Client, ResourceExt, core::DynamicObject};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{queues::Queues, request::Request};
use crate::auth::authorize;

/// A custom verb, because Cluster API may update all our kinds, and copies tenants' annotations.
const VERB: &str = "administer";
/// Caching a verdict saves an access review for each of the manager's own writes.
const VERDICT_LIFETIME: Duration = Duration::from_mins(1);

pub(super) struct Guard {
    client: Client,
    trusted: Mutex<Vec<(UserInfo, Instant)>>,
    /// All reviews share one rate limit, which a single namespace must not fill.
    queues: Queues,
}

impl Guard {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            trusted: Mutex::default(),
            queues: Queues::default(),
        }
    }

    /// Why the request is refused, if it is.
    pub(super) async fn objection(&self, request: &Request) -> Option<String> {
        let what = guarded_change(request.old_object.as_ref(), request.object.as_ref()?)?;
        match self.is_trusted(request).await {
            Ok(true) => None,
            Ok(false) => Some(format!(
                "only those who may `{VERB}` proxmoxsites can change {what}; ask the platform team"
            )),
            Err(error) => Some(format!("cannot check who may change {what}: {error}")),
        }
    }

    async fn is_trusted(&self, request: &Request) -> kube::Result<bool> {
        let user = &request.user_info;
        {
            let mut trusted = self.trusted.lock();
            trusted.retain(|(_, since)| since.elapsed() < VERDICT_LIFETIME);
            if trusted.iter().any(|(known, _)| known == user) {
                return Ok(true);
            }
        }
        let namespace = request.namespace.as_deref().unwrap_or_default();
        let _turn = self.queues.wait(namespace).await;
        let access = SubjectAccessReviewSpec {
            resource_attributes: Some(ResourceAttributes {
                group: Some(GROUP.into()),
                resource: Some("proxmoxsites".into()),
                verb: Some(VERB.into()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let is_allowed = authorize(&self.client, user.clone(), access).await?;
        self.trusted
            .lock()
            .extend(is_allowed.then(|| (user.clone(), Instant::now())));
        Ok(is_allowed)
    }
}

/// Describes the first change that a tenant may not make.
fn guarded_change(old: Option<&DynamicObject>, new: &DynamicObject) -> Option<String> {
    let none = BTreeMap::new();
    let before = old.map_or(&none, ResourceExt::annotations);
    let after = new.annotations();
    let is_guarded = |key: &&String| {
        (key.starts_with(capve_plan::annotation::PREFIX) && *key != annotation::V1ALPHA1_DATA)
            || [annotation::DELETE_FOR_MOVE, annotation::MANAGED_BY].contains(&key.as_str())
    };
    let mut keys = before.keys().chain(after.keys()).filter(is_guarded);
    if let Some(key) = keys.find(|key| before.get(*key) != after.get(*key)) {
        return Some(format!("the annotation {key}"));
    }

    let mut names_of_vm = ["providerID", "virtualMachineID"].into_iter();
    let is_new_name = |field: &&str| {
        let value = &new.data["spec"][*field];
        // v1alpha1 writes an unset field as an empty or a zero value.
        let is_set = value.as_str().is_some_and(|id| !id.is_empty())
            || value.as_i64().is_some_and(|id| id > 0);
        is_set && old.is_none_or(|old| old.data["spec"][*field] != *value)
    };
    if let Some(field) = names_of_vm.find(is_new_name) {
        return Some(format!("spec.{field}"));
    }

    let is_ours =
        |name: &&String| [finalizer::CLUSTER, finalizer::MACHINE].contains(&name.as_str());
    let mut ours = old?.finalizers().iter().filter(is_ours);
    let removed = ours.find(|name| !new.finalizers().contains(name))?;
    Some(format!("the finalizer {removed}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn change(old: Option<&Value>, new: &Value) -> Option<String> {
        let object =
            |metadata: &Value| serde_json::from_value(json!({ "metadata": metadata })).unwrap();
        guarded_change(old.map(object).as_ref(), &object(new))
    }

    #[test]
    fn what_capve_stores_can_be_neither_written_nor_removed() {
        let (bare, record) = (json!({}), capve_plan::annotation::RECORD);
        let [first, second] = ["1", "2"].map(|text| json!({ "annotations": { record: text } }));
        for (old, new) in [
            (None, &first),
            (Some(&bare), &first),
            (Some(&first), &second),
            (Some(&first), &bare),
        ] {
            assert_eq!(change(old, new), Some(format!("the annotation {record}")));
        }
        assert!(change(Some(&json!({ "finalizers": [finalizer::MACHINE] })), &bare).is_some());
    }

    #[test]
    fn all_else_is_the_tenants_own() {
        let old = json!({ "annotations": { capve_plan::annotation::RECORD: "1" }, "finalizers": ["other"] });
        let new = json!({ "annotations": { capve_plan::annotation::RECORD: "1", "note": "", annotation::V1ALPHA1_DATA: "{}" } });
        assert_eq!(change(Some(&old), &new), None);
    }
}
