//! The volumes of the Proxmox CSI plugin. The tests play the plugin.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, Kind, Kube, Object, Scenario, TOKEN, wait::until};
use capve_sim::{config::VmSpec, faults::Action};
use serde_json::{Value, json};

use crate::flavors::small;

const DRIVER: &str = "csi.proxmox.sinextra.dev";
const PROOF: &str = "capve.cluster.x-k8s.io/csi-volumes";
const KUBECONFIG: &str = "test-kubeconfig";
const VOLUME: Kind<'_> = Kind("v1", "PersistentVolume");
const STRANGER: u32 = 777;

fn opt_in() -> Value {
    json!({ "cleanup": { "csiVolumes": "Delete" } })
}

fn handle(name: &str) -> String {
    format!("east//ceph/vm-9999-{name}")
}

fn attach(s: &Scenario<'_>, vmid: u32, name: &str) -> Result<()> {
    Ok(s.site.sim.act(Action::AttachCsiVolume {
        vmid,
        storage: "ceph".into(),
        name: name.into(),
    })?)
}

/// The names of the plugin's volumes in Proxmox.
fn stored(s: &Scenario<'_>) -> BTreeSet<String> {
    let volumes = s.site.sim.volumes().into_iter();
    volumes
        .filter_map(|it| Some(it.volid.strip_prefix("ceph:vm-9999-")?.to_owned()))
        .collect()
}

/// Makes a claim, and returns the name that its PersistentVolume would get.
async fn claim(workload: &Kube, name: &str) -> Result<String> {
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let claim = json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name }, "spec": spec });
    let claim = workload.apply(claim).await?;
    Ok(format!("pvc-{}", claim.text("/metadata/uid")))
}

fn persistent_volume(name: &str, handle: &str) -> Value {
    json!({
        "apiVersion": VOLUME.0,
        "kind": VOLUME.1,
        "metadata": { "name": name, "annotations": { "pv.kubernetes.io/provisioned-by": DRIVER } },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": { "driver": DRIVER, "volumeHandle": handle },
        },
    })
}

async fn recorded(s: &Scenario<'_>, reason: &str, names: &[&String]) -> Result<Object> {
    let wanted: BTreeSet<_> = names.iter().map(|name| handle(name)).collect();
    s.wait_for(Kind::PROXMOX_CLUSTER, CLUSTER, |cluster| {
        let condition = cluster.condition("CSIVolumesRecorded");
        ensure!(
            condition.is_some_and(|it| it["reason"] == reason),
            "the condition is {condition:?}"
        );
        let proof = cluster["metadata"]["annotations"][PROOF].as_str();
        let proof: Value = serde_json::from_str(proof.unwrap_or(r#"{"volumes": []}"#))?;
        let found: BTreeSet<String> = serde_json::from_value(proof["volumes"].clone())?;
        ensure!(found == wanted, "the proof has {found:?}");
        Ok(())
    })
    .await
}

async fn set_kubeconfig(s: &Scenario<'_>, user: Value) -> Result<()> {
    // Nothing listens at this address.
    let server = format!("https://{}:6443", s.subnet.address(200));
    let kubeconfig = json!({
        "clusters": [{ "name": "c", "cluster": { "server": server, "insecure-skip-tls-verify": true } }],
        "users": [{ "name": "u", "user": user }],
        "contexts": [{ "name": "x", "context": { "cluster": "c", "user": "u" } }],
        "current-context": "x",
    });
    let data = json!({ "value": kubeconfig.to_string() });
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": KUBECONFIG }, "stringData": data });
    s.apply_all([secret]).await
}

/// A cluster as a move leaves it: with a proof that this manager did not write.
async fn cluster_with_a_proof(s: &Scenario<'_>, name: &String) -> Result<()> {
    set_kubeconfig(s, json!({ "token": "unused" })).await?;
    s.add_cluster(opt_in()).await?;
    s.add_machine("one", json!({})).await?;
    let machine = s.provisioned("one").await?;
    attach(s, s.site.vm("one")?.vmid, name)?;
    let record = machine.text("/metadata/annotations/capve.cluster.x-k8s.io~1record");
    let installation = &serde_json::from_str::<Value>(record)?["installation"];
    let proof = json!({ "format": "1", "installation": installation, "volumes": [handle(name)] });
    let patch = json!({ "metadata": { "annotations": { PROOF: proof.to_string() } } });
    s.kube.patch(Kind::PROXMOX_CLUSTER, CLUSTER, patch).await?;
    let cluster = recorded(s, "WorkloadClusterUnreachable", &[name]).await?;
    cluster.require("Ready")
}

#[test]
fn only_the_clusters_own_disposable_volumes_go_with_it() -> Result<()> {
    Scenario::heavy().run(async |s| {
        let flavor = s.generate(
            "auto-image",
            small([("TEMPLATE_TAGS", "capi, ubuntu".into())]),
        );
        s.apply_all(flavor.await?).await?;
        let spec = json!({ "spec": opt_in() });
        s.kube.patch(Kind::PROXMOX_CLUSTER, CLUSTER, spec).await?;
        s.running(1, 1).await?;
        let workload = s.workload().await?.namespace("default");
        let worker = s
            .kube
            .select(Kind::MACHINE, "!cluster.x-k8s.io/control-plane")
            .await?
            .remove(0);
        let region =
            json!({ "metadata": { "labels": { "topology.kubernetes.io/region": "east" } } });
        workload.patch(Kind::NODE, worker.name(), region).await?;

        let vmid = s.site.vm(worker.name())?.vmid;
        let provision = async |name: String, handle: fn(&str) -> String| {
            attach(s, vmid, &name)?;
            workload
                .apply(persistent_volume(&name, &handle(&name)))
                .await?;
            anyhow::Ok(name)
        };
        // A hand-written PersistentVolume, like the plugin's, for another cluster's volume.
        let copied = provision(format!("pvc-{}", uuid::Uuid::new_v4()), handle).await?;
        let in_the_west = |name: &str| handle(name).replace("east", "west");
        let elsewhere = provision(claim(&workload, "elsewhere").await?, in_the_west).await?;
        let doomed = provision(claim(&workload, "doomed").await?, handle).await?;
        let retained = provision(claim(&workload, "retained").await?, handle).await?;
        let forgotten = provision(claim(&workload, "forgotten").await?, handle).await?;
        let borrowed = provision(claim(&workload, "borrowed").await?, handle).await?;
        recorded(s, "Recording", &[&doomed, &retained, &forgotten, &borrowed]).await?;

        let retain = json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } });
        workload.patch(VOLUME, &retained, retain).await?;
        let unprotect = json!({ "metadata": { "finalizers": null } });
        workload.patch(VOLUME, &forgotten, unprotect).await?;
        workload.delete(VOLUME, &forgotten).await?;
        recorded(s, "Recording", &[&doomed, &borrowed]).await?;
        let vm = VmSpec::new(STRANGER, "pve3", "stranger");
        s.site.sim.act(Action::Create { vm })?;
        s.site.sim.act(Action::SetConfig {
            vmid: STRANGER,
            key: "scsi1".into(),
            value: Some(format!("ceph:vm-9999-{borrowed}")),
        })?;

        let scale_down = json!({ "spec": { "replicas": 0 } });
        s.kube
            .patch(Kind::MACHINE_DEPLOYMENT, "test-workers", scale_down)
            .await?;
        s.running(1, 0).await?;
        assert_eq!(stored(s).len(), 6);

        s.delete_clusters().await?;
        until("a warning of the volume that is left", || async {
            let events = s.kube.list(Kind::EVENT).await?;
            let note = format!("{borrowed} is left: VM {STRANGER} has it attached");
            ensure!(
                events.iter().any(|it| it.text("/message").ends_with(&note)),
                "there is none"
            );
            Ok(())
        })
        .await?;
        assert_eq!(
            stored(s),
            [copied, elsewhere, retained, forgotten, borrowed].into()
        );
        Ok(())
    })
}

#[test]
fn the_proof_outlives_the_workload_cluster_and_the_cleaner_says_what_it_lacks() -> Result<()> {
    Scenario::light().run(async |s| {
        cluster_with_a_proof(s, &"pvc-1".into()).await?;
        let vm = VmSpec::new(STRANGER, "pve3", "stranger");
        s.site.sim.act(Action::Create { vm })?;
        s.site.sim.act(Action::HostDown {
            node: "pve3".into(),
        })?;
        s.kube.delete(Kind::CLUSTER, CLUSTER).await?;
        let words = ["pve3", "VM 777", "csiVolumes to Keep"];
        s.blocked(Kind::PROXMOX_CLUSTER, CLUSTER, "HostOffline", &words)
            .await?;

        s.site.sim.act(Action::Restrict {
            who: TOKEN.into(),
            privileges: vec!["Datastore.Allocate".into()],
        })?;
        s.site.sim.act(Action::HostUp {
            node: "pve3".into(),
        })?;
        let words = ["Datastore.Allocate on /storage/ceph"];
        s.blocked(Kind::PROXMOX_CLUSTER, CLUSTER, "MissingPrivilege", &words)
            .await?;
        assert_eq!(stored(s).len(), 1);

        s.site.sim.act(Action::Restore { who: TOKEN.into() })?;
        s.delete_clusters().await?;
        assert_eq!(stored(s).len(), 0);
        Ok(())
    })
}

#[test]
fn a_refused_kubeconfig_or_opting_out_withdraws_the_proof() -> Result<()> {
    Scenario::light().run(async |s| {
        cluster_with_a_proof(s, &"pvc-1".into()).await?;
        let before = s.kube.get(Kind::PROXMOX_CLUSTER, CLUSTER).await?;
        set_kubeconfig(s, json!({ "tokenFile": "no-such-file" })).await?;
        recorded(s, "InvalidKubeconfig", &[])
            .await?
            .require("Ready")?;

        let keep = json!({
            "metadata": { "annotations": before["metadata"]["annotations"] },
            "spec": { "cleanup": { "csiVolumes": "Keep" } },
        });
        s.kube.patch(Kind::PROXMOX_CLUSTER, CLUSTER, keep).await?;
        s.wait_for(Kind::PROXMOX_CLUSTER, CLUSTER, |it| {
            ensure!(
                it["metadata"]["annotations"][PROOF].is_null(),
                "it has a proof"
            );
            ensure!(
                it.condition("CSIVolumesRecorded").is_none(),
                "it has the condition"
            );
            Ok(())
        })
        .await?;
        s.delete_clusters().await?;
        assert_eq!(stored(s).len(), 1);
        Ok(())
    })
}
