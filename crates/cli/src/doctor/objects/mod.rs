//! Loads, validates and indexes the objects to check, from files or the management cluster.

use itertools::Itertools;
mod identity;
mod limits;
mod live;
mod schema;
mod variables;
mod walk;
mod yaml;

use std::{cell::Cell, collections::BTreeMap};

use self::limits::Limit;
pub use self::{live::list, schema::Schemas, yaml::read};
use super::{findings::Findings, object::Object};
use crate::exit::Failure;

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
        let id = |it: &Object| [it.group(), it.kind(), it.namespace(), it.name()].join("/");
        let last_first: Vec<_> = all.into_iter().rev().unique_by(id).collect();
        let mut objects = Self {
            is_live,
            ..Self::default()
        };
        for object in last_first.into_iter().rev() {
            objects.insert(object);
        }
        objects
    }

    fn insert(&mut self, object: Object) {
        let [name, cluster] = [object.name(), object.cluster_name()]
            .map(|name| [object.kind(), object.namespace(), name].map(String::from));
        let alike = self.by_kind.entry(object.kind().into()).or_default();
        self.by_name.entry(name).or_insert(alike.len());
        let members = self.by_cluster.entry(cluster).or_default();
        members.push(alike.len());
        alike.push(object);
    }

    pub fn of_kind<'a>(&'a self, kind: &str) -> impl Iterator<Item = &'a Object> {
        self.by_kind.get(kind).into_iter().flatten()
    }

    /// The objects of a kind that belong to the Cluster of this namespace and name.
    pub fn of_cluster(&self, kind: &str, namespace: &str, name: &str) -> Vec<&Object> {
        let key = [kind, namespace, name].map(String::from);
        let positions = self.by_cluster.get(&key).into_iter().flatten();
        let members = positions.filter_map(|&at| self.by_kind.get(kind)?.get(at));
        members.collect()
    }

    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        let key = [kind, namespace, name].map(String::from);
        self.by_kind.get(kind)?.get(*self.by_name.get(&key)?)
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
            return Err(Failure::usage(Limit::Copies));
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
