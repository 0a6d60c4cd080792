//! Why an object waits or has failed, and helpers that build the message.

use std::{
    fmt::{self, Display},
    str::FromStr,
};

use capve_api::validate::FieldError;
use capve_proxmox::{Error, NodeName, Upid};

use crate::Reason;

/// What a condition reports: a reason for programs, and a message for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// The category of the cause.
    pub reason: Reason,
    /// The field that the operator should look at, if there is one.
    pub field: Option<Field>,
    /// The Proxmox task that failed, if there was one.
    pub task: Option<Box<Upid>>,
    /// The details and the fix, with no time or counter, because each change costs a write.
    pub message: String,
}

/// The path of a field, such as `spec.storage`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The kind that has the field, unless the reported object itself has it.
    pub kind: Option<&'static str>,
    /// The path within that object.
    pub path: String,
}

impl Field {
    pub(crate) fn of(kind: &'static str, path: &str) -> Self {
        let (kind, path) = (Some(kind), path.into());
        Self { kind, path }
    }

    pub(crate) fn of_cluster(path: &str) -> Self {
        Self::of("ProxmoxCluster", path)
    }
}

impl From<&str> for Field {
    fn from(path: &str) -> Self {
        let path = path.into();
        Self { kind: None, path }
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "the {kind}'s {}", self.path),
            None => f.write_str(&self.path),
        }
    }
}

impl Cause {
    /// Keeps a message readable, and within what a condition may hold.
    const MAX_BYTES: usize = 4096;

    /// A reason with its message.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > Self::MAX_BYTES {
            message.truncate(message.floor_char_boundary(Self::MAX_BYTES));
            message.push_str("...");
        }
        Self {
            reason,
            field: None,
            task: None,
            message,
        }
    }

    /// A problem with a field. The message begins with the field's path.
    pub fn about(reason: Reason, field: impl Into<Field>, problem: impl Display) -> Self {
        let field = field.into();
        Self::new(reason, format!("{field}: {problem}")).at(field)
    }

    /// Names the field that the message mentions.
    #[must_use]
    pub fn at(mut self, field: impl Into<Field>) -> Self {
        self.field = Some(field.into());
        self
    }

    /// Adds text to the end of the message.
    #[must_use]
    pub fn followed_by(self, text: impl Display) -> Self {
        let Self { message, .. } = Self::new(self.reason, format!("{}{text}", self.message));
        Self { message, ..self }
    }

    /// Says that Proxmox failed to do something, such as "start VM 100".
    pub fn failed(fallback: Reason, what: impl Display, error: &Error) -> Self {
        let reason = Reason::of_error(error.kind()).unwrap_or(fallback);
        Self::new(reason, format!("cannot {what}: {error}"))
    }

    /// Like [`Self::failed`], for a call that has no reason of its own.
    pub fn call_failed(what: impl Display, error: &Error) -> Self {
        Self::failed(Reason::ProxmoxCallFailed, what, error)
    }

    /// Fails with every problem that validation found in a spec, if it found any.
    pub fn check(problems: &[FieldError]) -> Result<(), Self> {
        if problems.is_empty() {
            return Ok(());
        }
        let lines: Vec<_> = problems.iter().map(ToString::to_string).collect();
        Err(Self::new(Reason::InvalidSpec, lines.join("; ")))
    }

    pub(crate) fn offline(host: &NodeName) -> Self {
        Self::new(Reason::HostOffline, format!("host {host} is offline"))
    }

    /// Says that a machine has no ProxmoxCluster.
    pub fn no_cluster() -> Self {
        let message = "the machine's ProxmoxCluster is not found";
        Self::new(Reason::WaitingForClusterInfrastructureReady, message)
    }

    pub(crate) fn invalid(field: impl Into<Field>, problem: impl Display) -> Self {
        Self::about(Reason::InvalidSpec, field, problem)
    }
}

/// Parses the value of a field, unless it is unset or blank.
pub(crate) fn parsed<T: FromStr<Err: Display>>(
    field: impl Into<Field>,
    text: Option<&str>,
) -> Result<Option<T>, Cause> {
    let text = text.map(str::trim).filter(|text| !text.is_empty());
    (text.map(str::parse).transpose()).map_err(|error| Cause::invalid(field, error))
}

/// Separates the values from the causes of the failures.
pub(crate) fn partition<T>(
    all: impl IntoIterator<Item = Result<T, Cause>>,
) -> (Vec<T>, Vec<Cause>) {
    let (mut values, mut causes) = (Vec::new(), Vec::new());
    for result in all {
        match result {
            Ok(value) => values.push(value),
            Err(cause) => causes.push(cause),
        }
    }
    (values, causes)
}

/// Joins items for a message, as "a, b, c". An empty list gives "none".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const MAX_ITEMS: usize = 20;
    let items = items.into_iter().take(MAX_ITEMS + 1);
    let mut names: Vec<_> = items.map(|item| item.to_string()).collect();
    if let Some(last) = names.get_mut(MAX_ITEMS) {
        *last = "and more".into();
    }
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}

/// `text` without the parts of `url` that may be secret: its user, its password and its query.
pub(crate) fn redact(text: &str, url: &str) -> String {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let authority = path.split('/').nth(2).unwrap_or_default();
    let user = authority.rsplit_once('@').map_or("", |(user, _)| user);
    let secrets = [query, user].into_iter().filter(|part| !part.is_empty());
    secrets.fold(text.into(), |text, secret| text.replace(secret, "..."))
}
