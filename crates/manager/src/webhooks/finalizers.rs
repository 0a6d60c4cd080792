//! Gives a new machine or cluster its finalizer as it is created.
//!
//! A finalizer that is added later can come too late though its write succeeds: a deletion under
//! way goes by the finalizers that it saw, and removes the object while its VM is being made.

use capve_api::{Kind, keys};
use capve_plan::annotation;
use kube::{ResourceExt, core::DynamicObject};
use serde_json::{Value, json};

use super::{request::Request, validation};
use crate::controllers::Settings;

/// The JSON patch operation that adds the finalizer, if the request is a creation that needs it.
pub(super) fn operation(settings: &Settings, kind: Kind, request: &Request) -> Option<Value> {
    let object = request.object.as_ref()?;
    let finalizer = needed(kind, object)?;
    let is_watched = settings.namespace.is_none() || settings.namespace == request.namespace;
    // Nobody would remove the finalizer from an object that this manager does not reconcile.
    let is_ours = is_watched && settings.selects(&object.metadata);
    // Validation would take the finalizer for a sign of a move, and let an invalid object in.
    let is_valid = || validation::problems(kind, object).is_empty();
    if request.old_object.is_some() || !is_ours || !is_valid() {
        return None;
    }
    let held = object.finalizers().iter().map(String::as_str);
    let finalizers: Vec<_> = held.chain([finalizer]).collect();
    Some(json!({ "op": "add", "path": "/metadata/finalizers", "value": finalizers }))
}

/// Nothing is made for an object that is paused or managed elsewhere, or for a machine that names
/// its VM. The controller adds their finalizers.
fn needed(kind: Kind, object: &DynamicObject) -> Option<&'static str> {
    let has = |key| annotation::get(&object.metadata, key).is_some();
    let finalizer = match kind {
        Kind::Machine if object.data["spec"]["virtualMachineID"].is_null() => {
            keys::finalizer::MACHINE
        }
        Kind::Cluster if !has(keys::annotation::MANAGED_BY) => keys::finalizer::CLUSTER,
        _ => return None,
    };
    (!has(keys::annotation::PAUSED) && !annotation::has_finalizer(&object.metadata, finalizer))
        .then_some(finalizer)
}
