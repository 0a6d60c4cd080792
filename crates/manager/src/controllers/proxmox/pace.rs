//! When to list a busy host's tasks: seldom while none is likely to end, and with the lists saved
//! that way, often when one is.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

/// The least time between lists, on average since the host became busy.
pub(super) const AVERAGE: Duration = Duration::from_millis(290);
const SHORTEST: Duration = Duration::from_millis(60);
/// A task that fails usually does so early.
const LONGEST: Duration = Duration::from_secs(1);
/// How much unused time can be spent on quick lists later.
const MOST_SAVED: Duration = Duration::from_secs(20);

/// About the least time that each kind of task has lately taken.
#[derive(Default)]
pub(super) struct Durations(BTreeMap<String, Duration>);

impl Durations {
    /// Falls at once and rises slowly: expecting an end too late costs more than too early.
    pub(super) fn learn(&mut self, kind: &str, took: Duration) {
        let least = self.0.entry(kind.into()).or_insert(took);
        *least = took.min(*least + took.saturating_sub(*least) / 16);
    }

    /// From when a task may well end. One of an unknown kind may at any time.
    pub(super) fn ripe_at(&self, kind: &str, began: Instant) -> Instant {
        let least = self.0.get(kind).copied().unwrap_or_default();
        began + least * 9 / 10
    }
}

/// The lists of one host, for as long as it is busy.
pub(super) struct Pace {
    last: Instant,
    /// When the next list would be due, had all come at the average rate.
    affordable: Instant,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            last: now,
            affordable: now + AVERAGE,
        }
    }

    /// When to list next, if the first task is ripe at `ripe_at`.
    pub(super) fn due(&self, ripe_at: Instant) -> Instant {
        let wanted = ripe_at.clamp(self.last + SHORTEST, self.last + LONGEST);
        wanted.max(self.affordable)
    }

    pub(super) fn listed(&mut self, now: Instant) {
        let oldest = now.checked_sub(MOST_SAVED).unwrap_or(self.affordable);
        (self.last, self.affordable) = (now, self.affordable.max(oldest) + AVERAGE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How late the end of a lone task is seen, and after how many lists.
    fn follow(durations: &mut Durations, takes: Duration) -> (Duration, u32) {
        let began = Instant::now();
        let (mut pace, mut lists) = (Pace::new(began), 0);
        loop {
            let now = pace.due(durations.ripe_at("qmclone", began));
            pace.listed(now);
            lists += 1;
            if let Some(late) = (now - began).checked_sub(takes) {
                durations.learn("qmclone", now - began);
                return (late, lists);
            }
        }
    }

    #[test]
    fn the_end_of_a_familiar_task_is_seen_sooner_and_with_fewer_lists() {
        let (mut durations, takes) = (Durations::default(), Duration::from_millis(20_050));
        let (first, second) = (follow(&mut durations, takes), follow(&mut durations, takes));
        assert!(first.0 > SHORTEST && second.0 <= SHORTEST, "{second:?}");
        assert!(second.1 < first.1);
    }

    #[test]
    fn no_history_makes_the_lists_too_many_or_an_end_very_late() {
        let (mut durations, mut random) = (Durations::default(), fastrand::Rng::with_seed(1));
        for _ in 0..1000 {
            let most = 1 << random.u32(..17);
            let takes = Duration::from_millis(random.u64(..most));
            let (late, lists) = follow(&mut durations, takes);
            assert!(late <= LONGEST && AVERAGE * lists <= takes + late);
        }
    }
}
