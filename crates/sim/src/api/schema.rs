//! Checks each request independently against Proxmox's published API schema.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Error,
    wire::Params,
    world::devices::{family, properties},
};

/// Methods by path and HTTP method.
#[derive(Deserialize)]
pub struct Schema(BTreeMap<String, BTreeMap<String, Method>>);

#[derive(Deserialize)]
struct Method {
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    properties: BTreeMap<String, Property>,
}

/// The schema is loosely typed: a number or a flag may be a string.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Property {
    #[serde(rename = "type")]
    kind: Option<String>,
    optional: Value,
    minimum: Value,
    maximum: Value,
    max_length: Value,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    format: Value,
    pattern: Option<String>,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

impl Schema {
    /// Reads each file once, however many simulators use it.
    pub fn load(path: &Path) -> Result<Arc<Self>, Error> {
        static LOADED: Mutex<BTreeMap<PathBuf, Arc<Schema>>> = Mutex::new(BTreeMap::new());
        let failed =
            |cause: &dyn std::fmt::Display| Error::Schema(format!("{}: {cause}", path.display()));
        let mut loaded = LOADED.lock();
        if let Some(schema) = loaded.get(path) {
            return Ok(schema.clone());
        }
        let text = std::fs::read(path).map_err(|error| failed(&error))?;
        let schema =
            Arc::<Self>::new(serde_json::from_slice(&text).map_err(|error| failed(&error))?);
        loaded.insert(path.into(), schema.clone());
        Ok(schema)
    }

    /// The ways in which a request departs from the schema. They quote no values.
    pub fn check(&self, method: &str, route: &str, params: &Params) -> Vec<String> {
        let Some(known) = self.0.get(route).and_then(|methods| methods.get(method)) else {
            return vec![format!("{method} {route}: not in the schema")];
        };
        let known = &known.parameters.properties;
        let wrong = params.0.iter().filter_map(|(name, values)| {
            let property = known
                .get(name)
                .or_else(|| known.get(&format!("{}[n]", family(name))));
            Some((
                name,
                property.map_or(Some("is not in the schema"), |property| {
                    property.problem(values)
                })?,
            ))
        });
        let missing = known
            .iter()
            .filter(|(name, property)| property.is_required() && !params.0.contains_key(*name));
        let problems = wrong.chain(missing.map(|(name, _)| (name, "is required")));
        problems
            .map(|(name, problem)| format!("{method} {route}: '{name}' {problem}"))
            .collect()
    }
}

impl Property {
    fn is_required(&self) -> bool {
        self.optional != true && number(&self.optional).is_none_or(|flag| flag == 0.0)
    }

    fn problem(&self, values: &[String]) -> Option<&'static str> {
        let kind = self.kind.as_deref().unwrap_or("string");
        let value = match values {
            _ if kind == "array" => return None,
            [value] => value,
            _ => return Some("is repeated"),
        };
        let amount = value.parse::<f64>().ok();
        let length = u32::try_from(value.chars().count()).map_or(f64::MAX, f64::from);
        let beyond = |low: Option<f64>, high: Option<f64>| {
            low.zip(high).is_some_and(|(low, high)| low > high)
        };
        let checks = [
            (
                kind == "boolean" && !matches!(value.as_str(), "0" | "1"),
                "is not 0 or 1",
            ),
            (
                kind == "integer" && value.parse::<i64>().is_err(),
                "is not an integer",
            ),
            (kind == "number" && amount.is_none(), "is not a number"),
            (
                beyond(number(&self.minimum), amount),
                "is below its minimum",
            ),
            (
                beyond(amount, number(&self.maximum)),
                "is above its maximum",
            ),
            (
                beyond(Some(length), number(&self.max_length)),
                "is too long",
            ),
            (
                self.choices
                    .as_ref()
                    .is_some_and(|all| !all.iter().any(|one| one == value)),
                "is not one of its choices",
            ),
            (
                self.regex().is_some_and(|regex| !regex.is_match(value)),
                "does not match its pattern",
            ),
            (
                self.has_unknown_key(value),
                "has a key that is not in the schema",
            ),
        ];
        checks
            .into_iter()
            .find(|(failed, _)| *failed)
            .map(|(_, problem)| problem)
    }

    /// The compiled pattern. `None` if there is none, or this engine cannot read its Perl syntax.
    fn regex(&self) -> Option<&Regex> {
        let compile = || {
            Regex::new(&format!(
                "^(?:{})$",
                self.pattern
                    .as_ref()?
                    .replace("(?^:", "(?:")
                    .replace("(?^", "(?")
            ))
            .ok()
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    fn has_unknown_key(&self, value: &str) -> bool {
        let keys = self.format.as_object();
        keys.is_some_and(|keys| {
            properties(value, "").any(|(key, _)| !key.is_empty() && !keys.contains_key(key))
        })
    }
}
