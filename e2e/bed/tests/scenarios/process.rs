//! The manager as a process: its scope, and its exit.

use anyhow::Result;
use capve_bed::{CLUSTER, Kind, Scenario, Signal, Site};
use capve_sim::Config;
use serde_json::{Value, json};

fn cluster_with_one_machine(s: &Scenario<'_>) -> impl Iterator<Item = Value> + use<> {
    s.cluster_objects(&json!({}))
        .into_iter()
        .chain(s.machine_objects("one", &json!({})))
}

/// With `--flag=value`, the manager serves `s` and ignores an older cluster in another namespace.
async fn serves_only(
    s: &Scenario<'_>,
    flag: &str,
    value: &str,
    objects: impl Iterator<Item = Value>,
) -> Result<()> {
    let manager = s.bed.manager();
    manager.set_flags(&[&format!("--{flag}={value}")]).await?;
    let other = Scenario::on(s.bed, Site::without_nodes(Config::typical()).await?).await?;
    other.apply_all(cluster_with_one_machine(&other)).await?;
    s.apply_all(objects).await?;
    s.provisioned("one").await?;
    s.delete_clusters().await?;

    for (kind, name) in [
        (Kind::PROXMOX_CLUSTER, CLUSTER),
        (Kind::PROXMOX_MACHINE, "one"),
    ] {
        let object = other.kube.get(kind, name).await?;
        assert!(
            object["status"].is_null() && object.items("/metadata/finalizers").is_empty(),
            "{object:?}"
        );
    }
    assert_eq!(other.site.sim.calls(), []);
    // Without the flag the cluster is reconciled, so only the flag excluded it.
    manager.set_flags(&[&format!("--{flag}=")]).await?;
    other
        .check(async |other| other.provisioned("one").await.map(drop))
        .await
}

#[test]
fn the_namespace_flag_limits_the_manager_to_one_namespace() -> Result<()> {
    Scenario::alone()
        .run(async |s| serves_only(s, "namespace", &s.namespace, cluster_with_one_machine(s)).await)
}

#[test]
fn the_watch_filter_flag_limits_the_manager_to_labelled_objects() -> Result<()> {
    Scenario::alone().run(async |s| {
        let labelled = cluster_with_one_machine(s).map(|mut object| {
            if object["kind"] != "Secret" {
                object["metadata"]["labels"]["cluster.x-k8s.io/watch-filter"] = json!("blue");
            }
            object
        });
        serves_only(s, "watch-filter", "blue", labelled).await
    })
}

#[test]
fn sigterm_is_a_clean_exit_and_the_successor_carries_on() -> Result<()> {
    Scenario::alone().run(async |s| {
        s.apply_all(cluster_with_one_machine(s)).await?;
        s.provisioned("one").await?;
        let before = s.site.vm("one")?;

        let manager = s.bed.manager();
        let exit = manager.end(&manager.replicas()[0], Signal::TERM).await?;
        assert_eq!(exit.code(), Some(0));
        manager.ready().await?;
        s.add_machine("two", json!({})).await?;
        s.provisioned("two").await?;
        let after = s.site.vm("one")?;
        assert_eq!((after.serial, after.starts), (before.serial, 1));
        Ok(())
    })
}
