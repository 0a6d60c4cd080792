//! The objects that a kubelet keeps for itself.

use anyhow::Result;
use serde_json::{Value, json};

use super::kubeadm::Kubeadm;
use crate::objects::{Kind, Kube};

/// Creates the Node, unless it is there from an earlier boot, with a Pod for each static
/// component, and reports all as ready.
pub(super) async fn register(
    kube: &Kube,
    guest: &Kubeadm,
    components: &[&str],
    version: &str,
) -> Result<()> {
    let name = &guest.node_name;
    if kube.find(Kind::NODE, name).await?.is_none() {
        kube.apply(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": name, "labels": guest.labels },
            "spec": { "providerID": guest.provider_id, "taints": guest.taints },
        }))
        .await?;
    }
    for component in components {
        let pod = kube.apply(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": format!("{component}-{name}"),
                "labels": { "tier": "control-plane", "component": component },
                // A drain leaves mirror Pods alone.
                "annotations": { "kubernetes.io/config.mirror": "static" },
            },
            "spec": { "nodeName": name, "containers": [{ "name": component, "image": component }] },
        }));
        let status =
            json!({ "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] });
        kube.patch_status(Kind::POD, pod.await?.name(), status)
            .await?;
    }
    let addresses = guest
        .addresses
        .iter()
        .map(|address| json!({ "type": "InternalIP", "address": address }));
    let status = json!({
        "addresses": addresses.chain([json!({ "type": "Hostname", "address": name })]).collect::<Value>(),
        "daemonEndpoints": { "kubeletEndpoint": { "Port": 10250 } },
        "nodeInfo": { "kubeletVersion": version, "operatingSystem": "linux" },
        "conditions": conditions("True", "False", "KubeletReady"),
    });
    kube.patch_status(Kind::NODE, name, status).await.map(drop)
}

/// Does what the node controller does when a kubelet stops reporting.
pub(super) async fn mark_unreachable(kube: &Kube, name: &str) -> Result<()> {
    if kube.find(Kind::NODE, name).await?.is_some() {
        let status = json!({ "conditions": conditions("Unknown", "Unknown", "NodeStatusUnknown") });
        kube.patch_status(Kind::NODE, name, status).await?;
    }
    Ok(())
}

fn conditions(ready: &str, pressure: &str, reason: &str) -> Value {
    let now = format!("{:.0}", k8s_openapi::jiff::Timestamp::now());
    [("Ready", ready), ("MemoryPressure", pressure), ("DiskPressure", pressure), ("PIDPressure", pressure)]
        .into_iter()
        .map(|(kind, status)| json!({ "type": kind, "status": status, "reason": reason, "lastTransitionTime": now }))
        .collect()
}
