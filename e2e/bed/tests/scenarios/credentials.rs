//! The kinds of credentials, and the life of their Secret.

use anyhow::{Result, ensure};
use capve_bed::{CLUSTER, CREDENTIALS, Kind, Scenario, TOKEN};
use capve_sim::{
    Config,
    config::{ADMIN_PASSWORD, ADMIN_USER, Acl, VM_POOL, Version},
    faults::Action,
};
use serde_json::json;

const POOL_TOKEN: &str = "capmox@pve!capi";
const POOL_SECRET: &str = "11111111-2222-4333-8444-555555555555";

/// The least privileges that CAPMOX's manual gives.
fn with_pool_token(config: Config) -> Config {
    let grants = [
        ("/", "Sys.Audit", false),
        ("/nodes", "Sys.Audit", true),
        ("/pool/capi", "PVEVMAdmin", false),
        ("/pool/templates", "PVETemplateUser", false),
        ("/sdn/zones/localnetwork/vmbr0", "PVESDNUser", false),
        ("/storage/isos", "PVEDatastoreAdmin", false),
        ("/storage/ceph", "Datastore.AllocateSpace", false),
    ];
    let mut config = config
        .with_role("Sys.Audit", &["Sys.Audit"])
        .with_role("Datastore.AllocateSpace", &["Datastore.AllocateSpace"])
        .with_token(POOL_TOKEN, POOL_SECRET, &[]);
    for (path, role, propagate) in grants {
        config
            .acls
            .extend(["capmox@pve", POOL_TOKEN].map(|who| Acl {
                propagate,
                ..Acl::new(path, who, role)
            }));
    }
    config
}

fn with_a_pool_token(version: Version) -> Result<()> {
    Scenario::light()
        .proxmox(|config| Config {
            version,
            ..with_pool_token(config)
        })
        .run(async |s| {
            let token = json!({ "stringData": { "token": POOL_TOKEN, "secret": POOL_SECRET } });
            s.kube.patch(Kind::SECRET, CREDENTIALS, token).await?;
            s.add_cluster(json!({ "allowedNodes": ["pve2", "pve3"] }))
                .await?;
            s.add_machine("plain", json!({ "pool": VM_POOL })).await?;
            s.add_machine(
                "stored",
                json!({ "pool": VM_POOL, "storage": "ceph", "tags": ["a"] }),
            )
            .await?;
            for name in ["plain", "stored"] {
                s.provisioned(name).await?;
                let vm = s.site.vm(name)?;
                assert_eq!(
                    (vm.pool.as_deref(), vm.created.caller.as_str()),
                    (Some(VM_POOL), POOL_TOKEN)
                );
            }
            Ok(())
        })
}

#[test]
fn a_token_with_rights_only_on_a_pool_works_on_proxmox_9() -> Result<()> {
    with_a_pool_token(Version::V9)
}

#[test]
fn a_token_with_rights_only_on_a_pool_works_on_proxmox_8() -> Result<()> {
    with_a_pool_token(Version::V8)
}

#[test]
fn a_missing_privilege_is_named_and_granting_it_resumes() -> Result<()> {
    Scenario::light().run(async |s| {
        s.site.sim.act(Action::Restrict {
            who: TOKEN.into(),
            privileges: vec!["VM.Clone".into()],
        })?;
        s.add_cluster(json!({})).await?;
        s.add_machine("one", json!({})).await?;
        s.blocked(
            Kind::PROXMOX_MACHINE,
            "one",
            "MissingPrivilege",
            &["VM.Clone"],
        )
        .await?;
        s.site.sim.act(Action::Restore { who: TOKEN.into() })?;
        s.provisioned("one").await.map(drop)
    })
}

#[test]
fn a_changed_secret_takes_effect_without_a_restart() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.add_machine("before", json!({})).await?;
        s.provisioned("before").await?;
        let manager = s.bed.manager().replicas()[0].pid;

        s.site.sim.act(Action::Revoke { who: TOKEN.into() })?;
        let password = json!({
            "data": { "token": null, "secret": null },
            "stringData": { "username": ADMIN_USER, "password": ADMIN_PASSWORD },
        });
        s.kube.patch(Kind::SECRET, CREDENTIALS, password).await?;
        s.add_machine("after", json!({})).await?;
        s.provisioned("after").await?;
        assert_eq!(s.site.vm("after")?.created.caller, ADMIN_USER);
        assert_eq!(s.bed.manager().replicas()[0].pid, manager);
        Ok(())
    })
}

#[test]
fn the_secret_is_kept_until_the_cluster_is_gone() -> Result<()> {
    Scenario::light().run(async |s| {
        s.add_cluster(json!({})).await?;
        s.wait_for(Kind::SECRET, CREDENTIALS, |secret| {
            ensure!(
                !secret.items("/metadata/finalizers").is_empty(),
                "it has no finalizer"
            );
            Ok(())
        })
        .await?;
        s.kube.delete(Kind::SECRET, CREDENTIALS).await?;
        s.add_machine("one", json!({})).await?;
        s.provisioned("one").await?;
        s.kube.get(Kind::SECRET, CREDENTIALS).await?;

        s.kube.delete(Kind::CLUSTER, CLUSTER).await?;
        s.gone(Kind::SECRET, CREDENTIALS).await?;
        assert!(s.site.vms().is_empty() && s.site.volumes().is_empty());
        Ok(())
    })
}
