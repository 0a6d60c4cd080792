//! Clusters that are made from a ClusterClass.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, CREDENTIALS, KUBERNETES_VERSION, Kind, Scenario, checks, wait::until};
use capve_sim::config::TEMPLATE_VMID;
use serde_json::{Value, json};

use crate::flavors::{kube_vip_holds_the_claimed_endpoint, small};

const CLASS: Kind<'_> = Kind(Kind::CLUSTER.0, "ClusterClass");
const EARLIER_VERSION: &str = "v1.33.0";

/// Applies the shipped class and its templates. Returns the class, and the Cluster to apply.
async fn shipped(s: &Scenario<'_>) -> Result<(Value, Value)> {
    let variables = small([("KUBERNETES_VERSION", EARLIER_VERSION.into())]);
    let objects = s.generate("topology", variables).await?;
    let of_kind = |kind: &str| {
        objects
            .iter()
            .find(|it| it["kind"] == kind)
            .unwrap()
            .clone()
    };
    let (class, mut cluster) = (of_kind("ClusterClass"), of_kind("Cluster"));
    s.apply_all(objects.into_iter().filter(|it| it["kind"] != "Cluster"))
        .await?;
    cluster["spec"]["topology"]["variables"][0]["value"]["credentialsRef"] =
        json!({ "name": CREDENTIALS });
    Ok((class, cluster))
}

async fn apply_with_class(s: &Scenario<'_>, cluster: &Value) -> Result<()> {
    let name = cluster["spec"]["topology"]["classRef"]["name"]
        .as_str()
        .unwrap();
    s.wait_for(CLASS, name, |class| class.require("VariablesReady"))
        .await?;
    // Cluster API's webhook reads classes from a cache.
    until("the Cluster to be accepted", || {
        s.kube.apply(cluster.clone())
    })
    .await
    .map(drop)
}

fn serials(s: &Scenario<'_>) -> BTreeSet<u64> {
    s.site.vms().iter().map(|vm| vm.serial).collect()
}

/// Labels the class's machines and its machine template, and checks that this replaces nothing.
async fn new_metadata_arrives_in_place(s: &Scenario<'_>, class: &str) -> Result<()> {
    let templates = async || {
        let all = s.kube.list(Kind::PROXMOX_MACHINE_TEMPLATE).await?;
        anyhow::Ok(
            all.iter()
                .map(|it| it.name().to_owned())
                .collect::<Vec<_>>(),
        )
    };
    let before = (serials(s), templates().await?);
    let metadata = json!({ "labels": { "team": "a" } });
    let template = json!({ "metadata": metadata });
    s.kube
        .patch(Kind::PROXMOX_MACHINE_TEMPLATE, class, template)
        .await?;
    let mut spec = s.kube.get(CLASS, class).await?["spec"].clone();
    spec["controlPlane"]["metadata"] = metadata.clone();
    json_patch::merge(
        &mut spec["workers"]["machineDeployments"][0]["metadata"],
        &metadata,
    );
    s.kube.patch(CLASS, class, json!({ "spec": spec })).await?;
    until("the label to arrive", || async {
        let machines = s.kube.select(Kind::PROXMOX_MACHINE, "team=a").await?;
        ensure!(machines.len() == 2, "{} machines have it", machines.len());
        s.kube
            .get(Kind::CLUSTER, CLUSTER)
            .await?
            .require("TopologyReconciled")
    })
    .await?;
    s.running(1, 1).await?;
    assert_eq!((serials(s), templates().await?), before);
    Ok(())
}

#[test]
fn edits_a_rebase_and_an_upgrade_arrive_and_only_new_specs_roll() -> Result<()> {
    Scenario::heavy().run(async |s| {
        let (mut class, mut cluster) = shipped(s).await?;
        // The endpoint is claimed, and must outlast each time that Cluster API applies the class.
        let spec = cluster["spec"]["topology"]["variables"][0]["value"].as_object_mut();
        spec.unwrap().remove("controlPlaneEndpoint");
        apply_with_class(s, &cluster).await?;
        s.running(1, 1).await?;
        kube_vip_holds_the_claimed_endpoint(s, 1).await?;
        new_metadata_arrives_in_place(s, "proxmox-kubeadm").await?;

        // Cluster API finds this change by a dry run against a template that is immutable.
        let original = serials(s);
        class["metadata"]["name"] = json!("roomy");
        let selector = json!({
            "apiVersion": Kind::PROXMOX_MACHINE_TEMPLATE.0,
            "kind": Kind::PROXMOX_MACHINE_TEMPLATE.1,
            "matchResources": { "machineDeploymentClass": { "names": ["worker"] } },
        });
        let memory = json!([{ "op": "add", "path": "/spec/template/spec/memoryMiB", "value": 3072 }]);
        let patch = json!({ "name": "memory", "definitions": [{ "selector": selector, "jsonPatches": memory }] });
        class["spec"]["patches"].as_array_mut().unwrap().push(patch);
        s.kube.apply(class).await?;
        cluster["spec"]["topology"]["classRef"]["name"] = json!("roomy");
        apply_with_class(s, &cluster).await?;
        until("the worker to be replaced", || async {
            let sizes: BTreeSet<_> = s.site.vms().iter().map(capve_sim::state::Vm::memory_mib).collect();
            ensure!(sizes == [2048, 3072].into(), "the VMs have {sizes:?}");
            checks::running(&s.kube, &s.site, 1, 1).await
        })
        .await?;
        assert_eq!(serials(s).intersection(&original).count(), 1);

        let version = format!("v{KUBERNETES_VERSION}");
        cluster["spec"]["topology"]["version"] = json!(version);
        apply_with_class(s, &cluster).await?;
        let workload = s.workload().await?;
        until("the upgrade", || async {
            let nodes = workload.list(Kind::NODE).await?;
            ensure!(nodes.len() == 2, "there are {} Nodes", nodes.len());
            for node in nodes {
                let kubelet = node.text("/status/nodeInfo/kubeletVersion");
                ensure!(kubelet == version, "{} runs {kubelet}", node.name());
                node.require("Ready")?;
            }
            checks::running(&s.kube, &s.site, 1, 1).await
        })
        .await?;
        assert_eq!(s.site.sim.state().ended.len(), 3);
        Ok(())
    })
}

#[test]
fn a_class_of_v1alpha1_templates_works_and_does_not_roll_by_itself() -> Result<()> {
    Scenario::heavy().run(async |s| {
        let (_, mut cluster) = shipped(s).await?;
        s.kube.apply_yaml(include_str!("v1alpha1-class.yaml")).await?;
        let site = json!({
            "endpoint": s.subnet.endpoint(),
            "ipv4Config": { "addresses": [s.subnet.range()], "prefix": 24, "gateway": s.subnet.gateway() },
            "templateID": TEMPLATE_VMID,
        });
        cluster["spec"]["topology"]["classRef"]["name"] = json!("old");
        cluster["spec"]["topology"]["variables"] = json!([{ "name": "site", "value": site }]);
        apply_with_class(s, &cluster).await?;
        s.running(1, 1).await?;
        for vm in s.site.vms() {
            assert_eq!(vm.node, "pve2");
            assert!(vm.get("net0").unwrap().contains("bridge=vmbr1"));
        }
        new_metadata_arrives_in_place(s, "old").await?;
        assert_eq!(s.site.sim.state().ended.len(), 0);
        Ok(())
    })
}
