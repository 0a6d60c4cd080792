//! `capve orphans`.

use anyhow::{Result, ensure};
use capve_bed::{Kind, Scenario, wait::until};
use capve_sim::faults::{Action, Fault, Rule};
use serde_json::{Value, json};

use super::capve;

const COPY: u32 = 5000;
const DELETE: [&str; 3] = ["orphans", "--delete", "--yes"];

/// Deletes a machine and leaves its VM, and returns the VMID.
async fn give_up(s: &Scenario<'_>, name: &str) -> Result<u32> {
    s.provisioned(name).await?;
    let patch =
        json!({ "metadata": { "annotations": { "capve.cluster.x-k8s.io/give-up-vm": "true" } } });
    s.kube.patch(Kind::PROXMOX_MACHINE, name, patch).await?;
    s.kube.delete(Kind::MACHINE, name).await?;
    s.gone(Kind::PROXMOX_MACHINE, name).await?;
    Ok(s.site.vm(name)?.vmid)
}

fn states(report: &Value, kind: &str) -> Vec<String> {
    let orphans = report["orphans"].as_array().into_iter().flatten();
    let of_kind = orphans.filter(|orphan| orphan["kind"] == kind);
    let mut states: Vec<_> = of_kind
        .map(|it| it["state"].as_str().unwrap_or_default().to_owned())
        .collect();
    states.sort();
    states
}

#[test]
fn orphans_removes_only_what_is_proven_stopped_and_agreed_to() -> Result<()> {
    Scenario::light().run(async |s| {
        let sim = &s.site.sim;
        s.add_cluster(json!({})).await?;
        for name in ["alive", "stopped", "running", "replaced"] {
            s.add_machine(name, json!({})).await?;
        }
        s.provisioned("alive").await?;
        capve(s, &["orphans"])
            .await?
            .says(0, &["No orphans were found in 1 cluster."])?;
        let (alive, stopped) = (s.site.vm("alive")?.vmid, give_up(s, "stopped").await?);
        let (running, replaced) = (give_up(s, "running").await?, give_up(s, "replaced").await?);
        sim.act(Action::Copy {
            vmid: stopped,
            new_vmid: COPY,
            keep_uuid: true,
        })?;
        for vmid in [alive, stopped, replaced] {
            sim.act(Action::Stop { vmid })?;
        }
        let exist = || [alive, stopped, running, replaced, COPY].map(|vmid| sim.vm(vmid).is_some());

        until("the orphans", || async {
            let report = capve(s, &["orphans", "-o", "json"]).await?.json()?;
            ensure!(
                ["vm", "seed"]
                    .iter()
                    .all(|kind| states(&report, kind) == ["found"; 3])
                    && states(&report, "copy") == ["found"],
                "{report}"
            );
            Ok(())
        })
        .await?;
        capve(s, &["orphans"]).await?.says(
            1,
            &[
                &format!("VM {stopped} stopped"),
                "seed ",
                &format!("copy {COPY} stopped"),
            ],
        )?;
        capve(s, &DELETE[..2])
            .await?
            .says(2, &["no terminal", "--yes"])?;
        s.set_paused(true).await?;
        capve(s, &DELETE)
            .await?
            .says(0, &["Not searched", "paused"])?;
        s.set_paused(false).await?;
        sim.inject(
            Rule::new(Fault::Drop {
                takes_effect: false,
            })
            .on("GET", "/nodes/{node}/storage/{storage}/content"),
        );
        capve(s, &DELETE)
            .await?
            .says(3, &["Not searched", "look for seeds"])?;
        sim.clear_rules();
        assert_eq!(exist(), [true; 5]);

        // The VM becomes someone else's after every search, just before the last read.
        let action = Action::SetConfig {
            vmid: replaced,
            key: "description".into(),
            value: None,
        };
        let rule = Rule::new(Fault::After { action })
            .on("GET", "/nodes/{node}/qemu/{vmid}/status/current");
        sim.inject(Rule {
            vmid: Some(replaced),
            ..rule
        });
        let ran = capve(s, &[&DELETE[..], &["-o", "json"]].concat()).await?;
        ran.says(1, &["it runs", "no longer", "its VM needs it"])?;
        assert_eq!(states(&ran.json()?, "vm"), ["deleted", "kept", "kept"]);
        // The copy has the seed of the VM that was destroyed in its drive.
        assert_eq!(states(&ran.json()?, "seed"), ["kept"; 3]);
        assert_eq!(states(&ran.json()?, "copy"), ["kept"]);
        assert_eq!(exist(), [true, false, true, true, true]);

        for vmid in [replaced, COPY] {
            sim.act(Action::Delete { vmid })?;
        }
        sim.act(Action::Stop { vmid: running })?;
        capve(s, &DELETE).await?.says(0, &["deleted"])?;
        assert_eq!(exist(), [true, false, false, false, false]);
        let seeds = s
            .site
            .volumes()
            .into_iter()
            .filter(|it| it.content == "iso");
        assert_eq!(seeds.count(), 1, "only the living machine's");
        Ok(())
    })
}

#[test]
fn orphans_names_a_disk_that_the_manager_may_not_remove() -> Result<()> {
    Scenario::light().run(async |s| {
        let sim = &s.site.sim;
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        let vmid = s.site.vm("one")?.vmid;
        sim.inject(Rule::new(Fault::DisksLeak).on("DELETE", "/nodes/{node}/qemu/{vmid}"));
        let refusal = Rule::new(Fault::FailBefore { status: 500 });
        let content = "/nodes/{node}/storage/{storage}/content";
        sim.inject(Rule {
            vmid: Some(vmid),
            ..refusal.on("GET", content)
        });
        s.kube.delete(Kind::MACHINE, "one").await?;
        s.gone(Kind::PROXMOX_MACHINE, "one").await?;

        let disk = format!("disk ceph:vm-{vmid}-disk-0");
        capve(s, &["orphans"]).await?.says(1, &[&disk])?;
        capve(s, &DELETE)
            .await?
            .says(1, &["kept", "Datastore.Allocate"])?;
        sim.clear_rules();
        // The next try is minutes away.
        let volid = disk.replace("disk ceph", "ceph");
        Ok(sim.act(Action::DeleteVolume { volid })?)
    })
}
