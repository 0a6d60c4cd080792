//! Edits of JSON that do nothing where the expected field is missing or of another type.

use serde_json::{Map, Value};

pub type Object = Map<String, Value>;

/// The reason that a v1alpha2 condition gets if its v1alpha1 original has none.
pub const NO_REASON: &str = "APIConversionReason";

pub fn object_at<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut Object> {
    value.pointer_mut(pointer)?.as_object_mut()
}

pub fn object<'a>(parent: &'a mut Object, key: &str) -> Option<&'a mut Object> {
    parent.get_mut(key)?.as_object_mut()
}

/// The object at `key`, made if missing.
pub fn object_entry<'a>(parent: &'a mut Object, key: &str) -> Option<&'a mut Object> {
    parent
        .entry(key)
        .or_insert_with(|| Map::new().into())
        .as_object_mut()
}

/// The objects in the list at `key`.
pub fn objects<'a>(
    parent: &'a mut Object,
    key: &str,
) -> impl Iterator<Item = &'a mut Object> + use<'a> {
    parent
        .get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
}

pub fn take_list(parent: &mut Object, key: &str) -> Vec<Value> {
    match parent.remove(key) {
        Some(Value::Array(items)) => items,
        _ => Vec::new(),
    }
}

/// Sets the list at `key`, unless it is empty.
pub fn put_list(parent: &mut Object, key: &str, items: Vec<Value>) {
    if !items.is_empty() {
        parent.insert(key.to_owned(), items.into());
    }
}

pub fn rename(parent: &mut Object, from: &str, to: &str) {
    if let Some(value) = parent.remove(from) {
        parent.insert(to.to_owned(), value);
    }
}

/// Removes those of `keys` that hold 0 or the empty string.
pub fn drop_zeros(parent: &mut Object, keys: &[&str]) {
    parent.retain(|key, value| !(keys.contains(&key.as_str()) && (*value == 0 || *value == "")));
}

/// Removes repeats from the list at `key`, keeping the order.
pub fn deduplicate(parent: &mut Object, key: &str) {
    if let Some(Value::Array(items)) = parent.get_mut(key) {
        let mut seen = std::collections::BTreeSet::new();
        items.retain(|item| seen.insert(item.to_string()));
    }
}
