//! A scripted transport, and the settings of the property tests.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response};
use hyper::ext::ReasonPhrase;
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::Instant;

use crate::{Client, Credentials, NodeName, Options, Transport, TransportError, Vmid};

pub const SECRET: &str = "5ec2e700-0000-4000-8000-000000000001";
pub const UPID: &str = "UPID:pve1:0000C530:0161F3A8:6553F100:qmclone:9000:capve@pve!ci:";
pub const VM: Vmid = Vmid::MIN;

pub type Outcome = Result<Response<Bytes>, TransportError>;

pub fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(8006),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn node() -> NodeName {
    "pve1".parse().unwrap()
}

pub fn token() -> Credentials {
    Credentials::token("capve@pve!ci", SECRET).unwrap()
}

pub fn data(json: &str) -> Response<Bytes> {
    Response::new(format!(r#"{{"data":{json}}}"#).into())
}

pub fn failure(status: u16, reason: &str, body: &str) -> Response<Bytes> {
    let reason = ReasonPhrase::try_from(reason.as_bytes()).unwrap();
    let response = Response::builder().status(status).extension(reason);
    response.body(body.to_owned().into()).unwrap()
}

/// Gives its outcomes in order, each after `latency`, and then hangs.
pub struct Script {
    latency: Duration,
    outcomes: Mutex<VecDeque<Outcome>>,
    pub requests: Mutex<Vec<(Instant, Request<Bytes>)>>,
}

impl Script {
    pub fn new(latency: Duration, outcomes: impl IntoIterator<Item = Outcome>) -> Arc<Self> {
        Arc::new(Self {
            latency,
            outcomes: Mutex::new(outcomes.into_iter().collect()),
            requests: Mutex::default(),
        })
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    pub fn request(&self, index: usize) -> Request<Bytes> {
        self.requests.lock()[index].1.clone()
    }
}

impl Transport for Script {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, Outcome> {
        self.requests.lock().push((Instant::now(), request));
        let outcome = self.outcomes.lock().pop_front();
        Box::pin(async move {
            tokio::time::sleep(self.latency).await;
            match outcome {
                Some(outcome) => outcome,
                None => std::future::pending().await,
            }
        })
    }
}

pub fn scripted(outcomes: impl IntoIterator<Item = Outcome>) -> (Client, Arc<Script>) {
    let script = Script::new(Duration::ZERO, outcomes);
    (
        Client::new(script.clone(), token(), Options::default()),
        script,
    )
}

/// A client whose next call is answered with this `data`.
pub fn answering(json: &str) -> Client {
    scripted([Ok(data(json))]).0
}
