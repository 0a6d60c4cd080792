//! The error that parsers and validation both report.

/// An error in one field.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{path}: {message}")]
pub struct FieldError {
    /// The field, such as `spec.network.networkDevices[1].mtu`.
    pub path: String,
    /// What is wrong with the field.
    pub message: String,
}

impl FieldError {
    /// A message may quote a value, which can be of any size before the schema has been checked.
    const MAX_MESSAGE_BYTES: usize = 1024;

    /// Creates an error at `path`. A long message is truncated.
    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers hand over temporaries"
    )]
    pub fn new(path: impl Into<String>, message: impl ToString) -> Self {
        let mut message = message.to_string();
        if message.len() > Self::MAX_MESSAGE_BYTES {
            let end = message.floor_char_boundary(Self::MAX_MESSAGE_BYTES);
            message = format!("{}...", &message[..end]);
        }
        Self {
            path: path.into(),
            message,
        }
    }
}
