//! The controllers: they watch, carry out what `capve_plan` decides, and report.
//!
//! A pass never sleeps and never polls. It ends when its object waits for something, and the
//! [`routing`] of watch events and of Proxmox's signals wakes the object again.

mod addresses;
mod clock;
mod cluster;
mod context;
pub mod inspect;
mod leftovers;
mod machine;
mod metrics;
mod proxmox;
mod quotas;
mod routing;
mod runtime;
mod settings;
mod sites;
mod standing;
mod templates;
mod traces;

use std::time::Duration;

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, InClusterIPPool, Machine},
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineTemplate, ProxmoxQuota, ProxmoxSite},
};
pub use clock::Clock;
use context::Context;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Namespace;
pub use metrics::Metrics;
pub use settings::{Dialer, OrphanPolicy, Platform, Settings};
pub(crate) use traces::Traces;

/// How long to wait for the list of address pools, whose CRD may not be installed.
const POOLS_PATIENCE: Duration = Duration::from_secs(5);

/// Runs the controllers until the future is dropped, which stops all that they do. It ends by itself
/// only if the manager may not watch a kind that it needs.
pub async fn run(settings: Settings, platform: Platform) {
    platform.metrics.began_to_lead(&settings);
    let (context, signals, events) = Context::new(settings, platform);
    let (machines, clusters) = (
        machine::Controller::new(&context),
        cluster::Controller::new(&context),
    );
    let work = async {
        context.caches.listed().await;
        tokio::time::timeout(POOLS_PATIENCE, context.caches.pools.listed())
            .await
            .ok();
        tracing::info!("the controllers are running");
        let passes = &context.metrics.passes;
        futures::join!(
            context.cluster_queue.work(|key| clusters.reconcile(key)),
            context
                .site_queue
                .work(|key| passes.site.time(sites::reconcile(&context, key))),
            context
                .quota_queue
                .work(|_| passes.quota.time(quotas::reconcile(&context))),
            context
                .address_queue
                .work(|key| addresses::reconcile(&context, key)),
            context.machine_queue.work(|key| machines.reconcile(key)),
            context
                .template_queue
                .work(|key| passes.template.time(templates::reconcile(&context, key))),
        );
    };
    let parts = [
        routing::watch::<ProxmoxCluster>(&context).boxed(),
        routing::watch::<ProxmoxMachine>(&context).boxed(),
        routing::watch::<ProxmoxMachineTemplate>(&context).boxed(),
        routing::watch::<Cluster>(&context).boxed(),
        routing::watch::<Machine>(&context).boxed(),
        routing::watch::<IPAddressClaim>(&context).boxed(),
        routing::watch::<IPAddress>(&context).boxed(),
        routing::watch::<InClusterIPPool>(&context).boxed(),
        routing::watch::<ProxmoxSite>(&context).boxed(),
        routing::watch::<ProxmoxQuota>(&context).boxed(),
        routing::watch::<Namespace>(&context).boxed(),
        routing::relay(&context, signals).boxed(),
        events.boxed(),
        work.boxed(),
    ];
    parts
        .into_iter()
        .collect::<FuturesUnordered<_>>()
        .next()
        .await;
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
            tokio::time::timeout(Duration::from_mins(5), Box::pin(running))
                .await
                .is_ok()
        );
    }
}
