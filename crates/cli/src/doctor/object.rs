//! One Kubernetes object as JSON, with the line of each field and the fields that are unknown.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use capve_api::keys::label;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A message may quote a value of any size, and grows as findings are merged.
pub const MAX_MESSAGE_BYTES: usize = 8192;

/// A line in a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

/// One object. Its fields are named by paths such as `spec.dnsServers[0]`.
#[derive(Clone, Debug, Default)]
pub struct Object {
    pub value: Value,
    /// The name that findings use for the object.
    pub label: String,
    pub places: BTreeMap<String, Place>,
    /// The fields whose true value is not known, so that nothing may be concluded from them.
    pub unknown: BTreeSet<String>,
}

impl Object {
    pub fn new(value: Value) -> Self {
        let mut object = Self {
            value,
            ..Self::default()
        };
        object.label = shortened(format!("{} {}", object.kind(), object.name()));
        object
    }

    /// The text at a JSON pointer; empty if there is none.
    pub fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// The value at a JSON pointer; null if there is none.
    pub fn at(&self, pointer: &str) -> &Value {
        self.value.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    pub fn group(&self) -> &str {
        (self.text("/apiVersion").split_once('/')).map_or("", |(group, _)| group)
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    /// Whether the object belongs to Cluster API or one of its providers.
    pub fn is_of_cluster_api(&self) -> bool {
        self.group().ends_with(capve_api::capi::GROUP)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| error.to_string())
    }

    /// Parses the value at a JSON pointer, if there is a valid one.
    pub fn parse_at<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.at(pointer)).ok()
    }

    /// Where a field is written, or else the nearest field around it.
    pub fn place(&self, field: &str) -> Option<&Place> {
        outwards(field).find_map(|path| self.places.get(path))
    }

    pub fn mark_unknown(&mut self, field: &str) {
        self.unknown.insert(field.into());
    }

    pub fn is_fully_known(&self) -> bool {
        self.unknown.is_empty()
    }

    /// Whether this field, one around it or one within it has a value that is not known.
    pub fn is_unknown(&self, field: &str) -> bool {
        let is_specific = field.contains('.');
        let has_unknown = |paths| self.unknown.range::<String, _>(paths).next().is_some();
        outwards(field).any(|path| self.unknown.contains(path))
            || (is_specific && within(field).any(has_unknown))
    }

    /// Notes that the value of `field` was written as the field `from` of `source`.
    pub fn graft(&mut self, field: &str, source: &Self, from: &str) {
        for paths in within(field) {
            (self.places.extract_if(paths.clone(), |_, _| true)).for_each(drop);
            self.unknown.extract_if(paths, |_| true).for_each(drop);
        }
        let moved = |path: &String| format!("{field}{}", &path[from.len()..]);
        for paths in within(from) {
            let places = source.places.range(paths.clone());
            (self.places).extend(places.map(|(path, at)| (moved(path), at.clone())));
            self.unknown.extend(source.unknown.range(paths).map(moved));
        }
    }

    /// Notes that the value of `field` was written as this object's own field `from`.
    pub fn rename(&mut self, field: &str, from: &str) {
        let mut source = Self::default();
        for paths in within(from) {
            let places = self.places.range(paths.clone());
            (source.places).extend(places.map(|(path, at)| (path.clone(), at.clone())));
            source.unknown.extend(self.unknown.range(paths).cloned());
        }
        self.graft(field, &source, from);
    }

    /// The name of the Cluster that the object belongs to; empty if there is none.
    pub fn cluster_name(&self) -> &str {
        let name = match self.kind() {
            "ProxmoxMachine" => &self.value["metadata"]["labels"][label::CLUSTER_NAME],
            _ => &self.value["spec"]["clusterName"],
        };
        name.as_str().unwrap_or_default()
    }

    /// The object that would be made from this template.
    pub fn instance(&self, name: &str, namespace: &str) -> Self {
        let mut instance = Self {
            value: json!({
                "apiVersion": self.value["apiVersion"],
                "kind": self.kind().trim_end_matches("Template"),
                "metadata": { "name": name, "namespace": namespace },
                "spec": self.value["spec"]["template"]["spec"],
            }),
            ..self.clone()
        };
        instance.graft("spec", self, "spec.template.spec");
        instance
    }
}

/// `field`, and then each path that it lies within, up to the empty one.
fn outwards(field: &str) -> impl Iterator<Item = &str> {
    let separators = field.rmatch_indices(['.', '[']);
    let outer = separators.map(|(end, _)| &field[..end]);
    [field].into_iter().chain(outer).chain([""])
}

/// The ranges of sorted paths that are `field` or lie within it.
fn within(field: &str) -> impl Iterator<Item = Range<String>> {
    // Each range ends at the ASCII character after the one that it starts with.
    let spans = [("", "\0"), (".", "/"), ("[", "\\")].into_iter();
    spans.map(move |(start, end)| format!("{field}{start}")..format!("{field}{end}"))
}

pub fn child(path: &str, key: &str) -> String {
    match path {
        "" => key.into(),
        _ => format!("{path}.{key}"),
    }
}

/// The entries of a list; none if it is no list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Cuts a text to the size limit of a finding's message.
pub fn shortened(text: String) -> String {
    if text.len() <= MAX_MESSAGE_BYTES {
        return text;
    }
    let end = text.floor_char_boundary(MAX_MESSAGE_BYTES);
    format!("{}...", &text[..end])
}
