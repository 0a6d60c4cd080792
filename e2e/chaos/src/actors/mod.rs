//! The actors around the provider: Cluster API's core, an IPAM provider, and the operator.

mod cluster_api;
mod ipam;
pub(crate) mod person;

use std::time::Duration;

use capve_sim::Simulator;
use tokio::time::{sleep, timeout};

pub(crate) use self::cluster_api::{
    CLUSTER_FINALIZER, CLUSTER_NAME, CONTROL_PLANE, MACHINE_FINALIZER,
};
pub use self::ipam::Ipam;
use crate::kubernetes::{ApiServer, collect};

const NODE_POLL: Duration = Duration::from_secs(3);

/// Runs the other controllers of a management cluster, a moment after each change.
pub(crate) async fn run_controllers(
    server: ApiServer,
    site: Simulator,
    ipam: Ipam,
    mut rng: fastrand::Rng,
) {
    loop {
        let changed = server.changed();
        let awaits_nodes = {
            let mut store = server.store();
            collect(&mut store);
            ipam.reconcile(&mut store);
            cluster_api::reconcile(&mut store, &site)
        };
        if awaits_nodes || ipam.is_behind() {
            timeout(NODE_POLL, changed).await.ok();
        } else {
            changed.await;
        }
        sleep(Duration::from_millis(rng.u64(1..200))).await;
    }
}
