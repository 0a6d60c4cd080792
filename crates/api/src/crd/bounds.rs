//! Default upper bounds for the strings, lists and maps that have none of their own.
//!
//! The bounds are far above any working value, so a status that capve writes always fits. An object
//! that was stored with a larger value stays editable: the API server checks only what changes.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

const MAX_ENTRIES: i64 = 65_536;

/// Bounds one node of a schema. `field` names it, or the list or map that it is an entry of.
pub fn add(field: &str, schema: &mut JSONSchemaProps) {
    let (bound, default) = match schema.type_.as_deref() {
        Some("string") if schema.enum_.is_none() => (&mut schema.max_length, max_length(field)),
        Some("array") => (&mut schema.max_items, MAX_ENTRIES),
        Some("object") if schema.additional_properties.is_some() => {
            (&mut schema.max_properties, MAX_ENTRIES)
        }
        _ => return,
    };
    bound.get_or_insert(default);
}

fn max_length(field: &str) -> i64 {
    match field {
        // Kubernetes allows this much for all of an object's annotations.
        "annotations" => 262_144,
        // Kubernetes allows this much for a condition's message.
        "description" | "failureMessage" | "message" => 32_768,
        "sshAuthorizedKeys" => 16_384,
        _ => 4096,
    }
}
