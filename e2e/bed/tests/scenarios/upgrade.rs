//! `clusterctl upgrade apply` from CAPMOX, with a running cluster.

use anyhow::{Result, ensure};
use capve_bed::{
    Bed, CLUSTER, Kind, Options, Scenario, Site, Variables, block_on, checks, variables,
    wait::until,
};
use capve_sim::{
    Config,
    state::{Effect, Target},
};
use serde_json::{Value, json};

use crate::{capmox, snapshot::Snapshot};

/// This is one test, because an installation is slow to set up and can be upgraded only once.
#[test]
fn an_upgrade_carries_on_a_running_cluster() -> Result<()> {
    block_on(async {
        let bed = Box::pin(Bed::start("upgrade", Options::default())).await?;
        let site = Site::start(&bed, Config::typical()).await?;
        capmox::install(&bed, &site.credential_variables()).await?;
        let scenario = Scenario::on(&bed, site).await?;
        Box::pin(scenario.check(async |s| {
            let manifests = create_cluster(s).await?;
            let before = until("a settled cluster", || Snapshot::of(&s.kube)).await?;
            capmox::claim_as_its_own(s).await?;
            let journal = s.site.sim.journal(0).len();

            let target = format!("proxmox:{}", xtask::VERSION);
            let upgrade = ["upgrade", "apply", "--infrastructure", &target];
            s.bed.clusterctl(&upgrade, &Variables::new()).await?;
            waits_for_credentials(s).await?;
            assert_eq!(s.site.sim.journal(journal), []);
            supply_credentials(s).await?;

            until("the take-over", || is_taken_over(s, &before)).await?;
            only_labels_and_seeds_changed(s, journal);
            is_stored_at_the_new_version(s).await?;
            s.apply_all(manifests).await?;
            scales(s, &before).await
        }))
        .await
    })
}

/// The cluster relies on the manager's credentials, as one from CAPMOX's default flavor does.
async fn create_cluster(s: &Scenario<'_>) -> Result<Vec<Value>> {
    let overrides = variables([("WORKER_MACHINE_COUNT", "2".into())]);
    let mut manifests = s.generate("default", overrides).await?;
    for manifest in &mut manifests {
        if let Some(spec) = manifest["spec"].as_object_mut() {
            spec.remove("credentialsRef");
        }
    }
    s.apply_all(manifests.clone()).await?;
    s.running(1, 2).await?;
    until("the seeds to go", || async { checks::no_seeds(&s.site) }).await?;
    Ok(manifests)
}

async fn waits_for_credentials(s: &Scenario<'_>) -> Result<()> {
    s.bed.manager().ready().await?;
    let words = ["credentialsRef", "PROXMOX_URL"];
    s.blocked(
        Kind::PROXMOX_CLUSTER,
        CLUSTER,
        "CredentialsNotFound",
        &words,
    )
    .await?;
    for machine in s.kube.list(Kind::PROXMOX_MACHINE).await? {
        let machine = s.wait_for(Kind::PROXMOX_MACHINE, machine.name(), |machine| {
            let synced = machine.condition("VirtualMachineSynced");
            let reason = &synced.unwrap_or(&Value::Null)["reason"];
            ensure!(reason == "CredentialsNotFound", "its reason is {reason}");
            Ok(())
        });
        // Otherwise a health check would replace the machine.
        machine.await?.require("Ready")?;
    }
    Ok(())
}

/// As docs/guides/switching.md says.
async fn supply_credentials(s: &Scenario<'_>) -> Result<()> {
    let system = s.bed.kube().namespace("capmox-system");
    let keys = json!({ "stringData": s.site.credentials() });
    system
        .patch(Kind::SECRET, "capmox-manager-credentials", keys)
        .await?;
    let deployment = "deployment/capmox-controller-manager";
    let restart = ["rollout", "restart", "-n", "capmox-system", deployment];
    s.bed.kubectl(&restart, None).await?;
    s.bed.manager().ready().await
}

async fn is_taken_over(s: &Scenario<'_>, before: &Snapshot) -> Result<()> {
    for vm in s.site.vms() {
        let (name, tags) = (vm.name(), vm.get("tags").unwrap_or_default());
        ensure!(
            tags.contains("capve") && !tags.contains(capmox::SEED_TAG),
            "{name:?} has the tags {tags}"
        );
        let is_marked = vm.get("description").zip(vm.uuid());
        ensure!(
            is_marked.is_some_and(|(description, uuid)| description.contains(uuid)),
            "{name:?} has no mark"
        );
    }
    let seed = capmox::leftover_seed(&s.site);
    ensure!(seed.is_none(), "{seed:?} is still there");
    before.check(&s.kube).await?;
    checks::running(&s.kube, &s.site, 1, 2).await
}

fn only_labels_and_seeds_changed(s: &Scenario<'_>, journal: usize) {
    for change in s.site.sim.journal(journal) {
        let is_expected = match (&change.target, change.effect) {
            (Target::Vm { .. }, Effect::Changed) => {
                ["description", "tags", "ide0"].contains(&change.detail.as_str())
            }
            (Target::Volume { volid, .. }, Effect::Removed) => volid.contains("iso/user-data-"),
            _ => false,
        };
        assert!(is_expected, "{change:?}");
    }
}

async fn is_stored_at_the_new_version(s: &Scenario<'_>) -> Result<()> {
    for kind in capmox::KINDS {
        s.wait_for(Kind::CRD, &capmox::crd_name(kind), |crd| {
            let stored = &crd["status"]["storedVersions"];
            ensure!(*stored == json!(["v1alpha2"]), "it is stored at {stored}");
            Ok(())
        })
        .await?;
    }
    // With no conversion webhook, an object can be read only at the version that it is stored at.
    let mut objects = Vec::new();
    for kind in capmox::KINDS {
        objects.extend(s.kube.list(kind).await?.into_iter().map(|it| (kind, it)));
    }
    s.bed.manager().scale(0).await?;
    for (kind, object) in objects {
        s.kube.get(kind, object.name()).await?;
    }
    s.bed.manager().scale(1).await
}

/// A rollout would show as another MachineSet, or as a Machine of the snapshot gone.
async fn scales(s: &Scenario<'_>, before: &Snapshot) -> Result<()> {
    let workers = s.kube.list(Kind::MACHINE_DEPLOYMENT).await?.remove(0);
    let scale = async |replicas: usize| {
        let spec = json!({ "spec": { "replicas": replicas } });
        s.kube
            .patch(Kind::MACHINE_DEPLOYMENT, workers.name(), spec)
            .await?;
        s.running(1, replicas).await
    };
    scale(3).await?;
    until("the old machines", || before.check(&s.kube)).await?;
    assert_eq!(s.kube.list(Kind::MACHINE_SET).await?.len(), 1);
    scale(0).await
}
