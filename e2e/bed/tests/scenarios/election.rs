//! Two replicas of the manager.

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Kind, Replica, Scenario, Signal, wait::until};
use serde_json::{Value, json};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const POLICY: [Kind<'_>; 2] = [
    Kind(ADMISSION, "ValidatingAdmissionPolicy"),
    Kind(ADMISSION, "ValidatingAdmissionPolicyBinding"),
];

/// The identity in the Lease, and its duration.
async fn lease(s: &Scenario<'_>) -> Result<(String, Value)> {
    let kube = s.kube.namespace("capmox-system");
    let lease = kube
        .get(Kind::LEASE, "controller-leader-elect-capmox")
        .await?;
    let holder = lease.text("/spec/holderIdentity").to_owned();
    Ok((holder, lease["spec"]["leaseDurationSeconds"].clone()))
}

/// Waits for a leader other than `former`.
async fn leader(s: &Scenario<'_>, former: &str) -> Result<(String, Replica)> {
    until("a new leader", || async {
        let (holder, _) = lease(s).await?;
        ensure!(holder != former, "it is still {former}");
        let mut replicas = s.bed.manager().replicas().into_iter();
        let replica = replicas.find(|it| holder.starts_with(&it.name));
        Ok((holder, replica.context("no replica holds the Lease")?))
    })
    .await
}

/// Makes the API server refuse this one process's renewals, while all else works for it.
async fn refuse_renewals(s: &Scenario<'_>, identity: &str) -> Result<()> {
    let rule = json!({ "apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["leases"] });
    let expression = format!("object.spec.?holderIdentity.orValue('') != '{identity}'");
    let specs = [
        json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": expression }] }),
        json!({ "policyName": s.namespace, "validationActions": ["Deny"] }),
    ];
    for (Kind(version, kind), spec) in POLICY.into_iter().zip(specs) {
        let object = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": s.namespace }, "spec": spec });
        s.bed.kube().apply(object).await?;
    }
    Ok(())
}

async fn converts(s: &Scenario<'_>, replica: &Replica) -> Result<()> {
    let [machine, _] = s.machine_objects("one", &json!({}));
    let wanted = "infrastructure.cluster.x-k8s.io/v1alpha1";
    let review = json!({
        "apiVersion": Kind::CRD.0,
        "kind": "ConversionReview",
        "request": { "uid": "1", "desiredAPIVersion": wanted, "objects": [machine] },
    });
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .build()?;
    let request = client.post(format!("https://{}/convert", replica.webhook));
    let reply: Value = request.json(&review).send().await?.json().await?;
    assert_eq!(
        reply["response"]["convertedObjects"][0]["apiVersion"], wanted,
        "{reply}"
    );
    Ok(())
}

fn has_led(replica: &Replica) -> Result<bool> {
    Ok(std::fs::read_to_string(&replica.log)?.contains("the controllers are running"))
}

#[test]
fn one_of_two_replicas_acts_and_stops_before_the_other_starts() -> Result<()> {
    Scenario::alone().run(async |s| {
        let manager = s.bed.manager();
        let flags = [
            "--leader-elect=true",
            "--leader-elect-lease-duration=13s",
            "--leader-elect-renew-deadline=8s",
            "--leader-elect-retry-period=500ms",
        ];
        manager.set_flags(&flags).await?;
        manager.scale(2).await?;
        let (first, first_replica) = leader(s, "").await?;
        assert_eq!(lease(s).await?.1, 13);
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        for replica in manager.replicas() {
            converts(s, &replica).await?;
            assert_eq!(has_led(&replica)?, replica.name == first_replica.name);
        }

        refuse_renewals(s, &first).await?;
        let exit = until("the leader to give up", || async {
            // Order matters: if the old leader outlives a new election, two have led at once.
            let (holder, _) = lease(s).await?;
            let mut replicas = manager.replicas().into_iter();
            let exit = replicas
                .find(|it| it.name == first_replica.name)
                .unwrap()
                .exits
                .pop();
            assert!(
                exit.is_some() || holder == first,
                "{holder} took over too early"
            );
            exit.context("it runs")
        })
        .await?;
        assert_eq!(exit.code(), Some(1));
        let (second, second_replica) = leader(s, &first).await?;
        for kind in POLICY {
            s.bed.kube().delete(kind, &s.namespace).await?;
        }
        s.add_machine("two", json!({})).await?;
        s.provisioned("two").await?;

        assert_eq!(
            manager.end(&second_replica, Signal::TERM).await?.code(),
            Some(0)
        );
        assert_ne!(lease(s).await?.0, second, "the Lease was not released");
        leader(s, &second).await?;
        assert_eq!((s.site.vms().len(), s.site.sim.state().ended.len()), (2, 0));
        Ok(())
    })
}
