//! How operators pause and restrict the manager, and what they see.

use std::time::Duration;

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, Kind, Scenario, wait::holds};
use serde_json::json;

/// Many times what a machine takes on the simulator's `fast` profile.
const A_WHILE: Duration = Duration::from_secs(8);

async fn proxmox_stays_as_it_is(s: &Scenario<'_>) -> Result<()> {
    let before = s.site.sim.journal(0).len();
    holds(A_WHILE, "no change in Proxmox", || async {
        let mut changes = s.site.sim.journal(before);
        changes.retain(|change| change.effect != capve_sim::state::Effect::Booted);
        ensure!(changes.is_empty(), "found {changes:?}");
        Ok(())
    })
    .await
}

#[test]
fn nothing_is_made_while_the_cluster_is_paused() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({ "templateID": 9001 })).await?;
        s.blocked(Kind::PROXMOX_MACHINE, "one", "TemplateNotFound", &[])
            .await?;
        s.set_paused(true).await?;
        s.wait_for(Kind::PROXMOX_CLUSTER, CLUSTER, |it| it.require("Paused"))
            .await?;
        s.wait_for(Kind::PROXMOX_MACHINE, "one", |it| it.require("Paused"))
            .await?;

        s.kube
            .patch(
                Kind::PROXMOX_MACHINE,
                "one",
                json!({ "spec": { "templateID": 9000 } }),
            )
            .await?;
        proxmox_stays_as_it_is(s).await?;
        assert!(s.site.vms().is_empty());

        s.set_paused(false).await?;
        let machine = s.provisioned("one").await?;
        assert_eq!(machine.condition("Paused").unwrap()["status"], "False");
        Ok(())
    })
}

#[test]
fn a_paused_machine_is_not_deleted() -> Result<()> {
    Scenario::light().run(async |s| {
        let pause = async |value: Option<&str>| {
            let annotations = json!({ "cluster.x-k8s.io/paused": value });
            s.kube
                .patch(
                    Kind::PROXMOX_MACHINE,
                    "one",
                    json!({ "metadata": { "annotations": annotations } }),
                )
                .await
        };
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        pause(Some("")).await?;
        s.wait_for(Kind::PROXMOX_MACHINE, "one", |it| it.require("Paused"))
            .await?;

        s.kube.delete(Kind::MACHINE, "one").await?;
        s.kube.delete(Kind::PROXMOX_MACHINE, "one").await?;
        proxmox_stays_as_it_is(s).await?;
        assert!(s.site.vm("one")?.running);

        pause(None).await?;
        s.gone(Kind::PROXMOX_MACHINE, "one").await?;
        assert!(s.site.vms().is_empty());
        Ok(())
    })
}

#[test]
fn a_cluster_that_is_managed_by_another_is_left_alone() -> Result<()> {
    Scenario::light().run(async |s| {
        let [_, mut infrastructure, cluster] = s.cluster_objects(&json!({}));
        infrastructure["metadata"]["annotations"] =
            json!({ "cluster.x-k8s.io/managed-by": "someone" });
        s.apply_all([infrastructure, cluster]).await?;
        s.wait_for(Kind::PROXMOX_CLUSTER, CLUSTER, |it| {
            ensure!(
                !it.items("/metadata/ownerReferences").is_empty(),
                "it has no owner"
            );
            Ok(())
        })
        .await?;
        holds(A_WHILE, "no status, finalizer or pool", || async {
            let cluster = s.kube.get(Kind::PROXMOX_CLUSTER, CLUSTER).await?;
            ensure!(
                cluster["status"].is_null() && cluster.items("/metadata/finalizers").is_empty(),
                "found {}",
                cluster.0
            );
            ensure!(s.kube.list(Kind::POOL).await?.is_empty(), "found a pool");
            Ok(())
        })
        .await
    })
}

#[test]
fn kubectl_get_shows_where_a_machine_is_or_why_it_waits() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.add_machine("good", json!({ "allowedNodes": ["pve3"] }))
            .await?;
        s.add_machine("stuck", json!({ "templateID": 9001 }))
            .await?;
        let good = s
            .wait_for(Kind::PROXMOX_MACHINE, "good", |it| it.require("Ready"))
            .await?;
        s.blocked(Kind::PROXMOX_MACHINE, "stuck", "TemplateNotFound", &[])
            .await?;

        let args = [
            "get",
            "proxmoxclusters,proxmoxmachines",
            "--namespace",
            &s.namespace,
        ];
        let table = s.bed.kubectl(&args, None).await?.to_lowercase();
        let assert_row = |name: &str, cells: &[&str]| {
            let row = table
                .lines()
                .find(|row| row.contains(&format!("/{name} ")))
                .unwrap();
            let row: Vec<_> = row.split_whitespace().collect();
            assert!(
                cells.iter().all(|cell| row.contains(cell)),
                "{name} lacks one of {cells:?}:\n{table}"
            );
        };
        let vmid = s.site.vm("good")?.vmid.to_string();
        assert_row(
            "good",
            &[
                CLUSTER,
                "true",
                "pve3",
                &vmid,
                good.text("/status/addresses/1/address"),
            ],
        );
        assert_row("stuck", &[CLUSTER, "templatenotfound"]);
        assert_row(CLUSTER, &["true", &s.subnet.endpoint().to_string()]);
        Ok(())
    })
}
