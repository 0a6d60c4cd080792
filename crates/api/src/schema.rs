//! Kubernetes' extensions to JSON Schema, as transforms for `#[schemars(transform = ...)]`.

use schemars::Schema;
use serde_json::{Value, json};

pub const CPU_TYPE: &str = "^[A-Za-z0-9][A-Za-z0-9_.-]*$";
pub const DEVICE_NAME: &str = "^net[0-9]+$";
pub const TAG: &str = r"^(?i)[a-z0-9_][a-z0-9_\-\+\.]*$";
pub const ZONE: &str = "^[a-z0-9A-Z](?:[a-z0-9A-Z-_.]{0,61}[a-z0-9A-Z])?$";
pub const PROVIDER_ID: &str = "^proxmox://[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}$";

/// A CEL rule.
pub fn rule(rule: &'static str, message: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| push_rule(schema, json!({ "rule": rule, "message": message }))
}

/// A CEL rule on an object whose failure is reported at one of its fields.
pub fn field_rule(
    path: &'static str,
    rule: &'static str,
    message: &'static str,
) -> impl FnMut(&mut Schema) {
    move |schema| {
        push_rule(
            schema,
            json!({ "rule": rule, "message": message, "fieldPath": path }),
        );
    }
}

fn push_rule(schema: &mut Schema, rule: Value) {
    let rules = schema
        .ensure_object()
        .entry("x-kubernetes-validations")
        .or_insert(json!([]));
    if let Value::Array(rules) = rules {
        rules.push(rule);
    }
}

/// The rule for an MTU, on the hypervisor's side or in the guest.
pub fn mtu(schema: &mut Schema) {
    rule(
        "self == 1 || (self >= 576 && self <= 65520)",
        "must be 1, or from 576 to 65520",
    )(schema);
}

/// The rule for a routing rule's priority.
pub fn rule_priority(schema: &mut Schema) {
    rule(
        "self > 0 && self != 32765 && self != 32766",
        "must not be 0, 32765 or 32766, which are reserved",
    )(schema);
}

/// The rule for a VRF's table.
pub fn vrf_table(schema: &mut Schema) {
    rule(
        "self > 0 && self != 254 && self != 255",
        "must not be 0, 254 or 255, which are the kernel's",
    )(schema);
}

/// A list of distinct scalars, which server-side apply merges.
pub fn set(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), "set".into());
}

/// A list that server-side apply replaces whole.
pub fn atomic_list(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), "atomic".into());
}

/// An object that server-side apply replaces whole.
pub fn atomic_map(schema: &mut Schema) {
    schema.insert("x-kubernetes-map-type".into(), "atomic".into());
}

/// A list of objects that server-side apply merges by `key`.
pub fn keyed_by(key: &'static str) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("x-kubernetes-list-type".into(), "map".into());
        schema.insert("x-kubernetes-list-map-keys".into(), json!([key]));
    }
}

/// The value that the API server fills in.
pub fn default_to(value: impl Into<Value>) -> impl FnMut(&mut Schema) {
    let value = value.into();
    move |schema| {
        schema.insert("default".into(), value.clone());
    }
}
