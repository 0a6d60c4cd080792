//! Finds the variables that clusterctl or envsubst should have replaced.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::doctor::{
    category::Category,
    findings::{Finding, Findings},
    object::{Object, child},
};

/// Where [`mask`] moves ASCII to: a block of Unicode that is kept for private use.
const MASK_OFFSET: u32 = 0xF_0000;
/// How many variables of one field are reported.
const MAX_PER_FIELD: usize = 20;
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

/// Adds a finding for each variable in an object, and marks its field as unknown.
pub fn check(object: &mut Object, findings: &mut Findings) {
    let is_secret = object.kind() == "Secret";
    if !is_secret && !object.is_of_cluster_api() {
        return;
    }
    let mut unknown = Vec::new();
    for_each_text(&object.value, "", &mut |field, text| {
        // A password may hold anything, and no part of one may be shown.
        if is_secret && !text.starts_with("${PROXMOX_") && !field.starts_with("metadata.") {
            return;
        }
        let mut names = names(text).take(MAX_PER_FIELD).peekable();
        unknown.extend(names.peek().map(|_| field.to_owned()));
        for name in names {
            findings.add(unexpanded(name).about(object, field));
        }
    });
    object.unknown.extend(unknown);
}

/// Hides the punctuation of the variables in `text` from YAML, if there are any. Within a flow
/// collection their braces are a syntax error, which would hide every other problem.
pub fn mask(text: &str) -> Option<String> {
    static VARIABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$\{[A-Z][^}\r\n]*\}").ok());
    let variable = VARIABLE.as_ref()?;
    let hide = |c: char| {
        let hidden = char::from_u32(u32::from(c) + MASK_OFFSET);
        hidden.filter(|_| c.is_ascii_punctuation()).unwrap_or(c)
    };
    let masked = |found: &Captures<'_>| found[0].chars().map(hide).collect::<String>();
    (variable.is_match(text)).then(|| variable.replace_all(text, masked).into_owned())
}

/// Undoes [`mask`].
pub fn unmask(text: &str) -> String {
    let show = |c: char| {
        let code = u32::from(c).checked_sub(MASK_OFFSET);
        let shown = code.and_then(char::from_u32);
        shown.filter(char::is_ascii_punctuation).unwrap_or(c)
    };
    text.chars().map(show).collect()
}

fn unexpanded(name: &str) -> Finding {
    let message = format!("the variable {name} was not replaced");
    let fix = format!("set {name}, and make the manifest with `clusterctl generate cluster`");
    Finding::problem(Category::UnexpandedVariable, message).fixed_by(fix)
}

/// The names in `${NAME}`, `${NAME:=default}` and a lone `$NAME`. `$${NAME}` is an escape.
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
    (braced.filter_map(|(at, start)| name_at(&text[at + start.len()..]))).chain(bare)
}

/// Visits each single-line string that should have no variable, with its path.
fn for_each_text(value: &Value, path: &str, visit: &mut impl FnMut(&str, &str)) {
    match value {
        Value::String(text) if !text.trim().contains('\n') => visit(path, text),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                for_each_text(item, &format!("{path}[{index}]"), visit);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                if !VERBATIM.contains(&key.as_str()) {
                    for_each_text(field, &child(path, key), visit);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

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

    /// Pieces of variables in any order, among text in any script.
    const NEAR_VARIABLES: &str = r"(\$\{|\$|\}|:=|[A-Z_1]{1,3}|[aÉ,\[\] \n]|\PC){0,12}";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_survives_masking_and_has_the_variables_that_are_named(text in NEAR_VARIABLES) {
            for name in names(&text) {
                let is_there = text.contains(&format!("${{{name}")) || text == format!("${name}");
                prop_assert!(is_there, "{name}");
            }
            if let Some(masked) = mask(&text) {
                prop_assert_eq!(masked.lines().count(), text.lines().count());
                prop_assert_eq!(unmask(&masked), text);
            }
        }

        #[test]
        fn a_masked_variable_is_one_entry_of_a_list(
            name in "[A-Z][A-Z0-9_]{0,8}",
            default in "(:=[ -|]{0,12})?",
        ) {
            let variable = format!("${{{name}{default}}}");
            prop_assert_eq!(names(&variable).next(), Some(name.as_str()));
            let masked = mask(&format!("[{variable}, b]")).unwrap();
            let entries: Vec<String> = serde_saphyr::from_str(&masked)?;
            let entries: Vec<_> = entries.iter().map(|entry| unmask(entry)).collect();
            prop_assert_eq!(entries, [variable.as_str(), "b"]);
        }
    }
}
