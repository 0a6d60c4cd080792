//! The benefit and risk of a cap on clones: the bare client makes 1,000 machines under each cap.

use anyhow::Result;
use futures::future::join_all;
use tokio::time::Instant;

use crate::{
    figures::{Figures, real},
    floor::Floor,
    site::{Layout, Tasks},
};

const CAPS: [u32; 5] = [10, 20, 100, 200, 400];

pub async fn run(seed: u64, out: &mut Figures) -> Result<()> {
    for cap in CAPS {
        let under_cap = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build()?;
            runtime.block_on(scale_up(seed, cap))
        };
        let (seconds, failed) = tokio::task::spawn_blocking(under_cap).await??;
        out.put(format!("cap_{cap}_s"), seconds);
        out.put(format!("cap_{cap}_failed_tasks"), real(failed));
    }
    Ok(())
}

async fn scale_up(seed: u64, cap: u32) -> Result<(f64, u64)> {
    let (floor, began) = (Floor::new(Layout { hosts: 20, seed }, cap)?, Instant::now());
    // A machine whose task fails is given up, and counted below.
    join_all((0..1000).map(|number| floor.create_one(number))).await;
    let failed = Tasks::of(&floor.sim).failed();
    Ok((began.elapsed().as_secs_f64(), failed))
}
