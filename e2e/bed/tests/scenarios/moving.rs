//! A cluster changes its management cluster, which drops all status and changes all UIDs.

use anyhow::{Result, ensure};
use capve_bed::{Bed, CLUSTER, Kind, Kube, Options, Scenario, Variables, checks, wait::until};
use serde_json::json;

use crate::{
    platform::{self, add_quota, add_site},
    snapshot::Snapshot,
};

const SITE: &str = "moved";

/// This is one test, because the second management cluster takes long to set up.
#[test]
fn a_cluster_is_moved_there_and_back_and_restored_with_no_vm_touched() -> Result<()> {
    Scenario::heavy().run(async |s| {
        let second = async {
            let bed = Box::pin(Bed::start("move", Options::default())).await?;
            bed.install(&Variables::new()).await.map(|()| bed)
        };
        let (away, ()) = tokio::try_join!(second, create(s))?;
        until("the seeds to go", || async { checks::no_seeds(&s.site) }).await?;
        let before = until("a settled cluster", || Snapshot::of(&s.kube)).await?;
        let journal = s.site.sim.journal(0).len();

        for (from, to) in [(s.bed, &away), (&away, s.bed)] {
            let target = to.kubeconfig().to_string_lossy().into_owned();
            run_move(s, from, ["--to-kubeconfig", &target]).await?;
            is_rebuilt(s, to, &before).await?;
            is_gone_from(s, from).await?;
        }

        let backup = tempfile::tempdir()?;
        let backup = backup.path().to_string_lossy();
        run_move(s, s.bed, ["--to-directory", &backup]).await?;
        s.set_paused(true).await?;
        run_move(s, &away, ["--from-directory", &backup]).await?;
        is_rebuilt(s, &away, &before).await?;
        drop(away);

        assert_eq!(s.site.sim.journal(journal), []);
        // The deletion that ends every scenario shows that the cluster is still managed.
        s.set_paused(false).await?;
        s.delete_clusters().await?;
        s.kube.delete(Kind::PROXMOX_QUOTA, &s.namespace).await?;
        platform::remove_site(s.bed, SITE).await
    })
}

/// The control plane uses the cluster's own Secret, and the worker a site.
async fn create(s: &Scenario<'_>) -> Result<()> {
    let access = json!([{ "namespaces": [s.namespace] }]);
    add_site(s.bed, SITE, &s.site, [&s.site.server], access).await?;
    add_quota(s.bed, &s.namespace, json!({ "machines": 2 })).await?;
    let mut objects = s.generate("default", Variables::new()).await?;
    for object in &mut objects {
        if object["kind"] == Kind::PROXMOX_CLUSTER.1 {
            object["spec"]["failureDomains"] = json!([
                { "name": "own", "nodes": ["pve1"] },
                { "name": "lent", "siteRef": { "name": SITE }, "controlPlane": false },
            ]);
        } else if object["kind"] == Kind::MACHINE_DEPLOYMENT.1 {
            object["spec"]["template"]["spec"]["failureDomain"] = json!("lent");
        }
    }
    s.apply_all(objects).await?;
    s.running(1, 1).await
}

async fn run_move(s: &Scenario<'_>, on: &Bed, [flag, value]: [&str; 2]) -> Result<()> {
    let args = ["move", "--namespace", &s.namespace, flag, value];
    on.clusterctl(&args, &Variables::new()).await.map(drop)
}

/// Waits until the cluster is as it was, and ready to be moved again.
async fn is_rebuilt(s: &Scenario<'_>, on: &Bed, before: &Snapshot) -> Result<()> {
    let kube = on.kube().namespace(&s.namespace);
    until("the status to be rebuilt", || async {
        before.check(&kube).await?;
        let infra = kube.get(Kind::PROXMOX_CLUSTER, CLUSTER).await?;
        infra.require("Ready")?;
        let cluster = kube.get(Kind::CLUSTER, CLUSTER).await?;
        cluster.require("ControlPlaneInitialized")?;
        has_the_site_and_the_quota(s, &kube).await?;
        checks::running(&kube, &s.site, 1, 1).await
    })
    .await
}

async fn has_the_site_and_the_quota(s: &Scenario<'_>, kube: &Kube) -> Result<()> {
    let site = kube.get(Kind::PROXMOX_SITE, SITE).await?;
    site.require("Ready")?;
    let secret = kube
        .namespace(platform::MANAGERS)
        .get(Kind::SECRET, SITE)
        .await?;
    let owner = secret.text("/metadata/ownerReferences/0/uid");
    ensure!(
        owner == site.text("/metadata/uid"),
        "the site does not own its Secret"
    );
    let machines = kube.list(Kind::PROXMOX_MACHINE).await?;
    let there = machines.iter().filter(|it| it["status"]["site"] == SITE);
    ensure!(there.count() == 1, "the worker does not know its site");
    platform::quota_shows(kube, &s.namespace, "2/2").await
}

async fn is_gone_from(s: &Scenario<'_>, bed: &Bed) -> Result<()> {
    let kube = bed.kube().namespace(&s.namespace);
    until("the objects to leave their source", || async {
        for kind in checks::CLUSTER_KINDS.into_iter().chain([Kind::SECRET]) {
            let left = kube.list(kind).await?;
            let names: Vec<_> = left.iter().map(capve_bed::Object::name).collect();
            ensure!(names.is_empty(), "{} {names:?} are left", kind.1);
        }
        Ok(())
    })
    .await
}
