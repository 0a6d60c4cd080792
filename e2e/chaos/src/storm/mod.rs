//! A stretch of time in which users work and faults strike, both at random.

mod by_hand;
mod calls;
mod careless;
mod outages;
mod workload;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use capve_sim::faults::Action;
use tokio::{task::JoinSet, time::sleep};

use crate::{recorder, world::World};

/// An event in a storm. It returns `None` if it does not apply to the world's current state.
type Happening = fn(&mut Storm) -> Option<()>;

/// The state of one run's faults and workload.
pub(crate) struct Storm {
    world: Arc<World>,
    rng: fastrand::Rng,
    /// The faults of this run. A few frequent kinds find more bugs than all kinds at once.
    faults: Vec<Happening>,
    /// The tasks that end temporary faults.
    endings: JoinSet<()>,
    /// How long the effects of the faults so far last after the faults are lifted.
    aftermath: Duration,
    /// How many more VMIDs foreign VMs may take from the machines' range.
    spare_vmids: u32,
    /// A number for the next thing that needs a new name or id.
    serial: u32,
    /// The machines that have been copied.
    copied: BTreeSet<String>,
}

impl Storm {
    pub fn new(world: Arc<World>, mut rng: fastrand::Rng) -> Self {
        let mut faults = [
            calls::FAULTS,
            outages::FAULTS,
            by_hand::FAULTS,
            careless::FAULTS,
        ]
        .concat();
        rng.shuffle(&mut faults);
        let most = if rng.u8(..4) == 0 { faults.len() } else { 8 };
        faults.truncate(rng.usize(2..=most));
        Self {
            world,
            rng,
            faults,
            endings: JoinSet::new(),
            aftermath: Duration::ZERO,
            spare_vmids: 5,
            serial: 10,
            copied: BTreeSet::new(),
        }
    }

    /// Lets users create, scale and delete while faults strike. Ends with all faults lifted.
    pub async fn work(&mut self) -> Result<()> {
        self.strike();
        workload::begin(self)?;
        self.blow(workload::STEPS).await?;
        // Deleting the quota lets the machines that it blocked be created.
        self.world.home.delete(
            crate::kubernetes::Kind::ProxmoxQuota,
            crate::world::NAMESPACE,
        );
        Ok(())
    }

    /// Deletes everything while faults strike. Ends with all faults lifted.
    pub async fn tear_down(&mut self) -> Result<()> {
        self.strike();
        self.strike();
        workload::delete_everything(self);
        self.blow(workload::UPSETS).await
    }

    async fn blow(&mut self, steps: &[Happening]) -> Result<()> {
        for _ in 0..self.rng.u32(5..40) {
            let pause = self.up_to(Duration::from_secs(15));
            self.world.pass(pause).await?;
            if self.rng.u8(..10) < 3 {
                self.pick(steps).and_then(|step| step(self));
            } else {
                self.strike();
            }
        }
        while self.endings.join_next().await.is_some() {}
        self.world.home.wire.heal();
        self.world.act(Action::HealAll)?;
        self.world.pass(std::mem::take(&mut self.aftermath)).await?;
        let home = &self.world.home;
        self.world
            .until("the restore", || (!home.awaits_restore()).then_some(()))
            .await
    }

    fn strike(&mut self) {
        self.rng
            .choice(&self.faults)
            .copied()
            .and_then(|fault| fault(self));
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        self.rng.choice(choices).cloned()
    }

    /// A random duration that is more often short than long.
    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.rng.f64() * self.rng.f64())
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn take_spare_vmid(&mut self) -> Option<()> {
        self.spare_vmids = self.spare_vmids.checked_sub(1)?;
        Some(())
    }

    /// Runs `ending` after at most two minutes.
    fn later(&mut self, ending: impl FnOnce(&World) + Send + 'static) {
        let (world, delay) = (self.world.clone(), self.up_to(Duration::from_mins(2)));
        self.endings.spawn(async move {
            sleep(delay).await;
            ending(&world);
        });
    }

    /// Acts on the site, and undoes it later.
    fn for_a_while(&mut self, action: Action, undo: Action) -> Option<()> {
        self.world.act(action).ok()?;
        self.later(|world| drop(world.act(undo)));
        Some(())
    }
}

/// Counts something that neither the simulator nor the wire counts.
fn fired(what: &str) {
    recorder::note(|| format!("FAULT {what}"));
    recorder::count(what, 1);
}
