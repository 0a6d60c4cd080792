//! What the runs of many machines share: a race with the floor.

use std::time::Duration;

use anyhow::{Result, ensure};
use capve_bed::{Site, wait};

use crate::{
    cluster::Cluster,
    figures::{Figures, real},
    floor::Floor,
    site::{Layout, Tasks, add_foreign_vms},
    stage::Stage,
};

const NAME: &str = "fleet";

pub struct ScaleUp<'a> {
    pub stage: &'a Stage<'a>,
    pub site: Site,
    pub floor: Floor,
    pub cluster: Cluster<'a>,
}

impl<'a> ScaleUp<'a> {
    /// Prepares an empty cluster at a site with foreign VMs, and the floor at an identical site.
    pub async fn prepare(stage: &'a Stage<'a>, layout: Layout, most_clones: u32) -> Result<Self> {
        let site = Site::without_nodes(layout.config()).await?;
        let floor = Floor::new(layout, most_clones)?;
        add_foreign_vms(&site.sim)?;
        add_foreign_vms(&floor.sim)?;
        Ok(Self {
            cluster: Cluster::create(stage, NAME, &site, layout).await?,
            stage,
            site,
            floor,
        })
    }

    pub async fn add_unrelated_secrets(&self) -> Result<()> {
        self.stage.add_unrelated_secrets(NAME).await
    }

    /// Provisions the machines beside the floor, and checks the outcome in the simulator.
    pub async fn race(&self, names: &[String], key: &str, out: &mut Figures) -> Result<()> {
        let floor = self.floor.create(0..names.len().try_into()?);
        let times = tokio::try_join!(self.cluster.provision(names), floor)?;
        self.stage.pid()?;
        let vms = self.site.vms();
        let running = vms.iter().filter(|vm| vm.running).count();
        ensure!(
            (running, vms.len()) == (names.len(), names.len()),
            "{} machines are provisioned, but {running} of {} VMs run",
            names.len(),
            vms.len(),
        );
        put_race(out, key, times);
        let tasks = Tasks::of(&self.site.sim);
        let most_clones = tasks.most_clones_at_once();
        out.put(format!("{key}_clones_at_once"), most_clones.into());
        out.put(format!("{key}_failed_tasks"), real(tasks.failed()));
        Ok(())
    }

    /// Lets the Nodes join, and waits for what follows from that.
    pub async fn join(&self, names: &[String]) -> Result<()> {
        self.cluster.join(names).await?;
        if !self.stage.contender.is_peer() {
            wait::until("the seeds to be removed", || async {
                let volumes = self.site.volumes();
                let seeds = volumes.iter().filter(|it| it.content == "iso").count();
                ensure!(seeds == 0, "{seeds} are left");
                Ok(())
            })
            .await?;
        }
        self.stage.settle(&self.site).await;
        Ok(())
    }
}

pub fn put_race(out: &mut Figures, key: &str, (time, least): (Duration, Duration)) {
    out.put(format!("{key}_ratio"), time.div_duration_f64(least));
    out.put(format!("{key}_s"), time.as_secs_f64());
    out.put(format!("{key}_floor_s"), least.as_secs_f64());
}
