//! 0 to 100 machines, while two other clusters ask for as many and cannot get them.

use std::time::Duration;

use anyhow::{Result, ensure};
use capve_bed::Site;
use capve_sim::faults::{Fault, Rule};

use super::{
    hundred::{HOSTS, MACHINES, MAX_CLONES},
    scale_up::ScaleUp,
};
use crate::{
    cluster::Cluster,
    figures::Figures,
    progress::State,
    site::Layout,
    stage::{Contender, Stage},
};

const NO_SUCH_TEMPLATE: u32 = 9001;

pub async fn run(contender: &Contender, seed: u64, out: &mut Figures) -> Result<()> {
    let layout = Layout { hosts: HOSTS, seed };
    let stage = Stage::start(contender, MAX_CLONES).await?;
    let healthy = ScaleUp::prepare(&stage, layout, MAX_CLONES).await?;
    let mut blocked = Cluster::create(&stage, "blocked", &healthy.site, layout).await?;
    blocked.template = NO_SUCH_TEMPLATE;
    // A different random seed makes this a different installation.
    let elsewhere = Layout {
        seed: !seed,
        ..layout
    };
    let dead_site = Site::without_nodes(elsewhere.config()).await?;
    let dead = Cluster::create(&stage, "dead", &dead_site, elsewhere).await?;

    let of_dead = dead.add_machines(MACHINES).await?;
    let of_blocked = blocked.add_machines(MACHINES).await?;
    let names = healthy.cluster.add_machines(MACHINES).await?;
    // A hang is the worst outage, because each call holds its resources until it times out.
    dead_site.sim.inject(Rule::new(Fault::Hang {
        duration: Duration::from_hours(1),
        takes_effect: false,
    }));
    tokio::try_join!(
        dead.bootstrap(&of_dead),
        blocked.bootstrap(&of_blocked),
        healthy.race(&names, "neighbours", out),
    )?;
    let hopeless = [of_dead, of_blocked].concat();
    let made = stage.progress.so_far(State::Provisioned, &hopeless).len();
    ensure!(made == 0, "{made} of the neighbours were not held up");
    Ok(())
}
