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
pub(super) fn enqueue_waiting(context: &Context) {
    let waiting = context.backend.scheduler.take_waiting();
    context.queues.machines.enqueue_all(waiting);
    recount(context);
}

pub(super) async fn reconcile(context: &Context) -> Option<Duration> {
    let (caches, mut has_failed) = (&context.backend.caches, false);
    let mut machines = BTreeMap::<_, u64>::new();
    for ((namespace, site), count) in context.backend.scheduler.census() {
        let tenant = caches.tenant_of(&namespace).unwrap_or(namespace);
        *machines.entry((tenant, site)).or_default() += count;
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

    reports.retain(|(quota, _)| context.settings.selects(&quota.metadata));
    for (quota, status) in &reports {
        let (writer, old) = (context.writer(), quota.status.as_ref());
        has_failed |= writer.write_status(&**quota, old, status).await.is_err();
    }
    context.metrics.reconciles.quota.reconciled(has_failed);

    for infra in caches.infras.all() {
        let phase = infra.status.as_ref().and_then(|status| status.phase);
        if !infra.is_provisioned() && phase == Some(Phase::OverQuota) {
            context.queues.clusters.enqueue(Key::of(&infra.metadata));
        }
    }
    has_failed.then_some(AFTER_FAILURE)
}
