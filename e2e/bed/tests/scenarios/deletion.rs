//! A machine can be deleted at any step of its creation, and leaves nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use capve_bed::{
    Kind, Scenario, Stall,
    wait::{holds, until},
};
use capve_sim::faults::{Fault, Rule};
use serde_json::json;

/// How long a step is drawn out, so that the deletion falls within it.
const HELD: Duration = Duration::from_secs(6);
const SLOW_CALL: Fault = Fault::Delay { duration: HELD };
const SLOW_TASK: Fault = Fault::TaskSlow { duration: HELD };

const CLONE: &str = "/nodes/{node}/qemu/{vmid}/clone";
const CONFIG: &str = "/nodes/{node}/qemu/{vmid}/config";
const RESIZE: &str = "/nodes/{node}/qemu/{vmid}/resize";
const UPLOAD: &str = "/nodes/{node}/storage/{storage}/upload";
const START: &str = "/nodes/{node}/qemu/{vmid}/status/start";

/// Deletes the Machine, and checks that all its resources are gone for good by the time it is.
async fn delete_and_find_nothing(s: &Scenario<'_>) -> Result<()> {
    s.kube.delete(Kind::MACHINE, "doomed").await?;
    s.gone(Kind::PROXMOX_MACHINE, "doomed").await?;
    holds(
        HELD,
        "no VM, disk or seed, even after a late call",
        || async {
            let (vms, volumes) = (s.site.vms(), s.site.volumes());
            ensure!(
                vms.is_empty() && volumes.is_empty(),
                "found {vms:?} and {volumes:?}"
            );
            Ok(())
        },
    )
    .await?;
    // The IPAM provider keeps a released address from reuse for a minute, and its claim with it.
    for claim in s.kube.list(Kind::CLAIM).await? {
        assert!(
            claim["metadata"]["deletionTimestamp"].is_string(),
            "{claim:?}"
        );
        assert!(
            !claim["metadata"]["finalizers"]
                .to_string()
                .contains("capve"),
            "{claim:?}"
        );
    }
    Ok(())
}

fn delete_during(route: &str, fault: &Fault) -> Result<()> {
    Scenario::light().run(async |s| {
        for method in ["POST", "PUT"] {
            s.site
                .sim
                .inject(Rule::new(fault.clone()).on(method, route).times(1));
        }
        s.add_cluster(json!({})).await?;
        s.add_machine("doomed", json!({})).await?;
        until(&format!("a call to {route}"), || async {
            ensure!(
                s.site.sim.fired().contains_key(&fault.name()),
                "there was none"
            );
            Ok(())
        })
        .await?;
        delete_and_find_nothing(s).await
    })
}

#[test]
fn deleting_while_waiting_for_bootstrap_data_leaves_nothing() -> Result<()> {
    Scenario::light().run(async |s| {
        let [_bootstrap, infrastructure, cluster] = s.cluster_objects(&json!({}));
        s.apply_all([infrastructure, cluster]).await?;
        s.add_machine("doomed", json!({})).await?;
        s.blocked(
            Kind::PROXMOX_MACHINE,
            "doomed",
            "WaitingForBootstrapData",
            &[],
        )
        .await?;
        delete_and_find_nothing(s).await
    })
}

#[test]
fn deleting_while_waiting_for_an_address_leaves_nothing() -> Result<()> {
    Scenario::light().run(async |s| {
        // A pool never gives out its gateway, so this one is empty.
        s.add_cluster(json!({ "ipv4Config": { "addresses": [s.subnet.gateway()] } }))
            .await?;
        s.add_machine("doomed", json!({})).await?;
        s.blocked(
            Kind::PROXMOX_MACHINE,
            "doomed",
            "WaitingForStaticIPAllocation",
            &[],
        )
        .await?;
        delete_and_find_nothing(s).await
    })
}

/// The API server removes an object at once if it had no finalizer when the deletion began, even
/// if it has gained one since.
#[test]
fn deleting_just_as_the_wait_ends_leaves_nothing() -> Result<()> {
    Scenario::light().run(async |s| {
        let kind = Kind::PROXMOX_MACHINE;
        s.add_cluster(json!({})).await?;
        s.add_machine("doomed", json!({ "allowedNodes": ["pve9"] }))
            .await?;
        s.blocked(kind, "doomed", "HostNotFound", &[]).await?;
        let stall = Stall::begin(s, "doomed").await?;
        let meanwhile = async {
            stall.caught().await;
            let mended = json!({ "spec": { "allowedNodes": null } });
            s.kube.patch(kind, "doomed", mended).await?;
            until("a VM, or the stall's time limit", || async {
                let has_vm = !s.site.vms().is_empty();
                ensure!(has_vm || s.kube.find(kind, "doomed").await?.is_none());
                Ok(())
            })
            .await?;
            stall.lift().await
        };
        tokio::try_join!(s.kube.delete(kind, "doomed"), meanwhile)?;
        delete_and_find_nothing(s).await
    })
}

#[test]
fn deleting_during_the_clone_call_leaves_nothing() -> Result<()> {
    delete_during(CLONE, &SLOW_CALL)
}

#[test]
fn deleting_during_the_clone_task_leaves_nothing() -> Result<()> {
    delete_during(CLONE, &SLOW_TASK)
}

#[test]
fn deleting_during_configuration_leaves_nothing() -> Result<()> {
    delete_during(CONFIG, &SLOW_CALL)
}

#[test]
fn deleting_during_the_disk_resize_leaves_nothing() -> Result<()> {
    delete_during(RESIZE, &SLOW_TASK)
}

#[test]
fn deleting_during_the_seed_upload_leaves_nothing() -> Result<()> {
    delete_during(UPLOAD, &SLOW_CALL)
}

#[test]
fn deleting_while_the_seed_is_copied_into_place_leaves_nothing() -> Result<()> {
    delete_during(UPLOAD, &SLOW_TASK)
}

#[test]
fn deleting_during_the_start_leaves_nothing() -> Result<()> {
    delete_during(START, &SLOW_TASK)
}

#[test]
fn deleting_before_the_node_has_joined_leaves_nothing() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.add_machine("doomed", json!({})).await?;
        s.provisioned("doomed").await?;
        assert!(
            s.site
                .volumes()
                .iter()
                .any(|volume| volume.content == "iso")
        );
        delete_and_find_nothing(s).await
    })
}
