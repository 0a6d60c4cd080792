//! Gives a new machine its finalizer as it is created.
//!
//! One that is added later can come too late though its write succeeds: a deletion that is under
//! way has decided by the finalizers that it saw, and removes the object while its VM is being made.

use capve_api::{Kind, keys};
use capve_plan::annotation;
use kube::{ResourceExt, core::DynamicObject};
use serde_json::{Value, json};

use super::{Request, validation};
use crate::controllers::Settings;

/// The JSON patch operation that adds the finalizer, if this is the creation of a machine that needs it.
pub(super) fn operation(settings: &Settings, request: &Request) -> Option<Value> {
    let machine = request.object.as_ref()?;
    let is_watched = settings.namespace.is_none() || settings.namespace == request.namespace;
    // Nobody would take it off a machine that this manager does not reconcile.
    let is_ours = is_watched && settings.selects(&machine.metadata);
    // Validation would take it for a sign of a move, and let the mistakes pass.
    let is_valid = || validation::mistakes(Kind::Machine, machine).is_empty();
    if request.old_object.is_some() || !is_ours || !needs_hold(machine) || !is_valid() {
        return None;
    }
    let held = machine.finalizers().iter().map(String::as_str);
    let finalizers: Vec<_> = held.chain([keys::finalizer::MACHINE]).collect();
    Some(json!({ "op": "add", "path": "/metadata/finalizers", "value": finalizers }))
}

/// Nothing is made for a machine that is paused or names its VM, so these are left to the controller.
fn needs_hold(machine: &DynamicObject) -> bool {
    !annotation::is_held(&machine.metadata, keys::finalizer::MACHINE)
        && annotation::get(&machine.metadata, keys::annotation::PAUSED).is_none()
        && machine.data["spec"]["virtualMachineID"].is_null()
}
