//! The manager is killed, or loses its API server, in the middle of its work.

use std::time::Duration;

use anyhow::{Result, ensure};
use capve_bed::{
    CLUSTER, Kind, Scenario,
    wait::{holds, until},
};
use capve_sim::faults::{Fault, Rule};
use serde_json::json;

const CLONE: (&str, &str) = ("POST", "/nodes/{node}/qemu/{vmid}/clone");
const START: (&str, &str) = ("POST", "/nodes/{node}/qemu/{vmid}/status/start");
const SHUTDOWN: (&str, &str) = ("POST", "/nodes/{node}/qemu/{vmid}/status/shutdown");
const DESTROY: (&str, &str) = ("DELETE", "/nodes/{node}/qemu/{vmid}");
const WORKERS: &str = "workers";

/// Slows these tasks down, so that the outage happens while they run.
fn slow_down(s: &Scenario<'_>, calls: &[(&str, &str)]) {
    for (method, route) in calls {
        let duration = Duration::from_secs(4);
        s.site
            .sim
            .inject(Rule::new(Fault::TaskSlow { duration }).on(method, route));
    }
}

async fn task_runs(s: &Scenario<'_>, kind: &str) -> Result<()> {
    until(&format!("a {kind} task"), || async {
        let tasks = s.site.sim.state().tasks;
        ensure!(
            tasks
                .iter()
                .any(|task| task.kind == kind && task.end.is_none()),
            "none runs"
        );
        Ok(())
    })
    .await
}

/// Waits until each machine's clone and upload have reached Proxmox.
async fn under_way(s: &Scenario<'_>, count: usize) -> Result<()> {
    until("the clones and seeds", || async {
        let volumes = s.site.volumes();
        let seeds = volumes
            .iter()
            .filter(|it| it.content == "iso" && it.size > 0);
        let found = (s.site.vms().len(), seeds.count());
        ensure!(found == (count, count), "there are {found:?}");
        Ok(())
    })
    .await
}

async fn scale(s: &Scenario<'_>, replicas: usize) -> Result<()> {
    let [mut template, machine] = s.machine_objects(WORKERS, &json!({}));
    template["kind"] = json!(Kind::PROXMOX_MACHINE_TEMPLATE.1);
    template["spec"] = json!({ "template": { "spec": template["spec"] } });
    let mut spec = machine["spec"].clone();
    spec["infrastructureRef"]["kind"] = template["kind"].clone();
    let deployment = json!({
        "apiVersion": Kind::MACHINE_DEPLOYMENT.0,
        "kind": Kind::MACHINE_DEPLOYMENT.1,
        "metadata": { "name": WORKERS },
        "spec": { "clusterName": CLUSTER, "replicas": replicas, "selector": {}, "template": { "spec": spec } },
    });
    s.apply_all([template, deployment]).await
}

/// Waits for that many machines, each with one VM that was started once, and for nothing else.
async fn settled(s: &Scenario<'_>, count: usize) -> Result<()> {
    until(&format!("{count} machines"), || async {
        let machines = s.kube.list(Kind::PROXMOX_MACHINE).await?;
        let found = (machines.len(), s.site.vms().len(), s.site.volumes().len());
        ensure!(
            found == (count, count, 2 * count),
            "machines, VMs and volumes: {found:?}"
        );
        for machine in machines {
            machine.require("Ready")?;
            let vm = s.site.vm(machine.name())?;
            assert_eq!((vm.running, vm.starts), (true, 1));
            assert!(
                machine
                    .text("/spec/providerID")
                    .ends_with(vm.uuid().unwrap())
            );
        }
        Ok(())
    })
    .await
}

/// Turns leader election off, so that a restarted manager need not wait for the Lease.
async fn without_election(s: &Scenario<'_>) -> Result<()> {
    s.bed.manager().set_flags(&["--leader-elect=false"]).await
}

#[test]
fn kill_9_during_scale_up_and_scale_down_leaks_nothing() -> Result<()> {
    Scenario::alone().run(async |s| {
        without_election(s).await?;
        let kill_during = async |kind| {
            task_runs(s, kind).await?;
            s.bed.manager().kill().await
        };
        slow_down(s, &[CLONE, START, SHUTDOWN, DESTROY]);
        s.add_cluster(json!({})).await?;
        scale(s, 3).await?;
        kill_during("qmclone").await?;
        kill_during("qmstart").await?;
        settled(s, 3).await?;
        assert_eq!(s.site.sim.state().ended.len(), 0);

        scale(s, 1).await?;
        kill_during("qmshutdown").await?;
        kill_during("qmdestroy").await?;
        settled(s, 1).await?;
        assert_eq!(s.site.sim.state().ended.len(), 2);
        assert_eq!(s.bed.manager().replicas()[0].exits.len(), 4);
        s.site.sim.clear_rules();
        Ok(())
    })
}

#[test]
fn work_goes_on_after_a_minute_without_the_api_server() -> Result<()> {
    Scenario::alone().run(async |s| {
        without_election(s).await?;
        s.add_cluster(json!({})).await?;
        for name in ["staying", "going"] {
            s.add_machine(name, json!({})).await?;
        }
        settled(s, 2).await?;
        let staying = s.site.vm("staying")?;
        slow_down(s, &[CLONE, SHUTDOWN]);
        s.add_machine("coming", json!({})).await?;
        under_way(s, 3).await?;
        s.kube.delete(Kind::PROXMOX_MACHINE, "going").await?;
        task_runs(s, "qmshutdown").await?;

        s.bed.stop_api_server().await?;
        s.site.sim.clear_rules();
        holds(
            Duration::from_mins(1),
            "the settled VM to stay as it is",
            || async {
                let vm = s.site.vm("staying")?;
                ensure!(vm.running && vm.config == staying.config, "it is {vm:?}");
                Ok(())
            },
        )
        .await?;
        s.bed.start_api_server().await?;
        settled(s, 2).await?;
        assert_eq!(s.site.sim.state().ended.len(), 1);
        assert_eq!(s.bed.manager().replicas()[0].exits, []);
        Ok(())
    })
}
