//! An error in a spec creates nothing, and a condition names it. Fixing it resumes the work.

use anyhow::Result;
use capve_bed::{CLUSTER, CREDENTIALS, Kind, Scenario, TOKEN};
use serde_json::{Value, json};

fn assert_untouched(s: &Scenario<'_>) {
    let mut changes = s.site.sim.journal(0);
    changes.retain(|change| change.origin.caller == TOKEN);
    assert_eq!(changes, []);
}

#[test]
fn an_error_in_a_machine_is_reported_and_fixing_it_resumes() -> Result<()> {
    let bridge = |name: &str| json!({ "networkDevices": [{ "name": "net0", "bridge": name }] });
    // The field, a wrong value, a right one, the reason, and what the message must name.
    let cases: [(&str, Value, Value, &str, &[&str]); 6] = [
        (
            "network",
            bridge("vmbr9"),
            bridge("vmbr1"),
            "BridgeNotFound",
            &["bridge", "vmbr9", "vmbr0", "vmbr1"],
        ),
        (
            "templateID",
            json!(9001),
            json!(9000),
            "TemplateNotFound",
            &["templateID", "9001", "9000"],
        ),
        (
            "allowedNodes",
            json!(["pve9"]),
            json!(["pve2"]),
            "HostNotFound",
            &["allowedNodes", "pve9", "pve2"],
        ),
        (
            "storage",
            json!("tape"),
            json!("ceph"),
            "StorageNotFound",
            &["storage", "tape", "ceph"],
        ),
        (
            "pool",
            json!("nowhere"),
            json!("capi"),
            "PoolNotFound",
            &["pool", "nowhere", "capi"],
        ),
        (
            "memoryMiB",
            json!(1 << 20),
            json!(1024),
            "InsufficientMemory",
            &["memoryMiB", "pve1"],
        ),
    ];
    Scenario::light().run(async |s| {
        s.add_cluster(json!({ "allowedNodes": ["pve1", "pve2"] }))
            .await?;
        for (field, wrong, ..) in &cases {
            s.add_machine(&field.to_lowercase(), json!({ *field: wrong }))
                .await?;
        }
        for (field, _, _, reason, words) in &cases {
            s.blocked(Kind::PROXMOX_MACHINE, &field.to_lowercase(), reason, words)
                .await?;
        }
        assert_untouched(s);

        for (field, _, right, ..) in &cases {
            s.kube
                .patch(
                    Kind::PROXMOX_MACHINE,
                    &field.to_lowercase(),
                    json!({ "spec": { *field: right } }),
                )
                .await?;
        }
        for (field, ..) in &cases {
            s.provisioned(&field.to_lowercase()).await?;
        }
        assert!(
            s.site
                .vm("network")?
                .get("net0")
                .unwrap()
                .contains("bridge=vmbr1")
        );
        assert_eq!(s.site.vm("allowednodes")?.node, "pve2");
        assert_eq!(s.site.vm("pool")?.pool.as_deref(), Some("capi"));
        Ok(())
    })
}

#[test]
fn an_error_in_the_credentials_is_reported_and_fixing_it_resumes() -> Result<()> {
    Scenario::light().run(async |s| {
        let fingerprint = s.site.server.fingerprint();
        let set = async |change: Value| {
            let mut keys = s.site.credentials();
            json_patch::merge(&mut keys, &change);
            let dropped = change
                .as_object()
                .unwrap()
                .keys()
                .map(|key| (key.clone(), Value::Null));
            let patch = json!({ "data": dropped.collect::<Value>(), "stringData": keys });
            s.kube.patch(Kind::SECRET, CREDENTIALS, patch).await
        };
        let blocked = async |reason, words: &[&str]| {
            s.blocked(Kind::PROXMOX_CLUSTER, CLUSTER, reason, words)
                .await
        };

        set(json!({ "url": null })).await?;
        s.add_cluster(json!({ "credentialsRef": { "name": "misspelt" } }))
            .await?;
        s.add_machine("one", json!({})).await?;
        blocked("CredentialsNotFound", &["credentialsRef", "misspelt"]).await?;
        let reference = json!({ "spec": { "credentialsRef": { "name": CREDENTIALS } } });
        s.kube
            .patch(Kind::PROXMOX_CLUSTER, CLUSTER, reference)
            .await?;
        blocked("InvalidCredentials", &["url"]).await?;
        set(json!({ "root_ca": null })).await?;
        blocked(
            "CertificateNotTrusted",
            &[fingerprint, "fingerprint", "insecure"],
        )
        .await?;
        set(json!({ "secret": "not-the-secret" })).await?;
        blocked("CredentialsRefused", &[]).await?;
        assert_untouched(s);

        set(json!({ "root_ca": null, "fingerprint": fingerprint })).await?;
        s.provisioned("one").await.map(drop)
    })
}
