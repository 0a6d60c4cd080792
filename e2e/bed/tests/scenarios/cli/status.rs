//! `capve status`.

use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use capve_bed::{CLUSTER, Kind, Scenario, wait::until};
use capve_sim::faults::{Action, Fault, Rule};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};

use super::{capve, command};
use crate::platform::{add_quota, add_site, quota_shows, remove_site};

/// A machine's host and entry.
fn placed<'a>(report: &'a Value, name: &str) -> Option<(&'a Value, &'a Value)> {
    let hosts = report["clusters"][0]["sites"][0]["hosts"].as_array()?;
    hosts.iter().find_map(|host| {
        let mut machines = host["machines"].as_array()?.iter();
        Some((host, machines.find(|machine| machine["name"] == name)?))
    })
}

#[test]
fn status_shows_a_sites_machines_capacity_and_quota() -> Result<()> {
    Scenario::light().run(async |s| {
        let name = &s.namespace;
        add_site(
            s.bed,
            name,
            &s.site,
            [&s.site.server],
            json!([{ "namespaces": [name] }]),
        )
        .await?;
        add_quota(s.bed, name, json!({ "machines": 1, "memoryMiB": 8192 })).await?;
        s.add_cluster(json!({ "credentialsRef": null, "siteRef": { "name": name } }))
            .await?;
        s.add_machine("one", json!({})).await?;
        let address = s
            .provisioned("one")
            .await?
            .text("/status/addresses/1/address")
            .to_owned();
        s.add_machine("two", json!({})).await?;
        s.blocked(Kind::PROXMOX_MACHINE, "two", "QuotaExceeded", &[])
            .await?;
        until("the quota", || quota_shows(s.bed.kube(), name, "1/1")).await?;

        let vm = s.site.vm("one")?;
        let report = capve(s, &["status", CLUSTER, "-o", "json"]).await?.json()?;
        let (host, one) = placed(&report, "one").context("one has no host")?;
        assert_eq!(
            (&host["name"], &one["vmid"]),
            (&json!(vm.node), &json!(vm.vmid))
        );
        assert_eq!(
            (&one["addresses"], &one["powerState"]),
            (&json!([address]), &json!("Running"))
        );
        assert!(
            one["provisionedInSeconds"].is_u64() && host["memoryMiB"]["total"].is_u64(),
            "{host}"
        );
        let cluster = &report["clusters"][0];
        assert_eq!(cluster["sites"][0]["unplaced"][0]["step"], "QuotaExceeded");
        assert_eq!(cluster["quotas"].as_array().map(Vec::len), Some(1));
        assert_eq!(cluster["quotas"][0]["used"]["memoryMiB"], 2048);

        let (site, vmid) = (format!("Site {name}"), format!("VM {}", vm.vmid));
        let words = [
            &site,
            &vmid,
            &address,
            "No host yet",
            "██████████ 1/1",
            "██░░░░░░░░ 2048/8192",
        ];
        capve(s, &["status"]).await?.says(0, &words)?;
        capve(s, &["status", "tset"])
            .await?
            .says(2, &["no cluster tset", "there are: test"])?;

        s.delete_clusters().await?;
        s.bed.kube().delete(Kind::PROXMOX_QUOTA, name).await?;
        remove_site(s.bed, name).await
    })
}

#[test]
fn status_shows_a_failed_tasks_log_and_a_watch_sees_the_recovery() -> Result<()> {
    Scenario::light().run(async |s| {
        let fail = |route: &str| {
            let route = format!("/nodes/{{node}}/qemu/{{vmid}}/{route}");
            s.site
                .sim
                .inject(Rule::new(Fault::TaskFails).on("POST", &route));
        };
        let shows = async |step, task| {
            let words = [step, task, "| TASK ERROR"];
            until("the log", || async {
                capve(s, &["status"]).await?.says(0, &words)
            })
            .await
        };
        fail("clone");
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        shows("CloningFailed", ":qmclone:").await?;
        s.site.sim.clear_rules();
        fail("status/start");
        shows("PoweringOnFailed", ":qmstart:").await?;

        let mut watch = command(s, &["status", "--watch", "-o", "json"])?
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines = BufReader::new(watch.stdout.take().context("no pipe")?).lines();
        let mut next = async || -> Result<Value> {
            let report =
                serde_json::from_str(&lines.next_line().await?.context("the watch ended")?)?;
            Ok(placed(&report, "one").context("one has no host")?.1.clone())
        };
        assert_eq!(next().await?["ready"], false);
        s.site.sim.clear_rules();
        s.provisioned("one").await?;
        let ready = tokio::time::timeout(std::time::Duration::from_mins(5), async {
            loop {
                let machine = next().await?;
                if machine["ready"] == true {
                    return anyhow::Ok(machine);
                }
            }
        });
        assert_eq!(ready.await??["failedTask"], Value::Null);
        Ok(())
    })
}

#[test]
fn status_needs_neither_a_record_nor_proxmox() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        let machine = s.provisioned("one").await?;
        let address = machine.text("/status/addresses/1/address");
        s.set_paused(true).await?;
        s.wait_for(Kind::PROXMOX_MACHINE, "one", |it| it.require("Paused")).await?;
        let record = async |value: &Value| {
            let patch = json!({ "metadata": { "annotations": { "capve.cluster.x-k8s.io/record": value } } });
            s.kube.patch(Kind::PROXMOX_MACHINE, "one", patch).await
        };
        record(&Value::Null).await?;

        let vmid = s.site.vm("one")?.vmid;
        s.site.sim.act(Action::Stop { vmid })?;
        let vm = format!("VM {vmid}");
        until("the power state", || async { capve(s, &["status"]).await?.says(0, &[&vm, address, "Stopped", "paused"]) }).await?;
        capve(s, &["seed", "one"]).await?.says(1, &["capve did not make its VM"])?;

        let credentials = async |value| {
            let patch = json!({ "spec": { "credentialsRef": value } });
            s.kube.patch(Kind::PROXMOX_CLUSTER, CLUSTER, patch).await
        };
        for (reference, cause) in [
            (json!({ "name": "lost" }), "/lost does not exist"),
            (Value::Null, "PROXMOX_SECRET) are not set"),
        ] {
            credentials(reference).await?;
            capve(s, &["status"]).await?.says(0, &[cause, &vm, address, "last reported"])?;
        }
        credentials(json!({ "name": capve_bed::CREDENTIALS })).await?;
        s.site.sim.inject(Rule::new(Fault::Drop { takes_effect: false }));
        let report = capve(s, &["status", "-o", "json"]).await?.json()?;
        s.site.sim.clear_rules();
        assert_eq!(report["clusters"][0]["sites"][0]["unavailable"]["reason"], "ProxmoxUnreachable");
        ensure!(placed(&report, "one").is_some_and(|(_, one)| one["vmid"] == vmid), "{report}");

        record(&machine["metadata"]["annotations"]["capve.cluster.x-k8s.io/record"]).await?;
        s.set_paused(false).await
    })
}
