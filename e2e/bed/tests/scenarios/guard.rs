//! A tenant cannot change what capve stores on the tenant's objects.

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, Kind, Scenario, wait::until};
use serde_json::{Value, json};

use crate::platform::Member;

const GROUPS: [&str; 2] = ["cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"];
const RECORD: &str = "capve.cluster.x-k8s.io/record";
const CLUSTER_ID: &str = "capve.cluster.x-k8s.io/cluster-id";
const GIVE_UP: &str = "capve.cluster.x-k8s.io/give-up-vm";
const POOL: &str = "pool";

fn annotated(key: &str, value: Option<&str>) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}

#[track_caller]
fn assert_refused(outcome: Result<()>, what: &str) {
    let refusal = format!("{:#}", outcome.unwrap_err());
    assert!(refusal.contains(&format!("can change {what}")), "{refusal}");
}

#[test]
fn a_tenant_can_neither_write_capves_annotations_nor_strip_its_finalizers() -> Result<()> {
    Scenario::alone().run(async |s| {
        let tenant = Member::of(s.bed, &s.namespace, &GROUPS, &["*"]).await?;
        s.add_cluster(json!({})).await?;
        s.add_pool(POOL, 1, json!({})).await?;
        let machine = until("the pool's machine", || async {
            let made = s.kube.list(Kind::PROXMOX_MACHINE).await?.pop();
            made.map(|it| it.name().to_owned())
                .ok_or_else(|| anyhow::anyhow!("there is none"))
        })
        .await?;
        s.provisioned(&machine).await?;

        for (plural, name, stored) in [
            ("proxmoxmachines", &*machine, RECORD),
            ("proxmoxclusters", CLUSTER, CLUSTER_ID),
        ] {
            for version in ["v1alpha2", "v1alpha1"] {
                let resource = format!("{plural}.{version}.{}", GROUPS[1]);
                tenant
                    .patch(&resource, name, &annotated("note", Some(version)))
                    .await?;
                for (key, value) in [
                    (stored, Some("forged")),
                    (stored, None),
                    (GIVE_UP, Some("true")),
                ] {
                    let outcome = tenant.patch(&resource, name, &annotated(key, value)).await;
                    assert_refused(outcome, &format!("the annotation {key}"));
                }
                let stripped = json!({ "metadata": { "finalizers": null } });
                assert_refused(
                    tenant.patch(&resource, name, &stripped).await,
                    "the finalizer",
                );
            }
        }
        let [mut copy, _] = s.machine_objects("copy", &json!({}));
        json_patch::merge(&mut copy, &annotated(RECORD, Some("forged")));
        assert_refused(
            tenant.create(&copy).await,
            &format!("the annotation {RECORD}"),
        );

        let taken = json!({ "virtualMachineID": 100, "providerID": "proxmox://00000000-0000-4000-8000-000000000099" });
        let [claimant, _] = s.machine_objects("claimant", &taken);
        assert_refused(tenant.create(&claimant).await, "spec.providerID");

        cluster_api_does_not_carry_it_over(s, &tenant, &machine).await?;
        // The platform team may change the annotation.
        for value in [Some("1"), None] {
            s.kube
                .patch(Kind::PROXMOX_MACHINE, &machine, annotated(GIVE_UP, value))
                .await?;
        }
        Ok(())
    })
}

/// Cluster API copies the annotations of a pool's Machines to their ProxmoxMachines, with its own rights.
async fn cluster_api_does_not_carry_it_over(
    s: &Scenario<'_>,
    tenant: &Member<'_>,
    machine: &str,
) -> Result<()> {
    let annotate = async |key: &str, value| {
        let patch = json!({ "spec": { "template": annotated(key, value) } });
        tenant.patch("machinedeployments", POOL, &patch).await
    };
    annotate("harmless", Some("true")).await?;
    s.wait_for(Kind::PROXMOX_MACHINE, machine, |it| {
        ensure!(
            it["metadata"]["annotations"]["harmless"] == "true",
            "it lacks the annotation"
        );
        Ok(())
    })
    .await?;

    annotate(GIVE_UP, Some("true")).await?;
    let refusal = format!("can change the annotation {GIVE_UP}");
    until("Cluster API to be refused", || async {
        let infra = s.kube.get(Kind::PROXMOX_MACHINE, machine).await?;
        assert_eq!(infra["metadata"]["annotations"].get(GIVE_UP), None);
        ensure!(
            s.bed.provider("cluster-api").log().contains(&refusal),
            "it has not tried"
        );
        Ok(())
    })
    .await?;
    annotate(GIVE_UP, None).await
}
