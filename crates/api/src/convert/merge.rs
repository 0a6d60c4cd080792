//! A three-way merge of JSON.
//!
//! `original` is an object before it was converted, `unedited` is what plain translation
//! there and back makes of it, and `edited` is what did come back. Where the last two agree nobody
//! made an edit, and the original value is kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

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
    let is_same_order = (unedited.iter().map(identity)).eq(edited.iter().map(identity));
    let (mut unedited, mut original) = (Unclaimed::of(unedited), Unclaimed::of(original));

    let mut merged = Vec::new();
    for entry in edited {
        let before = unedited.claim(entry).map(|(_, before)| before);
        let (position, source) = original.claim(entry).unzip();
        merged.extend(values(before, Some(entry), source).map(|entry| (position, entry)));
    }
    for (_, removed) in unedited.rest() {
        original.claim(removed);
    }
    // The remaining entries were not visible in the other version, so nobody meant to remove them.
    let hidden = original.rest().into_iter();
    merged.extend(hidden.map(|(position, entry)| (Some(position), entry.clone())));

    if is_same_order {
        merged.sort_by_key(|(position, _)| *position);
    }
    merged.into_iter().map(|(_, entry)| entry).collect()
}

/// The entries of a list that have no counterpart yet, with their positions, by identity.
struct Unclaimed<'a>(BTreeMap<String, VecDeque<(usize, &'a Value)>>);

impl<'a> Unclaimed<'a> {
    fn of(list: &'a [Value]) -> Self {
        let mut entries = BTreeMap::<_, VecDeque<_>>::new();
        for (position, entry) in list.iter().enumerate() {
            let alike = entries.entry(identity(entry)).or_default();
            alike.push_back((position, entry));
        }
        Self(entries)
    }

    /// Removes and returns the first entry that has the same identity as `entry`.
    fn claim(&mut self, entry: &Value) -> Option<(usize, &'a Value)> {
        self.0.get_mut(&identity(entry))?.pop_front()
    }

    /// The entries that were not claimed, by position.
    fn rest(self) -> BTreeMap<usize, &'a Value> {
        self.0.into_values().flatten().collect()
    }
}

/// A key that is the same for an entry in all three lists.
fn identity(entry: &Value) -> String {
    if !entry.is_object() {
        return entry.to_string();
    }
    let fields = IDENTITY.iter().filter_map(|key| {
        // Translation fills in a missing reason, and that must not make it another condition.
        let is_given = |value: &&Value| *value != "" && *value != super::json::NO_REASON;
        Some((*key, entry.get(key).filter(is_given)?.clone()))
    });
    fields.collect::<Value>().to_string()
}
