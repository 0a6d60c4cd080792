//! The error of a call or a task.

mod kind;
#[cfg(test)]
mod tests;
mod wording;

use std::{
    collections::BTreeMap,
    fmt::{self, Write as _},
    sync::Arc,
};

use http::StatusCode;

pub use self::kind::ErrorKind;
use crate::{Fingerprint, ParseError, StorageId, TransportError, VolumeId, parse_error::shorten};

/// Keeps a message short enough for an event or a condition, whatever the server sent.
const MAX_MESSAGE_CHARS: usize = 700;

/// A failed call. Its text is one bounded line, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Arc<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    may_have_run: bool,
    status: Option<StatusCode>,
    parameters: BTreeMap<String, String>,
    fingerprint: Option<Fingerprint>,
}

/// The privilege that a refused caller lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MissingPrivilege {
    /// Where the privilege is needed, such as `/vms/100`.
    pub path: String,
    /// The privilege, such as `VM.Audit`. Alternatives are joined by `|`.
    pub privilege: String,
}

impl Error {
    /// Whether the call failed because this pool does not exist.
    pub fn is_about_missing_pool(&self, pool: &crate::PoolId) -> bool {
        let words = format!("pool '{pool}' does not exist");
        self.to_string().contains(&words)
    }

    /// Whether a pool could not be removed because it still has members.
    pub fn is_pool_in_use(&self) -> bool {
        self.to_string().contains("is not empty")
    }

    /// An error of a call that had no effect.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: one_line(&wording::plain(message.as_ref()), MAX_MESSAGE_CHARS),
            may_have_run: false,
            status: None,
            parameters: BTreeMap::new(),
            fingerprint: None,
        }))
    }

    /// What went wrong, as a category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether Proxmox may have run the call, or still may. If so, check before repeating it.
    ///
    /// False means that the call was never sent, or that Proxmox refused it for a known reason.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// The reply's HTTP status, if it was an error.
    pub fn status(&self) -> Option<StatusCode> {
        self.0.status
    }

    /// What is wrong with each refused parameter.
    pub fn parameter_errors(&self) -> &BTreeMap<String, String> {
        &self.0.parameters
    }

    /// The fingerprint of the certificate that was refused.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.0.fingerprint
    }

    /// The privilege that was lacking, if Proxmox named it.
    pub fn missing_privilege(&self) -> Option<MissingPrivilege> {
        let (_, rest) = self.0.message.split_once("Permission check failed (")?;
        let (path, rest) = rest.split_once(", ")?;
        let privilege = rest.split([')', ' ']).next()?;
        path.starts_with('/').then(|| MissingPrivilege {
            path: path.to_owned(),
            privilege: privilege.to_owned(),
        })
    }

    /// The tag that the datacenter does not let the caller add or remove, if that is the cause.
    pub fn refused_tag(&self) -> Option<&str> {
        self.quoted_after("for modifying tag")
    }

    /// The storage that the error is about, if it names one.
    pub fn storage(&self) -> Option<StorageId> {
        self.quoted_after("storage")?.parse().ok()
    }

    /// The ISO image that the error is about, if it names one.
    pub fn iso(&self) -> Option<VolumeId> {
        let (_, rest) = self.0.message.split_once("volume ")?;
        // A file's name may hold spaces, and Proxmox quotes it only in some messages.
        let (id, _) = rest.split_once(" does not exist")?;
        let volume: VolumeId = id.trim_matches('\'').parse().ok()?;
        volume.iso_file_name().is_some().then_some(volume)
    }

    /// Whether a clone failed after it had taken its VMID, and so may have left a partial VM.
    pub fn is_from_begun_clone(&self) -> bool {
        self.0.message.contains("clone failed")
    }

    fn quoted_after(&self, words: &str) -> Option<&str> {
        let (_, rest) = self.0.message.split_once(&format!("{words} '"))?;
        Some(rest.split_once('\'')?.0)
    }

    /// Whether a failed task's exit text omits the cause, which is then only in its log.
    pub(crate) fn hides_cause(&self) -> bool {
        wording::hides_cause(&self.0.message)
    }

    /// The failure of a task, with the cause that its log gives.
    pub(crate) fn with_logged_cause(self, log: &[String]) -> Self {
        let Some(text) = wording::with_cause(&self.0.message, log) else {
            return self;
        };
        Self::new(ErrorKind::of_text(&text), text).with_may_have_run(true)
    }

    pub(crate) fn from_reply(
        status: StatusCode,
        text: &str,
        mut parameters: BTreeMap<String, String>,
    ) -> Self {
        let mut message = text.trim().to_owned();
        for (index, (name, problem)) in parameters.iter().enumerate() {
            let separator = if index == 0 { "" } else { ";" };
            let _ = write!(message, "{separator} {name}: {}", problem.trim());
        }
        // A handler that refuses a parameter while it holds a lock answers 500 and quotes the 400.
        let kind = match text.split_once(" failed: 400 ") {
            Some((_, quoted)) if status == StatusCode::INTERNAL_SERVER_ERROR => {
                let problems = quoted.lines().filter_map(|line| line.split_once(": "));
                parameters.extend(problems.map(|(name, problem)| (name.into(), problem.into())));
                ErrorKind::of_reply(StatusCode::BAD_REQUEST, &message)
            }
            _ => ErrorKind::of_reply(status, &message),
        };
        let may_have_run = match kind {
            ErrorKind::Interrupted => true,
            ErrorKind::BadReply => status.is_success(),
            // Proxmox's HTTP layer gives 501 and 506 before any handler runs.
            _ if matches!(status.as_u16(), 501 | 506) => false,
            ErrorKind::Other | ErrorKind::NoSpace => status.is_server_error(),
            // The change is already stored as pending when plugging it in fails.
            _ => message.contains("hotplug problem"),
        };
        let message = match (kind, status.as_u16()) {
            (ErrorKind::Unauthorized, _) => format!("Proxmox refused the credentials: {message}"),
            (_, 595) => format!("Proxmox cannot reach the node (HTTP 595 {message})"),
            (_, 400 | 403 | 500) if !message.is_empty() => message,
            (_, code) => format!("HTTP {code} {message}"),
        };
        Self::new(kind, message).with(|details| {
            details.may_have_run = may_have_run;
            details.status = Some(status);
            details.parameters = parameters;
        })
    }

    pub(crate) fn bad_reply(problem: impl fmt::Display) -> Self {
        let message = format!("the reply is not what Proxmox VE sends: {problem}");
        Self::new(ErrorKind::BadReply, message).with_may_have_run(true)
    }

    pub(crate) fn with_may_have_run(self, may_have_run: bool) -> Self {
        self.with(|details| details.may_have_run = may_have_run)
    }

    fn with(mut self, change: impl FnOnce(&mut Details)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }
}

impl From<TransportError> for Error {
    fn from(error: TransportError) -> Self {
        let (kind, may_have_run, fingerprint) = match error {
            TransportError::NotSent(_) => (ErrorKind::Unreachable, false, None),
            TransportError::MaybeSent(_) => (ErrorKind::Interrupted, true, None),
            TransportError::ReplyTooLarge => (ErrorKind::BadReply, true, None),
            TransportError::Certificate { fingerprint, .. } => {
                (ErrorKind::Certificate, false, Some(fingerprint))
            }
        };
        Self::new(kind, error.to_string()).with(|details| {
            details.may_have_run = may_have_run;
            details.fingerprint = fingerprint;
        })
    }
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::new(ErrorKind::InvalidParameter, error.to_string())
    }
}

fn one_line(text: &str, max_chars: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words = words.filter(|word| !word.is_empty()).take(max_chars);
    shorten(&words.collect::<Vec<_>>().join(" "), max_chars)
}
