//! Applies a ClusterClass's patches to one template, as far as no Go template must be run.

use serde_json::{Value, json};

use super::object::{Object, child, items};

/// The variables as one part of a cluster sees them.
pub struct Variables<'a> {
    pub cluster: &'a Object,
    pub class: &'a Object,
    /// The field and value of the control plane or pool, which may override variables.
    pub part: Option<&'a (String, &'a Value)>,
}

impl Variables<'_> {
    /// Applies the patch with this index in the class, and returns the fields left unknown.
    pub fn apply(
        &self,
        template: &mut Object,
        (index, patch): (usize, &Value),
        selects: impl Fn(&Value) -> bool,
    ) -> Vec<String> {
        let condition = patch["enabledIf"].as_str();
        let is_enabled = condition.map_or(Some(true), |it| self.holds(it));
        if is_enabled == Some(false) {
            return Vec::new();
        }
        let mut unknown = Vec::new();
        if !patch["external"].is_null() {
            unknown.push("spec.template.spec".into());
        }
        for (number, definition) in items(&patch["definitions"]).enumerate() {
            let selector = &definition["selector"];
            let changes = items(&definition["jsonPatches"]).filter(|_| selects(selector));
            for (step, change) in changes.enumerate() {
                // The template has been converted, so an older version's paths may not fit it.
                let is_current = selector["apiVersion"] == template.value["apiVersion"];
                let written = format!(
                    "spec.patches[{index}].definitions[{number}].jsonPatches[{step}].value"
                );
                if !is_current {
                    unknown.push("spec.template.spec".into());
                } else if is_enabled.is_none() || self.change(template, change, written).is_none() {
                    unknown.push(field_of(change));
                }
            }
        }
        unknown.dedup();
        for field in &mut unknown {
            template.mark_unknown(field);
            *field = field.replacen("spec.template.spec", "spec", 1);
        }
        unknown
    }

    fn change(&self, template: &mut Object, change: &Value, written: String) -> Option<()> {
        let from = &change["valueFrom"];
        let (value, source) = match (from, from["variable"].as_str()) {
            (Value::Null, _) => (change["value"].clone(), Some((self.class, written))),
            (_, Some(name)) => {
                let (value, field) = self.get(name)?;
                (value, field.map(|field| (self.cluster, field)))
            }
            (_, None) => return None,
        };
        let operation = json!([{ "op": change["op"], "path": change["path"], "value": value }]);
        let operation: json_patch::Patch = serde_json::from_value(operation).ok()?;
        json_patch::patch(&mut template.value, &operation).ok()?;
        if let Some((source, from)) = source {
            template.graft(&field_of(change), source, &from);
        }
        Some(())
    }

    /// A variable or a part of one, such as `size.cores`, and the Cluster's field that gives it.
    fn get(&self, path: &str) -> Option<(Value, Option<String>)> {
        let (name, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
        let overrides = self.part.map(|(field, part)| {
            let list = &part["variables"]["overrides"];
            (format!("{field}.variables.overrides"), list)
        });
        let common = self.cluster.at("/spec/topology/variables");
        let common = ("spec.topology.variables".into(), common);
        let mut lists = overrides.into_iter().chain([common]);
        let given = lists.find_map(|(field, list)| {
            let (index, variable) = items(list).enumerate().find(|(_, it)| it["name"] == name)?;
            let field = format!("{field}[{index}].value{rest}");
            Some((variable["value"].clone(), field))
        });
        let (mut value, field) = given.map_or((Value::Null, None), |(value, at)| (value, Some(at)));
        let defined = items(self.class.at("/spec/variables")).find(|it| it["name"] == name)?;
        fill_defaults(&mut value, &defined["schema"]["openAPIV3Schema"]);
        let pointer = rest.replace(['.', '['], "/").replace(']', "");
        let found = value.pointer(&pointer).filter(|found| !found.is_null())?;
        Some((found.clone(), field))
    }

    /// Whether a condition holds, if it is `{{ .name }}` or `{{ if .name }}true{{ end }}`.
    fn holds(&self, condition: &str) -> Option<bool> {
        let compact = condition
            .replace([' ', '\n'], "")
            .replace("{{-", "{{")
            .replace("-}}", "}}");
        let tested =
            (compact.strip_prefix("{{if.")).and_then(|it| it.strip_suffix("}}true{{end}}"));
        let path = tested.or_else(|| compact.strip_prefix("{{.")?.strip_suffix("}}"))?;
        let is_part = |c: char| c.is_alphanumeric() || "._".contains(c);
        let is_plain = path.chars().all(is_part);
        if !is_plain || path.starts_with("builtin") || condition.matches(" .").count() > 1 {
            return None;
        }
        let value = self.get(path).map(|(value, _)| value).unwrap_or_default();
        let empty = json!([null, false, 0, "", [], {}]);
        Some(match tested {
            Some(_) => items(&empty).all(|it| *it != value),
            None => value == true || value == "true",
        })
    }
}

fn fill_defaults(value: &mut Value, schema: &Value) {
    if value.is_null() {
        *value = schema["default"].clone();
    }
    let known = schema["properties"].as_object();
    if let Some((fields, known)) = value.as_object_mut().zip(known) {
        for (key, schema) in known {
            fill_defaults(fields.entry(key).or_insert(Value::Null), schema);
        }
        fields.retain(|_, value| !value.is_null());
    }
}

/// The field that a change's JSON pointer means.
fn field_of(change: &Value) -> String {
    let pointer = change["path"].as_str().unwrap_or_default();
    let parts = pointer.split('/').skip(1);
    parts.fold(String::new(), |field, part| match part {
        "-" => field,
        _ if part.parse::<usize>().is_ok() => format!("{field}[{part}]"),
        _ => child(&field, part),
    })
}
