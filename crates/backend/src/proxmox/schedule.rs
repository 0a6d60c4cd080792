//! Decides when to list a busy host's tasks. It lists seldom while no task is likely to end, and
//! spends the calls that this saves on frequent lists when one is.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

/// The least time between the lists of a busy host, on average over time and hosts.
pub(super) const AVERAGE: Duration = Duration::from_millis(290);
const SHORTEST: Duration = Duration::from_millis(60);
/// A task that fails usually does so early.
const LONGEST: Duration = Duration::from_secs(1);
/// How much unused time can be spent on quick lists later.
const MAX_SAVED: Duration = Duration::from_secs(20);
/// Quick lists aim to add no more than one part in this many to a task's time.
const PRECISION: u32 = 100;

/// All hosts share one schedule, because a machine's clone and its short tasks run on different
/// hosts.
#[derive(Default)]
pub(super) struct PollSchedule {
    kinds: BTreeMap<String, Estimate>,
    saved: Duration,
}

struct Estimate {
    /// Roughly the shortest time that tasks of this kind have taken lately.
    least: Duration,
    ends_seen: u32,
}

impl Estimate {
    /// The age from which a task is likely to end. The fewer ends were seen, the earlier that is.
    fn likely_end(&self) -> Duration {
        let parts = self.ends_seen.min(8) + 2;
        self.least * (parts - 1) / parts
    }
}

impl PollSchedule {
    /// Learns from a task's end. The estimate falls at once and rises slowly, since late costs
    /// more.
    pub(super) fn learn(&mut self, kind: &str, took: Duration) {
        let known = self.kinds.entry(kind.into()).or_insert(Estimate {
            least: took,
            ends_seen: 0,
        });
        known.least = took.min(known.least + took.saturating_sub(known.least) / 16);
        known.ends_seen = known.ends_seen.saturating_add(1);
    }

    /// When to list a task's host again, which was `last` listed then.
    pub(super) fn due(&self, kind: &str, began: Instant, last: Instant) -> Instant {
        let Some(known) = self.kinds.get(kind) else {
            return last + AVERAGE;
        };
        let quick = (last.duration_since(began) / PRECISION).clamp(SHORTEST, AVERAGE);
        let affordable = AVERAGE.saturating_sub(self.saved);
        (began + known.likely_end()).clamp(last + quick.max(affordable), last + LONGEST)
    }

    /// Accounts for a list that came `pause` after the last of its host.
    pub(super) fn listed(&mut self, pause: Duration) {
        self.saved = (self.saved + pause).saturating_sub(AVERAGE).min(MAX_SAVED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How late the end of a lone task is seen, and after how many lists.
    fn follow(schedule: &mut PollSchedule, kind: &str, millis: u64) -> (Duration, u32) {
        let began = Instant::now();
        let (mut last, mut lists) = (began, 0);
        loop {
            let now = schedule.due(kind, began, last);
            schedule.listed(now - last);
            (last, lists) = (now, lists + 1);
            if let Some(late) = (now - began).checked_sub(Duration::from_millis(millis)) {
                schedule.learn(kind, now - began);
                return (late, lists);
            }
        }
    }

    #[test]
    fn what_a_long_task_saves_is_spent_on_a_short_one() {
        let mut schedule = PollSchedule::default();
        let unfamiliar = follow(&mut schedule, "qmstart", 2050).0;
        let first = follow(&mut schedule, "qmclone", 20_000).1;
        let second = follow(&mut schedule, "qmclone", 20_000).1;
        let familiar = follow(&mut schedule, "qmstart", 2050).0;
        assert!(second < first, "{second} lists after {first}");
        assert!(
            unfamiliar > SHORTEST && familiar <= SHORTEST,
            "{familiar:?}"
        );
    }

    #[test]
    fn one_slow_task_does_not_hide_the_end_of_a_quicker_one() {
        for millis in (17_000..24_000).step_by(50) {
            let mut schedule = PollSchedule::default();
            follow(&mut schedule, "qmclone", 24_000);
            assert!(
                follow(&mut schedule, "qmclone", millis).0 <= AVERAGE,
                "{millis}"
            );
        }
    }

    #[test]
    fn no_history_makes_the_lists_too_many_or_an_end_very_late() {
        let (mut schedule, mut random) = (PollSchedule::default(), fastrand::Rng::with_seed(1));
        let (mut busy, mut all_lists) = (Duration::ZERO, 0);
        for _ in 0..1000 {
            let (kind, most) = (["a", "b", "c"][random.usize(..3)], 1 << random.u32(..17));
            let millis = random.u64(..most);
            let (late, lists) = follow(&mut schedule, kind, millis);
            let followed = Duration::from_millis(millis) + late;
            (busy, all_lists) = (busy + followed, all_lists + lists);
            assert!(late <= LONGEST && AVERAGE * lists <= followed + MAX_SAVED);
            assert!(AVERAGE * all_lists <= busy);
        }
    }
}
