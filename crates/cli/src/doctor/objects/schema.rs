//! Validates capve's kinds against their CRD schemas and the checks of the manager's webhook.
//!
//! An invalid field is corrected or removed, so that the rest can still be checked.

use std::collections::BTreeMap;

use capve_api::{GROUP, Kind, validate};
use capve_plan::Reason;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::walk::{Walk, nearest};
use crate::doctor::{
    category::Category,
    findings::{Finding, Findings},
    object::{Object, child, items},
};

const STORED_VERSION: &str = "v1alpha2";

/// The schema of each of capve's kinds, by kind and then by API version.
pub struct Schemas(BTreeMap<String, BTreeMap<String, Value>>);

impl Schemas {
    pub fn new() -> Self {
        let crds = capve_api::crds().into_iter();
        let of_kind = crds.chain(capve_api::platform_crds()).map(|crd| {
            let versions = crd.spec.versions.into_iter().map(|version| {
                let schema = version.schema.and_then(|it| it.open_api_v3_schema);
                (format!("{GROUP}/{}", version.name), json!(schema))
            });
            (crd.spec.names.kind, versions.collect())
        });
        Self(of_kind.collect())
    }

    /// Validates and converts an object of one of capve's kinds. Other objects are left alone.
    pub fn admit(&self, object: &mut Object, findings: &mut Findings) {
        let Some(schema) = self.schema_of(object, findings) else {
            return;
        };
        let mut walk = Walk::default();
        let mut value = object.value.take();
        if let Some(fields) = value.as_object_mut() {
            // The API server checks these two fields itself.
            let kept = ["metadata", "status"].map(|key| fields.remove_entry(key));
            walk.fields(fields, &with_type_fields(schema), "");
            fields.extend(kept.into_iter().flatten());
        }
        object.value = value;
        for (field, written_as) in walk.renamed {
            object.rename(&field, &written_as);
        }
        for (field, finding) in walk.findings {
            findings.add(finding.about(object, &field));
        }
        object.unknown.extend(walk.unknown);

        if let Some(kind) = Kind::from_name(object.kind()) {
            convert(object, kind);
            for problem in problems(kind, &object.value) {
                let path = problem.path.replacen("spec.template.spec", "spec", 1);
                let message = format!("{path}: {}", problem.message);
                let finding = Finding::problem(Reason::InvalidSpec, message);
                findings.add(finding.about(object, &problem.path));
            }
        }
    }

    /// Finds an object's schema, and corrects a misspelt kind or API version.
    fn schema_of(&self, object: &mut Object, findings: &mut Findings) -> Option<&Value> {
        let is_candidate = object.kind().to_lowercase().starts_with("pro")
            && (object.group() == GROUP || self.0.contains_key(object.kind()));
        let kind = nearest(object.kind(), self.0.keys()).filter(|_| is_candidate)?;
        let versions = self.0.get(kind)?;
        let mut corrections = Vec::new();
        if object.kind() != kind {
            corrections.push(("kind", kind.clone(), format!("write {kind}")));
        }
        if !versions.contains_key(object.text("/apiVersion")) {
            let stored = format!("{GROUP}/{STORED_VERSION}");
            let fix = format!("write {}", versions.keys().join(" or "));
            corrections.push(("apiVersion", stored, fix));
        }
        for (field, right, fix) in corrections {
            let message = format!("{field}: {} is not known", object.value[field]);
            let finding = Finding::problem(Category::UnknownKind, message).fixed_by(fix);
            findings.add(finding.about(object, field));
            object.value[field] = right.into();
        }
        versions.get(object.text("/apiVersion"))
    }
}

fn with_type_fields(schema: &Value) -> Value {
    let mut schema = schema.clone();
    for field in ["apiVersion", "kind"] {
        schema["properties"][field] = json!({ "type": "string" });
    }
    schema
}

fn convert(object: &mut Object, kind: Kind) {
    let stored = format!("{GROUP}/{STORED_VERSION}");
    if object.text("/apiVersion") == stored {
        return;
    }
    let Ok(converted) = capve_api::convert(object.value.clone(), &stored) else {
        return;
    };
    let (old, spec) = (object.clone(), kind.spec_pointer());
    object.value = converted;
    // v1alpha1 has its first network device apart from the others.
    let network = format!("{}.network", spec[1..].replace('/', "."));
    let further = 0..items(old.at(&format!("{spec}/network/additionalDevices"))).count();
    let further = further.map(|index| format!("additionalDevices[{index}]"));
    for (index, name) in ["default".into()].into_iter().chain(further).enumerate() {
        let field = format!("{network}.networkDevices[{index}]");
        object.graft(&field, &old, &child(&network, &name));
    }
}

fn problems(kind: Kind, object: &Value) -> Vec<validate::FieldError> {
    fn check<Spec: DeserializeOwned>(
        spec: Option<&Value>,
        check: fn(&Spec) -> Vec<validate::FieldError>,
    ) -> Vec<validate::FieldError> {
        let spec = spec.and_then(|spec| Spec::deserialize(spec).ok());
        spec.as_ref().map(check).unwrap_or_default()
    }
    let spec = object.pointer(kind.spec_pointer());
    match kind {
        Kind::Cluster => check(spec, validate::cluster_spec),
        Kind::ClusterTemplate => check(spec, validate::cluster_template_spec),
        Kind::Machine => check(spec, validate::machine_spec),
        Kind::MachineTemplate => check(spec, validate::machine_template_spec),
    }
}
