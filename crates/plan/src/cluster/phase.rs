//! A ProxmoxCluster's `status.phase`.

use std::sync::Arc;

use capve_api::v1alpha2::{Condition, Phase, ProxmoxCluster, ProxmoxMachine};

use crate::{Reason, conditions};

const SITE_REASONS: [Reason; 8] = [
    Reason::SiteNotFound,
    Reason::SiteNotAllowed,
    Reason::WaitingForProxmox,
    Reason::ProxmoxUnreachable,
    Reason::CredentialsNotFound,
    Reason::CredentialsRefused,
    Reason::InvalidCredentials,
    Reason::CertificateNotTrusted,
];

/// Whether a machine's `Ready` condition says that it waits for room in a quota.
pub fn is_over_quota(machine: &ProxmoxMachine) -> bool {
    let status = machine.status.as_ref();
    let ready = status.and_then(|status| conditions::find(&status.conditions, conditions::READY));
    ready.is_some_and(|ready| ready.reason == Reason::QuotaExceeded.as_str())
}

pub(super) fn of(
    cluster: &ProxmoxCluster,
    ready: Option<&Condition>,
    machines: &[Arc<ProxmoxMachine>],
    is_ending: bool,
) -> Phase {
    let has_control_plane =
        !machines.is_empty() || cluster.spec.external_managed_control_plane == Some(true);
    let is_complete = has_control_plane && machines.iter().all(|machine| machine.is_provisioned());
    match ready.and_then(|ready| Reason::from_name(&ready.reason)) {
        _ if cluster.metadata.deletion_timestamp.is_some() || is_ending => Phase::Deleting,
        Some(reason) if SITE_REASONS.contains(&reason) => Phase::WaitingForSite,
        Some(Reason::QuotaExceeded) => Phase::OverQuota,
        _ if machines.iter().any(|machine| is_over_quota(machine)) => Phase::OverQuota,
        Some(Reason::Ready) if is_complete => Phase::Ready,
        _ => Phase::Provisioning,
    }
}
