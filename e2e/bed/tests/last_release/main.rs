//! `clusterctl upgrade apply` from the last release, with clusters that its own manager made.

#![cfg(test)]

mod cases;
#[path = "../scenarios/snapshot.rs"]
mod snapshot;
mod stored;

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{
    Bed, CREDENTIALS, Kind, Options, Program, Scenario, Site, Variables, block_on, checks,
    feature_gates, wait::until,
};
use capve_sim::{
    faults::{Fault, Rule},
    state::{Effect, State, Target},
};
use futures::future::try_join_all;
use tokio::sync::Barrier;

use self::{cases::Case, snapshot::Snapshot};

/// The image that the Makefile has the last release's components name.
const OLD_IMAGE: &str = "capve.invalid/last-release";

#[test]
#[ignore = "needs the last release, which `make e2e-upgrade` builds"]
fn upgrade() -> Result<()> {
    let release = std::env::var_os("CAPVE_LAST_RELEASE").map(PathBuf::from);
    let release = release.context("CAPVE_LAST_RELEASE is not set: run `make e2e-upgrade`")?;
    block_on(async {
        let options = Options {
            images: vec![(OLD_IMAGE.into(), Program::capve(release.join("manager")))],
            ..Options::default()
        };
        let bed = Box::pin(Bed::start("last-release", options)).await?;
        println!("logs: {}", bed.logs().display());
        let folder = release.join("infrastructure-proxmox");
        let folder = fs::read_dir(&folder).ok().and_then(|mut all| all.next());
        let folder = folder.with_context(|| format!("{} has no release", release.display()))??;
        symlink(folder.path(), bed.releases().join(folder.file_name()))?;

        let mut scenarios = Vec::new();
        let mut variables = feature_gates();
        for case in Case::ALL {
            let site = Site::start(&bed, case.proxmox()?).await?;
            if case == Case::Image {
                variables.extend(site.credential_variables());
            }
            scenarios.push((case, Scenario::on(&bed, site).await?));
        }
        let old = format!("proxmox:{}", folder.file_name().display());
        bed.install_infrastructure(&old, &variables).await?;
        println!("installed {old}");

        // All scenarios wait here twice: before the upgrade and after it.
        let barrier = &Barrier::new(scenarios.len() + 1);
        let clusters = scenarios.iter().map(async |(case, s)| {
            let checked =
                s.check(async |s| Box::pin(outlives_the_upgrade(s, *case, barrier)).await);
            checked.await.with_context(|| format!("cluster {case:?}"))
        });
        let upgrade = upgrade_provider(&bed, &variables, barrier);
        tokio::try_join!(try_join_all(clusters), upgrade).map(drop)
    })
}

async fn upgrade_provider(bed: &Bed, variables: &Variables, barrier: &Barrier) -> Result<()> {
    let runs_old_image = async || {
        let deployment = bed.manager().deployment().await?;
        let image = deployment.text("/spec/template/spec/containers/0/image");
        anyhow::Ok(image.starts_with(OLD_IMAGE))
    };
    barrier.wait().await;
    assert!(runs_old_image().await?);
    let new = format!("proxmox:{}", xtask::VERSION);
    bed.clusterctl(&["upgrade", "apply", "--infrastructure", &new], variables)
        .await?;
    bed.manager().ready().await?;
    assert!(!runs_old_image().await?);
    println!("upgraded to {new}");
    barrier.wait().await;
    Ok(())
}

async fn outlives_the_upgrade(s: &Scenario<'_>, case: Case, barrier: &Barrier) -> Result<()> {
    let found = s.site.sim.state().holdings();
    case.create(s).await?;
    until("the seeds to go", || async { checks::no_seeds(&s.site) }).await?;
    let machines = until("a settled cluster", || Snapshot::of(&s.kube)).await?;
    let (settled, journal) = (s.site.sim.state(), s.site.sim.journal(0).len());

    let (method, route) = case.interrupted_call();
    let failure = Rule::new(Fault::FailBefore { status: 500 });
    s.site.sim.inject(failure.on(method, route));
    let failures = s.site.sim.fired();
    case.scale(s, 2).await?;
    until("a second worker to be half made", || async {
        ensure!(s.site.sim.fired() != failures, "no call to {route} came");
        Ok(())
    })
    .await?;
    let made = serials(s);
    assert_eq!(made.len(), 3);
    stored::write(s, case).await?;
    println!("{case:?}: two machines run, and a third is held at {method} {route}");

    barrier.wait().await;
    barrier.wait().await;

    s.site.sim.clear_rules();
    s.running(1, 2).await?;
    assert_eq!(serials(s), made, "a VM was replaced");
    reconcile_everything(s).await?;
    case.scale(s, 3).await?;
    s.running(1, 3).await?;
    until("the seeds to go", || async { checks::no_seeds(&s.site) }).await?;
    until("the old machines", || machines.check(&s.kube)).await?;
    assert_eq!(s.kube.list(Kind::MACHINE_SET).await?.len(), 1, "a rollout");
    assert_untouched(s, &settled, journal);
    for vm in s.site.machine_vms() {
        assert_eq!(vm.starts, 1, "the starts of VM {}", vm.vmid);
    }
    println!("{case:?}: no VM changed, the third is finished, and a fourth runs");

    case.scale(s, 0).await?;
    s.running(1, 0).await?;
    s.delete_clusters().await?;
    assert_eq!(s.site.sim.state().holdings(), found);
    let secrets = s.kube.namespace(case.secret_namespace(s));
    let secret = secrets.get(Kind::SECRET, CREDENTIALS).await?;
    // With an owner, the garbage collector would still delete the object.
    for field in ["ownerReferences", "finalizers", "deletionTimestamp"] {
        assert_eq!(secret["metadata"].get(field), None, "the Secret's {field}");
    }
    println!("{case:?}: scaled down and deleted; nothing is left but the user's Secret");
    Ok(())
}

fn serials(s: &Scenario<'_>) -> Vec<u64> {
    s.site.machine_vms().iter().map(|vm| vm.serial).collect()
}

/// An unchanged VM proves nothing until the new manager has reconciled it. Only the new manager can
/// report that a pause has ended, and it does so at the end of a full reconcile.
async fn reconcile_everything(s: &Scenario<'_>) -> Result<()> {
    for (paused, status) in [(true, "True"), (false, "False")] {
        s.set_paused(paused).await?;
        for kind in [Kind::PROXMOX_CLUSTER, Kind::PROXMOX_MACHINE] {
            for object in s.kube.list(kind).await? {
                s.wait_for(kind, object.name(), |object| {
                    let condition = object.condition("Paused");
                    let has_followed = condition.is_some_and(|it| it["status"] == status);
                    ensure!(has_followed, "Paused is {condition:?}");
                    object.require("Ready")
                })
                .await?;
            }
        }
    }
    Ok(())
}

/// Fails if the journal, from entry `since`, has a change to anything that `settled` had.
fn assert_untouched(s: &Scenario<'_>, settled: &State, since: usize) {
    for change in s.site.sim.journal(since) {
        let is_allowed = match &change.target {
            Target::Vm { serial, .. } => settled.vms.iter().all(|vm| vm.serial != *serial),
            Target::Volume { volid, .. } => settled.volumes.iter().all(|it| it.volid != *volid),
            // New VMs join their pool.
            Target::Pool { .. } => change.effect == Effect::Changed,
            _ => false,
        };
        assert!(is_allowed, "{change:?}");
    }
}
