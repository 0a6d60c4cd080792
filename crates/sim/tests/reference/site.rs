//! A simulator on the `realistic` profile, and a bare client for it.

use std::time::Duration;

use bytes::Bytes;
use capve_sim::{
    Config, Simulator,
    config::{ADMIN_SECRET, ADMIN_TOKEN, Timing},
    faults::Action,
};
use http::{Request, Response};
use hyper::ext::ReasonPhrase;
use serde_json::Value;

pub const CLONE: &str = "/nodes/pve1/qemu/9000/clone";
pub const VM: &str = "/nodes/pve1/qemu/100";

pub fn config() -> Config {
    Config {
        timing: Timing::realistic(),
        ..Config::typical()
    }
}

pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub struct Site {
    pub sim: Simulator,
    token: String,
}

pub struct Reply(pub Response<Bytes>);

impl Reply {
    pub fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub fn reason(&self) -> &str {
        let reason = self.0.extensions().get::<ReasonPhrase>();
        reason.map_or("", |reason| str::from_utf8(reason.as_bytes()).unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(self.0.body()).unwrap()
    }

    #[track_caller]
    pub fn data(&self) -> Value {
        assert_eq!(self.status(), 200, "{:?}", self.0);
        self.json()["data"].take()
    }

    #[track_caller]
    pub fn fails(&self, status: u16, text: &str) {
        let whole = format!(
            "{} {}",
            self.reason(),
            String::from_utf8_lossy(self.0.body())
        );
        assert!(
            self.status() == status && whole.contains(text),
            "got {} {whole}",
            self.status()
        );
    }
}

impl Site {
    pub fn new() -> Self {
        Self::with(config())
    }

    pub fn with(config: Config) -> Self {
        Self {
            sim: Simulator::new(config).unwrap(),
            token: format!("{ADMIN_TOKEN}={ADMIN_SECRET}"),
        }
    }

    /// A site with the stopped linked clone 100 on `pve1`.
    pub async fn with_vm() -> Self {
        Self::with_vm_in(config()).await
    }

    pub async fn with_vm_in(config: Config) -> Self {
        let site = Self::with(config);
        site.ok("POST", CLONE, "newid=100&name=one").await;
        site
    }

    pub fn as_token(&self, token: &str) -> Self {
        Self {
            sim: self.sim.clone(),
            token: token.into(),
        }
    }

    #[track_caller]
    pub fn act(&self, action: Action) {
        self.sim.act(action).unwrap();
    }

    pub fn request(&self, method: &str, path: &str) -> http::request::Builder {
        let request = Request::builder()
            .method(method)
            .uri(format!("/api2/json{path}"));
        request.header("Authorization", format!("PVEAPIToken={}", self.token))
    }

    pub async fn send(&self, request: http::request::Builder, body: impl Into<Bytes>) -> Reply {
        Reply(self.sim.handle(request.body(body.into()).unwrap()).await)
    }

    /// Sends a form, escaping the `=` and `;` inside its values.
    pub async fn call(&self, method: &str, path: &str, form: &str) -> Reply {
        let escape = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            format!(
                "{name}={}",
                value
                    .replace('=', "%3D")
                    .replace(';', "%3B")
                    .replace('+', "%2B")
            )
        };
        let form: Vec<_> = form
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(escape)
            .collect();
        self.send(self.request(method, path), form.join("&")).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call("GET", path, "").await
    }

    pub async fn end(&self, started: &Reply) -> String {
        self.sim
            .task_end(started.data().as_str().unwrap())
            .await
            .unwrap()
    }

    /// Starts a task, and returns its exit status.
    pub async fn task(&self, method: &str, path: &str, form: &str) -> String {
        self.end(&self.call(method, path, form).await).await
    }

    /// Starts a task, and returns its whole log.
    pub async fn log(&self, method: &str, path: &str, form: &str) -> String {
        let started = self.call(method, path, form).await;
        self.end(&started).await;
        let upid = started.data().as_str().unwrap().to_owned();
        let node = upid.split(':').nth(1).unwrap();
        let log = self.get(&format!("/nodes/{node}/tasks/{upid}/log")).await;
        log.data().to_string()
    }

    /// Takes privileges from the admin's token.
    pub fn restrict(&self, privileges: &[&str]) {
        self.act(Action::Restrict {
            who: ADMIN_TOKEN.into(),
            privileges: privileges.iter().map(|&name| name.into()).collect(),
        });
    }

    pub async fn ok(&self, method: &str, path: &str, form: &str) {
        assert_eq!(self.task(method, path, form).await, "OK");
    }

    pub async fn set(&self, form: &str) -> Reply {
        self.call("PUT", &format!("{VM}/config"), form).await
    }

    pub async fn power(&self, verb: &str, form: &str) -> String {
        self.task("POST", &format!("{VM}/status/{verb}"), form)
            .await
    }

    /// The row of a VMID in `/cluster/resources`, or null.
    pub async fn row(&self, vmid: u32) -> Value {
        let rows = self.get("/cluster/resources?type=vm").await.data();
        rows.as_array()
            .unwrap()
            .iter()
            .find(|row| row["vmid"] == vmid)
            .cloned()
            .unwrap_or_default()
    }

    pub fn volids(&self) -> Vec<String> {
        self.sim
            .volumes()
            .into_iter()
            .map(|volume| volume.volid)
            .collect()
    }

    pub fn put_iso(&self, storage: &str, content: Vec<u8>) {
        self.act(Action::PutIso {
            node: "pve1".into(),
            storage: storage.into(),
            name: "seed.iso".into(),
            content,
        });
    }
}
