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
fn an_error_shows_at_apply_with_its_path_in_a_template_too() -> Result<()> {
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
                machine(json!({ "sourceNode": null, "templateID": null, "image": { "url": "https://images.example/a.img" } })),
                "image.checksum",
            ),
            (
                cluster(json!({ "failureDomains": [{ "name": "a", "nodes": ["pve1"], "zone": "b" }] })),
                "failureDomains[0].zone",
            ),
            (cluster(json!({ "dnsServers": null })), "dnsServers"),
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

#[test]
fn a_disk_may_grow_or_be_added_but_not_shrink_or_change() -> Result<()> {
    Scenario::light().run(async |s| {
        let machine = |boot: u32, data: Value| {
            let disks =
                json!({ "bootVolume": { "sizeGb": boot, "ssd": true }, "dataVolumes": data });
            s.machine_objects("one", &json!({ "disks": disks }))[0].clone()
        };
        let data = |disk: &str, gib: u32| json!({ "disk": disk, "sizeGb": gib });
        s.kube.apply(machine(20, json!([data("scsi2", 5)]))).await?;
        let grown = machine(30, json!([data("scsi1", 1), data("scsi2", 6)]));
        s.kube.apply(grown.clone()).await?;

        for (path, value, words) in [
            ("bootVolume/sizeGb", json!(29), "bootVolume.sizeGb"),
            ("bootVolume/disk", json!("scsi5"), "bootVolume.disk"),
            ("bootVolume/ssd", json!(false), "bootVolume.ssd"),
            ("dataVolumes/1/sizeGb", json!(5), "dataVolumes[1].sizeGb"),
            (
                "dataVolumes/1",
                json!({ "disk": "scsi2", "sizeGb": 6, "storage": "ceph" }),
                "dataVolumes[1].storage",
            ),
        ] {
            let mut edited = grown.clone();
            *edited.pointer_mut(&format!("/spec/disks/{path}")).unwrap() = value;
            is_refused(s, &edited, words).await;
        }

        let old = Kind(V1ALPHA1, "ProxmoxMachine");
        let boot = |gib: u32| json!({ "spec": { "disks": { "bootVolume": { "sizeGb": gib } } } });
        let refusal = s.kube.patch(old, "one", boot(29)).await.unwrap_err();
        assert!(format!("{refusal:#}").contains("cannot shrink"));
        s.kube.patch(old, "one", boot(40)).await?;
        let mut wanted = grown["spec"]["disks"].clone();
        wanted["bootVolume"]["sizeGb"] = json!(40);
        let stored = s.kube.get(Kind::PROXMOX_MACHINE, "one").await?;
        assert_eq!(stored["spec"]["disks"], wanted);
        s.kube.delete(Kind::PROXMOX_MACHINE, "one").await
    })
}

#[test]
fn what_v1alpha1_could_not_have_created_can_be_edited_there() -> Result<()> {
    Scenario::light().run(async |s| {
        let without_pools = json!({ "ipv4Config": null, "dnsServers": null });
        let from_image = json!({
            "sourceNode": null,
            "templateID": null,
            "image": { "volume": "local:import/node.qcow2" },
            "network": { "networkDevices": [{ "name": "net0", "bridge": "vmbr0", "dhcp4": true }] },
        });
        for (kind, object) in [
            (Kind::PROXMOX_CLUSTER, &s.cluster_objects(&without_pools)[1]),
            (
                Kind::PROXMOX_MACHINE,
                &s.machine_objects("one", &from_image)[0],
            ),
        ] {
            let stored = s.kube.apply(object.clone()).await?;
            let edit = json!({ "spec": { "allowedNodes": ["pve2"] } });
            let old = Kind(V1ALPHA1, kind.1);
            s.kube.patch(old, stored.name(), edit).await?;
            let mut wanted = stored["spec"].clone();
            wanted["allowedNodes"] = json!(["pve2"]);
            assert_eq!(s.kube.get(kind, stored.name()).await?["spec"], wanted);
            s.kube.delete(kind, stored.name()).await?;
        }
        Ok(())
    })
}

#[test]
fn an_immutable_template_has_a_status_at_both_versions() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        let cluster = s.kube.get(Kind::CLUSTER, CLUSTER).await?;
        let (old, new) = (
            Kind(V1ALPHA1, "ProxmoxMachineTemplate"),
            Kind::PROXMOX_MACHINE_TEMPLATE,
        );
        // The sockets are left to the VM template.
        let spec = json!({ "numCores": 3, "network": null, "target": "pve2" });
        let mut template = as_template(s.machine_objects("one", &spec)[0].clone());
        template["apiVersion"] = json!(V1ALPHA1);
        template["metadata"]["ownerReferences"] = json!([{
            "apiVersion": Kind::CLUSTER.0, "kind": Kind::CLUSTER.1, "name": CLUSTER, "uid": cluster["metadata"]["uid"],
        }]);
        let created = s.kube.apply(template.clone()).await?;
        let known = s.wait_for(new, "one", |it| it.require("CapacityKnown")).await?;
        let capacity = json!({ "cpu": "3", "memory": "2048Mi", "ephemeral-storage": "20Gi" });
        assert_eq!(known["status"]["capacity"], capacity);

        template["metadata"]["labels"]["edited"] = json!("yes");
        let edited = s.kube.apply(template).await?;
        assert_eq!(edited["status"]["capacity"], capacity);
        assert_eq!(edited["spec"], created["spec"]);

        let status = json!({ "capacity": { "pods": "110" } });
        let patched = s.kube.patch_status(old, "one", status).await?;
        assert_eq!(patched["status"]["capacity"]["pods"], "110");
        let stored = s.kube.get(new, "one").await?;
        stored.require("CapacityKnown")?;
        assert_eq!(stored["spec"], known["spec"]);
        assert_eq!(stored["metadata"]["generation"], 1);
        Ok(())
    })
}
