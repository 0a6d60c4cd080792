//! The defaults that a schema cannot give.

use capve_api::{Kind, v1alpha2::NetworkSpec};
use json_patch::Patch;
use kube::core::{DynamicObject, admission::AdmissionResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Request;

/// Only machines have any. A default in a template would look like a change, and roll machines out.
pub fn review(kind: Kind, request: &Request) -> AdmissionResponse {
    let allowed = AdmissionResponse::from(request);
    let new = network(request.object.as_ref());
    if kind != Kind::Machine || new == network(request.old_object.as_ref()) {
        return allowed;
    }
    // A malformed network is left for the schema, which says best what is wrong with it.
    let Some(patch) = new.and_then(default_devices) else {
        return allowed;
    };
    allowed
        .clone()
        .with_patch(patch)
        .unwrap_or_else(|error| allowed.deny(error))
}

fn network(object: Option<&DynamicObject>) -> Option<&Value> {
    object?.data.pointer("/spec/network")
}

/// Touches only the flags, so that the rest stays as the user wrote it.
fn default_devices(network: &Value) -> Option<Patch> {
    let given = NetworkSpec::deserialize(network).ok()?;
    let mut defaulted = given.clone();
    defaulted.apply_defaults();
    let (before, after) = (
        given.network_devices.first()?,
        defaulted.network_devices.first()?,
    );
    let operations: Vec<_> = [
        ("defaultIPv4", before.default_ipv4, after.default_ipv4),
        ("defaultIPv6", before.default_ipv6, after.default_ipv6),
    ]
    .into_iter()
    .filter(|(_, before, after)| before != after)
    .map(|(flag, _, value)| json!({ "op": "add", "path": format!("/spec/network/networkDevices/0/{flag}"), "value": value }))
    .collect();
    serde_json::from_value(operations.into())
        .ok()
        .filter(|patch: &Patch| !patch.is_empty())
}
