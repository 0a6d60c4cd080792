//! One machine at a time: the time above the floor.

use std::time::Duration;

use anyhow::Result;
use capve_bed::Site;
use futures::future::try_join_all;

use crate::{
    cluster::Cluster,
    figures::{Figures, percentile},
    floor::Floor,
    site::Layout,
    stage::{Contender, Stage},
};

const MACHINES_PER_SITE: u32 = 4;
/// Independent sites side by side give 100 samples in the time of four.
const SITES: u32 = 25;
const STAGGER: Duration = Duration::from_millis(500);

pub async fn run(contender: &Contender, seed: u64, out: &mut Figures) -> Result<()> {
    let stage = Stage::start(contender, 1).await?;
    // A peer with one worker would make each site wait for the others.
    let sites = if contender.is_peer() { 1 } else { SITES };
    let samples = try_join_all((0..sites).map(|number| at_site(&stage, seed, number))).await?;
    stage.pid()?;
    let samples = samples.concat();
    out.put("overhead_p50_s", percentile(&samples, 50));
    out.put("overhead_p99_s", percentile(&samples, 99));
    Ok(())
}

async fn at_site(stage: &Stage<'_>, seed: u64, number: u32) -> Result<Vec<f64>> {
    tokio::time::sleep(STAGGER * number).await;
    let seed = seed.wrapping_add(number.into());
    let layout = Layout { hosts: 3, seed };
    let site = Site::without_nodes(layout.config()).await?;
    let floor = Floor::new(layout, 1)?;
    let cluster = Cluster::create(stage, &format!("site-{number}"), &site, layout).await?;
    let mut samples = Vec::new();
    for (number, name) in (0..).zip(cluster.add_machines(MACHINES_PER_SITE).await?) {
        let names = [name];
        let (time, least) =
            tokio::try_join!(cluster.provision(&names), floor.create(number..=number))?;
        samples.push(time.as_secs_f64() - least.as_secs_f64());
    }
    Ok(samples)
}
