//! The checks that a schema cannot make.
//!
//! An update is refused only for errors that it adds, so a stored object can always be changed in
//! its other fields, and lose its finalizers.

use std::collections::HashSet;

use capve_api::{
    GROUP, Kind,
    keys::{annotation, finalizer},
    v1alpha2::ProxmoxMachineTemplateSpec,
    validate::{self, FieldError},
};
use kube::{
    ResourceExt,
    core::{
        DynamicObject, Status,
        admission::AdmissionResponse,
        response::{StatusCause, StatusDetails},
    },
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::request::Request;

/// Nobody would read more errors, and the API server truncates long replies.
const MAX_REPORTED: usize = 20;

pub fn review(kind: Kind, request: &Request) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    let Some(new) = &request.object else {
        return response;
    };
    let mut errors = match &request.old_object {
        Some(old) => update_errors(kind, old, new, request.dry_run),
        None => problems(kind, new),
    };
    errors.truncate(MAX_REPORTED);
    if errors.is_empty() {
        return response;
    }

    if request.old_object.is_none() && is_recreated(new) {
        response.warnings = Some(errors.iter().map(ToString::to_string).collect());
    } else {
        response.allowed = false;
        response.result = invalid(kind, new.name_any(), errors);
    }
    response
}

/// A move or a restore creates objects anew, with their finalizers. A refusal would strand a VM.
fn is_recreated(object: &DynamicObject) -> bool {
    let mut names = object.finalizers().iter();
    names.any(|name| name == finalizer::MACHINE || name == finalizer::CLUSTER)
}

fn update_errors(
    kind: Kind,
    old: &DynamicObject,
    new: &DynamicObject,
    is_dry_run: bool,
) -> Vec<FieldError> {
    let (old_spec, new_spec) = (&old.data["spec"], &new.data["spec"]);
    if old_spec == new_spec {
        return Vec::new();
    }
    let is_topology_dry_run =
        is_dry_run && new.annotations().contains_key(annotation::TOPOLOGY_DRY_RUN);
    if kind == Kind::MachineTemplate
        && !is_topology_dry_run
        && !is_same_template(old_spec, new_spec)
    {
        let advice = "cannot be changed: create a template with another name, and refer to that";
        return vec![FieldError::new("spec", advice)];
    }
    let known: HashSet<_> = problems(kind, old).into_iter().collect();
    let mut errors = problems(kind, new);
    errors.retain(|error| !known.contains(error));
    errors
}

/// An empty list is the same as none, whichever a client happens to send.
fn is_same_template(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|spec| {
        let mut template = ProxmoxMachineTemplateSpec::deserialize(spec).ok()?.template;
        template.metadata.get_or_insert_default();
        Some(template)
    });
    old.is_some() && old == new
}

pub(super) fn problems(kind: Kind, object: &DynamicObject) -> Vec<FieldError> {
    fn check<Spec: DeserializeOwned>(
        kind: Kind,
        object: &Value,
        check: fn(&Spec) -> Vec<FieldError>,
    ) -> Vec<FieldError> {
        let pointer = kind.spec_pointer();
        let path = pointer.trim_start_matches('/').replace('/', ".");
        match object.pointer(pointer).map(Spec::deserialize) {
            Some(Ok(spec)) => check(&spec),
            Some(Err(error)) => vec![FieldError::new(path, error)],
            None => vec![FieldError::new(path, "is required")],
        }
    }
    match kind {
        Kind::Cluster => check(kind, &object.data, validate::cluster_spec),
        Kind::ClusterTemplate => check(kind, &object.data, validate::cluster_template_spec),
        Kind::Machine => check(kind, &object.data, validate::machine_spec),
        Kind::MachineTemplate => check(kind, &object.data, validate::machine_template_spec),
    }
}

/// The status that the API server gives for its own validation, which kubectl lists field by field.
fn invalid(kind: Kind, name: String, errors: Vec<FieldError>) -> Status {
    let kind = kind.resource().kind;
    let summary: Vec<_> = errors.iter().map(ToString::to_string).collect();
    let message = format!("{kind} {name:?} is invalid: {}", summary.join("; "));
    let cause = |error: FieldError| StatusCause {
        reason: "FieldValueInvalid".to_owned(),
        message: error.message,
        field: error.path,
    };
    Status::failure(&message, "Invalid")
        .with_code(422)
        .with_details(StatusDetails {
            name,
            group: GROUP.to_owned(),
            kind,
            uid: String::new(),
            causes: errors.into_iter().map(cause).collect(),
            retry_after_seconds: 0,
        })
}
