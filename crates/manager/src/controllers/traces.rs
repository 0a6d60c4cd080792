//! A trace for each machine's creation.
//!
//! A trace's ids derive from the machine's UID, so nothing is stored, and a manager that takes over
//! adds to the trace that its predecessor began. A span is made only once it has ended.

use std::sync::Arc;

use capve_plan::Cause;
use jiff::Timestamp;
use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{
    IdGenerator, RandomIdGenerator, SamplingDecision, ShouldSample, SpanData, SpanEvents,
    SpanLinks, SpanProcessor,
};
use uuid::Uuid;

const ROOT: &str = "create machine";

/// Where spans are sent. The default discards them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traces(Option<Arc<Sink>>);

#[derive(Debug)]
struct Sink {
    processor: Arc<dyn SpanProcessor>,
    sampler: Box<dyn ShouldSample>,
}

impl Traces {
    /// `processor` must not block.
    pub(crate) fn new(processor: Arc<dyn SpanProcessor>, sampler: Box<dyn ShouldSample>) -> Self {
        Self(Some(Arc::new(Sink { processor, sampler })))
    }

    /// The trace of the machine with this UID, if it is sampled.
    pub(super) fn of(&self, uid: &str) -> Option<Trace> {
        let (sink, uid) = (self.0.as_ref()?, uid.parse::<Uuid>().ok()?);
        // Sampling by ratio reads the lower half, which in a UUID begins with two fixed bits.
        let random = TraceId::from(uid.as_u128().rotate_left(8));
        let sampled =
            (sink.sampler).should_sample(None, random, ROOT, &SpanKind::Internal, &[], &[]);
        (sampled.decision == SamplingDecision::RecordAndSample).then(|| Trace {
            sink: sink.clone(),
            uid,
        })
    }
}

/// A step, or a whole creation, that has ended.
pub(super) struct Span<'a> {
    pub(super) began: Timestamp,
    pub(super) ended: Timestamp,
    pub(super) failure: Option<&'a Cause>,
    pub(super) attributes: Vec<KeyValue>,
}

pub(super) struct Trace {
    sink: Arc<Sink>,
    uid: Uuid,
}

impl Trace {
    pub(super) fn add_step(&self, name: &'static str, span: Span<'_>) {
        let id = RandomIdGenerator::default().new_span_id();
        self.send(name, id, self.root(), span);
    }

    pub(super) fn finish(&self, whole: Span<'_>) {
        self.send(ROOT, self.root(), SpanId::INVALID, whole);
    }

    fn root(&self) -> SpanId {
        self.uid.as_u64_pair().1.into()
    }

    fn send(&self, name: &'static str, id: SpanId, parent: SpanId, mut span: Span<'_>) {
        let cause = |cause: &Cause| KeyValue::new("error.type", cause.reason.as_str());
        span.attributes.extend(span.failure.map(cause));
        let (trace, flags) = (self.uid.as_u128().into(), TraceFlags::SAMPLED);
        self.sink.processor.on_end(SpanData {
            span_context: SpanContext::new(trace, id, flags, false, TraceState::default()),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: span.began.min(span.ended).into(),
            end_time: span.ended.into(),
            attributes: span.attributes,
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: (span.failure)
                .map_or(Status::Unset, |cause| Status::error(cause.message.clone())),
            instrumentation_scope: InstrumentationScope::builder("capve").build(),
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use opentelemetry_sdk::{Resource, error::OTelSdkResult, trace::Sampler};

    use super::*;

    #[derive(Debug)]
    struct Discard;

    impl SpanProcessor for Discard {
        fn on_start(&self, _: &mut opentelemetry_sdk::trace::Span, _: &opentelemetry::Context) {}
        fn on_end(&self, _: SpanData) {}
        fn set_resource(&mut self, _: &Resource) {}
        fn force_flush(&self) -> OTelSdkResult {
            Ok(())
        }
        fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
            Ok(())
        }
    }

    #[test]
    fn a_ratio_samples_that_share_of_machines() {
        let traces = Traces::new(Arc::new(Discard), Box::new(Sampler::TraceIdRatioBased(0.1)));
        let mut random = fastrand::Rng::with_seed(1);
        let sampled = (0..1000).filter(|_| {
            let uid = uuid::Builder::from_random_bytes(random.u128(..).to_be_bytes());
            traces.of(&uid.into_uuid().to_string()).is_some()
        });
        assert!((70..130).contains(&sampled.count()));
    }
}
