//! One write to the store.

use std::fmt;

use serde_json::{Map, Value};

use super::{Kind, Object, text};

/// One write. An object that was created has no `before`; one that was removed does not `remain`.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub before: Option<Object>,
    pub after: Object,
    pub remains: bool,
}

/// Formats the change as a line of a trace.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (after, key) = (&self.after, self.after.key());
        match &self.before {
            _ if key.kind == Kind::Event => {
                let subject = text(&after["regarding"]["name"]);
                write!(
                    f,
                    "event {subject} {}: {}",
                    text(&after["reason"]),
                    text(&after["note"])
                )
            }
            None => write!(f, "created {key}"),
            Some(_) if !self.remains => write!(f, "removed {key}"),
            Some(before) => write!(f, "changed {key} {}", difference(before, after)),
        }
    }
}

/// The merge patch that turns one value into another.
fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else {
        return after.clone();
    };
    let names = old
        .keys()
        .chain(new.keys())
        .filter(|name| before[name] != after[name]);
    let fields = names.map(|name| (name.clone(), difference(&before[name], &after[name])));
    fields.collect::<Map<_, _>>().into()
}
