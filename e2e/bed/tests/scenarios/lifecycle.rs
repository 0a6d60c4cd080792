//! A cluster from the default flavor, through the changes that Cluster API's own e2e specs make.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use capve_bed::{
    CLUSTER, Kind, Scenario, checks,
    wait::{holds, until},
};
use capve_sim::state::{Effect, Target};
use kube::api::DeleteParams;
use serde_json::{Value, json};

const CONTROL_PLANE: &str = "test-control-plane";
const WORKERS: &str = "test-workers";

#[test]
fn the_quick_start_gives_a_cluster_that_settles_and_scales() -> Result<()> {
    Scenario::heavy().run(async |s| {
        s.create("default").await?;
        s.wait_for(Kind::CLUSTER, CLUSTER, |cluster| {
            cluster.require("Available")
        })
        .await?;
        nodes_match_machines(s).await?;
        until("the seeds to be removed", || async {
            checks::no_seeds(&s.site)
        })
        .await?;
        resource_versions_settle_and_hold(s).await?;

        for workers in [3, 1] {
            s.kube
                .patch(
                    Kind::MACHINE_DEPLOYMENT,
                    WORKERS,
                    json!({ "spec": { "replicas": workers } }),
                )
                .await?;
            s.running(1, workers).await?;
        }
        s.kube
            .delete_with(
                Kind::MACHINE_DEPLOYMENT,
                WORKERS,
                &DeleteParams::foreground(),
            )
            .await?;
        s.gone(Kind::MACHINE_DEPLOYMENT, WORKERS).await?;
        // Foreground deletion promises that the dependants went first.
        assert_eq!(s.site.vms().len(), 1);
        s.running(1, 0).await
    })
}

#[test]
fn a_new_template_replaces_machines_and_new_metadata_does_not() -> Result<()> {
    Scenario::heavy().run(async |s| {
        s.create("default").await?;
        let original = serials(s);

        let metadata =
            json!({ "metadata": { "labels": { "team": "a" }, "annotations": { "note": "b" } } });
        change_machine_templates(s, |_| metadata.clone()).await?;
        until("the metadata to arrive", || async {
            let machines = s.kube.select(Kind::PROXMOX_MACHINE, "team=a").await?;
            let noted = machines
                .iter()
                .filter(|it| it.text("/metadata/annotations/note") == "b");
            ensure!(noted.count() == 2, "not every ProxmoxMachine has it");
            Ok(())
        })
        .await?;
        s.running(1, 1).await?;
        assert_eq!(serials(s), original);

        for role in ["control-plane", "worker"] {
            let mut template = s
                .kube
                .get(Kind::PROXMOX_MACHINE_TEMPLATE, &format!("test-{role}"))
                .await?
                .0;
            template["metadata"] = json!({ "name": format!("small-{role}") });
            template["spec"]["template"]["spec"]["memoryMiB"] = json!(3072);
            s.kube.apply(template).await?;
        }
        change_machine_templates(
            s,
            |role| json!({ "spec": { "infrastructureRef": { "name": format!("small-{role}") } } }),
        )
        .await?;
        until("every machine to be replaced", || async {
            ensure!(
                serials(s).is_disjoint(&original),
                "an old VM is still there"
            );
            checks::running(&s.kube, &s.site, 1, 1).await
        })
        .await?;
        assert!(
            s.site
                .vms()
                .iter()
                .all(|vm| vm.memory_mib() == 3072 && vm.starts == 1)
        );
        let journal = s.site.sim.journal(0);
        let made = journal.iter().filter(|change| {
            change.effect == Effect::Created
                && change.origin.caller == capve_bed::TOKEN
                && matches!(change.target, Target::Vm { .. })
        });
        assert_eq!(made.count(), 4);
        nodes_match_machines(s).await
    })
}

fn serials(s: &Scenario<'_>) -> BTreeSet<u64> {
    s.site.vms().iter().map(|vm| vm.serial).collect()
}

async fn change_machine_templates(s: &Scenario<'_>, change: impl Fn(&str) -> Value) -> Result<()> {
    let control_plane = json!({ "spec": { "machineTemplate": change("control-plane") } });
    s.kube
        .patch(Kind::CONTROL_PLANE, CONTROL_PLANE, control_plane)
        .await?;
    let workers = json!({ "spec": { "template": change("worker") } });
    s.kube
        .patch(Kind::MACHINE_DEPLOYMENT, WORKERS, workers)
        .await
        .map(drop)
}

/// A Node knows only what its seed told it, so this shows that seed and status agree.
async fn nodes_match_machines(s: &Scenario<'_>) -> Result<()> {
    let workload = s.workload().await?;
    let sorted = |addresses: &[Value]| {
        addresses
            .iter()
            .map(Value::to_string)
            .collect::<BTreeSet<_>>()
    };
    for machine in s.kube.list(Kind::PROXMOX_MACHINE).await? {
        let node = workload.get(Kind::NODE, machine.name()).await?;
        assert_eq!(node["spec"]["providerID"], machine["spec"]["providerID"]);
        assert_eq!(
            sorted(node.items("/status/addresses")),
            sorted(machine.items("/status/addresses"))
        );
    }
    Ok(())
}

async fn resource_versions_settle_and_hold(s: &Scenario<'_>) -> Result<()> {
    let versions = || async {
        let mut all = BTreeMap::new();
        let others = [
            Kind::CONTROL_PLANE,
            Kind::MACHINE_DEPLOYMENT,
            Kind::MACHINE_SET,
            Kind::PROXMOX_MACHINE_TEMPLATE,
            Kind::SECRET,
        ];
        for kind in checks::CLUSTER_KINDS.into_iter().chain(others) {
            for object in s.kube.list(kind).await? {
                all.insert(
                    format!("{} {}", kind.1, object.name()),
                    object.text("/metadata/resourceVersion").to_owned(),
                );
            }
        }
        anyhow::Ok(all)
    };
    let settled = RefCell::new(BTreeMap::new());
    let unchanged = || async {
        let now = versions().await?;
        let before = settled.replace(now.clone());
        let changed: Vec<_> = now
            .iter()
            .filter(|(name, version)| before.get(*name) != Some(version))
            .collect();
        ensure!(changed.is_empty(), "these changed: {changed:?}");
        Ok(())
    };
    until("the objects to settle", || {
        holds(Duration::from_secs(10), "no write", unchanged)
    })
    .await?;
    let changes = s.site.sim.journal(0).len();
    holds(
        Duration::from_secs(20),
        "no write to settled objects",
        unchanged,
    )
    .await?;
    assert_eq!(s.site.sim.journal(changes), []);
    Ok(())
}
