//! 0 to thousands of machines, and then idling, drift and a restart.

use std::time::Duration;

use anyhow::{Context as _, Result};
use capve_sim::faults::Action;
use tokio::time::{Instant, sleep};

use super::scale_up::ScaleUp;
use crate::{
    figures::{Figures, percentile, real},
    floor::admin,
    meters::{cpu_seconds, peak_rss_mib},
    progress::State,
    site::Layout,
    stage::{Contender, Stage},
};

const MAX_CLONES: u32 = 100;
const IDLE: Duration = Duration::from_mins(1);
const STOPPED_VMS: usize = 100;
/// Spreads the stops over one period of Proxmox's statistics.
const BETWEEN_STOPS: Duration = Duration::from_millis(100);
const LONGEST_RESTART: Duration = Duration::from_mins(5);
const NO_MORE_READS: Duration = Duration::from_secs(5);
const CONFIG_ROUTE: &str = "/nodes/{node}/qemu/{vmid}/config";

pub async fn run(contender: &Contender, seed: u64, size: u32, out: &mut Figures) -> Result<()> {
    let stage = Stage::start(contender, MAX_CLONES).await?;
    let run = ScaleUp::prepare(&stage, Layout { hosts: 20, seed }, MAX_CLONES).await?;
    run.add_unrelated_secrets().await?;
    let names = run.cluster.add_machines(size).await?;
    let pid = stage.pid()?;
    let cpu_before = cpu_seconds(pid)?;
    run.race(&names, &format!("scale_{size}"), out).await?;
    let cpu = cpu_seconds(pid)? - cpu_before;
    out.put(format!("scale_{size}_cpu_s"), cpu);
    run.join(&names).await?;

    // The keys without a size are those of 1,000 machines.
    let suffix = if size == 1000 {
        String::new()
    } else {
        format!("_{size}")
    };
    idle(&run, &suffix, out).await?;
    let first_life = peak_rss_mib(pid)?;
    restart(&run, size, out).await?;
    let delays = drift(&run, &names).await?;
    out.put(format!("drift{suffix}_p99_s"), percentile(&delays, 99));
    let peak = first_life.max(peak_rss_mib(stage.pid()?)?);
    out.put(format!("rss_{size}_mib"), peak);
    Ok(())
}

async fn idle(run: &ScaleUp<'_>, suffix: &str, out: &mut Figures) -> Result<()> {
    let (stage, pid) = (run.stage, run.stage.pid()?);
    let writes = stage.kube_writes().await?;
    let (calls, cpu) = (stage.contender.calls(&run.site), cpu_seconds(pid)?);
    sleep(IDLE).await;
    let calls = stage.contender.calls(&run.site).since(&calls).total();
    let percent = (cpu_seconds(pid)? - cpu) / IDLE.as_secs_f64() * 100.0;
    let writes = stage.kube_writes().await? - writes;
    out.put(format!("idle{suffix}_calls_per_min"), real(calls));
    out.put(format!("idle{suffix}_kube_writes_per_min"), writes);
    out.put(format!("idle{suffix}_cpu_percent"), percent);
    Ok(())
}

/// Restarts the manager, and times it until it has read the last VM's configuration. Meanwhile
/// another client uses Proxmox, and records how long each call takes.
async fn restart(run: &ScaleUp<'_>, size: u32, out: &mut Figures) -> Result<()> {
    let (stage, manager) = (run.stage, run.stage.bed.manager());
    manager.scale(0).await?;
    let before = stage.contender.calls(&run.site);
    let calls = || stage.contender.calls(&run.site).since(&before);
    let (bystander, mut waits) = (admin(&run.site.sim)?, Vec::new());
    let checked = async {
        while stage.pid().is_err() {
            sleep(Duration::from_millis(5)).await;
        }
        let began = Instant::now();
        let (mut reads, mut last_read) = (0, began);
        while reads < u64::from(size) || last_read.elapsed() < NO_MORE_READS {
            let asked = Instant::now();
            bystander.version().await?;
            let now = calls().to(CONFIG_ROUTE);
            if now > reads {
                (reads, last_read) = (now, Instant::now());
                waits.push(asked.elapsed().as_secs_f64());
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(last_read - began)
    };
    let both = async { tokio::try_join!(checked, manager.scale(1)) };
    let (time, ()) = tokio::time::timeout(LONGEST_RESTART, both)
        .await
        .context("the machines were not checked after a restart")??;
    let (calls, key) = (calls(), format!("restart_{size}"));
    out.put(format!("{key}_s"), time.as_secs_f64());
    out.put(format!("{key}_calls"), real(calls.without_polling()));
    out.put(format!("{key}_bystander_p99_s"), percentile(&waits, 99));
    Ok(())
}

/// Stops VMs by hand, and returns how long each machine took to report it.
async fn drift(run: &ScaleUp<'_>, names: &[String]) -> Result<Vec<f64>> {
    let (mut names, vms, mut stops) = (names.to_vec(), run.site.vms(), Vec::new());
    fastrand::Rng::with_seed(0).shuffle(&mut names);
    names.truncate(STOPPED_VMS);
    for name in &names {
        let vm = vms.iter().find(|vm| vm.name() == Some(name));
        let vmid = vm.with_context(|| format!("{name} has no VM"))?.vmid;
        stops.push(Instant::now());
        run.site.sim.act(Action::Stop { vmid })?;
        sleep(BETWEEN_STOPS).await;
    }
    let reports = run.stage.progress.each(State::Stopped, &names).await?;
    let delay = |(stop, report): (Instant, Instant)| (report - stop).as_secs_f64();
    Ok(stops.into_iter().zip(reports).map(delay).collect())
}
