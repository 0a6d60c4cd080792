//! The stored objects, and the rules of writing them.

use std::{collections::BTreeMap, sync::Arc};

use capve_runtime::Clock;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{Change, Key, Kind, Object, Refusal, items, schema, text};

/// The finalizer that keeps an owner until its dependants are gone.
pub(super) const FOREGROUND: &str = "foregroundDeletion";
/// The finalizer that keeps a namespace until it is empty.
pub(super) const NAMESPACE_CONTENT: &str = "kubernetes";

/// The part of an object that a write may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Everything but the status.
    Main,
    /// The status.
    Status,
}

/// All objects, and every change ever made. The resource version is the number of changes.
pub struct Store {
    objects: BTreeMap<Key, Object>,
    history: Vec<Change>,
    clock: Clock,
    changed: Arc<Notify>,
}

impl Store {
    pub(super) fn new(clock: Clock, changed: Arc<Notify>) -> Self {
        Self {
            objects: BTreeMap::new(),
            history: Vec::new(),
            clock,
            changed,
        }
    }

    /// The object at a key.
    pub fn get(&self, key: &Key) -> Option<Object> {
        self.objects.get(key).cloned()
    }

    /// The objects of a kind, in all namespaces.
    pub fn list(&self, kind: Kind) -> Vec<Object> {
        let from = self.objects.range(kind.key("", "")..);
        from.take_while(|(key, _)| key.kind == kind)
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// The objects of a kind as they were at a resource version.
    pub(super) fn list_at(&self, kind: Kind, version: usize) -> Vec<Object> {
        let now = self.list(kind).into_iter();
        let mut objects: BTreeMap<Key, Object> = now.map(|it| (it.key().clone(), it)).collect();
        let later = self.history.iter().skip(version).rev();
        for change in later.filter(|change| change.after.key().kind == kind) {
            match &change.before {
                Some(before) => objects.insert(before.key().clone(), before.clone()),
                None => objects.remove(change.after.key()),
            };
        }
        objects.into_values().collect()
    }

    /// Every object.
    pub fn all(&self) -> Vec<Object> {
        self.objects.values().cloned().collect()
    }

    pub(crate) fn history(&self) -> &[Change] {
        &self.history
    }

    /// Creates an object.
    pub fn create(&mut self, mut value: Value) -> Result<Object, Refusal> {
        let kind = Kind::named(text(&value["kind"]))
            .ok_or_else(|| Refusal::bad_request("the object has no known kind"))?;
        let metadata = &value["metadata"];
        let name = match (text(&metadata["name"]), text(&metadata["generateName"])) {
            ("", "") => return Err(Refusal::bad_request("name or generateName is required")),
            ("", prefix) => format!("{prefix}{}", self.history.len()),
            (name, _) => name.to_owned(),
        };
        let key = kind.key(text(&metadata["namespace"]), &name);
        self.admit_to_namespace(&key)?;
        if self.objects.contains_key(&key) {
            return Err(Refusal::new(
                409,
                "AlreadyExists",
                format!("{key} already exists"),
            ));
        }
        copy_field(&mut value, &Value::Null, "status");
        let metadata = &mut value["metadata"];
        metadata["name"] = name.into();
        metadata["uid"] = format!("00000000-0000-4000-8000-{:012x}", self.history.len()).into();
        metadata["creationTimestamp"] = self.now();
        metadata["generation"] = 1.into();
        if kind == Kind::Namespace {
            metadata["finalizers"] = json!([NAMESPACE_CONTENT]);
        }
        schema::normalise(kind, &mut value);
        schema::validate(kind, Part::Main, &value, &Value::Null)
            .map_err(|cause| Refusal::invalid(&key, &cause))?;
        Ok(self.commit(key, value))
    }

    fn admit_to_namespace(&self, key: &Key) -> Result<(), Refusal> {
        let namespace = Kind::Namespace.key("", &key.namespace);
        match self.objects.get(&namespace) {
            None if key.kind.is_namespaced() => Err(Refusal::not_found(&namespace)),
            Some(namespace) if namespace.is_deleting() => Err(Refusal::new(
                403,
                "Forbidden",
                format!(
                    "unable to create new content in namespace {} because it is being terminated",
                    key.namespace
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Applies a JSON merge patch.
    pub fn patch(&mut self, key: &Key, part: Part, patch: &Value) -> Result<Object, Refusal> {
        let old = self.get(key).ok_or_else(|| Refusal::not_found(key))?;
        let version = &patch["metadata"]["resourceVersion"];
        if !version.is_null() && *version != old["metadata"]["resourceVersion"] {
            return Err(Refusal::conflict());
        }
        let mut new = (*old).clone();
        match part {
            // The status subresource discards the rest of the patch, a UID included.
            Part::Status => {
                if let Some(status) = patch.get("status") {
                    json_patch::merge(&mut new, &json!({ "status": status }));
                }
            }
            Part::Main => {
                json_patch::merge(&mut new, patch);
                copy_field(&mut new, &old, "status");
                for field in [
                    "creationTimestamp",
                    "deletionTimestamp",
                    "generation",
                    "resourceVersion",
                ] {
                    copy_field(&mut new["metadata"], &old["metadata"], field);
                }
                check_metadata_update(&old, &new).map_err(|cause| Refusal::invalid(key, cause))?;
            }
        }
        schema::normalise(key.kind, &mut new);
        schema::validate(key.kind, part, &new, &old)
            .map_err(|cause| Refusal::invalid(key, &cause))?;
        if new == *old {
            return Ok(old);
        }
        if new["spec"] != old["spec"] {
            next_generation(&mut new);
        }
        Ok(self.commit(key.clone(), new))
    }

    /// Deletes an object, or marks it if it has finalizers. `options` are `DeleteOptions`.
    pub fn delete(&mut self, key: &Key, options: &Value) -> Result<Object, Refusal> {
        let old = self.get(key).ok_or_else(|| Refusal::not_found(key))?;
        for field in ["uid", "resourceVersion"] {
            let expected = &options["preconditions"][field];
            if !expected.is_null() && *expected != old["metadata"][field] {
                return Err(Refusal::conflict());
            }
        }
        if old.is_deleting() {
            return Ok(old);
        }
        let mut new = (*old).clone();
        if options["propagationPolicy"] == "Foreground" {
            new["metadata"]["finalizers"] = old.finalizers().chain([FOREGROUND]).collect();
        }
        new["metadata"]["deletionTimestamp"] = self.now();
        next_generation(&mut new);
        Ok(self.commit(key.clone(), new))
    }

    /// Changes an object, if it exists, bypassing admission as a write to etcd would.
    pub fn edit(&mut self, key: &Key, change: impl FnOnce(&mut Value)) {
        let Some(old) = self.get(key) else { return };
        let mut new = (*old).clone();
        change(&mut new);
        schema::tidy_metadata(&mut new);
        if new["spec"] != old["spec"] {
            next_generation(&mut new);
        }
        if new != *old {
            self.commit(key.clone(), new);
        }
    }

    /// Merges fields into an object, bypassing admission.
    pub fn merge(&mut self, key: &Key, fields: &Value) {
        self.edit(key, |object| json_patch::merge(object, fields));
    }

    /// Deletes an object if it exists, leaving its dependants to the garbage collector.
    pub fn discard(&mut self, key: &Key) {
        self.delete(key, &Value::Null).ok();
    }

    /// Creates an object unless it exists or its namespace accepts no new objects.
    pub(crate) fn ensure(&mut self, key: &Key, fields: Value) -> Option<Object> {
        self.get(key)
            .or_else(|| self.create(key.manifest(fields)).ok())
    }

    pub(crate) fn hold(&mut self, object: &Object, finalizer: &str) {
        if !object.is_deleting() && object.finalizers().all(|held| held != finalizer) {
            self.edit(object.key(), |object| {
                push(&mut object["metadata"]["finalizers"], finalizer.into());
            });
        }
    }

    pub(crate) fn release(&mut self, key: &Key, finalizer: &str) {
        self.edit(key, |object| {
            if let Some(finalizers) = object["metadata"]["finalizers"].as_array_mut() {
                finalizers.retain(|held| held != finalizer);
            }
        });
    }

    pub(crate) fn adopt(&mut self, owner: &Object, dependant: &Object) {
        if dependant
            .owners()
            .iter()
            .all(|reference| reference["uid"] != owner.uid())
        {
            self.edit(dependant.key(), |object| {
                push(
                    &mut object["metadata"]["ownerReferences"],
                    owner.as_controller(),
                );
            });
        }
    }

    fn now(&self) -> Value {
        self.clock
            .now()
            .strftime("%Y-%m-%dT%H:%M:%SZ")
            .to_string()
            .into()
    }

    fn commit(&mut self, key: Key, mut value: Value) -> Object {
        value["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        let after = Object::new(key.clone(), value);
        let remains = !after.is_deleting() || after.finalizers().next().is_some();
        let before = if remains {
            self.objects.insert(key, after.clone())
        } else {
            self.objects.remove(&key)
        };
        self.history.push(Change {
            before,
            after: after.clone(),
            remains,
        });
        self.changed.notify_waiters();
        after
    }
}

fn check_metadata_update(old: &Object, new: &Value) -> Result<(), &'static str> {
    if new["metadata"]["uid"] != old.uid() {
        return Err("metadata.uid: field is immutable");
    }
    let is_new = |finalizer: &Value| old.finalizers().all(|held| finalizer != held);
    if old.is_deleting() && items(&new["metadata"]["finalizers"]).iter().any(is_new) {
        return Err(
            "metadata.finalizers: no new finalizers can be added if the object is being deleted",
        );
    }
    Ok(())
}

fn next_generation(object: &mut Value) {
    let generation = &mut object["metadata"]["generation"];
    *generation = (generation.as_u64().unwrap_or_default() + 1).into();
}

fn push(list: &mut Value, item: Value) {
    *list = items(list).iter().cloned().chain([item]).collect();
}

/// Copies a field from `from` to `to`, or removes it from `to` if `from` lacks it.
pub(super) fn copy_field(to: &mut Value, from: &Value, field: &str) {
    if let Some(to) = to.as_object_mut() {
        match from.get(field) {
            Some(value) => to.insert(field.to_owned(), value.clone()),
            None => to.remove(field),
        };
    }
}
