//! The CEL rules on a whole spec, which differ between an object and its template.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, ValidationRule,
};

use crate::Kind;

pub fn add(kind: Kind, is_stored_version: bool, root: &mut JSONSchemaProps) {
    let Some(spec) = descend(root, kind.spec_pointer()) else {
        return;
    };
    let mut rules = match kind {
        Kind::Cluster | Kind::ClusterTemplate => vec![ratcheted(
            "dnsServers",
            "has(self.dnsServers) || (!has(self.ipv4Config) && !has(self.ipv6Config))",
            "is required with a pool",
        )],
        // The ClusterClasses written for v1alpha1 leave the source to a patch.
        Kind::MachineTemplate => machine_rules(is_stored_version, is_stored_version),
        Kind::Machine => machine_rules(true, is_stored_version),
    };

    // A template gets no such rules: CEL cannot tell a ClusterClass's dry run from a real edit.
    if kind == Kind::Machine {
        rules.push(at(
            "providerID",
            "!has(oldSelf.providerID) || oldSelf.providerID == '' || \
             (has(self.providerID) && self.providerID == oldSelf.providerID)",
            "cannot be changed once set: it is the VM's identity",
        ));
        if let Some(volume) = descend(spec, "/disks/bootVolume") {
            only_grows(volume);
        }
        let volumes = descend(spec, "/disks/dataVolumes").and_then(|list| list.items.as_mut());
        if let Some(JSONSchemaPropsOrArray::Schema(volume)) = volumes {
            only_grows(volume);
        }
    }
    if kind == Kind::Cluster && is_stored_version {
        let is_unchanged = "has(self.identity) == has(oldSelf.identity)";
        rules.push(at(
            "identity",
            is_unchanged,
            "cannot be added or removed: a VM joins its pool when it is made",
        ));
    }
    spec.x_kubernetes_validations = Some(rules);
}

/// Adds the rules that let a disk's size grow and forbid any other change to the disk.
fn only_grows(volume: &mut JSONSchemaProps) {
    let fields = volume.properties.iter().flat_map(|fields| fields.keys());
    let rules = fields.map(|field| {
        if field == "sizeGb" {
            return at(field, "self.sizeGb >= oldSelf.sizeGb", "cannot shrink");
        }
        // `self.?field` would be shorter, but the API server assumes that an optional string is
        // unbounded, and then rejects the rule as too costly.
        let (new, old) = (format!("self.{field}"), format!("oldSelf.{field}"));
        let is_same = format!("has({new}) ? has({old}) && {new} == {old} : !has({old})");
        at(field, &is_same, "cannot be changed")
    });
    volume.x_kubernetes_validations = Some(rules.collect());
}

fn machine_rules(needs_source: bool, knows_image: bool) -> Vec<ValidationRule> {
    let mut rules = Vec::new();
    for field in ["sourceNode", "templateID"] {
        if needs_source {
            let or_image = if knows_image {
                " || has(self.image)"
            } else {
                ""
            };
            let either = format!("has(self.{field}) || has(self.templateSelector){or_image}");
            rules.push(ratcheted(
                field,
                &either,
                "is required without templateSelector or image",
            ));
        }
        let not_both = format!("!has(self.{field}) || !has(self.templateSelector)");
        rules.push(ratcheted(
            field,
            &not_both,
            "must not be set together with templateSelector",
        ));
    }
    for field in ["format", "storage"] {
        let is_full = format!("self.full || !has(self.{field})");
        rules.push(ratcheted(
            field,
            &is_full,
            "needs a full clone, but full is false",
        ));
    }
    rules
}

/// A rule that exempts an object which already violated it. The API server's own ratcheting does
/// that only while nothing at all changes in the spec.
fn ratcheted(field: &str, condition: &str, message: &str) -> ValidationRule {
    let old_condition = condition.replace("self.", "oldSelf.value().");
    let expression = format!("{condition} || (oldSelf.hasValue() && !({old_condition}))");
    ValidationRule {
        optional_old_self: Some(true),
        ..at(field, &expression, message)
    }
}

fn at(field: &str, expression: &str, message: &str) -> ValidationRule {
    ValidationRule {
        field_path: Some(format!(".{field}")),
        rule: expression.to_owned(),
        message: Some(message.to_owned()),
        ..ValidationRule::default()
    }
}

fn descend<'a>(schema: &'a mut JSONSchemaProps, pointer: &str) -> Option<&'a mut JSONSchemaProps> {
    pointer
        .split('/')
        .skip(1)
        .try_fold(schema, |schema, field| {
            schema.properties.as_mut()?.get_mut(field)
        })
}
