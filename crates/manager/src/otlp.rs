//! Sends spans to an OpenTelemetry collector, as the standard `OTEL_` variables say.
//!
//! Spans wait in a bounded queue for a thread of their own, and are dropped when it is full. So no
//! collector, however slow, delays a reconcile.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::{BatchSpanProcessor, Config, SpanProcessor},
};
use reqwest::{Certificate, Url};
use tokio::runtime::Handle;
use tracing::{info, warn};

use crate::controllers::Traces;

const PROTOCOL: &str = "http/protobuf";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the exit waits for the last spans.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The export of spans to the collector, if one is configured.
pub struct Export(Option<Arc<BatchSpanProcessor>>);

impl Export {
    /// Starts the export. An error in the variables is logged, and only turns traces off.
    pub fn start(variable: impl Fn(&str) -> Option<String>) -> Self {
        let processor = Collector::from_variables(&variable).and_then(|collector| {
            let start = |collector: Collector| collector.processor(&variable).map(Arc::new);
            collector.map(start).transpose()
        });
        Self(processor.unwrap_or_else(|error| {
            warn!("traces are off: {error:#}");
            None
        }))
    }

    pub fn traces(&self) -> Traces {
        self.0.clone().map_or_else(Traces::default, |processor| {
            Traces::new(processor, Config::default().sampler)
        })
    }

    /// Sends the spans that are still queued.
    pub async fn finish(self) {
        if let Some(processor) = self.0 {
            let flush = move || processor.shutdown_with_timeout(FLUSH_TIMEOUT);
            tokio::task::spawn_blocking(flush).await.ok();
        }
    }
}

/// The settings of the exporter's HTTP client. The exporter reads the other variables itself.
#[derive(Debug, PartialEq)]
struct Collector {
    endpoint: Url,
    timeout: Duration,
    root_file: Option<String>,
}

impl Collector {
    fn from_variables(variable: &impl Fn(&str) -> Option<String>) -> anyhow::Result<Option<Self>> {
        let option = |suffix: &str| {
            ["TRACES_", ""].into_iter().find_map(|signal| {
                let name = format!("OTEL_EXPORTER_OTLP_{signal}{suffix}");
                variable(&name).map(|value| (name, value))
            })
        };
        let is_disabled =
            variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let Some((name, endpoint)) = option("ENDPOINT").filter(|_| !is_disabled) else {
            return Ok(None);
        };
        match variable("OTEL_TRACES_EXPORTER").as_deref() {
            None | Some("otlp") => {}
            Some("none") => return Ok(None),
            Some(other) => bail!("OTEL_TRACES_EXPORTER is {other:?}, but must be otlp or none"),
        }
        // The value is not quoted, since a URL can hold a password.
        let endpoint = Url::parse(&endpoint)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .with_context(|| {
                format!("{name} must be a URL that begins with http:// or https://")
            })?;
        if let Some((name, protocol)) = option("PROTOCOL") {
            ensure!(
                protocol == PROTOCOL,
                "{name} is {protocol:?}, but capve speaks only {PROTOCOL}, usually to port 4318"
            );
        }
        let timeout = option("TIMEOUT").map(|(name, value)| {
            let milliseconds = value.parse().map(Duration::from_millis);
            milliseconds
                .with_context(|| format!("{name} is {value:?}, not a number of milliseconds"))
        });
        Ok(Some(Self {
            endpoint,
            timeout: timeout.transpose()?.unwrap_or(DEFAULT_TIMEOUT),
            root_file: option("CERTIFICATE").map(|(_, path)| path),
        }))
    }

    fn processor(
        self,
        variable: &impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<BatchSpanProcessor> {
        let sender = Sender {
            http: self.client()?,
            runtime: Handle::current(),
            is_failing: AtomicBool::new(false),
        };
        let exporter = SpanExporter::builder().with_http().with_http_client(sender);
        let mut processor = BatchSpanProcessor::builder(exporter.build()?).build();
        processor.set_resource(&resource(variable));
        let collector = self.endpoint.origin().ascii_serialization();
        info!(collector, "sending traces");
        Ok(processor)
    }

    fn client(&self) -> anyhow::Result<reqwest::Client> {
        // A redirect would take the headers, which may be credentials, to another server.
        let client = reqwest::Client::builder()
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .timeout(self.timeout);
        let client = match &self.root_file {
            _ if self.endpoint.scheme() == "http" => client.tls_certs_only([]),
            Some(path) => {
                let pem = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
                let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
                ensure!(!roots.is_empty(), "{path} has no PEM certificate");
                client.tls_certs_only(roots)
            }
            None => client,
        };
        client.build().context("cannot set up TLS")
    }
}

/// The variables win over our own attributes.
fn resource(variable: &impl Fn(&str) -> Option<String>) -> Resource {
    let named = variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    let detector: Box<dyn ResourceDetector> = Box::new(EnvResourceDetector::new());
    Resource::builder()
        .with_service_name("capve")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detector(detector)
        .with_attributes(named)
        .build()
}

#[derive(Debug)]
struct Sender {
    http: reqwest::Client,
    /// The exporter's thread has no runtime.
    runtime: Handle,
    is_failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let (http, request) = (self.http.clone(), reqwest::Request::try_from(request)?);
        let call = async move { http.execute(request).await };
        let sent = self.runtime.spawn(call);
        let reply = sent.await?.map_err(reqwest::Error::without_url);
        self.log_change(match &reply {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(format!("it answered {}", reply.status())),
            Err(error) => anyhow::Chain::new(error)
                .next_back()
                .map(ToString::to_string),
        });
        // The body could only say which spans were refused, and nothing would be done about it.
        let (head, _) = http::Response::<reqwest::Body>::from(reply?).into_parts();
        Ok(http::Response::from_parts(head, Bytes::new()))
    }
}

impl Sender {
    /// Logs the beginning and the end of an outage, since the exporter is silent.
    fn log_change(&self, failure: Option<String>) {
        let was_failing = self.is_failing.swap(failure.is_some(), Ordering::Relaxed);
        match (was_failing, failure) {
            (false, Some(cause)) => warn!(cause, "cannot send traces to the collector"),
            (true, None) => info!("the collector takes traces again"),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:4318");

    fn collector(variables: &[(&str, &str)]) -> anyhow::Result<Option<Collector>> {
        Collector::from_variables(&|name: &str| {
            let found = variables.iter().rfind(|(known, _)| *known == name);
            found.map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn traces_are_off_without_an_endpoint_or_when_switched_off() {
        assert!(collector(&[ENDPOINT]).unwrap().is_some());
        for variables in [
            &[("OTEL_TRACES_EXPORTER", "otlp")][..],
            &[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")],
            &[ENDPOINT, ("OTEL_TRACES_EXPORTER", "none")],
        ] {
            assert_eq!(collector(variables).unwrap(), None, "{variables:?}");
        }
    }

    #[test]
    fn a_variable_for_traces_wins_over_the_general_one() {
        let found = collector(&[
            ENDPOINT,
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", PROTOCOL),
            ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "1500"),
        ]);
        assert_eq!(found.unwrap().unwrap().timeout.as_millis(), 1500);
    }

    #[test]
    fn an_error_names_the_variable_but_no_password() {
        for problem @ (name, _) in [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", "me:hunter2@localhost:4318"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
            ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "10s"),
            ("OTEL_TRACES_EXPORTER", "zipkin"),
        ] {
            let error = format!("{:#}", collector(&[ENDPOINT, problem]).unwrap_err());
            assert!(
                error.contains(name) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
