//! What the API server makes of manifests, through the shipped schemas and webhooks.

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, Kind, Scenario};
use serde_json::{Value, json};

const V1ALPHA1: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";

fn as_template(mut object: Value) -> Value {
    object["kind"] = json!(format!("{}Template", object["kind"].as_str().unwrap()));
    object["spec"] = json!({ "template": { "spec": object["spec"] } });
    object
}

async fn is_refused(s: &Scenario<'_>, object: &Value, words: &str) {
    let reply = s.kube.apply(object.clone()).await;
    let refusal = format!("{:#}", reply.expect_err(words));
    assert!(refusal.contains(words), "expected {words} in: {refusal}");
}

#[test]
fn a_mistake_shows_at_apply_with_its_path_in_a_template_too() -> Result<()> {
    Scenario::light().run(async |s| {
        let machine = |spec| s.machine_objects("one", &spec)[0].clone();
        let cluster = |spec| s.cluster_objects(&spec)[1].clone();
        let device = |device| machine(json!({ "network": { "networkDevices": [device] } }));
        let route = json!({ "to": "10.0.0.0/33" });
        for (object, path) in [
            (
                device(json!({ "bridge": "vmbr0", "mtu": 600 })),
                "network.networkDevices[0].mtu",
            ),
            (
                device(json!({ "bridge": "vmbr0", "routes": [route] })),
                "network.networkDevices[0].routes[0].to",
            ),
            (
                machine(json!({ "vmIDRange": { "start": 200, "end": 100 } })),
                "vmIDRange.end",
            ),
            (
                machine(json!({ "full": false, "storage": "ceph" })),
                "storage",
            ),
            (
                cluster(json!({ "ipv4Config": { "addresses": ["127.0.0.9-banana"] } })),
                "ipv4Config.addresses[0]",
            ),
            (
                cluster(json!({ "cleanup": { "csiVolumes": "Yes" } })),
                "cleanup.csiVolumes",
            ),
        ] {
            is_refused(s, &object, &format!("spec.{path}")).await;
            is_refused(
                s,
                &as_template(object),
                &format!("spec.template.spec.{path}"),
            )
            .await;
        }

        s.kube.apply(as_template(machine(json!({})))).await?;
        let changed = as_template(machine(json!({ "memoryMiB": 4096 })));
        is_refused(s, &changed, "spec: cannot be changed").await;
        Ok(())
    })
}

#[test]
fn v1alpha1_manifests_run_and_an_edit_there_keeps_newer_fields() -> Result<()> {
    Scenario::light().run(async |s| {
        let [bootstrap, mut infrastructure, cluster] = s.cluster_objects(&json!({}));
        let network =
            json!({ "networkDevices": null, "default": { "bridge": "vmbr1", "vlan": 7 } });
        let spec = json!({ "target": "pve3", "network": network });
        let [mut machine, owner] = s.machine_objects("one", &spec);
        infrastructure["apiVersion"] = json!(V1ALPHA1);
        machine["apiVersion"] = json!(V1ALPHA1);
        s.apply_all([bootstrap, infrastructure, cluster, machine.clone(), owner])
            .await?;

        let old = Kind(V1ALPHA1, "ProxmoxMachine");
        for (kind, name) in [(Kind(V1ALPHA1, "ProxmoxCluster"), CLUSTER), (old, "one")] {
            s.wait_for(kind, name, |it| {
                ensure!(it["status"]["ready"] == true, "it is not ready");
                Ok(())
            })
            .await?;
        }
        let vm = s.site.vm("one")?;
        let net0: Vec<_> = vm.get("net0").unwrap().split(',').collect();
        assert!(
            vm.node == "pve3" && net0.contains(&"bridge=vmbr1") && net0.contains(&"tag=7"),
            "{vm:?}"
        );

        let newer = json!({ "spec": { "shutdownTimeoutSeconds": 5 } });
        let mut wanted = s.kube.patch(Kind::PROXMOX_MACHINE, "one", newer).await?["spec"].clone();
        assert_eq!(wanted["allowedNodes"], json!(["pve3"]));
        machine["spec"]["description"] = json!("edited");
        assert_eq!(s.kube.apply(machine).await?["spec"]["target"], "pve3");
        wanted["description"] = json!("edited");
        assert_eq!(
            s.kube.get(Kind::PROXMOX_MACHINE, "one").await?["spec"],
            wanted
        );
        Ok(())
    })
}
