//! The error of every parser in this crate.

use std::fmt;

const MAX_QUOTED_CHARS: usize = 100;

/// A value that Proxmox would not accept, with the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    pub(crate) fn new(what: &str, value: &str, cause: impl fmt::Display) -> Self {
        let value = shorten(value, MAX_QUOTED_CHARS);
        Self(format!("{value:?} is not a valid {what}: {cause}"))
    }

    /// An error that does not quote the value, since it may hold a secret.
    pub(crate) fn unquoted(what: &str, cause: impl fmt::Display) -> Self {
        Self(format!("the {what} is not valid: {cause}"))
    }
}

pub(crate) fn shorten(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
