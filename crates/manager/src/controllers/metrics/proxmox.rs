//! Metrics of Proxmox calls and tasks.

use std::sync::Arc;

use capve_backend::proxmox::{Instruments, TaskInstrument};
use capve_plan::engine::CallOutcome;
use capve_proxmox::{CallReport, ErrorKind, Upid};
use prometheus_client::metrics::{
    counter::Counter, family::Family, gauge::Gauge, histogram::Histogram,
};
use tokio::time::Instant;

use super::catalogue::{Catalogue, Fixed, Labels, histograms, long_durations, short_durations};

/// The tasks that capve begins. A task's type is Proxmox's text, so any other counts as [`OTHER`].
const TASK_TYPES: [&str; 15] = [
    "download",
    "hamigrate",
    "hastart",
    "hastop",
    "imgcopy",
    "imgdel",
    "qmclone",
    "qmcreate",
    "qmdestroy",
    "qmigrate",
    "qmshutdown",
    "qmstart",
    "qmstop",
    "qmtemplate",
    "resize",
];
const OTHER: &str = "other";

#[derive(Debug)]
pub(crate) struct Proxmox {
    calls: Family<Labels<3>, Counter>,
    call_time: Family<Labels<2>, Histogram>,
    tasks: Family<Fixed<2>, Counter>,
    task_time: Family<Fixed<1>, Histogram>,
    running: Family<Fixed<1>, Gauge>,
}

impl Proxmox {
    pub(super) fn new(catalogue: &mut Catalogue<'_>) -> Self {
        let metrics = Self {
            calls: catalogue.add("capve_proxmox_calls", "Requests sent to Proxmox"),
            call_time: catalogue.add_with(
                "capve_proxmox_call_duration_seconds",
                "The time from sending a request to its outcome",
                Family::<_, _>::new_with_constructor(short_durations),
            ),
            tasks: catalogue.add(
                "capve_proxmox_tasks",
                "Tasks that were followed to their end",
            ),
            task_time: catalogue.add_with(
                "capve_proxmox_task_duration_seconds",
                "How long tasks were followed",
                histograms(long_durations),
            ),
            running: catalogue.add(
                "capve_proxmox_running_tasks",
                "Tasks that are being followed",
            ),
        };
        // `rate` misses the first increase of a series that does not begin at 0.
        for kind in TASK_TYPES.into_iter().chain([OTHER]) {
            metrics.task_time.get_or_create_owned(&[("type", kind)]);
            for result in ["ok", "failed", "lost"] {
                let labels = [("type", kind), ("result", result)];
                metrics.tasks.get_or_create_owned(&labels);
            }
        }
        metrics
    }
}

/// A task that counts as running until this value is dropped, at the latest with its connection.
struct RunningTask {
    metrics: Arc<Proxmox>,
    kind: &'static str,
    since: Instant,
    running: Gauge,
}

impl Drop for RunningTask {
    fn drop(&mut self) {
        self.running.dec();
    }
}

impl Instruments for Proxmox {
    fn call_ended(&self, call: &CallReport) {
        let method = ("method", call.method.to_string());
        let route = ("route", String::from(call.route));
        let result = ("result", call.error.map_or("ok", ErrorKind::as_str).into());
        self.call_time
            .get_or_create(&[method.clone(), route.clone()])
            .observe(call.duration.as_secs_f64());
        self.calls.get_or_create(&[method, route, result]).inc();
    }

    fn task_began(self: Arc<Self>, upid: &Upid) -> Box<dyn TaskInstrument> {
        let known = TASK_TYPES.into_iter().find(|kind| *kind == upid.kind());
        let kind = known.unwrap_or(OTHER);
        let running = self.running.get_or_create_owned(&[("type", kind)]);
        running.inc();
        Box::new(RunningTask {
            kind,
            since: Instant::now(),
            running,
            metrics: self,
        })
    }
}

impl TaskInstrument for RunningTask {
    fn ended(&self, outcome: &CallOutcome) {
        let result = match outcome {
            CallOutcome::Done => "ok",
            CallOutcome::Failed(_) | CallOutcome::Refused(_) => "failed",
            CallOutcome::Lost(_) => "lost",
        };
        let (kind, result) = (("type", self.kind), ("result", result));
        self.metrics.tasks.get_or_create(&[kind, result]).inc();
        let took = self.since.elapsed().as_secs_f64();
        self.metrics.task_time.get_or_create(&[kind]).observe(took);
    }
}
