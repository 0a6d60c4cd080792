//! Holds up deletions inside the API server, as a slow admission webhook would.

use std::{io, net::SocketAddr};

use anyhow::{Result, ensure};
use axum::{Json, Router, routing::post, serve::Listener};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;

use crate::{
    objects::{Kind, Kube},
    pki::Authority,
    scenario::Scenario,
    wait::until,
};

const CONFIGURATION: Kind<'_> = Kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
);
const LOOPBACK: &str = "127.0.0.1";

/// While a `Stall` exists, the deletion of a scenario's ProxmoxMachine pauses for up to 30 s after
/// the API server has checked its finalizers.
pub struct Stall {
    kube: Kube,
    name: String,
    signals: Signals,
    _server: JoinSet<io::Result<()>>,
}

#[derive(Clone, Default)]
struct Signals {
    is_registered: CancellationToken,
    has_caught: CancellationToken,
    is_lifted: CancellationToken,
}

impl Stall {
    /// Returns once the stall is in force for `machine`, which must exist.
    pub async fn begin(s: &Scenario<'_>, machine: &str) -> Result<Self> {
        let ca = Authority::generate("stall")?;
        let listener = TlsListener {
            tcp: TcpListener::bind((LOOPBACK, 0)).await?,
            tls: ca.issue("stall", &[LOOPBACK])?.acceptor()?,
        };
        let configuration = configuration(&s.namespace, listener.local_addr()?, &ca);
        let signals = Signals::default();
        let of_handler = signals.clone();
        let handler = move |Json(review)| of_handler.clone().answer(review);
        let router = Router::new().route("/", post(handler));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, router).into_future());

        s.kube.apply(configuration).await?;
        let dry_run = DeleteParams::default().dry_run();
        until("the API server to call the webhook", || async {
            let kind = Kind::PROXMOX_MACHINE;
            s.kube.delete_with(kind, machine, &dry_run).await?;
            ensure!(signals.is_registered.is_cancelled(), "it has not");
            Ok(())
        })
        .await?;
        Ok(Self {
            kube: s.kube.clone(),
            name: s.namespace.clone(),
            signals,
            _server: server,
        })
    }

    /// Waits until a deletion is held up.
    pub async fn caught(&self) {
        self.signals.has_caught.cancelled().await;
    }

    /// Lets every deletion go on.
    pub async fn lift(&self) -> Result<()> {
        self.signals.is_lifted.cancel();
        self.kube.delete(CONFIGURATION, &self.name).await
    }
}

impl Signals {
    async fn answer(self, review: Value) -> Json<Value> {
        self.is_registered.cancel();
        if review["request"]["dryRun"] != true {
            self.has_caught.cancel();
            self.is_lifted.cancelled().await;
        }
        Json(json!({
            "apiVersion": review["apiVersion"],
            "kind": review["kind"],
            "response": { "uid": review["request"]["uid"], "allowed": true },
        }))
    }
}

fn configuration(namespace: &str, address: SocketAddr, ca: &Authority) -> Value {
    json!({
        "apiVersion": CONFIGURATION.0,
        "kind": CONFIGURATION.1,
        "metadata": { "name": namespace },
        "webhooks": [{
            "name": "stall.bed.invalid",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": namespace } },
            "clientConfig": { "url": format!("https://{address}/"), "caBundle": STANDARD.encode(&ca.pem) },
            "rules": [{
                "apiGroups": ["infrastructure.cluster.x-k8s.io"],
                "apiVersions": ["*"],
                "operations": ["DELETE"],
                "resources": ["proxmoxmachines"],
            }],
        }],
    })
}

struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.tcp).await;
            if let Ok(stream) = self.tls.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.tcp.local_addr()
    }
}
