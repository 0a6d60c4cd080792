//! Collects changes to an object into one merge patch.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Object;

/// A patch that is guarded by the object's version, and leaves out what would change nothing.
#[must_use]
pub struct Edit<'a> {
    current: &'a ObjectMeta,
    finalizers: Vec<String>,
    owners: Vec<OwnerReference>,
    annotations: Map<String, Value>,
    labels: Map<String, Value>,
    spec: Map<String, Value>,
}

impl<'a> Edit<'a> {
    /// An empty edit of this object.
    pub fn of(current: &'a ObjectMeta) -> Self {
        Self {
            current,
            finalizers: current.finalizers.clone().unwrap_or_default(),
            owners: current.owner_references.clone().unwrap_or_default(),
            annotations: Map::new(),
            labels: Map::new(),
            spec: Map::new(),
        }
    }

    /// Adds a finalizer, unless the object is being deleted: Kubernetes would refuse it then.
    pub fn add_finalizer(mut self, finalizer: &str) -> Self {
        let held = self.finalizers.iter().any(|name| name == finalizer);
        if !held && self.current.deletion_timestamp.is_none() {
            self.finalizers.push(finalizer.into());
        }
        self
    }

    /// Removes a finalizer.
    pub fn remove_finalizer(mut self, finalizer: &str) -> Self {
        self.finalizers.retain(|name| name != finalizer);
        self
    }

    /// Adds the owner, in place of any reference to an object of its kind and name.
    pub fn owner(mut self, owner: OwnerReference) -> Self {
        if !self.owners.contains(&owner) {
            self = self.disown(&owner);
            self.owners.push(owner);
        }
        self
    }

    /// Removes every reference to an owner of this kind and name.
    pub fn disown(mut self, owner: &OwnerReference) -> Self {
        self.owners
            .retain(|other| other.kind != owner.kind || other.name != owner.name);
        self
    }

    /// Sets an annotation, or removes it with `None`.
    pub fn annotation(mut self, key: &str, value: Option<&str>) -> Self {
        let current = self.current.annotations.as_ref();
        set(&mut self.annotations, current, key, value);
        self
    }

    /// Sets a label, or removes it with `None`.
    pub fn label(mut self, key: &str, value: Option<&str>) -> Self {
        let current = self.current.labels.as_ref();
        set(&mut self.labels, current, key, value);
        self
    }

    /// Makes the spec `new`, naming only the fields that differ so as to own no others.
    pub fn spec<S: Serialize>(mut self, old: &S, new: &S) -> Self {
        let old = json!(old);
        if let Value::Object(mut fields) = replacement(&old, json!(new)) {
            fields.retain(|field, value| old.get(field) != Some(value));
            self.spec = fields;
        }
        self
    }

    /// Whether the edit changes nothing.
    pub fn is_empty(&self) -> bool {
        self.metadata().is_empty() && self.spec.is_empty()
    }

    pub(super) fn into_json(self) -> Value {
        let mut patch = json!({ "metadata": self.metadata() });
        patch["metadata"]["resourceVersion"] = json!(self.current.resource_version);
        if !self.spec.is_empty() {
            patch["spec"] = Value::Object(self.spec);
        }
        patch
    }

    fn metadata(&self) -> Map<String, Value> {
        let mut changed = Map::new();
        if self.finalizers != self.current.finalizers.as_deref().unwrap_or_default() {
            changed.insert("finalizers".into(), json!(self.finalizers));
        }
        if self.owners != self.current.owner_references.as_deref().unwrap_or_default() {
            changed.insert("ownerReferences".into(), json!(self.owners));
        }
        for (field, entries) in [("annotations", &self.annotations), ("labels", &self.labels)] {
            if !entries.is_empty() {
                changed.insert(field.into(), json!(entries));
            }
        }
        changed
    }
}

fn set(
    patch: &mut Map<String, Value>,
    current: Option<&BTreeMap<String, String>>,
    key: &str,
    value: Option<&str>,
) {
    if current.and_then(|map| map.get(key)).map(String::as_str) != value {
        patch.insert(key.into(), json!(value));
    }
}

/// A reference to an owner.
pub fn owner_reference<K: Object>(owner: &K) -> OwnerReference {
    owner.owner_ref(&()).unwrap_or_default()
}

/// A reference to an owner that controls the object.
pub fn controller_reference<K: Object>(owner: &K) -> OwnerReference {
    OwnerReference {
        controller: Some(true),
        block_owner_deletion: Some(true),
        ..owner_reference(owner)
    }
}

/// The merge patch that turns `old` into `new`: all of `new`, and null for what it lacks.
pub(super) fn replacement(old: &Value, new: Value) -> Value {
    let (Value::Object(old), Value::Object(mut new)) = (old, new.clone()) else {
        return new;
    };
    for (field, before) in old {
        let after = new.remove(field).unwrap_or_default();
        new.insert(field.clone(), replacement(before, after));
    }
    Value::Object(new)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metadata() -> ObjectMeta {
        serde_json::from_value(json!({
            "resourceVersion": "7",
            "finalizers": ["theirs", "ours"],
            "annotations": {"kept": "1", "dropped": "2"},
        }))
        .unwrap()
    }

    #[test]
    fn what_is_so_already_makes_no_patch() {
        let metadata = metadata();
        let edit = Edit::of(&metadata)
            .add_finalizer("ours")
            .annotation("kept", Some("1"))
            .annotation("absent", None)
            .spec(&json!({"a": {"b": 1}}), &json!({"a": {"b": 1}}));
        assert!(edit.is_empty());
    }

    #[test]
    fn a_patch_is_guarded_and_names_only_what_changes() {
        let metadata = metadata();
        let edit = Edit::of(&metadata)
            .remove_finalizer("ours")
            .annotation("dropped", None)
            .spec(&json!({"a": 1, "b": 1}), &json!({"a": 1, "c": 2}));
        let expected = json!({
            "metadata": {
                "resourceVersion": "7",
                "finalizers": ["theirs"],
                "annotations": {"dropped": null},
            },
            "spec": {"b": null, "c": 2},
        });
        assert_eq!(edit.into_json(), expected);
    }

    #[test]
    fn a_replacement_removes_fields_at_any_depth() {
        let mut old = json!({"a": 1, "b": {"c": [1, 2], "d": 2}, "e": {"f": 1}});
        let new = json!({"b": {"c": [3]}, "g": true});
        let patch = replacement(&old, new.clone());
        json_patch::merge(&mut old, &patch);
        assert_eq!(old, new);
    }
}
