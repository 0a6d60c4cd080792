//! Validates a value against its structural schema, as the API server does. CEL rules are not run.

use std::collections::HashSet;

use itertools::Itertools;
use regex::Regex;
use serde_json::{Map, Value};

use crate::doctor::{
    category::Category,
    findings::Finding,
    object::{child, items},
};

/// The least similarity, from 0 to 1, at which a word counts as a misspelling of another.
const MIN_SIMILARITY: f64 = 0.66;
/// A longer text cannot be a misspelt field or kind.
const MAX_NAME_BYTES: usize = 100;

/// What a walk has found, and what it has changed.
#[derive(Default)]
pub struct Walk {
    /// The findings, each with its field.
    pub findings: Vec<(String, Finding)>,
    /// The fields that were misspelt, each with how it was written.
    pub renamed: Vec<(String, String)>,
    /// The fields that were invalid or missing.
    pub unknown: Vec<String>,
}

/// The name that `written` is, or is probably meant to be.
pub fn nearest<'a>(written: &str, names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    // A comparison takes memory for each pair of letters.
    if written.len() > MAX_NAME_BYTES {
        return None;
    }
    let written = written.to_lowercase();
    let similarity =
        |name: &str| strsim::normalized_damerau_levenshtein(&written, &name.to_lowercase());
    let scored = names.map(|name| (similarity(name), name));
    let (best, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best >= MIN_SIMILARITY).then_some(name)
}

impl Walk {
    pub fn fields(&mut self, fields: &mut Map<String, Value>, schema: &Value, path: &str) {
        fields.retain(|_, value| !value.is_null());
        let Some(known) = schema["properties"].as_object() else {
            let each = &schema["additionalProperties"];
            return fields.retain(|key, value| self.value(value, each, &child(path, key)));
        };
        let strays = fields.keys().filter(|key| !known.contains_key(*key));
        for stray in strays.cloned().collect::<Vec<_>>() {
            let (field, value) = (child(path, &stray), fields.remove(&stray));
            let fix = match nearest(&stray, known.keys()).zip(value) {
                Some((meant, value)) if !fields.contains_key(meant) => {
                    fields.insert(meant.clone(), value);
                    self.renamed.push((child(path, meant), field.clone()));
                    format!("write {meant}")
                }
                _ => {
                    let names = known.keys().join(", ");
                    format!("remove it, or check its indentation; here are {names}")
                }
            };
            let message = format!("{field}: there is no such field");
            let finding = Finding::problem(Category::UnknownField, message).fixed_by(fix);
            self.findings.push((field, finding));
        }

        for key in items(&schema["required"]).filter_map(Value::as_str) {
            if !fields.contains_key(key) && schema["properties"][key]["default"].is_null() {
                self.invalid(&child(path, key), "is required");
            }
        }
        for (key, schema) in known {
            if let Some(value) = fields.get_mut(key)
                && !self.value(value, schema, &child(path, key))
            {
                fields.remove(key);
            }
            if let Some(default) = schema.get("default") {
                fields.entry(key).or_insert_with(|| default.clone());
            }
        }
    }

    /// Validates a value, and returns whether it can stay.
    fn value(&mut self, value: &mut Value, schema: &Value, path: &str) -> bool {
        let wanted = schema["type"].as_str().unwrap_or_default();
        let (is_valid, name) = match wanted {
            "object" => (value.is_object(), "a mapping"),
            "array" => (value.is_array(), "a list, such as [a, b]"),
            "string" => (value.is_string(), "text; put it in quotes"),
            "integer" => (
                value.is_i64() || value.is_u64(),
                "a whole number, without quotes or a unit",
            ),
            "boolean" => (value.is_boolean(), "true or false, without quotes"),
            _ => return true,
        };
        if !is_valid {
            self.invalid(path, &format!("must be {name}"));
            return false;
        }
        if let Some(problem) = out_of_bounds(value, schema) {
            self.invalid(path, &problem);
            return value.is_array();
        }
        match value {
            Value::Object(fields) => self.fields(fields, schema, path),
            Value::Array(items) => {
                self.repeats(items, schema, path);
                let mut index = 0..;
                items.retain_mut(|item| {
                    let path = format!("{path}[{}]", index.next().unwrap_or_default());
                    self.value(item, &schema["items"], &path)
                });
            }
            _ => {}
        }
        true
    }

    fn repeats(&mut self, items: &[Value], schema: &Value, path: &str) {
        let identity = |item: &Value| match schema["x-kubernetes-list-type"].as_str()? {
            "set" => Some(item.clone()),
            _ => item
                .get(schema["x-kubernetes-list-map-keys"][0].as_str()?)
                .cloned(),
        };
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if let Some(name) = identity(item).filter(|name| !seen.insert(name.clone())) {
                let problem = format!("{name} is there twice");
                self.invalid(&format!("{path}[{index}]"), &problem);
            }
        }
    }

    fn invalid(&mut self, field: &str, problem: &str) {
        let finding = Finding::problem(Category::InvalidValue, format!("{field}: {problem}"));
        self.findings.push((field.into(), finding));
        self.unknown.push(field.into());
    }
}

fn out_of_bounds(value: &Value, schema: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|all| !all.contains(value)) {
        let choices = choices.iter().filter_map(Value::as_str);
        return Some(format!("{value} is none of {}", capve_plan::list(choices)));
    }
    if let Some((pattern, text)) = schema["pattern"].as_str().zip(value.as_str())
        && Regex::new(pattern).is_ok_and(|pattern| !pattern.is_match(text))
    {
        // The value is not shown: a URL may hold a password.
        return Some(format!("must match {pattern}"));
    }
    let count = |count: usize| Value::from(count).as_f64();
    let (size, [min, max], unit) = match value {
        Value::Number(number) => (number.as_f64()?, ["minimum", "maximum"], ""),
        Value::String(text) => (
            count(text.chars().count())?,
            ["minLength", "maxLength"],
            " characters",
        ),
        Value::Array(items) => (count(items.len())?, ["minItems", "maxItems"], " entries"),
        Value::Object(map) => (
            count(map.len())?,
            ["minProperties", "maxProperties"],
            " entries",
        ),
        _ => return None,
    };
    let step = schema["multipleOf"].as_f64();
    match (schema[min].as_f64(), schema[max].as_f64(), step) {
        (Some(min), ..) if size < min => Some(format!("needs at least {min}{unit}, not {size}")),
        (_, Some(max), _) if size > max => Some(format!("takes at most {max}{unit}, not {size}")),
        (.., Some(step)) if size % step != 0.0 => Some(format!("must be a multiple of {step}")),
        _ => None,
    }
}
