//! The objects under examination, from files or from the management cluster.

mod identity;
mod live;
mod schema;
mod variables;
mod walk;
mod yaml;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub use self::{live::list, schema::Schemas, yaml::read};
use super::findings::Findings;

/// Where in a file something is written.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

/// One object. Its fields are named by paths such as `spec.dnsServers[0]`.
#[derive(Clone, Debug, Default)]
pub struct Object {
    pub value: Value,
    /// What findings call it.
    pub label: String,
    places: BTreeMap<String, Place>,
    /// The fields whose true value is not known, so that nothing may be concluded from them.
    unknown: Vec<String>,
}

impl Object {
    pub fn new(value: Value) -> Self {
        let mut object = Self {
            value,
            ..Self::default()
        };
        object.label = format!("{} {}", object.kind(), object.name());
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

    /// Whether it belongs to Cluster API or one of its providers.
    fn is_of_cluster_api(&self) -> bool {
        self.group().ends_with(capve_api::capi::GROUP)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, String> {
        serde_path_to_error::deserialize(&self.value).map_err(|error| error.to_string())
    }

    /// Where a field is written, or else the nearest field around it.
    pub fn place(&self, mut field: &str) -> Option<&Place> {
        loop {
            match self.places.get(field) {
                None if !field.is_empty() => field = &field[..field.rfind(['.', '[']).unwrap_or(0)],
                found => return found,
            }
        }
    }

    pub fn mark_unknown(&mut self, field: &str) {
        self.unknown.push(field.into());
    }

    pub fn is_fully_known(&self) -> bool {
        self.unknown.is_empty()
    }

    /// Whether this field, one around it or one within it has a value that is not known.
    pub fn is_unknown(&self, field: &str) -> bool {
        let is_specific = field.contains('.');
        self.unknown.iter().any(|unknown| {
            below(field, unknown).is_some() || (is_specific && below(unknown, field).is_some())
        })
    }

    /// Notes that the value of `field` was written as the field `from` of `source`.
    pub fn graft(&mut self, field: &str, source: &Self, from: &str) {
        let moved = |path: &str| Some(format!("{field}{}", below(path, from)?));
        self.places.retain(|path, _| below(path, field).is_none());
        self.unknown.retain(|path| below(path, field).is_none());
        let places = source.places.iter();
        (self.places).extend(places.filter_map(|(path, at)| Some((moved(path)?, at.clone()))));
        (self.unknown).extend(source.unknown.iter().filter_map(|path| moved(path)));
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

/// The rest of `path`, if it is `field` or lies within it.
fn below<'a>(path: &'a str, field: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(field)?;
    (rest.is_empty() || rest.starts_with(['.', '['])).then_some(rest)
}

fn child(path: &str, key: &str) -> String {
    match path {
        "" => key.into(),
        _ => format!("{path}.{key}"),
    }
}

/// All of them. capve's own kinds are at the stored version, with their defaults.
#[derive(Debug)]
pub struct Objects {
    all: Vec<Object>,
    /// Whether they are what a management cluster has, so that one that is missing does not exist.
    pub is_live: bool,
}

impl Objects {
    /// Takes objects in as an API server would, and notes all that it would refuse.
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
            // As with `kubectl apply`, the last of one name wins.
            let identity =
                |it: &Object| [it.group(), it.kind(), it.namespace(), it.name()].join("/");
            let own = identity(&object);
            all.retain(|known| known.name() != object.name() || identity(known) != own);
            all.push(object);
        }
        Self { all, is_live }
    }

    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Object> {
        let is_foreign = |it: &Object| it.kind() == "Cluster" && !it.is_of_cluster_api();
        (self.all.iter()).filter(move |it| it.kind() == kind && !is_foreign(it))
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        (self.of_kind(kind)).find(|it| it.name() == name && it.namespace() == namespace)
    }

    /// The object of this name, whatever its namespace.
    pub fn named(&self, kind: &str, name: &str) -> Option<&Object> {
        self.of_kind(kind).find(|it| it.name() == name)
    }

    /// Says that an object is not among these.
    pub fn absence(&self) -> &'static str {
        if self.is_live {
            "does not exist"
        } else {
            "is not in the input"
        }
    }
}
