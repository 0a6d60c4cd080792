//! Conversion between v1alpha1 and v1alpha2 that loses nothing in either direction.
//!
//! Each version can express things that the other cannot. So when a plain translation would not
//! lead back to the original, the original is stored in an annotation. On the way back it is merged
//! with whatever was edited meanwhile, and the edits win.
//!
//! Conversion works on JSON and not on the Rust types, because the API server also converts objects
//! that are incomplete (during server-side apply) or invalid (stored under older rules), and one
//! failure would fail the whole list that the object is in.

mod down;
mod json;
mod merge;
mod shape;
mod up;

use serde_json::{Map, Value};

use self::{json::Object, shape::Version};
use crate::{GROUP, Kind, keys::annotation};

/// The API server's limit on the keys and values of an object's annotations, together.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const SECTIONS: [&str; 2] = ["spec", "status"];

/// The object or the wanted version is not one of capve's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConversionError {
    /// The kind is unknown.
    #[error("cannot convert the kind {0:?}")]
    Kind(String),
    /// The group or version is unknown.
    #[error("cannot convert from or to {0:?}")]
    ApiVersion(String),
}

impl Version {
    fn parse(api_version: &str) -> Result<Self, ConversionError> {
        match api_version.split_once('/') {
            Some((GROUP, "v1alpha1")) => Ok(Self::V1alpha1),
            Some((GROUP, "v1alpha2")) => Ok(Self::V1alpha2),
            _ => Err(ConversionError::ApiVersion(api_version.to_owned())),
        }
    }

    /// The annotation in which an object of this version carries its original.
    fn annotation(self) -> &'static str {
        match self {
            Self::V1alpha1 => annotation::CONVERSION_DATA,
            Self::V1alpha2 => annotation::V1ALPHA1_DATA,
        }
    }

    /// Translates the other version's spec and status into this one, and drops unknown fields.
    fn translate(self, kind: Kind, body: &Object) -> Object {
        let mut body = Value::Object(body.clone());
        match self {
            Self::V1alpha1 => down::translate(kind, &mut body),
            Self::V1alpha2 => up::translate(kind, &mut body),
        }
        shape::prune(kind, self, &mut body);
        take_body(&mut body)
    }
}

/// Converts one of capve's objects to `api_version`, which includes the group.
pub fn convert(mut object: Value, api_version: &str) -> Result<Value, ConversionError> {
    let kind = object["kind"].as_str().unwrap_or_default();
    let kind = Kind::from_name(kind).ok_or_else(|| ConversionError::Kind(kind.to_owned()))?;
    let from = Version::parse(object["apiVersion"].as_str().unwrap_or_default())?;
    let to = Version::parse(api_version)?;
    if from == to {
        return Ok(object);
    }

    let body = take_body(&mut object);
    let mut converted = to.translate(kind, &body);
    if let Some(mut original) = take_original(&mut object, from) {
        shape::prune(kind, to, &mut original);
        converted = restore(kind, from, to, &body, converted, &take_body(&mut original));
    }

    take_original(&mut object, to);
    let round_trip = from.translate(kind, &converted);
    if round_trip != body {
        attach_original(&mut object, to, body);
    }
    object["apiVersion"] = api_version.into();
    for (section, value) in converted {
        object[section] = value;
    }
    Ok(object)
}

/// Adds the fields that only `original` has to `plain`, the translation of `body`.
fn restore(
    kind: Kind,
    from: Version,
    to: Version,
    body: &Object,
    plain: Object,
    original: &Object,
) -> Object {
    let unedited = to.translate(kind, &from.translate(kind, original));
    let merged = merge::objects(&unedited, &plain, original);
    if to == Version::V1alpha2 {
        return merged;
    }
    // A v1alpha1-only field may contradict an edit, as an old `target` does a new `allowedNodes`.
    let translated = from.translate(kind, &merged);
    if translated == *body || translated == from.translate(kind, &plain) {
        merged
    } else {
        plain
    }
}

fn take_body(object: &mut Value) -> Object {
    let Some(object) = object.as_object_mut() else {
        return Map::new();
    };
    SECTIONS
        .into_iter()
        .filter_map(|section| object.remove_entry(section))
        .collect()
}

/// Removes the annotation and returns the original in it. A damaged annotation counts as absent.
fn take_original(object: &mut Value, version: Version) -> Option<Value> {
    let metadata = object.get_mut("metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("annotations")?.as_object_mut()?;
    let text = annotations.remove(version.annotation())?;
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    serde_json::from_str(text.as_str()?)
        .ok()
        .filter(Value::is_object)
}

fn attach_original(object: &mut Value, version: Version, original: Object) {
    let (key, text) = (version.annotation(), Value::Object(original).to_string());
    let Some(metadata) = object
        .as_object_mut()
        .and_then(|object| json::object_entry(object, "metadata"))
    else {
        return;
    };
    let others = metadata
        .get("annotations")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let used: usize = others
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    // Past the limit the API server would refuse the reply, and with it every list of this kind.
    if used + key.len() + text.len() <= MAX_ANNOTATION_BYTES
        && let Some(annotations) = json::object_entry(metadata, "annotations")
    {
        annotations.insert(key.to_owned(), text.into());
    }
}
