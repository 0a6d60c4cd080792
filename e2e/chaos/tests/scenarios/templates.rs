//! What ProxmoxMachineTemplates tell an autoscaler.

use crate::support::*;

async fn status_of(world: &World, changes: &Value, reason: &str) -> Result<Value> {
    world.home.add_cluster("alpha", &json!({}))?;
    let network = json!({ "networkDevices": [{ "name": "net0" }] });
    let spec = json!({ "sourceNode": "pve1", "templateID": TEMPLATE_VMID, "network": network });
    add_template(world, "pool", &patched(spec, changes))?;
    let told = || {
        let template = world.home.find(Kind::ProxmoxMachineTemplate, "pool")?;
        (template.condition("CapacityKnown")["reason"] == reason)
            .then(|| template["status"].clone())
    };
    world.until(reason, told).await
}

#[test]
fn capacity_comes_from_the_spec_and_else_from_the_vm_template_or_the_image() {
    let gpu = json!({ "mapping": GPU, "resourceName": "nvidia.com/gpu" });
    let cases = [
        (
            json!({}),
            json!({ "cpu": "2", "memory": "2048Mi", "ephemeral-storage": "10Gi" }),
        ),
        (
            json!({ "numSockets": 3, "memoryMiB": 512, "pciDevices": [gpu, gpu] }),
            json!({ "cpu": "6", "memory": "512Mi", "ephemeral-storage": "10Gi", "nvidia.com/gpu": "2" }),
        ),
        (from_image(), json!({ "cpu": "2", "memory": "2048Mi" })),
    ];
    for (changes, capacity) in cases {
        play(async |world| {
            let status = status_of(world, &changes, "Ready").await?;
            assert_eq!(status["capacity"], capacity);
            assert_eq!(
                status["nodeInfo"],
                json!({ "architecture": "amd64", "operatingSystem": "linux" })
            );
            world.settle().await?;
            world.stay_quiet(A_WHILE).await?;
            assert_eq!(proxmox_writes(world), [""; 0]);
            Ok(())
        });
    }
}

#[test]
fn a_missing_vm_template_is_named_and_no_capacity_is_made_up() {
    play(async |world| {
        let status = status_of(world, &json!({ "templateID": 9999 }), "TemplateNotFound").await?;
        assert!(status["capacity"].is_null() && status["nodeInfo"].is_null());
        Ok(())
    });
}
