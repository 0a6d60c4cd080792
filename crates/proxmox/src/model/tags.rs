//! The tags of a VM.

use std::{collections::BTreeMap, fmt};

use crate::ParseError;

/// A set of tags. Proxmox lower-cases tags unless the datacenter says otherwise, so they compare
/// without regard to case or order, and keep the spelling they came with.
#[derive(Clone, Debug, Default, Eq)]
pub struct Tags {
    by_lower_case: BTreeMap<String, String>,
}

impl Tags {
    /// Reads a list as Proxmox does, split at semicolons, commas and spaces.
    pub fn from_list(list: &str) -> Self {
        let is_separator = |c: char| c == ';' || c == ',' || c.is_whitespace();
        let tags = list.split(is_separator).filter(|tag| !tag.is_empty());
        let entries = tags.map(|tag| (tag.to_ascii_lowercase(), tag.to_owned()));
        Self {
            by_lower_case: entries.collect(),
        }
    }

    /// Adds a tag, unless Proxmox would refuse it or read it as several.
    pub fn insert(&mut self, tag: &str) -> Result<(), ParseError> {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if !tag.starts_with(is_word) || !tag.chars().all(|c| is_word(c) || "+.-".contains(c)) {
            let rule = "use letters, digits and '_', and after the first also '+', '.' and '-'";
            return Err(ParseError::new("tag", tag, rule));
        }
        let entry = self.by_lower_case.entry(tag.to_ascii_lowercase());
        entry.or_insert_with(|| tag.to_owned());
        Ok(())
    }

    /// Removes a tag, and returns whether it was there.
    pub fn remove(&mut self, tag: &str) -> bool {
        let removed = self.by_lower_case.remove(&tag.to_ascii_lowercase());
        removed.is_some()
    }

    /// Whether the tag is in the set.
    pub fn contains(&self, tag: &str) -> bool {
        self.by_lower_case.contains_key(&tag.to_ascii_lowercase())
    }

    /// The tags, sorted.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.by_lower_case.values().map(String::as_str)
    }
}

impl PartialEq for Tags {
    fn eq(&self, other: &Self) -> bool {
        self.by_lower_case.keys().eq(other.by_lower_case.keys())
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().collect::<Vec<_>>().join(";"))
    }
}
