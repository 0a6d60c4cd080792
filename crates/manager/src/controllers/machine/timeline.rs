//! Times the steps of a machine's creation, for the metrics, the trace and the event at its start.

use std::time::Duration;

use capve_api::{keys, v1alpha2::ProxmoxMachine};
use capve_plan::{
    Cause, Key, Reason, annotation,
    machine::Job,
    record::{Record, Stage},
};
use capve_proxmox::Upid;
use jiff::Timestamp;
use opentelemetry::KeyValue;

use crate::controllers::{
    context::Context,
    metrics::Activity,
    traces::{Span, Trace},
};

/// The timing of one machine's creation. It is dropped once the machine is provisioned.
pub(super) struct Timeline {
    key: Key,
    cluster: String,
    created: Timestamp,
    trace: Option<Trace>,
    /// When the current reconcile and its current action began.
    reconcile_began: Timestamp,
    action_began: Timestamp,
    wait: Option<Wait>,
    tasks: Vec<(Upid, Activity, Timestamp)>,
    /// The total time of each step, in the order in which the steps first ended.
    totals: Vec<(Activity, Duration)>,
}

struct Wait {
    activity: Activity,
    since: Timestamp,
    cause: Cause,
}

impl Timeline {
    /// Returns `None` unless a VM is to be made. An adopted, moved or restored VM exists already.
    pub(super) fn of(
        context: &Context,
        machine: &ProxmoxMachine,
        record: Option<&Record>,
    ) -> Option<Box<Self>> {
        let metadata = &machine.metadata;
        let is_new = record.map_or(machine.spec.virtual_machine_id.is_none(), |record| {
            record.stage != Stage::Started
        });
        if !is_new || machine.is_provisioned() || metadata.deletion_timestamp.is_some() {
            return None;
        }
        let now = context.backend.clock.now();
        let cluster = annotation::label(metadata, keys::label::CLUSTER_NAME);
        Some(Box::new(Self {
            key: Key::of(metadata),
            cluster: cluster.unwrap_or_default().into(),
            created: (metadata.creation_timestamp.as_ref()).map_or(now, |time| time.0),
            trace: (metadata.uid.as_ref()).and_then(|uid| context.traces.of(uid)),
            reconcile_began: now,
            action_began: now,
            wait: None,
            tasks: Vec::new(),
            totals: Vec::new(),
        }))
    }

    pub(super) fn begin_reconcile(&mut self, context: &Context) {
        self.reconcile_began = context.backend.clock.now();
    }

    pub(super) fn begin_action(&mut self, context: &Context) {
        self.action_began = context.backend.clock.now();
    }

    /// Records that the current action has started a task.
    pub(super) fn task_began(&mut self, job: &Job, upid: &Upid) {
        let task = |activity| (upid.clone(), activity, self.action_began);
        let task = Activity::of_job(job).map(task);
        self.tasks.extend(task);
    }

    pub(super) fn task_ended(&mut self, context: &Context, upid: &Upid, failure: Option<&Cause>) {
        if let Some(position) = self.tasks.iter().position(|(known, ..)| known == upid) {
            let (upid, activity, began) = self.tasks.remove(position);
            let mut span = until_now(context, began, failure);
            (span.attributes).push(KeyValue::new("proxmox.task", upid.to_string()));
            self.add(context, activity, span);
        }
    }

    /// Records that the current action has ended without a task.
    pub(super) fn call_ended(
        &mut self,
        context: &Context,
        activity: Activity,
        failure: Option<&Cause>,
    ) {
        let span = until_now(context, self.action_began, failure);
        self.add(context, activity, span);
    }

    /// Records what the machine now waits for. An earlier wait lasted until this reconcile began.
    pub(super) fn end_reconcile(&mut self, context: &Context, cause: Option<&Cause>) {
        if self.wait.as_ref().map(|wait| wait.cause.reason) == cause.map(|cause| cause.reason) {
            return;
        }
        self.end_wait(context, self.reconcile_began);
        self.wait = cause.and_then(|cause| {
            Some(Wait {
                activity: Activity::of_wait(cause.reason)?,
                since: context.backend.clock.now(),
                cause: cause.clone(),
            })
        });
    }

    /// The steps so far, such as `clone 31.2s, start 1.5s`.
    pub(super) fn summary(&self) -> String {
        let step = |(activity, took): &(Activity, Duration)| {
            format!("{} {:.1}s", activity.into_str(), took.as_secs_f64())
        };
        self.totals.iter().map(step).collect::<Vec<_>>().join(", ")
    }

    pub(super) fn provisioned(mut self, context: &Context, record: Option<&Record>) {
        self.end_wait(context, self.reconcile_began);
        let mut whole = until_now(context, self.created, None);
        context.metrics.creation.provisioned(length(&whole));
        if let Some(record) = record {
            whole.attributes.extend([
                KeyValue::new("proxmox.vmid", i64::from(record.vmid)),
                KeyValue::new("proxmox.node", record.host.to_string()),
            ]);
        }
        self.finish(whole);
    }

    /// Ends the trace of a machine that is deleted before it was provisioned.
    pub(super) fn abandoned(mut self, context: &Context) {
        let message = "the machine went before it was provisioned";
        let cause = Cause::new(Reason::Deleting, message);
        let whole = until_now(context, self.created, Some(&cause));
        self.end_wait(context, whole.ended);
        self.finish(whole);
    }

    fn end_wait(&mut self, context: &Context, ended: Timestamp) {
        if let Some(wait) = self.wait.take() {
            let span = Span {
                began: wait.since,
                ended,
                failure: (wait.activity == Activity::Blocked).then_some(&wait.cause),
                attributes: Vec::new(),
            };
            self.add(context, wait.activity, span);
        }
    }

    fn add(&mut self, context: &Context, activity: Activity, span: Span<'_>) {
        let took = length(&span);
        context.metrics.creation.step_ended(activity, took);
        match self.totals.iter_mut().find(|(known, _)| *known == activity) {
            Some((_, total)) => *total = total.saturating_add(took),
            None => self.totals.push((activity, took)),
        }
        if let Some(trace) = &self.trace {
            trace.add_step(activity.into_str(), self.named(span));
        }
    }

    fn finish(&self, whole: Span<'_>) {
        if let Some(trace) = &self.trace {
            trace.finish(self.named(whole));
        }
    }

    /// Each span names the machine, since the trace of one that is stuck has no root yet.
    fn named<'a>(&self, mut span: Span<'a>) -> Span<'a> {
        span.attributes.extend([
            KeyValue::new("capve.namespace", self.key.namespace.clone()),
            KeyValue::new("capve.cluster", self.cluster.clone()),
            KeyValue::new("capve.machine", self.key.name.clone()),
        ]);
        span
    }
}

fn until_now<'a>(context: &Context, began: Timestamp, failure: Option<&'a Cause>) -> Span<'a> {
    Span {
        began,
        ended: context.backend.clock.now(),
        failure,
        attributes: Vec::new(),
    }
}

/// A span's length, which is zero if the clock was set back meanwhile.
fn length(span: &Span<'_>) -> Duration {
    Duration::try_from(span.ended.duration_since(span.began)).unwrap_or_default()
}
