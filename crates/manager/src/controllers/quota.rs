//! The ProxmoxQuota controller: reports each tenant's usage. The scheduler cache enforces quotas.

use std::{collections::BTreeMap, time::Duration};

use capve_api::v1alpha2::Phase;
use capve_plan::Key;

use super::context::Context;

/// This delay batches the changes of a scale-up into few writes.
const DELAY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

/// Schedules a new count of usage. One reconcile serves all quotas.
pub(super) fn recount(context: &Context) {
    context.queues.quotas.enqueue_after(Key::global(""), DELAY);
}

/// Enqueues the machines that wait for room, since there may be some now.
pub(super) fn offer_room(context: &Context) {
    context
        .queues
        .machines
        .enqueue_all(context.backend.scheduler.take_waiting());
    recount(context);
}

pub(super) async fn reconcile(context: &Context) -> Option<Duration> {
    let (caches, mut has_failed) = (&context.backend.caches, false);
    let mut machines = BTreeMap::<_, u64>::new();
    for ((namespace, site), count) in context.backend.scheduler.census() {
        *machines
            .entry((caches.tenant_of(&namespace).unwrap_or(namespace), site))
            .or_default() += count;
    }
    let mut reports = Vec::new();
    for quota in caches.quotas.all() {
        let tenant = caches.tenant(quota.spec.tenant.trim());
        let status = (context.backend.scheduler).with_account(&tenant, |account| {
            capve_plan::quota::status(&quota, account, context.backend.clock.now())
        });
        reports.push((quota, status));
    }
    context.metrics.tenants.counted(&machines, &reports);
    for (quota, status) in reports
        .iter()
        .filter(|(quota, _)| context.settings.selects(&quota.metadata))
    {
        has_failed |= context
            .writer()
            .report(&**quota, quota.status.as_ref(), status)
            .await
            .is_err();
    }
    context.metrics.reconciles.quota.reconciled(has_failed);
    let mut held = caches.infras.all();
    held.retain(|infra| {
        !infra.is_provisioned()
            && infra.status.as_ref().and_then(|status| status.phase) == Some(Phase::OverQuota)
    });
    context
        .queues
        .clusters
        .enqueue_all(held.iter().map(|infra| Key::of(&infra.metadata)));
    has_failed.then_some(AFTER_FAILURE)
}
