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

/// What a guest's cloud-init says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GuestReport {
    /// The guest could not be asked, for this reason.
    Silent(String),
    /// It has not finished.
    Running,
    /// It has finished without complaint.
    Done,
    /// This stage has warned.
    Degraded(&'static str),
    /// This stage has failed.
    Failed(&'static str),
}

impl GuestReport {
    /// The file in the guest that [`Self::parse`] reads.
    pub const PATH: &str = "/run/cloud-init/status.json";

    /// Only the stage is taken from the file: its messages may quote bootstrap data.
    pub fn parse(status_json: &str) -> Self {
        const STAGES: [&str; 4] = ["init-local", "init", "modules-config", "modules-final"];
        let Ok(status) = serde_json::from_str::<Value>(status_json) else {
            return Self::Silent(format!("{} is not JSON", Self::PATH));
        };
        let stage_with = |field: &str| {
            STAGES
                .into_iter()
                .find(|stage| match &status["v1"][stage][field] {
                    Value::Array(entries) => !entries.is_empty(),
                    Value::Object(entries) => !entries.is_empty(),
                    _ => false,
                })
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
        match self {
            Self::Silent(detail) => Cause::new(
                Reason::WaitingForGuest,
                format!("the Node has not joined, and the guest cannot be asked why: {detail}"),
            ),
            Self::Running => Cause::new(Reason::WaitingForGuest, "cloud-init is running"),
            Self::Done => Cause::new(Reason::Bootstrapped, ""),
            Self::Degraded(stage) => Cause::new(
                Reason::BootstrapDegraded,
                format!("cloud-init warned in its stage {stage}; {details}"),
            ),
            Self::Failed(stage) => Cause::new(
                Reason::BootstrapFailed,
                format!("cloud-init failed in its stage {stage}; {details}"),
            ),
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
