use std::fmt::Display;

use capve_api::validate::FieldError;

use crate::Reason;

/// A reason with its explanation: what a condition says.
///
/// The message holds no time or counter, since each change to it is a write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Why {
    /// The category.
    pub reason: Reason,
    /// The particulars, and what a person can do.
    pub message: String,
}

impl Why {
    /// Keeps a message readable, and within what a condition may hold.
    const MAX_BYTES: usize = 4096;

    /// A reason with its message.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > Self::MAX_BYTES {
            message.truncate(message.floor_char_boundary(Self::MAX_BYTES));
            message.push_str("...");
        }
        Self { reason, message }
    }

    /// Says that Proxmox failed to do something, such as "start VM 100".
    pub fn failed(fallback: Reason, what: impl Display, error: &capve_proxmox::Error) -> Self {
        let reason = Reason::of_error(error.kind()).unwrap_or(fallback);
        Self::new(reason, format!("cannot {what}: {error}"))
    }

    /// Like [`Self::failed`], for a call that has no reason of its own.
    pub fn call_failed(what: impl Display, error: &capve_proxmox::Error) -> Self {
        Self::failed(Reason::ProxmoxCallFailed, what, error)
    }

    /// Names every mistake in a spec, if there is one.
    pub fn check(mistakes: &[FieldError]) -> Result<(), Self> {
        if mistakes.is_empty() {
            return Ok(());
        }
        let lines: Vec<_> = mistakes.iter().map(ToString::to_string).collect();
        Err(Self::new(Reason::InvalidSpec, lines.join("; ")))
    }

    pub(crate) fn offline(host: &capve_proxmox::NodeName) -> Self {
        Self::new(Reason::HostOffline, format!("host {host} is offline"))
    }

    /// Says that a machine has no ProxmoxCluster.
    pub fn no_cluster() -> Self {
        Self::new(
            Reason::WaitingForClusterInfrastructureReady,
            "the machine's ProxmoxCluster is not found",
        )
    }

    pub(crate) fn invalid(field: &str, error: impl Display) -> Self {
        Self::new(Reason::InvalidSpec, format!("{field}: {error}"))
    }
}

/// The value of a field, unless it is unset or blank.
pub(crate) fn parsed<T: std::str::FromStr<Err: Display>>(
    field: &str,
    text: Option<&str>,
) -> Result<Option<T>, Why> {
    let text = text.map(str::trim).filter(|text| !text.is_empty());
    (text.map(str::parse).transpose()).map_err(|error| Why::invalid(field, error))
}

/// Parts what is fit from the reasons why the rest is not.
pub(crate) fn sift<T>(all: impl IntoIterator<Item = Result<T, Why>>) -> (Vec<T>, Vec<Why>) {
    let (mut fit, mut unfit) = (Vec::new(), Vec::new());
    for one in all {
        match one {
            Ok(value) => fit.push(value),
            Err(why) => unfit.push(why),
        }
    }
    (fit, unfit)
}

/// "a, b, c" for a message that says what exists instead; "none" if nothing does.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const MOST: usize = 20;
    let items = items.into_iter().take(MOST + 1);
    let mut names: Vec<_> = items.map(|item| item.to_string()).collect();
    if let Some(last) = names.get_mut(MOST) {
        *last = "and more".into();
    }
    if names.is_empty() {
        return "none".into();
    }
    names.join(", ")
}
