//! An installation and a cluster as CAPMOX leaves them, made from capve's own.
//!
//! The shapes are those that CAPMOX 0.9.0 produced on this bed. The control plane machine, and the
//! stored version of every object, are as 0.7 wrote them and later releases keep them.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Bed, CLUSTER, Kind, Object, Scenario, Site, Variables, wait::until};
use capve_sim::faults::Action;
use serde_json::{Value, json};

pub const SEED_TAG: &str = "go-proxmox+cloud-init";
pub const KINDS: [Kind<'static>; 3] = [
    Kind::PROXMOX_CLUSTER,
    Kind::PROXMOX_MACHINE,
    Kind::PROXMOX_MACHINE_TEMPLATE,
];
const VERSION: &str = "v0.9.0";
const OLD_API: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";

/// capve's components have CAPMOX's names, so with CAPMOX's version they can stand in for it.
pub async fn install(bed: &Bed, variables: &Variables) -> Result<()> {
    let release = bed.releases().join(VERSION);
    fs::create_dir(&release)?;
    for file in fs::read_dir(bed.releases().join(xtask::VERSION))? {
        let file = file?;
        fs::copy(file.path(), release.join(file.file_name()))?;
    }
    bed.install_infrastructure(&format!("proxmox:{VERSION}"), variables)
        .await
}

pub fn crd_name(kind: Kind<'_>) -> String {
    format!("{}s.infrastructure.cluster.x-k8s.io", kind.1.to_lowercase())
}

/// Removes every trace of capve from a running cluster, and puts CAPMOX's in its place.
pub async fn claim_as_its_own(s: &Scenario<'_>) -> Result<()> {
    // From here on the manager serves only its webhooks, and migrates nothing.
    let idle = ["--namespace=default"];
    s.bed.manager().set_flags(&idle).await?;
    reshape_vms(&s.site)?;
    let cluster = json!({ "conditions": [
        condition("Ready", "InfoReported"),
        condition("ProxmoxAvailable", "Provisioned"),
    ] });
    s.kube
        .patch_status(Kind::PROXMOX_CLUSTER, CLUSTER, cluster)
        .await?;
    for machine in s.kube.list(Kind::PROXMOX_MACHINE).await? {
        let is_old = machine["metadata"]["labels"].get(CONTROL_PLANE).is_some();
        s.kube
            .patch_status(
                Kind::PROXMOX_MACHINE,
                machine.name(),
                status(&machine, is_old),
            )
            .await?;
        reshape_claim(s, &machine, is_old).await?;
    }
    for kind in KINDS {
        store_at_old_version(s, kind).await?;
    }
    Ok(())
}

/// The first VM keeps its seed, as one does whose Node has only just joined.
fn reshape_vms(site: &Site) -> Result<()> {
    for (index, vm) in site.vms().into_iter().enumerate() {
        let set = |key: &str, value: Option<String>| {
            let (vmid, key) = (vm.vmid, key.into());
            site.sim.act(Action::SetConfig { vmid, key, value })
        };
        let mut tags: Vec<_> = vm.get("tags").unwrap_or_default().split(';').collect();
        tags.retain(|&tag| tag != "capve");
        if index == 0 {
            let name = format!("user-data-{}.iso", vm.vmid);
            site.sim.act(Action::PutIso {
                node: vm.node.clone(),
                storage: "isos".into(),
                name: name.clone(),
                content: vec![0; 2048],
            })?;
            set("ide0", Some(format!("isos:iso/{name},media=cdrom,size=2K")))?;
            tags.push(SEED_TAG);
        }
        set("tags", Some(tags.join(";")))?;
        set("description", None)?;
        set("boot", Some("order=scsi0;ide0".into()))?;
        set(
            "net0",
            Some(format!("virtio=BC:24:11:00:00:{index:02},bridge=vmbr0")),
        )?;
    }
    Ok(())
}

/// The seed that [`claim_as_its_own`] left, while it exists.
pub fn leftover_seed(site: &Site) -> Option<String> {
    let mut volumes = site.sim.volumes().into_iter().map(|volume| volume.volid);
    volumes.find(|volid| volid.contains("user-data-"))
}

fn condition(kind: &str, reason: &str) -> Value {
    json!({
        "type": kind, "status": "True", "reason": reason,
        "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    })
}

/// A patch to CAPMOX's status. The old machine has also lost its addresses, as happens in a move.
fn status(machine: &Object, is_old: bool) -> Value {
    let mut status = json!({
        "network": null, "powerState": null,
        "conditions": [
            condition("Ready", "InfoReported"),
            condition("VirtualMachineProvisioned", "Provisioned"),
        ],
    });
    if is_old {
        let mut devices = machine.items("/status/ipAddresses").to_vec();
        devices.retain(|device| device["net"] != "default");
        status["ipAddresses"] = devices.into();
        status["addresses"] = Value::Null;
        status["conditions"] =
            json!(["Ready", "VMProvisioned"].map(|kind| condition(kind, "APIConversionReason")));
    }
    status
}

/// Removes capve's finalizer from a claim and its address. An old machine's get their old name.
async fn reshape_claim(s: &Scenario<'_>, machine: &Object, is_old: bool) -> Result<()> {
    let name = format!("{}-net0-00-inet", machine.name());
    let mut objects = Vec::new();
    for kind in [Kind::ADDRESS, Kind::CLAIM] {
        let object = s.kube.get(kind, &name).await?;
        let mut finalizers = object.items("/metadata/finalizers").to_vec();
        finalizers.retain(|it| it != "capve.cluster.x-k8s.io/address-in-use");
        let patch = json!({ "metadata": { "finalizers": finalizers } });
        objects.push(s.kube.patch(kind, &name, patch).await?);
    }
    if !is_old {
        return Ok(());
    }
    s.kube.delete(Kind::CLAIM, &name).await?;
    s.gone(Kind::ADDRESS, &name).await?;
    // The address comes first, so that the IPAM provider serves the claim with it.
    let old_name = format!("{}-net0-inet", machine.name());
    for object in objects {
        let mut renamed = json!({
            "apiVersion": object["apiVersion"], "kind": object["kind"], "spec": object["spec"],
            "metadata": { "name": old_name, "labels": { "cluster.x-k8s.io/cluster-name": CLUSTER } },
        });
        if object["kind"] == Kind::ADDRESS.1 {
            renamed["spec"]["claimRef"]["name"] = old_name.as_str().into();
        } else {
            renamed["spec"] = json!({ "poolRef": object["spec"]["poolRef"] });
            let mut owners = object["metadata"]["ownerReferences"].clone();
            owners[0]["apiVersion"] = OLD_API.into();
            renamed["metadata"]["ownerReferences"] = owners;
        }
        s.kube.apply(renamed).await?;
    }
    Ok(())
}

/// Stores a kind's objects at v1alpha1, without capve's annotations.
async fn store_at_old_version(s: &Scenario<'_>, kind: Kind<'_>) -> Result<()> {
    let (name, old) = (crd_name(kind), Kind(OLD_API, kind.1));
    let mut versions = s.kube.get(Kind::CRD, &name).await?["spec"]["versions"].clone();
    for version in versions.as_array_mut().context("no versions")? {
        version["storage"] = (version["name"] == "v1alpha1").into();
    }
    let hash = storage_hash(s, kind).await?;
    let storage = json!({ "spec": { "versions": versions } });
    s.kube.patch(Kind::CRD, &name, storage).await?;
    let follows = || async {
        ensure!(storage_hash(s, kind).await? != hash, "it has not yet");
        Ok(())
    };
    until("the API server to take up the stored version", follows).await?;
    // A template must not change, and it needs its conversion data for that.
    let is_template = kind == Kind::PROXMOX_MACHINE_TEMPLATE;
    let is_removed =
        |key: &str| key.starts_with("capve.") || !is_template && key.ends_with("/conversion-data");
    for object in s.kube.list(old).await? {
        let annotations = object["metadata"]["annotations"].as_object().into_iter();
        let mut removed: Value = annotations
            .flat_map(|all| all.keys())
            .filter(|key| is_removed(key))
            .map(|key| (key.as_str(), Value::Null))
            .collect();
        // The annotation forces a write even for an object with nothing to remove.
        removed["example.com/stored-at"] = "v1alpha1".into();
        let patch = json!({ "metadata": { "annotations": removed } });
        s.kube.patch(old, object.name(), patch).await?;
    }
    Ok(())
}

/// What discovery says of the version that a kind is stored at.
async fn storage_hash(s: &Scenario<'_>, kind: Kind<'_>) -> Result<Option<String>> {
    let resources = s.kube.client().list_api_group_resources(OLD_API).await?;
    let resource = resources.resources.into_iter().find(|it| it.kind == kind.1);
    Ok(resource.and_then(|it| it.storage_version_hash))
}
