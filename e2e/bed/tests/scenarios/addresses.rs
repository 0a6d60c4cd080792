//! Pools and addresses, with the real IPAM provider.

use anyhow::Result;
use capve_bed::{CLUSTER, Kind, Scenario};
use serde_json::json;

#[test]
fn an_address_whose_claim_is_gone_holds_up_no_deletion() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.wait_for(Kind::PROXMOX_CLUSTER, CLUSTER, |it| it.require("Ready"))
            .await?;
        let (Kind(api_version, kind), name) = (Kind::ADDRESS, "gone-net0-00-inet");
        let pool = json!({ "apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": "test-v4-icip" });
        s.apply_all([json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {
                "name": name,
                "labels": { "cluster.x-k8s.io/cluster-name": CLUSTER },
                "finalizers": ["ipam.cluster.x-k8s.io/ProtectAddress"],
            },
            "spec": { "address": s.subnet.address(10), "prefix": 24, "claimRef": { "name": name }, "poolRef": pool },
        })])
        .await?;
        s.delete_clusters().await?;
        s.gone(Kind::ADDRESS, name).await
    })
}
