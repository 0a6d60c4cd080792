//! Exhaustive runs: one fault at one step of a cluster's life, for every step and three faults.

use std::{fmt, sync::Arc};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    kubernetes::Kind,
    random::A_RESTART,
    wire::{Call, Fate, Peer},
    world::{Layout, Outcome, Reach, Tracing, World, from_image, self_contained, with_extras},
};

const FATES: [Fate; 3] = [Fate::CrashBefore, Fate::CrashAfter, Fate::LosesReply];

/// One fault at one step.
#[derive(Clone, Debug)]
pub struct Schedule {
    reach: Reach,
    is_equipped: bool,
    /// The step's index, and the call that it makes in a run without faults.
    step: (usize, Call),
    fate: Fate,
}

impl Schedule {
    /// Every schedule, found by counting the steps of a run without faults.
    pub fn all() -> Result<Vec<Self>> {
        let mut schedules = Vec::new();
        for (reach, is_equipped) in [
            (Reach::Site, false),
            (Reach::Pool, false),
            (Reach::Site, true),
        ] {
            let steps = World::run(layout(reach, is_equipped), Tracing::Off, live).result;
            for step in steps
                .context("the run without faults failed")?
                .into_iter()
                .enumerate()
            {
                schedules.extend(FATES.map(|fate| Self {
                    reach,
                    is_equipped,
                    step: step.clone(),
                    fate,
                }));
            }
        }
        Ok(schedules)
    }

    /// Whether the schedule's step is a write.
    pub fn strikes_a_write(&self) -> bool {
        self.step.1.is_write()
    }

    /// Runs the schedule. No operator helps, because none of these faults may need one.
    pub fn run(&self, tracing: Tracing) -> Outcome {
        World::run(
            layout(self.reach, self.is_equipped),
            tracing,
            async |world| {
                let (index, fate) = (self.step.0, self.fate);
                let struck = Arc::new(Mutex::new(None));
                let (mut steps, witness) = (0.., struck.clone());
                world.home.wire.intercept(move |call| {
                    (is_step(call) && steps.next() == Some(index)).then(|| {
                        *witness.lock() = Some(call.to_string());
                        fate
                    })
                });
                live(world).await?;
                let struck = struck.lock().take();
                ensure!(
                    struck == Some(self.step.1.to_string()),
                    "the fault struck {struck:?}"
                );
                world.pass(A_RESTART).await?;
                world.settle().await
            },
        )
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({}; {:?} token{})",
            self.step.1,
            self.fate.name(),
            self.reach,
            if self.is_equipped { "; equipped" } else { "" }
        )
    }
}

fn layout(reach: Reach, is_equipped: bool) -> Layout {
    let layout = Layout {
        reach,
        ..Layout::default()
    };
    if is_equipped {
        layout.equipped()
    } else if reach == Reach::Pool {
        layout.with_local_isos()
    } else {
        layout
    }
}

fn is_step(call: &Call) -> bool {
    call.peer == Peer::Proxmox || call.is_write()
}

/// Creates a cluster of two machines and deletes it. Returns the steps that this took.
async fn live(world: &Arc<World>) -> Result<Vec<Call>> {
    if world.layout().is_equipped {
        // Each machine gets a different host, so at least one VM migrates from the template's host.
        let mut extras = with_extras();
        extras["image"] = from_image()["image"].take();
        (extras["sourceNode"], extras["templateID"]) = (Value::Null, Value::Null);
        world.home.add_cluster("alpha", &self_contained())?;
        world.home.add_machine("alpha-1", &from_image())?;
        world.home.add_machine("alpha-2", &extras)?;
    } else {
        world.home.add_cluster_of("alpha", 2)?;
    }
    world.settle().await?;
    world.home.delete(Kind::Cluster, "alpha");
    world.settle().await?;
    Ok(world.home.wire.calls(is_step))
}
