//! What a guest is given besides its network, and what it reports back.

use capve_api::v1alpha2::SecretKeyRef;
use serde_json::Value;

use crate::{Cause, Reason};

/// What a guest is given besides its identity and its network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    /// The name of the bootstrap Secret.
    pub bootstrap_secret: String,
    /// The site's vendor data, which comes first, from the manager's namespace.
    pub site_vendor_data: Option<SecretKeyRef>,
    /// The cluster's vendor data, and then the machine's.
    pub vendor_data: Vec<SecretKeyRef>,
    /// The cluster's public keys, and then the machine's.
    pub ssh_keys: Vec<String>,
}

/// The state of cloud-init in a guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuestReport {
    /// The guest could not be queried, for this reason.
    Silent(String),
    /// cloud-init has not finished.
    Running,
    /// cloud-init has finished with no warning or error.
    Done,
    /// This stage of cloud-init has logged a warning.
    Degraded(&'static str),
    /// This stage of cloud-init has failed.
    Failed(&'static str),
}

impl GuestReport {
    /// The file in the guest that [`Self::parse`] reads.
    pub const PATH: &str = "/run/cloud-init/status.json";

    /// Takes only the stage from the file, whose messages may quote bootstrap data.
    pub fn parse(status_json: &str) -> Self {
        const STAGES: [&str; 4] = ["init-local", "init", "modules-config", "modules-final"];
        let Ok(status) = serde_json::from_str::<Value>(status_json) else {
            return Self::Silent(format!("{} is not JSON", Self::PATH));
        };
        let has_entries = |value: &Value| match value {
            Value::Array(entries) => !entries.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => false,
        };
        let stage_with = |field: &str| {
            let mut stages = STAGES.into_iter();
            stages.find(|stage| has_entries(&status["v1"][stage][field]))
        };
        match (stage_with("errors"), stage_with("recoverable_errors")) {
            (Some(stage), _) => Self::Failed(stage),
            (None, Some(stage)) => Self::Degraded(stage),
            (None, None) if status["v1"]["modules-final"]["finished"].is_null() => Self::Running,
            (None, None) => Self::Done,
        }
    }

    pub(crate) fn cause(&self) -> Cause {
        let details = "run `cloud-init status --long` in the guest";
        let ended = |how, stage| format!("cloud-init {how} in its stage {stage}; {details}");
        match self {
            Self::Silent(detail) => Cause::new(
                Reason::WaitingForGuest,
                format!("the Node has not joined, and the guest cannot be asked why: {detail}"),
            ),
            Self::Running => Cause::new(Reason::WaitingForGuest, "cloud-init is running"),
            Self::Done => Cause::new(Reason::Bootstrapped, ""),
            Self::Degraded(stage) => Cause::new(Reason::BootstrapDegraded, ended("warned", stage)),
            Self::Failed(stage) => Cause::new(Reason::BootstrapFailed, ended("failed", stage)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_outranks_a_warning_and_neither_quotes_the_guest() {
        let parse = |stages: &str| GuestReport::parse(&format!(r#"{{"v1":{{{stages}}}}}"#));
        let warned = r#""init":{"errors":[],"recoverable_errors":{"WARNING":["hush"]}}"#;
        assert_eq!(
            parse(r#""init":{"errors":[],"finished":1}"#),
            GuestReport::Running
        );
        assert_eq!(
            parse(r#""modules-final":{"finished":2}"#),
            GuestReport::Done
        );
        assert_eq!(parse(warned), GuestReport::Degraded("init"));
        let failed = parse(&format!(
            r#"{warned},"modules-final":{{"errors":["hush"]}}"#
        ));
        assert_eq!(failed, GuestReport::Failed("modules-final"));
        assert!(
            matches!(GuestReport::parse("hush"), GuestReport::Silent(detail) if !detail.contains("hush"))
        );
    }
}
