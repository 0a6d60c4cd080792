//! The manager sends its traces to a mock collector, which then stops answering.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, ensure};
use axum::{body::Bytes, extract::State, http::HeaderMap, routing::post};
use capve_bed::{Kind, Object, Scenario, Signal, wait::until};
use capve_sim::faults::{Fault, Rule};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
    trace::v1::{Span, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message as _;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

use super::on_a_missing_bridge;

const API_KEY: &str = "key-of-the-collector";
const ROOT: &str = "create machine";
const CLONE_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Collector {
    spans: Vec<Span>,
    /// Each request's key and service name.
    senders: BTreeSet<(String, String)>,
    is_hanging: bool,
    unanswered: usize,
}

type Shared = Arc<Mutex<Collector>>;

async fn collect(State(shared): State<Shared>, headers: HeaderMap, body: Bytes) {
    let hangs = {
        let mut collector = shared.lock();
        let key = headers["x-api-key"].to_str().unwrap();
        let request = ExportTraceServiceRequest::decode(body).unwrap();
        for part in request.resource_spans {
            let service = text(&part.resource.unwrap().attributes, "service.name");
            collector.senders.insert((key.into(), service));
            let spans = part.scope_spans.into_iter().flat_map(|scope| scope.spans);
            collector.spans.extend(spans);
        }
        collector.unanswered += usize::from(collector.is_hanging);
        collector.is_hanging
    };
    if hangs {
        std::future::pending::<()>().await;
    }
}

fn text(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => String::new(),
    }
}

fn has_failed(span: &Span) -> bool {
    (span.status.as_ref()).is_some_and(|status| status.code() == StatusCode::Error)
}

/// The root and the other spans of the trace whose id is the machine's UID.
async fn trace(collector: &Shared, machine: &Object) -> Result<(Span, Vec<Span>)> {
    let id = machine.text("/metadata/uid").replace('-', "");
    let (root, steps) = until("the whole trace", || async {
        let mut spans = collector.lock().spans.clone();
        spans.retain(|span| hex::encode(&span.trace_id) == id);
        let root = spans.iter().position(|span| span.name == ROOT);
        Ok((spans.remove(root.context("it has no root")?), spans))
    })
    .await?;
    assert!(root.parent_span_id.is_empty());
    for step in &steps {
        assert_eq!(step.parent_span_id, root.span_id, "{}", step.name);
        assert_eq!(text(&step.attributes, "capve.machine"), machine.name());
        assert!(root.start_time_unix_nano <= step.start_time_unix_nano);
        assert!(step.end_time_unix_nano <= root.end_time_unix_nano);
    }
    Ok((root, steps))
}

async fn send_traces_to(s: &Scenario<'_>, listener: &TcpListener) -> Result<()> {
    let manager = s.bed.manager();
    let mut template = manager.deployment().await?["spec"]["template"].clone();
    let env = template["spec"]["containers"][0]["env"].as_array_mut();
    env.context("the manager has no env")?.extend(
        [
            (
                "OTEL_EXPORTER_OTLP_ENDPOINT",
                format!("http://{}", listener.local_addr()?),
            ),
            ("OTEL_EXPORTER_OTLP_HEADERS", format!("x-api-key={API_KEY}")),
            // Longer than any wait of the test, so a request that hangs does so to the end.
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "36000000".into()),
            ("OTEL_BSP_SCHEDULE_DELAY", "200".into()),
        ]
        .map(|(name, value)| json!({ "name": name, "value": value })),
    );
    manager.change(json!({ "template": template })).await
}

#[test]
fn each_creation_is_one_trace_and_a_collector_that_hangs_holds_up_nothing() -> Result<()> {
    Scenario::alone().run(async |s| {
        let (collector, listener) = (Shared::default(), TcpListener::bind("127.0.0.1:0").await?);
        send_traces_to(s, &listener).await?;
        let router = axum::Router::new().route("/v1/traces", post(collect));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, router.with_state(collector.clone())).into_future());

        s.add_cluster(json!({})).await?;
        a_failed_step_and_its_retry_are_spans(s, &collector).await?;
        a_machine_that_is_never_made_says_why(s, &collector).await?;
        assert_eq!(
            collector.lock().senders,
            BTreeSet::from([(API_KEY.into(), "capve".into())])
        );

        collector.lock().is_hanging = true;
        s.add_machine("two", json!({})).await?;
        until("a request to hang", || async {
            ensure!(collector.lock().unanswered > 0, "none has come");
            Ok(())
        })
        .await?;
        s.add_machine("three", json!({})).await?;
        s.provisioned("three").await?;
        let manager = s.bed.manager();
        let exit = manager.end(&manager.replicas()[0], Signal::TERM).await?;
        assert_eq!((exit.code(), collector.lock().unanswered), (Some(0), 1));
        assert!(!manager.log().contains(API_KEY));
        manager.ready().await
    })
}

async fn a_failed_step_and_its_retry_are_spans(s: &Scenario<'_>, collector: &Shared) -> Result<()> {
    let slow = Rule::new(Fault::TaskSlow {
        duration: CLONE_TIME,
    });
    let sim = &s.site.sim;
    sim.inject(slow.on("POST", "/nodes/{node}/qemu/{vmid}/clone").nth(1));
    let fails = Rule::new(Fault::TaskFails);
    sim.inject(
        fails
            .on("POST", "/nodes/{node}/qemu/{vmid}/status/start")
            .nth(1),
    );
    s.add_machine("one", json!({})).await?;
    let (root, steps) = trace(collector, &s.provisioned("one").await?).await?;

    assert!(!has_failed(&root));
    let named = |name: &'static str| steps.iter().filter(move |step| step.name == name);
    for name in ["clone", "seed", "configure", "resize"] {
        assert_eq!(
            named(name).map(has_failed).collect::<Vec<_>>(),
            [false],
            "{name}"
        );
    }
    assert_eq!(
        named("start").map(has_failed).collect::<Vec<_>>(),
        [true, false]
    );
    let clone = named("clone").next().context("no clone")?;
    let took = Duration::from_nanos(clone.end_time_unix_nano - clone.start_time_unix_nano);
    assert!(took >= CLONE_TIME, "{took:?}");
    assert!(text(&clone.attributes, "proxmox.task").contains(":qmclone:"));
    assert!(!format!("{steps:?}").contains(&s.site.secret));
    Ok(())
}

async fn a_machine_that_is_never_made_says_why(s: &Scenario<'_>, collector: &Shared) -> Result<()> {
    s.add_machine("wrong", on_a_missing_bridge()).await?;
    let machine = s
        .blocked(Kind::PROXMOX_MACHINE, "wrong", "BridgeNotFound", &[])
        .await?;
    s.kube.delete(Kind::MACHINE, "wrong").await?;
    let (root, steps) = trace(collector, &machine).await?;

    let last = steps.last().context("it has no step")?;
    assert!(has_failed(&root) && has_failed(last));
    assert_eq!(last.name, "blocked");
    assert_eq!(text(&last.attributes, "error.type"), "BridgeNotFound");
    Ok(())
}
