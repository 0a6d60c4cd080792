//! The world of one run: a Proxmox site, and two management clusters that share it.

mod equipment;
mod layout;
mod management;
mod objects;
mod platform;
mod transport;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use capve_runtime::Clock;
use capve_sim::{Simulator, faults::Action};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

pub use self::{
    equipment::{DYNAMIC_BRIDGE, GPU, from_image},
    layout::{HOME_TOKEN, HOSTS, Layout, Reach},
    management::Management,
    objects::{CREDENTIALS, NAMESPACE, URL},
    platform::{PLATFORM, at_site},
};
pub(crate) use self::{
    equipment::{self_contained, with_extras},
    layout::{SITE_PRIVILEGES, TIGHT_RANGE, VM_PRIVILEGES},
};
use self::{layout::NEIGHBOUR_TOKEN, management::Ground};
use crate::{
    check,
    recorder::{self, Tally},
};

/// How long anything may take once faults have stopped.
const TIMEOUT: Duration = Duration::from_mins(30);
/// How often a condition is polled.
const GLANCE: Duration = Duration::from_millis(500);
/// How often the whole world is checked.
const SURVEY: Duration = Duration::from_secs(5);

/// Whether a run keeps a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracing {
    /// The run keeps no trace.
    Off,
    /// The run traces every call, change, fault and log line.
    On,
}

/// How a run went.
#[derive(Debug)]
pub struct Outcome<T = ()> {
    /// The script's result, or the first failure.
    pub result: Result<T>,
    /// The trace, if the run kept one.
    pub trace: String,
    /// The faults that fired.
    pub fired: Tally,
}

/// A Proxmox site and its users, watched by the checker.
pub struct World {
    /// The site.
    pub site: Simulator,
    /// The management cluster under test.
    pub home: Arc<Management>,
    neighbour: OnceLock<Arc<Management>>,
    ground: Ground,
}

impl World {
    /// Plays a script in a fresh world, on this thread and in simulated time.
    pub fn run<T>(
        layout: Layout,
        tracing: Tracing,
        script: impl AsyncFnOnce(&Arc<Self>) -> Result<T>,
    ) -> Outcome<T> {
        // Libraries draw their jitter from the thread's generator.
        fastrand::seed(layout.seed);
        let play = async {
            recorder::begin(tracing == Tracing::On);
            let world = Self::start(layout)?;
            let result = script(&world).await;
            for (fault, times) in world.site.fired() {
                recorder::count(&format!("Simulator: {}", fault.replace('_', " ")), times);
            }
            for management in world.managements() {
                management.check_metrics();
            }
            world.check().and(result)
        };
        let result = catch_unwind(AssertUnwindSafe(|| {
            tokio::runtime::Builder::new_current_thread()
                .enable_time()
                .start_paused(true)
                .build()?
                .block_on(play)
        }));
        let result = result.unwrap_or_else(|_| Err(anyhow!(recorder::take_panics().join("\n"))));
        let record = recorder::end();
        Outcome {
            result,
            trace: record.trace,
            fired: record.fired,
        }
    }

    fn start(layout: Layout) -> Result<Arc<Self>> {
        let epoch = Timestamp::from_second(layout.site.epoch.try_into()?)?;
        let ground = Ground {
            site: Simulator::new(layout.site_with_tokens())?,
            clock: Clock::Simulated(epoch, Instant::now()),
            subnets: Arc::default(),
            layout,
        };
        let home = Management::start(
            &ground,
            "home",
            HOME_TOKEN,
            ground.layout.settings.clone(),
            fastrand::Rng::with_seed(fastrand::u64(..)),
        );
        let world = Arc::new(Self {
            site: ground.site.clone(),
            home,
            neighbour: OnceLock::new(),
            ground,
        });
        tokio::spawn(check::watch_site(world.clone()));
        tokio::spawn(check::watch_server(world.home.clone()));
        Ok(world)
    }

    /// The other management cluster, which starts when it is first asked for.
    pub fn neighbour(&self) -> &Arc<Management> {
        self.neighbour.get_or_init(|| {
            let rng = fastrand::Rng::with_seed(fastrand::u64(..));
            // Polling is most of a run's cost, and this manager is only a bystander.
            let mut settings = self.layout().settings.clone();
            settings.inventory_interval = Duration::from_mins(1);
            let neighbour =
                Management::start(&self.ground, "neighbour", NEIGHBOUR_TOKEN, settings, rng);
            tokio::spawn(check::watch_server(neighbour.clone()));
            neighbour
        })
    }

    pub(crate) fn managements(&self) -> impl Iterator<Item = &Arc<Management>> {
        [&self.home].into_iter().chain(self.neighbour.get())
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.ground.layout
    }

    /// Creates a ProxmoxSite for the site in the management cluster under test.
    pub fn add_site(&self, name: &str, access: &serde_json::Value) -> Result<()> {
        self.home.add_site(name, access)
    }

    /// Acts on the site by hand.
    pub fn act(&self, action: Action) -> Result<()> {
        recorder::note(|| format!("OPERATOR {action:?}"));
        Ok(self.site.act(action)?)
    }

    fn check(&self) -> Result<()> {
        Ok(self
            .managements()
            .try_for_each(|management| management.check())?)
    }

    /// Lets time pass, and fails if an invariant is broken by then.
    pub async fn pass(&self, time: Duration) -> Result<()> {
        sleep(time).await;
        self.check()
    }

    /// Waits until `probe` finds something.
    pub async fn until<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
        let outcome = self
            .until_ok(GLANCE, || {
                probe().ok_or_else(|| anyhow!("never happened: {what}"))
            })
            .await;
        outcome.map_err(|error| anyhow!("{error}\n{}", check::describe(&self.home)))
    }

    /// Waits until `probe` succeeds, or returns its last error.
    async fn until_ok<T>(
        &self,
        glance: Duration,
        mut probe: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let (start, deadline) = (Instant::now(), Instant::now() + TIMEOUT);
        loop {
            match probe() {
                Ok(found) => return Ok(found),
                Err(complaint) if Instant::now() >= deadline => bail!(complaint),
                Err(_) => self.pass(glance.max(start.elapsed() / 60)).await?,
            }
        }
    }

    /// Waits until all deletions have ended, every machine is ready with a Node, and nothing is left
    /// that no machine needs.
    pub async fn settle(&self) -> Result<()> {
        self.until_ok(SURVEY, || {
            Ok(self.managements().try_for_each(|it| check::settled(it))?)
        })
        .await
    }

    /// Fails if a settled world changes during this time.
    pub async fn stay_quiet(&self, time: Duration) -> Result<()> {
        self.watch_writes(time, false).await
    }

    /// As [`Self::stay_quiet`], but the garbage collector may still list a cluster's leftovers.
    pub(crate) async fn stay_quiet_but_for_listing(&self, time: Duration) -> Result<()> {
        self.watch_writes(time, true).await
    }

    async fn watch_writes(&self, time: Duration, may_list: bool) -> Result<()> {
        let before: Vec<_> = self
            .managements()
            .map(|it| check::Activity::of(it))
            .collect();
        self.pass(time).await?;
        for (management, before) in self.managements().zip(before) {
            before.check_unchanged(management, may_list)?;
            check::settled(management)?;
        }
        Ok(())
    }
}
