//! The shipped admission policies, which guard kinds that are not capve's.

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, Kind, Scenario, wait::until};
use serde_json::{Value, json};

use crate::platform::{MANAGERS, add_site, object};

fn networks(pods: &str, services: Option<&str>) -> Value {
    let services = services.map(|block| json!({ "cidrBlocks": [block] }));
    json!({ "spec": { "clusterNetwork": { "pods": { "cidrBlocks": [pods] }, "services": services } } })
}

#[test]
fn new_default_networks_do_not_reach_a_cluster_that_exists() -> Result<()> {
    Scenario::light().run(async |s| {
        let patch = |change| s.kube.patch(Kind::CLUSTER, CLUSTER, change);
        let [secret, infra, cluster] = s.cluster_objects(&json!({}));
        s.apply_all([secret, cluster]).await?;
        patch(networks("192.168.0.0/16", None)).await?;
        s.apply_all([infra]).await?;
        s.wait_for(Kind::CLUSTER, CLUSTER, |it| {
            let is_provisioned =
                it["status"]["initialization"]["infrastructureProvisioned"] == true;
            ensure!(is_provisioned, "it is not provisioned");
            Ok(())
        })
        .await?;

        for (change, advice) in [
            (
                networks("10.244.0.0/16", None),
                "made with [192.168.0.0/16], and its nodes cannot follow a change; set POD_CIDR",
            ),
            (
                networks("192.168.0.0/16", Some("10.96.0.0/16")),
                "[10.96.0.0/12]",
            ),
        ] {
            let refusal = format!("{:#}", patch(change).await.unwrap_err());
            assert!(refusal.contains(advice), "{refusal}");
        }
        patch(networks("192.168.0.0/16", Some("10.96.0.0/12"))).await?;
        let mut meant = networks("10.244.0.0/16", None);
        meant["metadata"] =
            json!({ "annotations": { "capve.cluster.x-k8s.io/change-networks": "true" } });
        patch(meant).await.map(drop)
    })
}

#[test]
fn a_sites_secret_is_not_collected_with_the_site() -> Result<()> {
    const SITE: &str = "collected";
    const WITNESS: Kind<'_> = Kind("v1", "ConfigMap");
    Scenario::light().run(async |s| {
        let kube = s.bed.kube().namespace(MANAGERS);
        add_site(s.bed, SITE, &s.site, [&s.site.server], json!([])).await?;
        let secret = kube.get(Kind::SECRET, SITE).await?;
        let owners = json!({ "ownerReferences": secret["metadata"]["ownerReferences"] });
        kube.apply(object(WITNESS, SITE, json!({ "metadata": owners }))).await?;

        // With this annotation the manager ignores the object, as if it were down.
        let stripped = json!({ "finalizers": null, "annotations": { "clusterctl.cluster.x-k8s.io/delete-for-move": "" } });
        kube.patch(Kind::PROXMOX_SITE, SITE, json!({ "metadata": stripped })).await?;
        kube.delete(Kind::PROXMOX_SITE, SITE).await?;
        until("the garbage collector to be refused", || async {
            ensure!(kube.find(WITNESS, SITE).await?.is_none(), "it has not begun");
            let log = std::fs::read_to_string(s.bed.logs().join("kube-controller-manager.log"))?;
            ensure!(log.contains("is not collected with the site"), "it has not been");
            Ok(())
        })
        .await?;
        assert!(kube.get(Kind::SECRET, SITE).await?["metadata"]["deletionTimestamp"].is_null());

        kube.patch(Kind::SECRET, SITE, json!({ "metadata": { "finalizers": null } })).await?;
        kube.delete(Kind::SECRET, SITE).await
    })
}
