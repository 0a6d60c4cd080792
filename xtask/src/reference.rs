//! The field reference, from the CRDs' schemas.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{crds, files};

const HEAD: &str = "\
<!-- Written by `make generate` from crates/api. Do not edit. -->

# Field reference

The fields of `infrastructure.cluster.x-k8s.io/v1alpha2`. [The API](../docs/reference/api.md) describes admission and v1alpha1.
";

/// Writes the reference to this file.
pub fn write_reference(path: &Path) -> Result<()> {
    files::write(path, reference()?)
}

/// Fails if [`write_reference`] would change the file.
pub fn check_reference(path: &Path) -> Result<()> {
    ensure!(
        files::read(path)? == reference()?.into_bytes(),
        "{} is out of date; run `make generate`",
        path.display()
    );
    Ok(())
}

fn reference() -> Result<String> {
    let mut lines = vec![HEAD.to_owned()];
    for crd in crds::by_name()?.values() {
        let (kind, schema) = crds::stored_schema(crd)?;
        lines.push(format!("## {kind}\n\n{}\n", text(&schema["description"])));
        lines.push("| Field | Type | Meaning |\n|---|---|---|".into());
        let sections = schema["properties"].as_object().context("no fields")?;
        let page = Page {
            instance: kind.strip_suffix("Template"),
        };
        for (name, section) in sections {
            page.describe_fields(name, section, &mut lines);
        }
        lines.push(String::new());
    }
    Ok(lines.join("\n"))
}

struct Page<'a> {
    /// The kind that this kind is a template for.
    instance: Option<&'a str>,
}

impl Page<'_> {
    fn describe_fields(&self, parent: &str, schema: &Value, rows: &mut Vec<String>) {
        if let Some(item) = schema.get("items") {
            return self.describe_fields(&format!("{parent}[]"), item, rows);
        }
        let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{parent}.{name}");
            if let Some(kind) = self.instance.filter(|_| path == "spec.template.spec") {
                let link = format!("[{kind}](#{})", kind.to_lowercase());
                rows.push(format!("| `{path}` | object | The `spec` of a {link}. |"));
                continue;
            }
            let meaning = meaning(field, required.iter().any(|it| it == name));
            rows.push(format!("| `{path}` | {} | {meaning} |", type_name(field)));
            // Conditions have Kubernetes' usual fields.
            if name != "conditions" {
                self.describe_fields(&path, field, rows);
            }
        }
    }
}

fn type_name(schema: &Value) -> String {
    if let Some(item) = schema.get("items") {
        return format!("list of {}", type_name(item));
    }
    if let Some(value) = schema.get("additionalProperties") {
        return format!("map of {}", type_name(value));
    }
    match schema["enum"].as_array() {
        Some(values) => {
            let names = values.iter().filter(|value| !value.is_null()).map(code);
            names.collect::<Vec<_>>().join(", ")
        }
        None => schema["type"].as_str().unwrap_or("any").into(),
    }
}

fn meaning(field: &Value, is_required: bool) -> String {
    let mut sentences = vec![text(&field["description"])];
    sentences.extend(is_required.then(|| "Required.".into()));
    for (keyword, label) in [
        ("default", "Default"),
        ("minimum", "At least"),
        ("maximum", "At most"),
    ] {
        sentences.extend(
            field
                .get(keyword)
                .map(|it| format!("{label} {}.", code(it))),
        );
    }
    sentences.join(" ").trim().into()
}

fn code(value: &Value) -> String {
    match value {
        Value::String(text) => format!("`{text}`"),
        // A schema's bounds are floats, which print with a fraction as JSON.
        Value::Number(number) => format!("`{}`", number.as_f64().unwrap_or_default()),
        other => format!("`{other}`"),
    }
}

/// A description on one line, with nothing that a table or HTML would read.
fn text(description: &Value) -> String {
    let words = description.as_str().unwrap_or_default().split_whitespace();
    let line = words.collect::<Vec<_>>().join(" ");
    line.replace('|', r"\|").replace('<', r"\<")
}
