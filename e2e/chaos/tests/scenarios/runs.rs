//! A small, fixed share of the random and the exhaustive runs.

use capve_chaos::{
    batch::{self, Until},
    exhaustive::Schedule,
    random,
    world::Tracing,
};

#[test]
fn random_faults_break_no_invariant() {
    let summary = batch::run(0..12, Until::Done, |seed| random::run(seed, Tracing::Off));
    assert!(
        summary.failures.is_empty(),
        "by seed: {:#?}",
        summary.failures
    );
    assert!(
        summary.fired.len() > 20,
        "too few kinds of fault fired: {:#?}",
        summary.fired
    );
}

#[test]
fn a_crash_or_a_lost_reply_at_a_write_breaks_no_invariant() {
    let mut schedules = Schedule::all().unwrap();
    schedules.retain(Schedule::strikes_a_write);
    assert!(schedules.len() > 100);
    // The stride shares no factor with the three faults, so each gets its turn.
    for schedule in schedules.iter().step_by(8) {
        if let Err(error) = schedule.run(Tracing::Off).result {
            panic!("{schedule}: {error:#}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let trace = |seed| {
        std::thread::spawn(move || random::run(seed, Tracing::On).trace)
            .join()
            .unwrap()
    };
    let traces = [1, 2].map(|seed| {
        let (first, second) = (trace(seed), trace(seed));
        assert_eq!(
            first.lines().zip(second.lines()).find(|(a, b)| a != b),
            None
        );
        assert_eq!(first.len(), second.len());
        first
    });
    assert_ne!(traces[0], traces[1]);
}
