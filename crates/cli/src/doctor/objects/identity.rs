//! Checks the kind and name of Cluster API's objects, without which no reference would find them.

use capve_api::capi::GROUP;

use super::walk::nearest;
use crate::doctor::{
    category::Category,
    findings::{Finding, Findings},
    object::Object,
};

const CORE_KINDS: [&str; 8] = [
    "Cluster",
    "ClusterClass",
    "Machine",
    "MachineDeployment",
    "MachineDrainRule",
    "MachineHealthCheck",
    "MachinePool",
    "MachineSet",
];

/// Checks an object's kind and name, and corrects a misspelt kind so that checks can go on.
pub fn check(object: &mut Object, findings: &mut Findings) {
    if object.group() == GROUP && !CORE_KINDS.contains(&object.kind()) {
        let kinds = CORE_KINDS.map(String::from);
        let meant = nearest(object.kind(), kinds.iter());
        let message = format!("kind: {} is not known in {GROUP}", object.value["kind"]);
        let fix = format!("write {}", meant.unwrap_or(&kinds.join(" or ")));
        let finding = Finding::problem(Category::UnknownKind, message).fixed_by(fix);
        findings.add(finding.about(object, "kind"));
        if let Some(meant) = meant {
            object.value["kind"] = meant.as_str().into();
        }
    }
    let is_valid = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_named = match object.name() {
        "" => !object.text("/metadata/generateName").is_empty(),
        name => name.chars().all(is_valid) && name.trim_matches(['-', '.']) == name,
    };
    if object.is_of_cluster_api() && !is_named {
        let message = format!("metadata.name: {:?} is no name", object.name());
        let finding = Finding::problem(Category::InvalidValue, message)
            .fixed_by("use small letters, digits, and - or . between them");
        findings.add(finding.about(object, "metadata.name"));
    }
}
