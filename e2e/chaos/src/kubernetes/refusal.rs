//! The API server's error responses.

use serde_json::{Value, json};

use super::Key;

/// A `Status` that reports failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The HTTP status.
    pub code: u16,
    reason: &'static str,
    /// What went wrong.
    pub message: String,
}

impl Refusal {
    pub(super) fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            reason,
            message: message.into(),
        }
    }

    pub(super) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "BadRequest", message)
    }

    pub(super) fn not_found(key: &Key) -> Self {
        Self::new(
            404,
            "NotFound",
            format!("{} {:?} not found", key.kind.plural(), key.name),
        )
    }

    pub(super) fn conflict() -> Self {
        Self::new(409, "Conflict", "the object has been modified")
    }

    pub(super) fn expired() -> Self {
        Self::new(410, "Expired", "too old resource version")
    }

    pub(super) fn invalid(key: &Key, cause: &str) -> Self {
        Self::new(422, "Invalid", format!("{key} is invalid: {cause}"))
    }

    /// Whether the request was wrong in itself, and did not just lose a race.
    pub(super) fn is_clients_mistake(&self) -> bool {
        let races = ["metadata.uid", "metadata.finalizers"];
        self.message.ends_with("is not served")
            || matches!(self.code, 400 | 422) && !races.iter().any(|it| self.message.contains(it))
    }

    pub(super) fn status(&self) -> Value {
        json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code, "reason": self.reason, "message": self.message,
        })
    }
}
