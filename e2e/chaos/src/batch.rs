//! Many runs, spread over threads.

use std::{
    collections::BTreeMap,
    num::NonZeroUsize,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use parking_lot::Mutex;

use crate::{recorder::Tally, world::Outcome};

/// When a batch ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// The batch ends when all its runs have ended.
    Done,
    /// The batch ends at a failure. Runs in progress finish, so the lowest failure is always found.
    FirstFailure,
}

/// What a batch found.
#[derive(Debug, Default)]
pub struct Summary {
    /// The number of runs.
    pub runs: u64,
    /// What went wrong, by the run's number.
    pub failures: BTreeMap<u64, String>,
    /// The faults that fired, in all runs together.
    pub fired: Tally,
}

/// Plays the numbered runs on as many threads as there are processors.
pub fn run(numbers: Range<u64>, until: Until, play: impl Fn(u64) -> Outcome + Sync) -> Summary {
    let next = AtomicU64::new(numbers.start);
    let summary = Mutex::new(Summary::default());
    let work = || {
        while until == Until::Done || summary.lock().failures.is_empty() {
            let number = next.fetch_add(1, Ordering::Relaxed);
            if !numbers.contains(&number) {
                break;
            }
            let outcome = play(number);
            let mut summary = summary.lock();
            summary.runs += 1;
            for (fault, times) in outcome.fired {
                *summary.fired.entry(fault).or_default() += times;
            }
            if let Err(error) = outcome.result {
                summary.failures.insert(number, format!("{error:#}"));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZeroUsize::get) {
            scope.spawn(work);
        }
    });
    summary.into_inner()
}
