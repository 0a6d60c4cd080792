//! Metrics of reconciles, under controller-runtime's names.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::{
    counter::Counter, family::Family, gauge::Gauge, histogram::Histogram,
};
use tokio::time::Instant;

use super::catalogue::{
    Catalogue, Fixed, Reading, Readings, gauge_value, histograms, short_durations,
};

#[derive(Debug)]
pub(crate) struct Reconciles {
    pub(crate) cluster: Meter,
    pub(crate) machine: Meter,
    pub(crate) template: Meter,
    pub(crate) site: Meter,
    pub(crate) quota: Meter,
}

impl Reconciles {
    pub(super) fn new(catalogue: &mut Catalogue<'_>) -> Self {
        let families = Families::new(catalogue);
        Self {
            cluster: families.meter("proxmoxcluster"),
            machine: families.meter("proxmoxmachine"),
            template: families.meter("proxmoxmachinetemplate"),
            site: families.meter("proxmoxsite"),
            quota: families.meter("proxmoxquota"),
        }
    }
}

struct Families {
    results: Family<Fixed<2>, Counter>,
    errors: Family<Fixed<1>, Counter>,
    time: Family<Fixed<1>, Histogram>,
    active: Family<Fixed<1>, Gauge>,
    limit: Family<Fixed<1>, Gauge>,
    adds: Family<Fixed<2>, Counter>,
    retries: Family<Fixed<2>, Counter>,
    depth: Family<Fixed<2>, Gauge>,
    time_in_line: Family<Fixed<2>, Histogram>,
    time_at_work: Family<Fixed<2>, Histogram>,
    unfinished: Readings,
    longest: Readings,
}

impl Families {
    fn new(catalogue: &mut Catalogue<'_>) -> Self {
        Self {
            results: catalogue.add(
                "controller_runtime_reconcile",
                "Passes of each controller",
                Family::default(),
            ),
            errors: catalogue.add(
                "controller_runtime_reconcile_errors",
                "Passes that failed",
                Family::default(),
            ),
            time: catalogue.add(
                "controller_runtime_reconcile_time_seconds",
                "How long passes take",
                histograms(short_durations),
            ),
            active: catalogue.add(
                "controller_runtime_active_workers",
                "Passes under way",
                Family::default(),
            ),
            limit: catalogue.add(
                "controller_runtime_max_concurrent_reconciles",
                "The most passes at once, where there is a limit",
                Family::default(),
            ),
            adds: catalogue.add(
                "workqueue_adds",
                "Passes that have come due",
                Family::default(),
            ),
            retries: catalogue.add(
                "workqueue_retries",
                "Passes that were put back after a failure",
                Family::default(),
            ),
            depth: catalogue.add(
                "workqueue_depth",
                "Passes that wait for their turn",
                Family::default(),
            ),
            time_in_line: catalogue.add(
                "workqueue_queue_duration_seconds",
                "How long passes wait for their turn",
                histograms(short_durations),
            ),
            time_at_work: catalogue.add(
                "workqueue_work_duration_seconds",
                "How long passes take",
                histograms(short_durations),
            ),
            unfinished: catalogue.add(
                "workqueue_unfinished_work_seconds",
                "The ages of the passes under way, summed",
                Readings::default(),
            ),
            longest: catalogue.add(
                "workqueue_longest_running_processor_seconds",
                "The age of the oldest pass under way",
                Readings::default(),
            ),
        }
    }

    fn meter(&self, name: &'static str) -> Meter {
        let controller = ("controller", name);
        let (own, queue) = ([controller], [controller, ("name", name)]);
        let running = Arc::<Running>::default();
        let (all, oldest) = (running.clone(), running.clone());
        let unfinished = move || all.lock().iter().map(age).fold(0.0, |sum, age| sum + age);
        self.unfinished.push(queue, Reading::of(unfinished));
        let longest = move || oldest.lock().first().map_or(0.0, age);
        self.longest.push(queue, Reading::of(longest));
        let result = |result| (self.results).get_or_create_owned(&[controller, ("result", result)]);
        Meter {
            labels: own,
            limit: self.limit.clone(),
            successes: result("success"),
            failures: [
                result("error"),
                self.errors.get_or_create_owned(&own),
                self.retries.get_or_create_owned(&queue),
            ],
            adds: self.adds.get_or_create_owned(&queue),
            depth: self.depth.get_or_create_owned(&queue),
            active: self.active.get_or_create_owned(&own),
            time_in_line: self.time_in_line.get_or_create_owned(&queue),
            time_at_work: [
                self.time.get_or_create_owned(&own),
                self.time_at_work.get_or_create_owned(&queue),
            ],
            running,
        }
    }
}

/// When a reconcile began, and its serial number.
type Start = (Instant, u64);
type Running = Mutex<BTreeSet<Start>>;

fn age((began, _): &Start) -> f64 {
    began.elapsed().as_secs_f64()
}

/// One controller's series.
#[derive(Debug)]
pub(crate) struct Meter {
    labels: Fixed<1>,
    limit: Family<Fixed<1>, Gauge>,
    successes: Counter,
    failures: [Counter; 3],
    adds: Counter,
    depth: Gauge,
    active: Gauge,
    time_in_line: Histogram,
    time_at_work: [Histogram; 2],
    running: Arc<Running>,
}

impl Meter {
    pub(super) fn limit_to(&self, limit: NonZeroUsize) {
        let gauge = self.limit.get_or_create(&self.labels);
        gauge.set(gauge_value(limit.get()));
    }

    /// Counts a reconcile that is due and waits for its turn.
    pub(crate) fn in_line(&self) -> InLine<'_> {
        self.depth.inc();
        InLine {
            meter: self,
            since: Instant::now(),
            number: self.adds.inc(),
        }
    }

    /// Measures a reconcile that need not wait for a turn.
    pub(crate) async fn time<T>(&self, pass: impl Future<Output = T>) -> T {
        let _at_work = self.in_line().begin();
        pass.await
    }

    pub(crate) fn reconciled(&self, has_failed: bool) {
        if has_failed {
            for counter in &self.failures {
                counter.inc();
            }
        } else {
            self.successes.inc();
        }
    }
}

/// A reconcile that waits for its turn.
pub(crate) struct InLine<'a> {
    meter: &'a Meter,
    since: Instant,
    number: u64,
}

impl<'a> InLine<'a> {
    pub(crate) fn begin(self) -> AtWork<'a> {
        let (meter, start) = (self.meter, (Instant::now(), self.number));
        let waited = self.since.elapsed();
        meter.time_in_line.observe(waited.as_secs_f64());
        meter.active.inc();
        meter.running.lock().insert(start);
        AtWork { meter, start }
    }
}

impl Drop for InLine<'_> {
    fn drop(&mut self) {
        self.meter.depth.dec();
    }
}

/// A reconcile that counts as running until this value is dropped.
#[must_use]
pub(crate) struct AtWork<'a> {
    meter: &'a Meter,
    start: Start,
}

impl Drop for AtWork<'_> {
    fn drop(&mut self) {
        self.meter.running.lock().remove(&self.start);
        self.meter.active.dec();
        for histogram in &self.meter.time_at_work {
            histogram.observe(age(&self.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use prometheus_client::{encoding::text::encode, registry::Registry};
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pass_is_counted_in_line_then_at_work_then_as_done() {
        let mut registry = Registry::default();
        let meter = Reconciles::new(&mut Catalogue::new(&mut registry)).machine;
        let value = |name: &str| {
            let mut text = String::new();
            encode(&mut text, &registry).unwrap();
            let series = format!("{name}{{controller=\"proxmoxmachine\"");
            let line = text.lines().find(|line| line.starts_with(&series));
            line.unwrap().rsplit(' ').next().unwrap().to_owned()
        };
        let in_line_and_at_work =
            || ["workqueue_depth", "controller_runtime_active_workers"].map(value);

        let (first, second) = (meter.in_line(), meter.in_line());
        advance(Duration::from_secs(1)).await;
        let first = first.begin();
        assert_eq!(in_line_and_at_work(), ["1", "1"]);

        advance(Duration::from_secs(2)).await;
        let second = second.begin();
        advance(Duration::from_secs(4)).await;
        assert_eq!(value("workqueue_queue_duration_seconds_sum"), "4.0");
        assert_eq!(value("workqueue_unfinished_work_seconds"), "10.0");
        assert_eq!(value("workqueue_longest_running_processor_seconds"), "6.0");

        drop((first, second));
        assert_eq!(in_line_and_at_work(), ["0", "0"]);
        assert_eq!(value("workqueue_unfinished_work_seconds"), "0.0");
        assert_eq!(
            value("controller_runtime_reconcile_time_seconds_sum"),
            "10.0"
        );
    }
}
