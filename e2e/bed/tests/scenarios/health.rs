//! A MachineHealthCheck replaces what capve reports and never repairs itself.

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Kind, Scenario, wait::until};
use capve_sim::{faults::Action, guests::Behaviour};
use serde_json::{Value, json};

use crate::flavors::small;

async fn change_check(s: &Scenario<'_>, role: &str, checks: Value) -> Result<()> {
    let kind = Kind(Kind::CLUSTER.0, "MachineHealthCheck");
    let remediation = json!({ "triggerIf": { "unhealthyLessThanOrEqualTo": "100%" } });
    let patch = json!({ "spec": { "checks": checks, "remediation": remediation } });
    let name = format!("test-{role}-unhealthy-5m");
    s.kube.patch(kind, &name, patch).await.map(drop)
}

fn set_guests(s: &Scenario<'_>, behaviour: Behaviour) -> Result<()> {
    let vmid = None;
    Ok(s.site.sim.act(Action::SetGuest { vmid, behaviour })?)
}

#[test]
fn a_control_plane_that_never_bootstrapped_and_a_vanished_worker_are_replaced() -> Result<()> {
    Scenario::heavy().run(async |s| {
        set_guests(s, Behaviour::Failed)?;
        s.apply_all(s.generate("calico", small([])).await?).await?;
        let failed = until("the first bootstrap to fail", || async {
            let guest = s.site.sim.guests().pop().context("no guest runs")?;
            let status = &guest.status;
            ensure!(
                matches!(status, capve_sim::guests::Status::Failed(_)),
                "it is {status:?}"
            );
            s.site.sim.vm(guest.vmid).context("its VM is gone")
        })
        .await?;
        set_guests(s, Behaviour::Ok)?;
        // Cluster API allows no shorter timeout. It is raised again for the replacement.
        change_check(
            s,
            "control-plane",
            json!({ "nodeStartupTimeoutSeconds": 30 }),
        )
        .await?;
        s.gone(Kind::PROXMOX_MACHINE, failed.name().unwrap())
            .await?;
        change_check(
            s,
            "control-plane",
            json!({ "nodeStartupTimeoutSeconds": 900 }),
        )
        .await?;
        s.running(1, 1).await?;

        let workers = s
            .kube
            .select(Kind::MACHINE, "!cluster.x-k8s.io/control-plane")
            .await?;
        let worker = workers[0].name();
        let vanished = s.site.vm(worker)?;
        s.site.sim.act(Action::Delete {
            vmid: vanished.vmid,
        })?;
        s.blocked(Kind::PROXMOX_MACHINE, worker, "VMNotFound", &[])
            .await?;
        assert_eq!(s.site.vms().len(), 1);
        let silent = json!([{ "type": "Ready", "status": "Unknown", "timeoutSeconds": 1 }]);
        change_check(s, "worker", json!({ "unhealthyNodeConditions": silent })).await?;
        s.gone(Kind::MACHINE, worker).await?;
        s.running(1, 1).await?;

        let ended: Vec<_> = s
            .site
            .sim
            .state()
            .ended
            .iter()
            .map(|vm| vm.serial)
            .collect();
        assert_eq!(ended, [failed.serial, vanished.serial]);
        Ok(())
    })
}
