//! The building blocks of metrics, and the one way to register them.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{MetricType, family::Family, histogram::Histogram},
    registry::{Metric, Registry},
};

pub(super) type Labels<const N: usize, Value = String> = [(&'static str, Value); N];
pub(super) type Fixed<const N: usize> = Labels<N, &'static str>;

/// A registry and a list of its metrics. A scrape cannot list them, as it omits empty families.
pub(super) struct Catalogue<'a> {
    registry: &'a mut Registry,
    pub(super) entries: Vec<(&'static str, MetricType)>,
}

impl<'a> Catalogue<'a> {
    pub(super) fn new(registry: &'a mut Registry) -> Self {
        Self {
            registry,
            entries: Vec::new(),
        }
    }

    pub(super) fn add<M: Metric + Clone + Default>(
        &mut self,
        name: &'static str,
        help: &'static str,
    ) -> M {
        self.add_with(name, help, M::default())
    }

    pub(super) fn add_with<M: Metric + Clone>(
        &mut self,
        name: &'static str,
        help: &'static str,
        metric: M,
    ) -> M {
        self.entries.push((name, metric.metric_type()));
        self.registry.register(name, help, metric.clone());
        metric
    }
}

/// A histogram of work that takes from milliseconds to a client's timeout.
pub(super) fn short_durations() -> Histogram {
    Histogram::new([0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0])
}

/// A histogram of work that takes from a moment to an hour.
pub(super) fn long_durations() -> Histogram {
    Histogram::new([
        0.25, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 600.0, 1200.0, 3600.0,
    ])
}

pub(super) fn histograms<const N: usize>(make: fn() -> Histogram) -> Family<Fixed<N>, Histogram> {
    Family::new_with_constructor(make)
}

pub(super) fn gauge_value(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// A gauge that is computed at each scrape, and so costs nothing between scrapes.
#[derive(Clone)]
pub(super) struct Reading(Arc<dyn Fn() -> f64 + Send + Sync>);

impl Reading {
    pub(super) fn of(read: impl Fn() -> f64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }
}

impl EncodeMetric for Reading {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        encoder.encode_gauge(&(self.0)())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reading").finish_non_exhaustive()
    }
}

/// A gauge with labels, each series of which is a [`Reading`].
#[derive(Clone, Debug, Default)]
pub(super) struct Readings(Arc<Mutex<Vec<(Fixed<2>, Reading)>>>);

impl Readings {
    pub(super) fn push(&self, labels: Fixed<2>, reading: Reading) {
        self.0.lock().push((labels, reading));
    }
}

impl EncodeMetric for Readings {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let series = self.0.lock();
        series
            .iter()
            .try_for_each(|(labels, reading)| reading.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}
