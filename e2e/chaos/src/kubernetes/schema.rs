//! Defaults, pruning and validation. The provider's kinds follow their real CRDs, CEL rules aside.

use std::{collections::BTreeMap, sync::LazyLock};

use capve_api::v1alpha2::{
    ProxmoxCluster, ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxQuota, ProxmoxSite,
};
use kube::CustomResourceExt;
use regex::Regex;
use serde_json::{Value, json};

use super::{Kind, Part, items, text};

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

static SCHEMAS: LazyLock<BTreeMap<Kind, Schema>> = LazyLock::new(|| {
    let of = |crd| Schema::new(&json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    let name = json!({ "type": "string", "minLength": 1, "maxLength": 128 });
    let event = json!({
        "x-kubernetes-preserve-unknown-fields": true,
        "required": ["action", "eventTime", "reason", "reportingController", "reportingInstance", "type"],
        "properties": {
            "action": name, "reason": name, "reportingInstance": name,
            "note": { "type": "string", "maxLength": 1024 },
            "type": { "enum": ["Normal", "Warning"] },
        },
    });
    BTreeMap::from([
        (Kind::ProxmoxCluster, of(ProxmoxCluster::crd())),
        (Kind::ProxmoxMachine, of(ProxmoxMachine::crd())),
        (
            Kind::ProxmoxMachineTemplate,
            of(ProxmoxMachineTemplate::crd()),
        ),
        (Kind::ProxmoxSite, of(ProxmoxSite::crd())),
        (Kind::ProxmoxQuota, of(ProxmoxQuota::crd())),
        (Kind::Event, Schema::new(&event)),
    ])
});

/// Kubernetes' own rules for conditions, which Cluster API applies when it mirrors ours.
static CONDITIONS: LazyLock<Schema> = LazyLock::new(|| {
    let reason = "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";
    Schema::new(&json!({ "items": { "properties": {
        "type": { "minLength": 1, "maxLength": 316 },
        "status": { "enum": ["True", "False", "Unknown"] },
        "reason": { "pattern": reason, "maxLength": 1024 },
        "message": { "maxLength": 32768 },
    } } }))
});

/// Applies defaults, and drops what the API server would not store.
pub(super) fn normalise(kind: Kind, object: &mut Value) {
    tidy_metadata(object);
    let Some(schema) = SCHEMAS.get(&kind) else {
        return;
    };
    for part in ["spec", "status"] {
        if let (Some(schema), Some(value)) = (schema.properties.get(part), object.get_mut(part)) {
            schema.normalise(value);
        }
    }
}

pub(super) fn tidy_metadata(object: &mut Value) {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|_, value| match value {
            Value::Null => false,
            Value::Array(list) => !list.is_empty(),
            Value::Object(map) => !map.is_empty(),
            _ => true,
        });
    }
}

/// Checks what a write changes. A status is checked whole, as API servers without ratcheting do.
pub(super) fn validate(kind: Kind, part: Part, new: &Value, old: &Value) -> Result<(), String> {
    validate_metadata(&new["metadata"])?;
    if let (Part::Status, Some(conditions)) = (part, new["status"].get("conditions")) {
        let checked = CONDITIONS.validate(conditions);
        checked.map_err(|cause| format!("status.conditions{cause}"))?;
    }
    if kind == Kind::IpAddressClaim && !old.is_null() && new["spec"] != old["spec"] {
        return Err("spec: field is immutable".to_owned());
    }
    let Some(schema) = SCHEMAS.get(&kind) else {
        return Ok(());
    };
    let field = match part {
        _ if kind == Kind::Event => return schema.validate(new),
        Part::Main if new["spec"] == old["spec"] => return Ok(()),
        Part::Main => "spec",
        Part::Status => "status",
    };
    match (schema.properties.get(field), new.get(field)) {
        (Some(schema), Some(value)) => schema
            .validate(value)
            .map_err(|cause| format!("{field}{cause}")),
        _ => Ok(()),
    }
}

fn validate_metadata(metadata: &Value) -> Result<(), String> {
    let entries = |field: &str| metadata[field].as_object().into_iter().flatten();
    let is_label = |value: &str| {
        value.len() <= 63
            && value
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if let Some((key, _)) = entries("labels").find(|(_, value)| !is_label(text(value))) {
        return Err(format!("metadata.labels[{key}]: not a label value"));
    }
    let size: usize = entries("annotations")
        .map(|(key, value)| key.len() + text(value).len())
        .sum();
    if size > MAX_ANNOTATION_BYTES {
        return Err("metadata.annotations: too long".to_owned());
    }
    let owners = items(&metadata["ownerReferences"]);
    if owners
        .iter()
        .filter(|owner| owner["controller"] == true)
        .count()
        > 1
    {
        return Err("metadata.ownerReferences: only one can be the controller".to_owned());
    }
    Ok(())
}

/// One node of a structural OpenAPI schema.
struct Schema {
    rules: Value,
    pattern: Option<Regex>,
    properties: BTreeMap<String, Schema>,
    /// The schema of a list's items or a map's values.
    members: Option<Box<Schema>>,
}

impl Schema {
    fn new(rules: &Value) -> Self {
        let properties = rules["properties"].as_object().into_iter().flatten();
        let members = rules
            .get("items")
            .or_else(|| rules.get("additionalProperties"));
        Self {
            rules: rules.clone(),
            pattern: rules["pattern"]
                .as_str()
                .and_then(|pattern| Regex::new(pattern).ok()),
            properties: properties
                .map(|(name, rules)| (name.clone(), Self::new(rules)))
                .collect(),
            members: members.map(|rules| Box::new(Self::new(rules))),
        }
    }

    fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or(self.members.as_deref())
    }

    fn normalise(&self, value: &mut Value) {
        match (value, &self.members) {
            (Value::Array(list), Some(members)) => {
                for item in list {
                    members.normalise(item);
                }
            }
            (Value::Object(fields), _) => {
                let keeps_unknown = self.rules["x-kubernetes-preserve-unknown-fields"] == true;
                fields.retain(|name, value| {
                    !value.is_null() && (keeps_unknown || self.field(name).is_some())
                });
                for (name, property) in &self.properties {
                    if let Some(default) = property.rules.get("default") {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                }
                for (name, value) in fields {
                    if let Some(field) = self.field(name) {
                        field.normalise(value);
                    }
                }
            }
            _ => {}
        }
    }

    /// The error is the path below this node, then the cause.
    fn validate(&self, value: &Value) -> Result<(), String> {
        let expected = text(&self.rules["type"]);
        let is_typed = match value {
            Value::Null => false,
            Value::Bool(_) => expected == "boolean",
            Value::Number(number) => {
                expected == "number" || expected == "integer" && number.is_i64()
            }
            Value::String(_) => expected == "string",
            Value::Array(_) => expected == "array",
            Value::Object(_) => expected == "object",
        };
        if !is_typed && !expected.is_empty() {
            return Err(format!(": must be of type {expected}"));
        }
        if self
            .rules
            .get("enum")
            .is_some_and(|allowed| !items(allowed).contains(value))
        {
            return Err(format!(": unsupported value {value}"));
        }
        match value {
            Value::Number(number) => self.bound(number.as_f64(), "minimum", "maximum"),
            Value::String(string) => {
                if let Some(pattern) = self.pattern.as_ref().filter(|it| !it.is_match(string)) {
                    return Err(format!(": should match {pattern}"));
                }
                self.bound(count(string.chars().count()), "minLength", "maxLength")
            }
            Value::Array(list) => self.validate_list(list),
            Value::Object(fields) => {
                let required = items(&self.rules["required"]);
                if let Some(name) = required
                    .iter()
                    .find(|name| !fields.contains_key(text(name)))
                {
                    return Err(format!(".{}: required", text(name)));
                }
                for (name, value) in fields {
                    if let Some(field) = self.field(name) {
                        field
                            .validate(value)
                            .map_err(|cause| format!(".{name}{cause}"))?;
                    }
                }
                self.bound(count(fields.len()), "minProperties", "maxProperties")
            }
            Value::Null | Value::Bool(_) => Ok(()),
        }
    }

    fn validate_list(&self, list: &[Value]) -> Result<(), String> {
        let keys = items(&self.rules["x-kubernetes-list-map-keys"]);
        let is_same = |a: &Value, b: &Value| keys.iter().all(|key| a[text(key)] == b[text(key)]);
        for (index, item) in list.iter().enumerate() {
            if !keys.is_empty() && list[..index].iter().any(|earlier| is_same(earlier, item)) {
                return Err(format!("[{index}]: duplicate value"));
            }
            if let Some(members) = &self.members {
                members
                    .validate(item)
                    .map_err(|cause| format!("[{index}]{cause}"))?;
            }
        }
        self.bound(count(list.len()), "minItems", "maxItems")
    }

    fn bound(&self, measure: Option<f64>, least: &str, most: &str) -> Result<(), String> {
        let limit = |rule: &str| measure.zip(self.rules[rule].as_f64());
        let broken = if limit(least).is_some_and(|(measure, least)| measure < least) {
            least
        } else if limit(most).is_some_and(|(measure, most)| measure > most) {
            most
        } else {
            return Ok(());
        };
        Err(format!(": breaks {broken} {}", self.rules[broken]))
    }
}

fn count(length: usize) -> Option<f64> {
    u32::try_from(length).ok().map(f64::from)
}
