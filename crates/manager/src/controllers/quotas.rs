//! The ProxmoxQuota controller: reports what each tenant uses. The ledger is what holds them to it.

use std::{collections::BTreeMap, time::Duration};

use capve_api::v1alpha2::Phase;
use capve_plan::{Key, quota};

use super::context::Context;

/// Gathers the changes of a scale-up into few writes.
const DELAY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Has usage counted again soon. One pass serves all quotas.
pub(super) fn recount(context: &Context) {
    context.quota_queue.wake_after(Key::global(""), DELAY);
}

/// Wakes whatever waits for room, since there may be some now.
pub(super) fn offer_room(context: &Context) {
    context
        .machine_queue
        .wake_all(context.ledger.take_waiting());
    recount(context);
}

pub(super) async fn reconcile(context: &Context) -> Option<Duration> {
    let (caches, mut has_failed) = (&context.caches, false);
    let mut machines = BTreeMap::<_, u64>::new();
    for ((namespace, site), count) in context.ledger.census() {
        *machines
            .entry((caches.tenant_of(&namespace).unwrap_or(namespace), site))
            .or_default() += count;
    }
    let mut reports = Vec::new();
    for quota in caches.quotas.all() {
        let tenant = caches.tenant(quota.spec.tenant.trim());
        let status = (context.ledger).with_account(&tenant, |account| {
            quota::status(&quota, account, context.clock.now())
        });
        reports.push((quota, status));
    }
    context.metrics.tenants.counted(&machines, &reports);
    for (quota, status) in reports
        .iter()
        .filter(|(quota, _)| context.settings.selects(&quota.metadata))
    {
        has_failed |= context
            .report(&**quota, quota.status.as_ref(), status)
            .await
            .is_err();
    }
    context.metrics.passes.quota.reconciled(has_failed);
    let mut held = caches.infras.all();
    held.retain(|infra| {
        !infra.is_provisioned()
            && infra.status.as_ref().and_then(|status| status.phase) == Some(Phase::OverQuota)
    });
    context
        .cluster_queue
        .wake_all(held.iter().map(|infra| Key::of(&infra.metadata)));
    has_failed.then_some(AFTER_FAILURE)
}
