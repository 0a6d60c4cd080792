//! Random runs: a seed chooses the site, the workload and the faults.

use std::time::Duration;

use capve_manager::controllers::OrphanPolicy;
use capve_sim::config::{Storage, Version};

use crate::{
    actors::person,
    storm::Storm,
    world::{Layout, Outcome, Reach, TIGHT_RANGE, Tracing, World},
};

/// The period at which every object is reconciled again.
const SYNC_PERIOD: Duration = Duration::from_mins(2);
/// Long enough for a manager to start and reconcile everything, and for late calls to arrive.
pub(crate) const A_RESTART: Duration = Duration::from_mins(2);

/// Settings that operators leave in a template, and that a machine must not inherit.
const LIVED_IN_TEMPLATE: [(&str, &str); 3] = [
    ("protection", "1"),
    ("ide2", "ceph:cloudinit"),
    ("vcpus", "1"),
];

/// Plays the run of one seed.
pub fn run(seed: u64, tracing: Tracing) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(seed);
    World::run(layout(seed, &mut rng), tracing, async |world| {
        tokio::spawn(person::attend(world.clone()));
        let mut storm = Storm::new(world.clone(), rng);
        storm.work().await?;
        world.settle().await?;
        world.pass(A_RESTART).await?;
        world.settle().await?;
        // With this policy, each garbage collection may remove what an operator left behind.
        let removes = world.layout().settings.orphan_policy == OrphanPolicy::Delete;
        if !removes || !world.home.checker.lock().has_written_off() {
            world.stay_quiet_but_for_listing(SYNC_PERIOD).await?;
            world.home.wire.crash();
            world.stay_quiet_but_for_listing(A_RESTART).await?;
        }
        if seed.is_multiple_of(5) {
            storm.restore_elsewhere().await?;
        }
        storm.tear_down().await?;
        world.settle().await?;
        world.pass(A_RESTART).await?;
        world.settle().await
    })
}

fn layout(seed: u64, rng: &mut fastrand::Rng) -> Layout {
    let mut layout = Layout {
        seed,
        ..Layout::default()
    };
    layout.settings.sync_period = SYNC_PERIOD;
    layout.site.timing.full_clone = Duration::from_secs(rng.u64(2..=12));
    if rng.bool() {
        layout = layout.with_local_isos();
    }
    if rng.bool() {
        layout.site.version = Version::V8;
    }
    if rng.u8(..3) == 0 {
        layout.reach = Reach::Pool;
    }
    if rng.bool() {
        layout.vmids = Some(TIGHT_RANGE);
    }
    if rng.u8(..3) == 0 {
        layout.settings.orphan_policy = OrphanPolicy::Delete;
        layout.settings.orphan_grace_period = Duration::ZERO;
    }
    if rng.bool() {
        let share = |name| Storage::new(name, "nfs", &["backup"], 1024).shared();
        layout
            .site
            .storages
            .extend(["nas-1", "nas-2", "nas-3"].map(share));
    }
    if rng.bool() {
        let keys = LIVED_IN_TEMPLATE.map(|(key, value)| (key.to_owned(), value.to_owned()));
        layout.site.vms[0].config.extend(keys);
    }
    if seed.is_multiple_of(2) {
        return layout;
    }
    // Templates take ids of the range too.
    layout.vmids = layout.vmids.map(|range| *range.start()..=range.end() + 6);
    if seed % 4 == 3 {
        layout.settings.credentials.is_strict = true;
        layout.has_identities = layout.reach == Reach::Site;
    }
    layout.equipped()
}
