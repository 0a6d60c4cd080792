//! A ProxmoxQuota's status.

use capve_api::v1alpha2::{ProxmoxQuota, ProxmoxQuotaStatus};
use jiff::Timestamp;

use super::{Account, Usage, scope};
use crate::{
    Cause, Reason,
    conditions::{Conditions, READY, Truth},
    list,
};

/// The status of one of the account's quotas.
pub fn status(quota: &ProxmoxQuota, account: &Account<'_>, now: Timestamp) -> ProxmoxQuotaStatus {
    let (used, limits) = (account.used(scope(quota)), quota.spec.limits);
    let stored = quota
        .status
        .as_ref()
        .map(|status| &status.conditions[..])
        .unwrap_or_default();
    let mut conditions = Conditions::new(stored, quota.metadata.generation, now);
    let is_over = used.with(limits, |used, limit| {
        limit.is_some_and(|limit| used > limit)
    });
    let over: Vec<_> = Usage::NAMES
        .into_iter()
        .zip(is_over.into_array())
        .filter_map(|(name, is_over)| is_over.then_some(name))
        .collect();
    if over.is_empty() {
        conditions.set_true(READY, Reason::Ready);
    } else {
        let message = format!(
            "more is used than the limits allow of {}, by a rollout or since before they were set",
            list(over)
        );
        conditions.set(
            READY,
            Truth::False,
            &Cause::new(Reason::QuotaExceeded, message),
        );
    }
    ProxmoxQuotaStatus {
        conditions: conditions.finish(),
        used,
        reserved: account.reserved(scope(quota), |_, _| true),
        summary: used.with(limits, |used, limit| {
            limit.map_or_else(|| used.to_string(), |limit| format!("{used}/{limit}"))
        }),
    }
}
