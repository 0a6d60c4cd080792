//! Guest checks. They hold nothing up, and an agent that is silent or absent is never a failure.

use std::time::Duration;

use capve_api::v1alpha2::{PowerState, ProxmoxMachineSpec};
use serde_json::Value;

use super::{Facts, memory::VmView};
use crate::{Reason, Why, record::Record};

/// Seconds from the start to the first check, and the most between two. A check of a silent agent
/// blocks one of its host's three workers for seconds.
const FIRST_CHECK: i64 = 30;
const LONGEST_PAUSE: i64 = 600;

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

    pub(super) fn why(&self) -> Why {
        let details = "run `cloud-init status --long` in the guest";
        match self {
            Self::Silent(cause) => Why::new(
                Reason::WaitingForGuest,
                format!("the Node has not joined, and the guest cannot be asked why: {cause}"),
            ),
            Self::Running => Why::new(Reason::WaitingForGuest, "cloud-init is running"),
            Self::Done => Why::new(Reason::Bootstrapped, ""),
            Self::Degraded(stage) => Why::new(
                Reason::BootstrapDegraded,
                format!("cloud-init warned in its stage {stage}; {details}"),
            ),
            Self::Failed(stage) => Why::new(
                Reason::BootstrapFailed,
                format!("cloud-init failed in its stage {stage}; {details}"),
            ),
        }
    }
}

/// The checks of one guest so far.
#[derive(Debug, Default)]
pub(super) struct GuestWatch {
    pub(super) report: Option<GuestReport>,
    pub(super) began: Option<i64>,
    next: i64,
    is_over: bool,
}

impl GuestWatch {
    pub(super) fn begin(&mut self, now: i64) {
        if self.began.is_none() {
            (self.began, self.next) = (Some(now), now + FIRST_CHECK);
        }
    }

    pub(super) fn heard(&mut self, report: GuestReport, has_joined: bool, now: i64) {
        let waited = now - self.began.unwrap_or(now);
        self.next = now + (waited / 2).clamp(FIRST_CHECK, LONGEST_PAUSE);
        self.is_over = has_joined || matches!(report, GuestReport::Done | GuestReport::Failed(_));
        if self.report.is_none() || !matches!(report, GuestReport::Silent(_)) {
            self.report = Some(report);
        }
    }

    /// How long until the next check, if there is to be one. The last comes when the Node has joined,
    /// before the seed is removed, so that a warning is not missed.
    pub(super) fn due_in(
        &self,
        facts: &Facts<'_>,
        record: &Record,
        vm: &VmView,
    ) -> Option<Duration> {
        if self.is_over
            || !vm.has_agent
            || vm.power != PowerState::Running
            || is_skipped(facts.spec)
        {
            return None;
        }
        if facts.has_joined() {
            return record.seeds().next().map(|_| Duration::ZERO);
        }
        Some(Duration::from_secs(
            (self.next - facts.now).max(0).unsigned_abs(),
        ))
    }
}

fn is_skipped(spec: &ProxmoxMachineSpec) -> bool {
    spec.checks.as_ref().is_some_and(|checks| {
        [checks.skip_cloud_init_status, checks.skip_qemu_guest_agent].contains(&Some(true))
    })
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
            matches!(GuestReport::parse("hush"), GuestReport::Silent(cause) if !cause.contains("hush"))
        );
    }
}
