//! Finds the variables that clusterctl or envsubst should have replaced.

use std::sync::Arc;

use serde_json::Value;

use super::{Object, Place, child};
use crate::doctor::findings::{Cause, Finding, Findings};

/// Fields that hold scripts or prose, in which a variable may be meant to stay.
const VERBATIM: [&str; 10] = [
    "annotations",
    "args",
    "bootCommands",
    "command",
    "content",
    "description",
    "kubeletExtraArgs",
    "postKubeadmCommands",
    "preKubeadmCommands",
    "status",
];

/// Notes each variable in an object, and marks its field as unknown.
pub fn check(object: &mut Object, findings: &mut Findings) {
    let is_secret = object.kind() == "Secret";
    if !is_secret && !object.is_of_cluster_api() {
        return;
    }
    let mut texts = Vec::new();
    gather(&object.value, String::new(), &mut texts);
    let mut found = Vec::new();
    for (field, text) in texts {
        // A password may hold anything, and no part of one may be shown.
        let is_variable = text.starts_with("${PROXMOX_") || field.starts_with("metadata.");
        if !is_secret || is_variable {
            found.extend(names(text).map(|name| (field.clone(), name.to_owned())));
        }
    }
    for (field, name) in &found {
        findings.add(unexpanded(name).about(object, field));
    }
    for (field, _) in &found {
        object.mark_unknown(field);
    }
}

/// Whether a variable is why `line` is not YAML. If so, this notes all variables in the text.
pub fn explain(file: &Arc<str>, text: &str, line: u64, findings: &mut Findings) -> bool {
    let lines = || {
        (1..)
            .zip(text.lines())
            .filter(|(_, it)| !it.trim_start().starts_with('#'))
    };
    let is_cause = lines().any(|(at, text)| at == line && names(text).next().is_some());
    for (line, text) in lines().filter(|_| is_cause) {
        for name in names(text) {
            let file = file.clone();
            findings.add(unexpanded(name).at(Place { file, line }));
        }
    }
    is_cause
}

fn unexpanded(name: &str) -> Finding {
    let message = format!("the variable {name} was not replaced");
    Finding::problem(Cause::UnexpandedVariable, message).fixed_by(format!(
        "set {name}, and make the manifest with `clusterctl generate cluster`"
    ))
}

/// The names in `${NAME}`, `${NAME:=default}` and a text that is only `$NAME`. `$${NAME}` is an escape.
fn names(text: &str) -> impl Iterator<Item = &str> {
    fn name_at(text: &str) -> Option<&str> {
        let is_part = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        let (name, rest) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
        let is_whole = !rest.starts_with(char::is_alphabetic);
        (is_whole && name.starts_with(char::is_uppercase)).then_some(name)
    }
    let bare = (text.strip_prefix('$')).filter(|rest| name_at(rest) == Some(*rest));
    let braced = text
        .match_indices("${")
        .filter(|(at, _)| !text[..*at].ends_with('$'));
    (braced.filter_map(|(at, _)| name_at(&text[at + 2..]))).chain(bare)
}

fn gather<'a>(value: &'a Value, path: String, texts: &mut Vec<(String, &'a str)>) {
    match value {
        Value::String(text) if !text.trim().contains('\n') => texts.push((path, text)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                gather(item, format!("{path}[{index}]"), texts);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields
                .iter()
                .filter(|(key, _)| !VERBATIM.contains(&key.as_str()))
            {
                gather(field, child(&path, key), texts);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_told_from_escapes_and_prices() {
        let found = |text| names(text).collect::<Vec<_>>();
        assert_eq!(found("${NAME}-${SIZE_2:=4}"), ["NAME", "SIZE_2"]);
        assert_eq!(found("$BRIDGE"), ["BRIDGE"]);
        for text in ["$${NAME}", "$5", "${}", "${é", "${Name}", "$HOME/bin"] {
            assert!(found(text).is_empty(), "{text}");
        }
    }
}
