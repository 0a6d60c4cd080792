//! Loads, validates and indexes the objects to check, from files or the management cluster.

mod identity;
mod limits;
mod live;
mod schema;
mod variables;
mod walk;
mod yaml;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use capve_api::keys::label;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use self::limits::Limit;
pub use self::{live::list, schema::Schemas, yaml::read};
use super::findings::{Findings, shortened};
use crate::exit::{Exit, Failure};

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
    places: BTreeMap<String, Place>,
    /// The fields whose true value is not known, so that nothing may be concluded from them.
    unknown: BTreeSet<String>,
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
        (self.value.pointer(pointer).and_then(Value::as_str)).unwrap_or_default()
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
    fn is_of_cluster_api(&self) -> bool {
        self.group().ends_with(capve_api::capi::GROUP)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| error.to_string())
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
    fn rename(&mut self, field: &str, from: &str) {
        let mut source = Self::default();
        for paths in within(from) {
            let places = self.places.range(paths.clone());
            (source.places).extend(places.map(|(path, at)| (path.clone(), at.clone())));
            source.unknown.extend(self.unknown.range(paths).cloned());
        }
        self.graft(field, &source, from);
    }

    /// The name of the Cluster that the object belongs to; empty if there is none.
    fn cluster_name(&self) -> &str {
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
    let outer = field
        .rmatch_indices(['.', '['])
        .map(|(end, _)| &field[..end]);
    [field].into_iter().chain(outer).chain([""])
}

/// The ranges of sorted paths that are `field` or lie within it.
fn within(field: &str) -> impl Iterator<Item = Range<String>> {
    // Each range ends at the ASCII character after the one that it starts with.
    let spans = [("", "\0"), (".", "/"), ("[", "\\")].into_iter();
    spans.map(move |(start, end)| format!("{field}{start}")..format!("{field}{end}"))
}

fn child(path: &str, key: &str) -> String {
    match path {
        "" => key.into(),
        _ => format!("{path}.{key}"),
    }
}

/// An index of all objects. capve's own kinds are at the stored version, with their defaults.
#[derive(Debug, Default)]
pub struct Objects {
    /// The objects of each kind, in the order of the input.
    by_kind: BTreeMap<String, Vec<Object>>,
    /// Positions among those of a kind, by kind, namespace and name.
    by_name: BTreeMap<[String; 3], usize>,
    /// Positions among those of a kind, by kind, namespace and the name of their Cluster.
    by_cluster: BTreeMap<[String; 3], Vec<usize>>,
    copied_bytes: Cell<usize>,
    /// Whether the objects come from a management cluster, so that a missing one does not exist.
    pub is_live: bool,
}

impl Objects {
    /// Admits objects as an API server would, and adds a finding for all that it would refuse.
    pub fn admit(
        given: Vec<Object>,
        (namespace, is_live): (&str, bool),
        schemas: &Schemas,
        findings: &mut Findings,
    ) -> Self {
        let mut all: Vec<Object> = Vec::new();
        for mut object in given {
            if object.namespace().is_empty() && object.value["metadata"].is_object() {
                object.value["metadata"]["namespace"] = namespace.into();
            }
            if !is_live {
                variables::check(&mut object, findings);
                identity::check(&mut object, findings);
            }
            schemas.admit(&mut object, findings);
            if object.kind() != "Cluster" || object.is_of_cluster_api() {
                all.push(object);
            }
        }
        // As with `kubectl apply`, the last object of a name wins.
        let mut seen = BTreeSet::new();
        all.reverse();
        all.retain(|it| seen.insert([it.group(), it.kind(), it.namespace(), it.name()].join("/")));
        let mut objects = Self {
            is_live,
            ..Self::default()
        };
        for object in all.into_iter().rev() {
            objects.insert(object);
        }
        objects
    }

    fn insert(&mut self, object: Object) {
        let [name, cluster] = [object.name(), object.cluster_name()]
            .map(|name| [object.kind(), object.namespace(), name].map(String::from));
        let alike = self.by_kind.entry(object.kind().into()).or_default();
        self.by_name.entry(name).or_insert(alike.len());
        self.by_cluster
            .entry(cluster)
            .or_default()
            .push(alike.len());
        alike.push(object);
    }

    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Object> {
        self.by_kind.get(kind).into_iter().flatten()
    }

    /// The objects of a kind that belong to the Cluster of this namespace and name.
    pub fn of_cluster(&self, kind: &str, namespace: &str, name: &str) -> Vec<&Object> {
        let positions = self
            .by_cluster
            .get(&[kind, namespace, name].map(String::from));
        let positions = positions.into_iter().flatten();
        positions
            .filter_map(|&at| self.by_kind.get(kind)?.get(at))
            .collect()
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        let position = self
            .by_name
            .get(&[kind, namespace, name].map(String::from))?;
        self.by_kind.get(kind)?.get(*position)
    }

    /// Counts one more copy of an object that others refer to. Returns `None` past the limit.
    pub fn for_copying<'a>(&self, object: &'a Object) -> Option<&'a Object> {
        self.check_copies().ok()?;
        let paths: usize = object.places.keys().map(String::len).sum();
        let bytes = paths + object.value.to_string().len();
        self.copied_bytes.update(|total| total + bytes);
        Some(object)
    }

    /// Fails if [`Self::for_copying`] may have withheld an object.
    pub fn check_copies(&self) -> Result<(), Failure> {
        if self.copied_bytes.get() > limits::MAX_COPIED_BYTES {
            return Err(Failure::new(Exit::Usage, Limit::Copies));
        }
        Ok(())
    }

    /// The object of this name, whatever its namespace.
    pub fn named(&self, kind: &str, name: &str) -> Option<&Object> {
        self.of_kind(kind).find(|it| it.name() == name)
    }

    /// The wording for an object that is missing.
    pub fn absence(&self) -> &'static str {
        if self.is_live {
            "does not exist"
        } else {
            "is not in the input"
        }
    }
}
