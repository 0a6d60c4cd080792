//! Lines of an `authorized_keys` file.

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::Error;

/// Validates the keys, and returns them trimmed and without duplicates.
pub(crate) fn checked(keys: &[String]) -> Result<Vec<&str>, Error> {
    let mut lines = Vec::new();
    for (index, key) in keys.iter().enumerate() {
        let line = key.trim();
        if !is_public_key(line) {
            return Err(Error::SshKey(index + 1));
        }
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    Ok(lines)
}

/// Options may come before the type and the key, and a comment after them.
fn is_public_key(line: &str) -> bool {
    let words = line.split_ascii_whitespace();
    let mut pairs = words.clone().zip(words.skip(1));
    !line.starts_with('#')
        && !line.contains(|c: char| c.is_control() && c != '\t')
        && pairs.any(|(kind, key)| is_of_kind(key, kind))
}

/// An encoded key begins with the length and the name of its type.
fn is_of_kind(key: &str, kind: &str) -> bool {
    let (Ok(key), Ok(length)) = (STANDARD.decode(key), u32::try_from(kind.len())) else {
        return false;
    };
    let start = [&length.to_be_bytes(), kind.as_bytes()].concat();
    key.len() > start.len() && key.starts_with(&start)
}
