//! Schedules the checks of a guest. They block nothing, and a silent agent is never a failure.

use std::time::Duration;

use capve_api::v1alpha2::{PowerState, ProxmoxMachineSpec};

use super::observed_vm::VmView;
use crate::{guest::GuestReport, record::Record};

/// Seconds from the start to the first check, and the most between two. A check of a silent agent
/// blocks one of its host's three workers for seconds.
const FIRST_CHECK: i64 = 30;
const MAX_INTERVAL: i64 = 600;

/// The checks of one guest so far.
#[derive(Debug, Default)]
pub(crate) struct GuestWatch {
    pub(crate) report: Option<GuestReport>,
    pub(crate) began: Option<i64>,
    next: i64,
    is_over: bool,
}

impl GuestWatch {
    pub(crate) fn begin(&mut self, now: i64) {
        if self.began.is_none() {
            (self.began, self.next) = (Some(now), now + FIRST_CHECK);
        }
    }

    pub(crate) fn observed(&mut self, report: GuestReport, has_joined: bool, now: i64) {
        let waited = now - self.began.unwrap_or(now);
        self.next = now + (waited / 2).clamp(FIRST_CHECK, MAX_INTERVAL);
        self.is_over = has_joined || matches!(report, GuestReport::Done | GuestReport::Failed(_));
        if self.report.is_none() || !matches!(report, GuestReport::Silent(_)) {
            self.report = Some(report);
        }
    }

    /// The time until the next check, if one is due. The last check comes when the Node has joined,
    /// before the seed is removed, so that a warning is not missed.
    pub(crate) fn due_in(
        &self,
        spec: &ProxmoxMachineSpec,
        record: &Record,
        vm: &VmView,
        has_joined: bool,
        now: i64,
    ) -> Option<Duration> {
        if self.is_over || !vm.has_agent || vm.power != PowerState::Running || is_skipped(spec) {
            return None;
        }
        if has_joined {
            return record.seeds().next().map(|_| Duration::ZERO);
        }
        Some(Duration::from_secs((self.next - now).max(0).unsigned_abs()))
    }
}

fn is_skipped(spec: &ProxmoxMachineSpec) -> bool {
    spec.checks.as_ref().is_some_and(|checks| {
        [checks.skip_cloud_init_status, checks.skip_qemu_guest_agent].contains(&Some(true))
    })
}
