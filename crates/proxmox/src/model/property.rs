//! Proxmox's `[default,]key=value,...` format.

use std::{collections::BTreeMap, fmt, str::FromStr};

use crate::ParseError;

/// A property string such as `local:vm-100-disk-0,discard=on,size=10G`.
///
/// Proxmox replaces one whole and prints it in its own order, so this type keeps every key and
/// compares without regard to order. The format has no escaping: a value that would be read as
/// anything but itself is refused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PropertyString {
    default: Option<String>,
    pairs: BTreeMap<String, String>,
}

impl PropertyString {
    /// The value that has no key, such as a drive's volume.
    pub fn default_value(&self) -> Option<&str> {
        self.default.as_deref()
    }

    /// Sets the value that has no key.
    pub fn set_default_value(&mut self, value: impl fmt::Display) -> Result<(), ParseError> {
        let value = value.to_string();
        check_name("property value", &value)?;
        self.default = Some(value);
        Ok(())
    }

    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.pairs.get(key).map(String::as_str)
    }

    /// Sets a key, replacing its value.
    pub fn set(&mut self, key: &str, value: impl fmt::Display) -> Result<(), ParseError> {
        let value = value.to_string();
        check_name("property key", key)?;
        check_value("property value", &value)?;
        self.pairs.insert(key.to_owned(), value);
        Ok(())
    }

    /// Removes a key and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.pairs.remove(key)
    }

    /// The keys and their values, sorted by key.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(key, value)| (&**key, &**value))
    }

    /// Removes and returns the main value, which may be written with or without `key`.
    pub(crate) fn take_main(&mut self, key: &str) -> Option<String> {
        self.default.take().or_else(|| self.remove(key))
    }

    /// Removes a key and parses its value.
    pub(crate) fn take<T: FromStr>(&mut self, key: &str) -> Result<Option<T>, ParseError> {
        let parse = |value: String| {
            let refuse = |_| ParseError::new(key, &value, "it has the wrong form");
            value.parse().map_err(refuse)
        };
        self.remove(key).map(parse).transpose()
    }

    pub(crate) fn set_if_some(
        &mut self,
        key: &str,
        value: Option<impl fmt::Display>,
    ) -> Result<(), ParseError> {
        value.map_or(Ok(()), |value| self.set(key, value))
    }
}

fn check_value(what: &str, text: &str) -> Result<(), ParseError> {
    let cause = if text.is_empty() {
        "it is empty"
    } else if text.contains(',') {
        "it contains a comma"
    } else if text.contains(char::is_control) {
        "it contains a control character"
    } else if text.trim() != text {
        "it begins or ends with a space"
    } else {
        return Ok(());
    };
    Err(ParseError::new(what, text, cause))
}

fn check_name(what: &str, text: &str) -> Result<(), ParseError> {
    if text.contains('=') {
        return Err(ParseError::new(what, text, "it contains '='"));
    }
    check_value(what, text)
}

impl FromStr for PropertyString {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |cause| Err(ParseError::new("property string", text, cause));
        let mut parsed = Self::default();
        for part in text.split(',').map(str::trim).filter(|p| !p.is_empty()) {
            match part.split_once('=') {
                Some((key, _)) if parsed.get(key).is_some() => return refuse("a key is repeated"),
                Some((key, value)) => parsed.set(key, value)?,
                None if parsed.default.is_some() => return refuse("two values have no key"),
                None => parsed.set_default_value(part)?,
            }
        }
        Ok(parsed)
    }
}

impl fmt::Display for PropertyString {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<_> = self.default.iter().cloned().chain(pairs).collect();
        f.write_str(&parts.join(","))
    }
}

/// Whether a boolean in a configuration is true.
pub(crate) fn is_true(text: &str) -> bool {
    let mut spellings = ["1", "on", "yes", "true"].into_iter();
    spellings.any(|spelling| text.eq_ignore_ascii_case(spelling))
}
