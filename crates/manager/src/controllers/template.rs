//! The ProxmoxMachineTemplate controller: reports a machine's capacity, for scaling from zero.

use std::time::Duration;

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxMachineSpec};
use capve_backend::{Backend, is_paused, owning_cluster};
use capve_plan::{Cause, Key, Reason, capacity, tenancy};
use capve_proxmox::VmConfig;

use super::context::Context;

const AFTER_FAILURE: Duration = Duration::from_secs(30);

/// Reconciles a template, and returns when the next reconcile is due.
pub(super) async fn reconcile(context: &Context, key: Key) -> Option<Duration> {
    let template = context.backend.caches.templates.get(&key)?;
    // A ClusterClass's own templates belong to no cluster, and make no machines.
    let cluster_key = owning_cluster(&template.metadata)?;
    let cluster = context.backend.caches.clusters.get(&cluster_key)?;
    if !context.settings.selects(&cluster.metadata) || is_paused(&template.metadata, Some(&cluster))
    {
        return None;
    }
    let spec = &template.spec.template.spec;
    let base = match context.backend.caches.infra_of(&cluster_key) {
        Some(infra) => {
            let site = tenancy::site_of_machine(&infra.spec, None, None);
            base(&context.backend, &infra, site, spec).await
        }
        None => Err(Cause::no_cluster()),
    };
    if matches!(&base, Err(cause) if cause.reason == Reason::WaitingForProxmox) {
        return Some(AFTER_FAILURE);
    }

    let status = capacity::status(&template, base.as_ref(), context.backend.clock.now());
    let (writer, old) = (context.writer(), template.status.as_ref());
    let has_failed = writer.write_status(&*template, old, &status).await.is_err();
    context.metrics.reconciles.template.reconciled(has_failed);
    let delay = if base.is_ok() && !has_failed {
        context.settings.sync_period
    } else {
        AFTER_FAILURE
    };
    Some(context.backend.entropy.jitter(delay))
}

/// The configuration that a machine of this spec would start from at this site.
pub(super) async fn base(
    backend: &Backend,
    infra: &ProxmoxCluster,
    site: Option<&str>,
    spec: &ProxmoxMachineSpec,
) -> Result<VmConfig, Cause> {
    if let Some(known) = capacity::known_base(spec) {
        return known;
    }
    let site = backend.at_site(infra, site);
    let connection = site.connection?;
    let inventory = connection.inventory()?;
    let (host, vmid) = capacity::template_of(spec, &inventory, &site.tenancy)?;
    let has_snapshot = spec.snap_name.is_some();
    let read = connection.template(&host, vmid, has_snapshot).await;
    capacity::base(spec, &inventory, (host, vmid), &read)
}
