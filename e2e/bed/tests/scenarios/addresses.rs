//! Pools and addresses, with the real IPAM provider.

use anyhow::{Context as _, Result};
use capve_bed::{CLUSTER, Kind, Scenario, wait::until};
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

#[test]
fn routed_machines_get_every_address_of_the_range_alone() -> Result<()> {
    Scenario::light().run(async |s| {
        // These are the first and the last address of the smallest subnet that holds them.
        let addresses = [16, 31].map(|last| s.subnet.address(last));
        let ipv6 = json!({ "addresses": ["2001:db8::8-2001:db8::9"], "prefix": 128, "gateway": "fe80::1" });
        let spec = json!({ "ipv4Config": { "addresses": addresses, "prefix": 32 }, "ipv6Config": ipv6 });
        s.add_cluster(spec).await?;
        for (name, ipv4, ipv6) in [("one", addresses[0], 8), ("two", addresses[1], 9)] {
            s.add_machine(name, json!({})).await?;
            s.provisioned(name).await?;
            let system = until("the guest's boot", || async {
                let guest = s.site.sim.guest(s.site.vm(name)?.vmid);
                guest.and_then(|it| it.system).context("it has not booted")
            });
            let has: Vec<_> = (system.await?.addresses.iter().map(ToString::to_string)).collect();
            assert_eq!(has, [format!("{ipv4}/32"), format!("2001:db8::{ipv6}/128")]);
        }
        Ok(())
    })
}

#[test]
fn a_refusal_by_the_ipam_provider_is_reported_as_an_error_in_the_spec() -> Result<()> {
    Scenario::light().run(async |s| {
        let refused = async |words: &str| {
            let words = ["the IPAM provider refuses ipv4Config", words];
            s.blocked(Kind::PROXMOX_CLUSTER, CLUSTER, "InvalidSpec", &words)
                .await
        };
        let apart = [10, 200].map(|last| s.subnet.address(last));
        let spec = json!({ "ipv4Config": { "addresses": apart, "prefix": 25 } });
        s.add_cluster(spec).await?;
        refused("different subnet").await?;

        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        let spec = json!({ "ipv4Config": { "addresses": [apart[1]] } });
        s.add_cluster(spec).await?;
        refused("do not contain allocated addresses").await?;
        Ok(())
    })
}
