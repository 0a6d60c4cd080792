//! One replica of a Deployment, kept running as a process.

use std::{
    collections::BTreeMap, fs, io::Write as _, net::SocketAddr, path::PathBuf, process::ExitStatus,
    sync::Arc, time::Duration,
};

use anyhow::{Context as _, Result, bail};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Context, Program, program::with_flags};
use crate::{
    net::{free_address, plain_http},
    objects::{Kind, Kube, Object},
    process::Process,
};

const CONTAINER: &str = "/spec/template/spec/containers/0";
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// A replica at one moment. Its name and addresses stay the same when its process restarts.
#[derive(Clone, Debug)]
pub struct Replica {
    /// The Pod name.
    pub name: String,
    /// The process ID, while a process runs.
    pub pid: Option<u32>,
    /// Whether the readiness probe passes.
    pub ready: bool,
    /// How each earlier process ended.
    pub exits: Vec<ExitStatus>,
    /// Where the replica serves its probes.
    pub health: SocketAddr,
    /// Where the replica serves its webhooks.
    pub webhook: SocketAddr,
    /// Where the replica serves its metrics.
    pub metrics: SocketAddr,
    /// The file with the replica's output.
    pub log: PathBuf,
}

pub(super) struct Pod {
    /// The Deployment as it was when the Pod was made.
    pub(super) deployment: Object,
    pub(super) state: Mutex<Replica>,
    /// Cancelled to delete the Pod.
    pub(super) deleting: CancellationToken,
    /// Cancelled once the deleted Pod's process has ended.
    pub(super) gone: CancellationToken,
    program: Program,
}

impl Pod {
    pub(super) fn new(context: &Context, deployment: &Object, program: Program) -> Result<Self> {
        let name = format!("{}-{:05x}", deployment.name(), fastrand::u32(..1 << 20));
        let mut webhook = free_address()?;
        webhook.set_port(program.webhook_port.unwrap_or(webhook.port()));
        let replica = Replica {
            log: context.host.log(&name),
            name,
            pid: None,
            ready: false,
            exits: Vec::new(),
            health: free_address()?,
            webhook,
            metrics: free_address()?,
        };
        Ok(Self {
            deployment: deployment.clone(),
            state: Mutex::new(replica),
            deleting: CancellationToken::new(),
            gone: CancellationToken::new(),
            program,
        })
    }

    pub(super) fn namespace(&self) -> &str {
        self.deployment.text("/metadata/namespace")
    }

    pub(super) fn is_ready(&self) -> bool {
        !self.deleting.is_cancelled() && self.state.lock().ready
    }

    pub(super) async fn run(self: Arc<Self>, context: Arc<Context>) {
        while !self.deleting.is_cancelled() {
            let outcome = self.run_once(&context).await;
            {
                let mut state = self.state.lock();
                (state.pid, state.ready) = (None, false);
                state.exits.extend(outcome.as_ref().ok());
                if let Ok(mut log) = fs::File::options()
                    .create(true)
                    .append(true)
                    .open(&state.log)
                {
                    let _ = match outcome {
                        Ok(status) => writeln!(log, "[test bed] the process ended with {status}"),
                        Err(error) => writeln!(log, "[test bed] cannot run the process: {error:#}"),
                    };
                }
            }
            self.deleting
                .run_until_cancelled(sleep(RESTART_DELAY))
                .await;
        }
        self.gone.cancel();
    }

    async fn run_once(&self, context: &Context) -> Result<ExitStatus> {
        let mut process = self.start(context).await?;
        self.state.lock().pid = process.pid();
        let grace =
            self.deployment["spec"]["template"]["spec"]["terminationGracePeriodSeconds"].as_u64();
        tokio::select! {
            status = process.exit() => status,
            failure = self.probe() => failure,
            () = self.deleting.cancelled() => process.stop(Duration::from_secs(grace.unwrap_or(30))).await,
        }
    }

    /// Polls the readiness probe forever, and returns only with an error.
    async fn probe<T>(&self) -> Result<T> {
        let path = self
            .deployment
            .text(&format!("{CONTAINER}/readinessProbe/httpGet/path"));
        let url = format!("http://{}{path}", self.state.lock().health);
        let client = plain_http()?;
        loop {
            let ready = client
                .get(&url)
                .send()
                .await
                .is_ok_and(|reply| reply.status().is_success());
            self.state.lock().ready = ready;
            sleep(Duration::from_millis(if ready { 2000 } else { 100 })).await;
        }
    }

    async fn start(&self, context: &Context) -> Result<Process> {
        let Context {
            host,
            api_server,
            ca,
            ..
        } = context;
        let replica = self.state.lock().clone();
        let namespace = self.namespace();
        let kube = api_server.admin.namespace(namespace);

        let dir = host.dir()?;
        let token = kube
            .token(
                self.deployment
                    .text("/spec/template/spec/serviceAccountName"),
            )
            .await?;
        fs::write(
            dir.join("kubeconfig"),
            api_server.kubeconfig_for(&token, namespace),
        )?;
        let cert_dir = dir.join("k8s-webhook-server/serving-certs");
        ca.issue(&replica.name, &[&format!("*.{namespace}.svc"), "127.0.0.1"])?
            .write(&cert_dir)?;

        let mut env = BTreeMap::new();
        for variable in self.deployment.items(&format!("{CONTAINER}/env")) {
            let variable = Object(variable.clone());
            if let Some(value) = self.value_of(&variable, &replica.name, &kube).await? {
                env.insert(variable.text("/name").to_owned(), value);
            }
        }
        let args = self
            .deployment
            .items(&format!("{CONTAINER}/args"))
            .iter()
            .filter_map(Value::as_str);
        let args = args.map(|arg| {
            env.iter().fold(arg.to_owned(), |arg, (name, value)| {
                arg.replace(&format!("$({name})"), value)
            })
        });
        let flags = self.program.flags.iter().map(|flag| {
            flag.replace("{webhook_port}", &replica.webhook.port().to_string())
                .replace("{cert_dir}", &cert_dir.to_string_lossy())
                .replace("{health}", &replica.health.to_string())
                .replace("{metrics}", &replica.metrics.to_string())
        });

        let mut command = host.command(&self.program.path);
        command
            .args(with_flags(args.collect(), flags.collect()))
            .envs(&env);
        command
            .env("KUBECONFIG", dir.join("kubeconfig"))
            .env("TMPDIR", &dir)
            .env("HOSTNAME", &replica.name);
        if self.program.proxied {
            command.env("HTTPS_PROXY", &host.proxy_url);
        }
        Process::spawn(&mut command, replica.log)
    }

    /// An environment variable's value; `None` if it is optional and its source is missing.
    async fn value_of(&self, variable: &Object, pod: &str, kube: &Kube) -> Result<Option<String>> {
        let source = &variable["valueFrom"];
        if source.is_null() {
            return Ok(Some(variable.text("/value").to_owned()));
        }
        if source["secretKeyRef"].is_object() {
            let [name, key] = ["name", "key"]
                .map(|part| variable.text(&format!("/valueFrom/secretKeyRef/{part}")));
            let secret = kube.find(Kind::SECRET, name).await?;
            return match secret.as_ref().and_then(|secret| secret["data"].get(key)) {
                Some(value) => Ok(Some(String::from_utf8(
                    BASE64.decode(value.as_str().unwrap_or_default())?,
                )?)),
                None if source["secretKeyRef"]["optional"] == true => Ok(None),
                None => bail!("Secret {name} has no key {key}"),
            };
        }
        match source["fieldRef"]["fieldPath"]
            .as_str()
            .with_context(|| format!("unknown source {source}"))?
        {
            "metadata.name" => Ok(Some(pod.to_owned())),
            "metadata.namespace" => Ok(Some(self.namespace().to_owned())),
            "metadata.uid" => Ok(Some(uuid::Uuid::new_v4().to_string())),
            other => bail!("the test bed has no value for the field {other}"),
        }
    }
}
