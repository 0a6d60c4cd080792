//! 0 to 100 machines and back, with what each costs.

use anyhow::{Result, ensure};

use super::scale_up::{ScaleUp, put_race};
use crate::{
    figures::{Figures, real},
    meters::peak_rss_mib,
    site::{Layout, Tasks},
    stage::{Contender, Stage},
};

pub const MACHINES: u32 = 100;
pub const HOSTS: usize = 5;
pub const MAX_CLONES: u32 = 20;

pub async fn run(contender: &Contender, seed: u64, out: &mut Figures) -> Result<()> {
    let layout = Layout { hosts: HOSTS, seed };
    let stage = Stage::start(contender, MAX_CLONES).await?;
    let run = ScaleUp::prepare(&stage, layout, MAX_CLONES).await?;
    run.add_unrelated_secrets().await?;
    let (site, machines) = (&run.site, f64::from(MACHINES));

    let writes_before = stage.kube_writes().await?;
    let names = run.cluster.add_machines(MACHINES).await?;
    let calls_before = contender.calls(site);
    run.race(&names, "scale_100", out).await?;
    let calls = contender.calls(site).since(&calls_before);
    let busy = Tasks::of(&site.sim).busy_time(layout).as_secs_f64();
    out.put("calls_100_total", real(calls.total()));
    out.put("polls_per_s_per_busy_host", real(calls.polling()) / busy);

    stage.settle(site).await;
    let calls = contender.calls(site).since(&calls_before);
    calls.print();
    let writes = stage.kube_writes().await?;
    let per_machine = real(calls.without_polling()) / machines;
    out.put("calls_per_machine", per_machine);
    let per_machine = (writes - writes_before) / machines;
    out.put("kube_writes_per_machine", per_machine);

    let calls_before = contender.calls(site);
    run.join(&names).await?;
    let calls = contender.calls(site).since(&calls_before);
    out.put("calls_per_join", real(calls.without_polling()) / machines);
    let per_join = (stage.kube_writes().await? - writes) / machines;
    out.put("kube_writes_per_join", per_join);

    let times = tokio::try_join!(run.cluster.delete(&names), run.floor.delete(0..MACHINES))?;
    let left = site.vms().len();
    ensure!(left == 0, "the machines are gone, but {left} VMs are left");
    put_race(out, "delete_100", times);
    out.put(
        "delete_100_volumes_left",
        real(site.volumes().len().try_into()?),
    );
    out.put("rss_100_mib", peak_rss_mib(stage.pid()?)?);
    Ok(())
}
