//! Owner references and finalizers come back after a backup tool, or the operator, has wiped them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, CREDENTIALS, Kind, Object, Scenario, wait::until};
use serde_json::{Value, json};

const CLAIM: &str = "one-net0-00-inet";
const OWNED: [(Kind<'_>, &str); 4] = [
    (Kind::PROXMOX_CLUSTER, CLUSTER),
    (Kind::PROXMOX_MACHINE, "one"),
    (Kind::POOL, "test-v4-icip"),
    (Kind::CLAIM, CLAIM),
];
const HELD: [(Kind<'_>, &str); 5] = [
    (Kind::PROXMOX_CLUSTER, CLUSTER),
    (Kind::PROXMOX_MACHINE, "one"),
    (Kind::SECRET, CREDENTIALS),
    (Kind::CLAIM, CLAIM),
    (Kind::ADDRESS, CLAIM),
];

async fn pause(s: &Scenario<'_>, paused: bool) -> Result<()> {
    s.set_paused(paused).await?;
    let wanted = if paused { "True" } else { "False" };
    for (kind, name) in [
        (Kind::CLUSTER, CLUSTER),
        (Kind::MACHINE, "one"),
        OWNED[0],
        OWNED[1],
    ] {
        if kind == Kind::MACHINE {
            // Cluster API enqueues no Machine for this while the cluster has no control plane.
            let nudge = json!({ "metadata": { "annotations": { "nudge": wanted } } });
            s.kube.patch(kind, name, nudge).await?;
        }
        s.wait_for(kind, name, |object| {
            let condition = object.condition("Paused");
            ensure!(
                condition.is_some_and(|it| it["status"] == wanted),
                "Paused is {condition:?}"
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// Damages `field` of each object while the cluster is paused, and waits until it is restored.
async fn comes_back(
    s: &Scenario<'_>,
    objects: &[(Kind<'_>, &str)],
    field: &str,
    damage: fn(&Object) -> Value,
) -> Result<()> {
    let read = async || {
        let mut all = BTreeMap::new();
        for &(kind, name) in objects {
            let object = s.kube.get(kind, name).await?;
            let items = object.items(&format!("/metadata/{field}")).iter();
            all.insert(kind.1, items.map(Value::to_string).collect::<BTreeSet<_>>());
        }
        anyhow::Ok(all)
    };
    pause(s, true).await?;
    let before = read().await?;
    assert!(before.values().all(|items| !items.is_empty()), "{before:?}");
    for &(kind, name) in objects {
        let damaged = damage(&s.kube.get(kind, name).await?);
        s.kube
            .patch(kind, name, json!({ "metadata": { field: damaged } }))
            .await?;
    }
    assert_ne!(read().await?, before);
    pause(s, false).await?;
    until(&format!("the {field} to come back"), || async {
        let now = read().await?;
        ensure!(now == before, "found {now:#?} in place of {before:#?}");
        Ok(())
    })
    .await
}

fn with_old_versions(object: &Object) -> Value {
    let owners = object["metadata"]["ownerReferences"].to_string();
    let owners = owners
        .replace("/v1beta2", "/v1beta1")
        .replace("/v1alpha2", "/v1alpha1");
    serde_json::from_str(&owners).unwrap()
}

#[test]
fn owner_references_and_finalizers_come_back_exactly() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        let vm = s.site.vm("one")?;

        comes_back(s, &OWNED, "ownerReferences", |_| Value::Null).await?;
        comes_back(s, &OWNED, "ownerReferences", with_old_versions).await?;
        comes_back(s, &HELD, "finalizers", |_| Value::Null).await?;

        // The Secret is the user's, and deleting an owner would delete it too.
        let secret = s.kube.get(Kind::SECRET, CREDENTIALS).await?;
        assert!(secret.items("/metadata/ownerReferences").is_empty());

        let after = s.site.vm("one")?;
        assert_eq!(
            (after.serial, after.starts, after.config),
            (vm.serial, 1, vm.config)
        );
        Ok(())
    })
}
