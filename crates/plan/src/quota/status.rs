//! A ProxmoxQuota's status.

use capve_api::v1alpha2::{ProxmoxQuota, ProxmoxQuotaStatus};
use jiff::Timestamp;

use super::{Account, Usage, scope};
use crate::{Cause, Reason, conditions::Conditions, list};

/// The status of one of the account's quotas.
pub fn status(quota: &ProxmoxQuota, account: &Account<'_>, now: Timestamp) -> ProxmoxQuotaStatus {
    let (used, limits) = (account.used(scope(quota)), quota.spec.limits);
    let is_over = used.with(limits, |used, limit| limit.is_some_and(|max| used > max));
    let names = Usage::NAMES.into_iter().zip(is_over.into_array());
    let over = names.filter_map(|(name, is_over)| is_over.then_some(name));
    let over: Vec<_> = over.collect();
    let message = format!(
        "more is used than the limits allow of {}, by a rollout or since before they were set",
        list(&over)
    );
    let problem = (!over.is_empty()).then(|| Cause::new(Reason::QuotaExceeded, message));

    let stored = quota.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&stored.conditions, quota.metadata.generation, now);
    conditions.set_ready(problem.as_ref());
    ProxmoxQuotaStatus {
        conditions: conditions.finish(),
        used,
        reserved: account.reserved(scope(quota), |_, _| true),
        summary: used.with(limits, |used, limit| {
            limit.map_or_else(|| used.to_string(), |limit| format!("{used}/{limit}"))
        }),
    }
}
