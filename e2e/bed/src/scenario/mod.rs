//! Tests on a shared bed. Each has its own namespace, addresses and Proxmox.
//!
//! ```no_run
//! # use capve_bed::Scenario;
//! # use serde_json::json;
//! # fn main() -> anyhow::Result<()> {
//! Scenario::light().run(async |s| {
//!     s.add_cluster(json!({})).await?;
//!     s.add_machine("one", json!({ "memoryMiB": 1024 })).await?;
//!     s.provisioned("one").await?;
//!     assert_eq!(s.site.vm("one")?.memory_mib(), 1024);
//!     Ok(())
//! })
//! # }
//! ```

mod flavors;
mod machines;
mod runner;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use self::runner::{Setup, block_on};
use crate::{
    Bed, Site, Subnet,
    checks::nothing_left,
    objects::{Kind, Kube, Object},
    wait::until,
};

/// The name of a scenario's Cluster and ProxmoxCluster.
pub const CLUSTER: &str = "test";
/// The name of the Secret with the credentials of a scenario's site.
pub const CREDENTIALS: &str = "proxmox";

/// What one test works with.
pub struct Scenario<'a> {
    /// The bed. Only a scenario that runs [alone](Self::alone) may disturb it.
    pub bed: &'a Bed,
    /// The scenario's namespace.
    pub namespace: String,
    /// A client in that namespace.
    pub kube: Kube,
    /// The scenario's Proxmox.
    pub site: Site,
    /// The scenario's addresses.
    pub subnet: Subnet,
}

impl Scenario<'_> {
    /// Waits until an object exists and passes `check`, and returns it.
    pub async fn wait_for(
        &self,
        kind: Kind<'_>,
        name: &str,
        check: impl Fn(&Object) -> Result<()>,
    ) -> Result<Object> {
        until(&format!("{} {name}", kind.1), || async {
            let object = self.kube.get(kind, name).await?;
            check(&object).map(|()| object)
        })
        .await
    }

    /// Waits until an object does not exist.
    pub async fn gone(&self, kind: Kind<'_>, name: &str) -> Result<()> {
        until(&format!("{} {name} to go", kind.1), || async {
            ensure!(
                self.kube.find(kind, name).await?.is_none(),
                "it is still there"
            );
            Ok(())
        })
        .await
    }

    /// Waits until an object's `Ready` condition is not `True`, for this reason, with all of
    /// `words` in its message.
    pub async fn blocked(
        &self,
        kind: Kind<'_>,
        name: &str,
        reason: &str,
        words: &[&str],
    ) -> Result<Object> {
        self.wait_for(kind, name, |object| {
            let ready = object.condition("Ready").unwrap_or(&Value::Null);
            let message = ready["message"].as_str().unwrap_or_default();
            ensure!(
                ready["status"] != "True"
                    && ready["reason"] == reason
                    && words.iter().all(|word| message.contains(word)),
                "expected {reason} with {words:?}, but Ready is {ready}"
            );
            Ok(())
        })
        .await
    }

    /// Deletes every Cluster in the namespace, and waits until nothing is left of them.
    pub async fn delete_clusters(&self) -> Result<()> {
        for cluster in self.kube.list(Kind::CLUSTER).await? {
            self.kube.delete(Kind::CLUSTER, cluster.name()).await?;
        }
        until("everything to be deleted", || {
            nothing_left(&self.kube, &self.site)
        })
        .await
    }
}
