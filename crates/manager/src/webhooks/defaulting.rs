//! The defaults that a schema cannot give.

use capve_api::{Kind, v1alpha2::NetworkSpec};
use json_patch::Patch;
use kube::core::{DynamicObject, admission::AdmissionResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{finalizers, request::Request};
use crate::controllers::Settings;

/// Only machines have defaults. One in a template would look like a change, and start a rollout.
pub fn review(settings: &Settings, kind: Kind, request: &Request) -> AdmissionResponse {
    let allowed = AdmissionResponse::from(request);
    let new = network(request.object.as_ref()).filter(|_| kind == Kind::Machine);
    let changed = new.filter(|_| new != network(request.old_object.as_ref()));
    // A malformed network is left for the schema, which says best what is wrong with it.
    let mut operations = changed.and_then(default_devices).unwrap_or_default();
    operations.extend(finalizers::operation(settings, kind, request));
    let patch = serde_json::from_value(operations.into()).ok();
    let Some(patch) = patch.filter(|patch: &Patch| !patch.is_empty()) else {
        return allowed;
    };
    let patched = allowed.clone().with_patch(patch);
    patched.unwrap_or_else(|error| allowed.deny(error))
}

fn network(object: Option<&DynamicObject>) -> Option<&Value> {
    object?.data.pointer("/spec/network")
}

/// Patches only the two default flags, so that the rest stays as the user wrote it.
fn default_devices(network: &Value) -> Option<Vec<Value>> {
    let given = NetworkSpec::deserialize(network).ok()?;
    let mut defaulted = given.clone();
    defaulted.apply_defaults();
    let before = given.network_devices.first()?;
    let after = defaulted.network_devices.first()?;
    let operations = [
        ("defaultIPv4", before.default_ipv4, after.default_ipv4),
        ("defaultIPv6", before.default_ipv6, after.default_ipv6),
    ]
    .into_iter()
    .filter(|(_, before, after)| before != after)
    .map(|(flag, _, value)| {
        let path = format!("/spec/network/networkDevices/0/{flag}");
        json!({ "op": "add", "path": path, "value": value })
    });
    Some(operations.collect())
}
