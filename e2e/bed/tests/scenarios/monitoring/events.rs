//! A machine's events, as `kubectl describe` shows them.

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Kind, Scenario, checks, wait::until};
use serde_json::json;

const KEEP: &str = "example.com/keep";

/// The reason and the message of each of capve's normal events.
async fn story(s: &Scenario<'_>) -> Result<Vec<(String, String)>> {
    let args = ["describe", "proxmoxmachine", "one", "-n", &s.namespace];
    let described = s.bed.kubectl(&args, None).await?;
    let (_, events) = described.split_once("\nEvents:").context("no events")?;
    let event = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["Normal", reason, _age, "capve", ref message @ ..] => {
            Some((reason.to_owned(), message.join(" ")))
        }
        _ => None,
    };
    Ok(events.lines().filter_map(event).collect())
}

#[test]
fn describe_shows_a_machines_events_from_its_clone_to_its_deletion() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        // The object outlives its VM, so that it can be described at the end.
        let [mut infra, machine] =
            s.machine_objects("one", &json!({ "numSockets": 1, "numCores": 2 }));
        infra["metadata"]["finalizers"] = json!([KEEP]);
        s.apply_all([infra, machine]).await?;
        let made = s.provisioned("one").await?;
        let (vmid, host) = (
            &made["spec"]["virtualMachineID"],
            made.text("/status/proxmoxNode"),
        );
        let place = format!("VM {vmid} on {host}");

        let joined = json!({ "nodeRef": { "name": "one" } });
        s.kube.patch_status(Kind::MACHINE, "one", joined).await?;
        until("the seed to be removed", || async {
            checks::no_seeds(&s.site)?;
            ensure!(story(s).await?.len() >= 3, "no event says so");
            Ok(())
        })
        .await?;

        s.kube.delete(Kind::MACHINE, "one").await?;
        s.wait_for(Kind::PROXMOX_MACHINE, "one", |machine| {
            ensure!(
                machine.items("/metadata/finalizers") == [KEEP],
                "it is held"
            );
            Ok(())
        })
        .await?;
        let told = until("the last event", || async {
            let told = story(s).await?;
            ensure!(
                told.iter().any(|(reason, _)| reason == "Destroying"),
                "{told:?}"
            );
            Ok(told)
        });
        let (reasons, messages): (Vec<_>, Vec<_>) = told.await?.into_iter().unzip();
        let release = json!({ "metadata": { "finalizers": [] } });
        s.kube.patch(Kind::PROXMOX_MACHINE, "one", release).await?;

        assert_eq!(
            reasons,
            [
                "Cloning",
                "Started",
                "SeedRemoved",
                "ShuttingDown",
                "Destroying"
            ]
        );
        let address = made.text("/status/addresses/1/address");
        let beginnings = [
            format!("cloning template {} to {place}", made["spec"]["templateID"]),
            format!("started {place} with 1x2 cores and 2048 MiB at {address} ("),
            "the Node has joined; deleted the seed ".into(),
            format!("shutting down {place}"),
            format!("destroying {place}"),
        ];
        for (message, beginning) in messages.iter().zip(beginnings) {
            assert!(
                message.starts_with(&beginning),
                "{message:?} is not {beginning:?}"
            );
        }
        for step in ["clone ", "seed ", "configure ", "resize ", "start "] {
            assert!(messages[1].contains(step), "{}", messages[1]);
        }
        println!("{}", messages.join("\n"));
        Ok(())
    })
}
