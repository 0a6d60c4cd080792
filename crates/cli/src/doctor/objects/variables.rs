//! Finds the variables that clusterctl or envsubst should have replaced.

use regex::{Captures, Regex};
use serde_json::Value;

use super::{Object, child};
use crate::doctor::findings::{Cause, Finding, Findings};

/// What [`without_braces`] writes for `${`.
const BRACKETED: &str = "$⟦";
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

/// `text` with other brackets around the variables of one line, if that has any. Within a flow
/// collection their braces are not YAML, which would hide every other mistake.
pub fn without_braces(text: &str, line: u64) -> Option<String> {
    let variable = Regex::new(r"\$\{([A-Z][A-Z0-9_]*)[^}]*\}").ok()?;
    let bracketed = |found: &Captures<'_>| format!("{BRACKETED}{}⟧", &found[1]);
    let lines = (1..).zip(text.split_inclusive('\n')).map(|(at, text)| {
        if at == line {
            variable.replace_all(text, bracketed)
        } else {
            text.into()
        }
    });
    Some(lines.collect::<String>()).filter(|changed| changed != text)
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
        .chain(text.match_indices(BRACKETED))
        .filter(|(at, _)| !text[..*at].ends_with('$'));
    (braced.filter_map(|(at, start)| name_at(&text[at + start.len()..]))).chain(bare)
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
