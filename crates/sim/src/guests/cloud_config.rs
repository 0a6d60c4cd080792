//! The part of cloud-init that Cluster API uses: jinja, `write_files` and `runcmd`.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{Environment, syntax::SyntaxConfig, value::Object};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    System,
    boot::{gunzip, items, yaml},
};

const HEADER: &str = "#cloud-config";
const MISSING: &str = "CI_MISSING_JINJA_VAR";

fn template_body(user_data: &str) -> Option<&str> {
    let (first_line, body) = user_data.split_once('\n')?;
    first_line
        .replace(' ', "")
        .trim_end()
        .eq_ignore_ascii_case("##template:jinja")
        .then_some(body)
}

pub fn has_header(user_data: &str) -> bool {
    user_data.trim_start().starts_with(HEADER) || template_body(user_data).is_some()
}

/// Whether vendor-data sets `manual_cache_clean`, itself or by a script. A script is not run: one
/// of its lines must name the setting and a file that cloud-init reads.
pub fn keeps_cache(vendor_data: &str) -> bool {
    if vendor_data.starts_with("#!") {
        return vendor_data.lines().any(|line| {
            !line.starts_with('#')
                && ["manual_cache_clean: true", "/etc/cloud/cloud.cfg.d/"]
                    .iter()
                    .all(|part| line.contains(part))
        });
    }
    vendor_data.starts_with(HEADER)
        && yaml("vendor-data", vendor_data).is_ok_and(|config| config["manual_cache_clean"] == true)
}

/// Applies user-data, and returns the warning that makes the run degraded, if there is one.
pub fn apply(
    user_data: &str,
    meta_data: &Value,
    system: &mut System,
) -> Result<Option<String>, String> {
    let text = template_body(user_data).map_or_else(
        || Ok(user_data.into()),
        |body| render(body, meta_data, system),
    )?;
    if !text.trim_start().starts_with(HEADER) {
        return Err(
            "user-data is neither cloud-config, Ignition nor a Talos machine config".into(),
        );
    }
    let config = yaml("user-data", &text)?;
    for file in items(&config["write_files"]) {
        let path = file["path"]
            .as_str()
            .ok_or("an entry of write_files has no path")?;
        let content = decode(file)
            .ok_or_else(|| format!("the content of {path} does not fit its encoding"))?;
        let written = system.files.entry(path.into()).or_default();
        if file["append"] != true {
            written.clear();
        }
        written.push_str(&String::from_utf8_lossy(&content));
    }
    let line = |command: &Value| {
        command
            .as_str()
            .map_or_else(|| command.to_string(), String::from)
    };
    system.commands = items(&config["runcmd"]).iter().map(line).collect();
    if let Some(hostname) = config["hostname"].as_str() {
        system.hostname = hostname.into();
    }
    Ok(text.split_once(MISSING).map(|(_, rest)| {
        let name = rest[1.min(rest.len())..]
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next();
        format!(
            "Could not render jinja template variables in file 'user-data': '{}'",
            name.unwrap_or_default()
        )
    }))
}

fn decode(file: &Value) -> Option<Vec<u8>> {
    let (content, encoding) = (
        file["content"].as_str().unwrap_or_default(),
        file["encoding"].as_str().unwrap_or_default(),
    );
    let bytes = if encoding.ends_with("64") {
        STANDARD
            .decode(content.split_whitespace().collect::<String>())
            .ok()?
    } else {
        content.into()
    };
    if encoding.starts_with("gz") {
        gunzip(&bytes)
    } else {
        Some(bytes)
    }
}

fn render(template: &str, meta_data: &Value, system: &System) -> Result<String, String> {
    let failed = |error: minijinja::Error| {
        format!("user-data is not a valid jinja template: {}", error.kind())
    };
    let standard = json!({ "local_hostname": system.hostname, "instance_id": system.instance_id, "platform": "nocloud" });
    let mut data = standard.clone();
    data["v1"] = standard;
    data["ds"] = json!({ "meta_data": meta_data });

    let missed = Arc::<Mutex<String>>::default();
    let scope = minijinja::Value::from_object(Scope {
        data,
        missed: missed.clone(),
    });
    let mut jinja = Environment::new();
    jinja.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .keep_trailing_newline(true)
            .build()
            .map_err(failed)?,
    );
    jinja.set_formatter(move |output, state, value| {
        if value.is_undefined() {
            return Ok(write!(output, "{MISSING}/{}", missed.lock())?);
        }
        minijinja::escape_formatter(output, state, value)
    });
    jinja.render_str(template, scope).map_err(failed)
}

/// Instance data, in which `_` may stand for a key's `-`. It records the last missing key.
#[derive(Debug)]
struct Scope {
    data: Value,
    missed: Arc<Mutex<String>>,
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        let key = key.as_str()?;
        let mut fields = self.data.as_object()?.iter();
        let Some((_, value)) =
            fields.find(|(name, _)| *name == key || name.replace('-', "_") == key)
        else {
            *self.missed.lock() = key.into();
            return None;
        };
        Some(match value {
            Value::Object(_) => minijinja::Value::from_object(Self {
                data: value.clone(),
                missed: self.missed.clone(),
            }),
            Value::String(text) => text.as_str().into(),
            other => other.to_string().into(),
        })
    }
}
