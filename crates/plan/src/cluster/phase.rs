//! A cluster's state in one word.

use std::sync::Arc;

use capve_api::v1alpha2::{Condition, Phase, ProxmoxCluster, ProxmoxMachine};

use crate::{Reason, conditions};

const OF_THE_SITE: [Reason; 8] = [
    Reason::SiteNotFound,
    Reason::SiteNotAllowed,
    Reason::WaitingForProxmox,
    Reason::ProxmoxUnreachable,
    Reason::CredentialsNotFound,
    Reason::CredentialsRefused,
    Reason::InvalidCredentials,
    Reason::CertificateNotTrusted,
];

/// Whether a machine says that it waits for room in a quota.
pub fn is_over_quota(machine: &ProxmoxMachine) -> bool {
    let ready = machine
        .status
        .as_ref()
        .and_then(|status| conditions::find(&status.conditions, conditions::READY));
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
    match ready.and_then(|ready| Reason::from_name(&ready.reason)) {
        _ if cluster.metadata.deletion_timestamp.is_some() || is_ending => Phase::Deleting,
        Some(reason) if OF_THE_SITE.contains(&reason) => Phase::WaitingForSite,
        Some(Reason::QuotaExceeded) => Phase::OverQuota,
        _ if machines.iter().any(|machine| is_over_quota(machine)) => Phase::OverQuota,
        Some(Reason::Ready)
            if has_control_plane && machines.iter().all(|machine| machine.is_provisioned()) =>
        {
            Phase::Ready
        }
        _ => Phase::Provisioning,
    }
}
