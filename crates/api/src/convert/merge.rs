//! A three-way merge of JSON.
//!
//! `original` is an object before it went to the other version, `unedited` is what plain translation
//! there and back makes of it, and `edited` is what did come back. Where the last two agree nobody
//! made an edit, and the original holds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json::Object;

/// The fields that tell the entries of a list apart, in any of our lists.
const IDENTITY: [&str; 9] = [
    "name", "net", "machine", "to", "from", "via", "type", "status", "reason",
];

pub fn objects(unedited: &Object, edited: &Object, original: &Object) -> Object {
    let keys: BTreeSet<_> = edited.keys().chain(original.keys()).collect();
    keys.into_iter()
        .filter_map(|key| {
            Some((
                key.clone(),
                values(unedited.get(key), edited.get(key), original.get(key))?,
            ))
        })
        .collect()
}

fn values(
    unedited: Option<&Value>,
    edited: Option<&Value>,
    original: Option<&Value>,
) -> Option<Value> {
    use Value::{Array, Object};
    match (unedited, edited, original) {
        _ if unedited == edited => original.cloned(),
        (Some(Object(unedited)), Some(Object(edited)), Some(Object(original))) => {
            Some(objects(unedited, edited, original).into())
        }
        (Some(Array(unedited)), Some(Array(edited)), Some(Array(original))) => {
            Some(lists(unedited, edited, original).into())
        }
        _ => edited.cloned(),
    }
}

fn lists(unedited: &[Value], edited: &[Value], original: &[Value]) -> Vec<Value> {
    let is_same_order = unedited.len() == edited.len()
        && unedited
            .iter()
            .zip(edited)
            .all(|(a, b)| is_same_entry(a, b));
    let mut unedited: Vec<_> = unedited.iter().map(Some).collect();
    let mut original: Vec<_> = original.iter().map(Some).collect();

    let mut merged = Vec::new();
    for entry in edited {
        let before = claim(&mut unedited, entry).map(|(_, before)| before);
        let (position, source) = claim(&mut original, entry).unzip();
        merged.extend(values(before, Some(entry), source).map(|entry| (position, entry)));
    }
    for removed in unedited.into_iter().flatten() {
        claim(&mut original, removed);
    }
    // What is left never showed in the other version, so nobody can have meant to remove it.
    merged.extend(
        original
            .into_iter()
            .enumerate()
            .filter_map(|(position, entry)| Some((Some(position), entry?.clone()))),
    );

    if is_same_order {
        merged.sort_by_key(|(position, _)| *position);
    }
    merged.into_iter().map(|(_, entry)| entry).collect()
}

/// Takes the first counterpart of `entry` out of `candidates`.
fn claim<'a>(candidates: &mut [Option<&'a Value>], entry: &Value) -> Option<(usize, &'a Value)> {
    candidates
        .iter_mut()
        .enumerate()
        .find_map(|(position, candidate)| {
            Some((
                position,
                candidate.take_if(|candidate| is_same_entry(candidate, entry))?,
            ))
        })
}

fn is_same_entry(a: &Value, b: &Value) -> bool {
    // Translation fills in a missing reason, and that must not make it another condition.
    fn field<'a>(entry: &'a Value, key: &str) -> Option<&'a Value> {
        entry
            .get(key)
            .filter(|value| *value != "" && *value != super::json::NO_REASON)
    }
    if a.is_object() && b.is_object() {
        IDENTITY.iter().all(|key| field(a, key) == field(b, key))
    } else {
        a == b
    }
}
