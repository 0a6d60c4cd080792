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
    queue_time: Family<Fixed<2>, Histogram>,
    work_time: Family<Fixed<2>, Histogram>,
    unfinished: Readings,
    longest: Readings,
}

impl Families {
    fn new(catalogue: &mut Catalogue<'_>) -> Self {
        Self {
            results: catalogue.add(
                "controller_runtime_reconcile",
                "Reconciles of each controller",
            ),
            errors: catalogue.add(
                "controller_runtime_reconcile_errors",
                "Reconciles that failed",
            ),
            time: catalogue.add_with(
                "controller_runtime_reconcile_time_seconds",
                "How long reconciles take",
                histograms(short_durations),
            ),
            active: catalogue.add("controller_runtime_active_workers", "Reconciles under way"),
            limit: catalogue.add(
                "controller_runtime_max_concurrent_reconciles",
                "The most reconciles at once, where there is a limit",
            ),
            adds: catalogue.add("workqueue_adds", "Reconciles that have come due"),
            retries: catalogue.add(
                "workqueue_retries",
                "Reconciles that were put back after a failure",
            ),
            depth: catalogue.add("workqueue_depth", "Reconciles that wait for their turn"),
            queue_time: catalogue.add_with(
                "workqueue_queue_duration_seconds",
                "How long reconciles wait for their turn",
                histograms(short_durations),
            ),
            work_time: catalogue.add_with(
                "workqueue_work_duration_seconds",
                "How long reconciles take",
                histograms(short_durations),
            ),
            unfinished: catalogue.add(
                "workqueue_unfinished_work_seconds",
                "The ages of the reconciles under way, summed",
            ),
            longest: catalogue.add(
                "workqueue_longest_running_processor_seconds",
                "The age of the oldest reconcile under way",
            ),
        }
    }

    fn meter(&self, name: &'static str) -> Meter {
        let controller = ("controller", name);
        let (own, queue) = ([controller], [controller, ("name", name)]);
        let running = Arc::<Starts>::default();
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
            queue_time: self.queue_time.get_or_create_owned(&queue),
            work_time: [
                self.time.get_or_create_owned(&own),
                self.work_time.get_or_create_owned(&queue),
            ],
            running,
        }
    }
}

/// When a reconcile began, and its serial number.
type Start = (Instant, u64);
type Starts = Mutex<BTreeSet<Start>>;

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
    queue_time: Histogram,
    work_time: [Histogram; 2],
    running: Arc<Starts>,
}

impl Meter {
    pub(super) fn limit_to(&self, limit: NonZeroUsize) {
        let gauge = self.limit.get_or_create(&self.labels);
        gauge.set(gauge_value(limit.get()));
    }

    /// Counts a reconcile that is due and waits for its turn.
    pub(crate) fn queued(&self) -> Queued<'_> {
        self.depth.inc();
        Queued {
            meter: self,
            since: Instant::now(),
            number: self.adds.inc(),
        }
    }

    /// Measures a reconcile that need not wait for a turn.
    pub(crate) async fn time<T>(&self, reconcile: impl Future<Output = T>) -> T {
        let _active = self.queued().begin();
        reconcile.await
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
pub(crate) struct Queued<'a> {
    meter: &'a Meter,
    since: Instant,
    number: u64,
}

impl<'a> Queued<'a> {
    pub(crate) fn begin(self) -> Active<'a> {
        let (meter, start) = (self.meter, (Instant::now(), self.number));
        let waited = self.since.elapsed();
        meter.queue_time.observe(waited.as_secs_f64());
        meter.active.inc();
        meter.running.lock().insert(start);
        Active { meter, start }
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.meter.depth.dec();
    }
}

/// A reconcile that counts as running until this value is dropped.
#[must_use]
pub(crate) struct Active<'a> {
    meter: &'a Meter,
    start: Start,
}

impl Drop for Active<'_> {
    fn drop(&mut self) {
        self.meter.running.lock().remove(&self.start);
        self.meter.active.dec();
        for histogram in &self.meter.work_time {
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
    async fn a_reconcile_is_counted_as_queued_then_active_then_done() {
        let mut registry = Registry::default();
        let meter = Reconciles::new(&mut Catalogue::new(&mut registry)).machine;
        let value = |name: &str| {
            let mut text = String::new();
            encode(&mut text, &registry).unwrap();
            let series = format!("{name}{{controller=\"proxmoxmachine\"");
            let line = text.lines().find(|line| line.starts_with(&series));
            line.unwrap().rsplit(' ').next().unwrap().to_owned()
        };
        let queued_and_active =
            || ["workqueue_depth", "controller_runtime_active_workers"].map(value);

        let (first, second) = (meter.queued(), meter.queued());
        advance(Duration::from_secs(1)).await;
        let first = first.begin();
        assert_eq!(queued_and_active(), ["1", "1"]);

        advance(Duration::from_secs(2)).await;
        let second = second.begin();
        advance(Duration::from_secs(4)).await;
        assert_eq!(value("workqueue_queue_duration_seconds_sum"), "4.0");
        assert_eq!(value("workqueue_unfinished_work_seconds"), "10.0");
        assert_eq!(value("workqueue_longest_running_processor_seconds"), "6.0");

        drop((first, second));
        assert_eq!(queued_and_active(), ["0", "0"]);
        assert_eq!(value("workqueue_unfinished_work_seconds"), "0.0");
        assert_eq!(
            value("controller_runtime_reconcile_time_seconds_sum"),
            "10.0"
        );
    }
}
