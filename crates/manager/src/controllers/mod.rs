//! The controllers: they watch, carry out what `capve_plan` decides, and report.
//!
//! A reconcile never sleeps and never polls. It ends when its object waits for something, and
//! `watches` enqueues the object again when Kubernetes or Proxmox reports a change.
//!
//! `image`, `identity`, `volumes` and `gc` are sub-reconcilers of `cluster`, and share its queue.

use tokio::{sync::mpsc, time::timeout};

mod address;
mod claims;
mod cluster;
mod context;
mod gc;
mod identity;
mod image;
mod leftovers;
mod machine;
mod metrics;
mod quota;
mod scope;
mod settings;
mod site;
mod template;
mod traces;
mod volumes;
mod watches;

use std::time::Duration;

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, InClusterIPPool, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxQuota, ProxmoxSite},
};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Namespace;
pub use metrics::Metrics;
pub use settings::{OrphanPolicy, Platform, Settings};
pub(crate) use traces::Traces;

use self::context::Context;

/// How long to wait for the list of address pools, whose CRD may not be installed.
const POOLS_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the controllers until the future is dropped, which stops all their work. The future ends by
/// itself only if the manager may not watch a kind that it needs.
pub async fn run(settings: Settings, platform: Platform) {
    let metrics = &platform.metrics;
    metrics.began_to_lead(settings.machine_concurrency, settings.cluster_concurrency);
    let (sender, signals) = mpsc::unbounded_channel();
    let (context, events) = Context::new(settings, platform, sender);

    let parts = [
        watches::watch::<ProxmoxCluster>(&context).boxed(),
        watches::watch::<ProxmoxMachine>(&context).boxed(),
        watches::watch::<ProxmoxMachineTemplate>(&context).boxed(),
        watches::watch::<Cluster>(&context).boxed(),
        watches::watch::<Machine>(&context).boxed(),
        watches::watch::<IPAddressClaim>(&context).boxed(),
        watches::watch::<IPAddress>(&context).boxed(),
        watches::watch::<InClusterIPPool>(&context).boxed(),
        watches::watch::<ProxmoxSite>(&context).boxed(),
        watches::watch::<ProxmoxQuota>(&context).boxed(),
        watches::watch::<Namespace>(&context).boxed(),
        watches::relay(&context, signals).boxed(),
        events.boxed(),
        reconcile_all(&context).boxed(),
    ];
    FuturesUnordered::from_iter(parts).next().await;
}

/// Waits for the caches to fill, and then works on every queue.
async fn reconcile_all(context: &Context) {
    let (caches, queues) = (&context.backend.caches, &context.queues);
    caches.listed().await;
    timeout(POOLS_TIMEOUT, caches.pools.listed()).await.ok();
    tracing::info!("the controllers are running");

    let meters = &context.metrics.reconciles;
    let clusters = cluster::Controller::new(context);
    let machines = machine::Controller::new(context);
    let site = |key| meters.site.time(site::reconcile(context, key));
    let quota = |_| meters.quota.time(quota::reconcile(context));
    let template = |key| meters.template.time(template::reconcile(context, key));
    futures::join!(
        queues.clusters.work(|key| clusters.reconcile(key)),
        queues.sites.work(site),
        queues.quotas.work(quota),
        queues
            .addresses
            .work(|key| address::reconcile(context, key)),
        queues.machines.work(|key| machines.reconcile(key)),
        queues.templates.work(template),
    );
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock_api;

    #[tokio::test(start_paused = true)]
    async fn the_controllers_end_if_one_list_is_forbidden() {
        let client = mock_api::client(|call| match call.path.as_str() {
            "/api/v1/namespaces" => Some(mock_api::failure(403, "Forbidden")),
            _ if call.query.contains("watch=true") => None,
            _ => Some((
                200,
                json!({ "metadata": { "resourceVersion": "1" }, "items": [] }),
            )),
        });
        let running = run(
            Settings::default(),
            Platform::new(client, Metrics::default()),
        );
        assert!(
            timeout(Duration::from_mins(5), Box::pin(running))
                .await
                .is_ok()
        );
    }
}
