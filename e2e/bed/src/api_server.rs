//! kube-apiserver, for the management cluster and for workload clusters.

use std::{fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use serde_json::json;
use tokio::sync::Mutex;

use crate::{host::Host, objects::Kube, pki::Authority, process::Process, wait::until};

pub(crate) struct Settings<'a> {
    /// The name of the log file.
    pub(crate) name: &'a str,
    pub(crate) address: SocketAddr,
    /// The host name that clients use for the server, besides its address.
    pub(crate) public_host: &'a str,
    /// Signs the server's certificate, and is trusted for clients and webhooks.
    pub(crate) ca: &'a Authority,
    pub(crate) etcd_url: &'a str,
    pub(crate) extra_args: &'a [&'a str],
}

/// An API server. Its objects, address and credentials outlast its process.
pub(crate) struct ApiServer {
    pub(crate) address: SocketAddr,
    pub(crate) admin: Kube,
    name: String,
    dir: PathBuf,
    ca_pem: String,
    args: Vec<String>,
    process: Mutex<Option<Process>>,
}

impl ApiServer {
    pub(crate) async fn new(host: &Host, settings: Settings<'_>) -> Result<Self> {
        let Settings {
            name,
            address,
            public_host,
            ca,
            etcd_url,
            extra_args,
        } = settings;
        let dir = host.dir()?;
        // The control plane provider looks for this common name when it checks expiry dates.
        ca.issue("kube-apiserver", &[&address.ip().to_string(), public_host])?
            .write(&dir)?;
        let signing_key = rcgen::KeyPair::generate()?;
        let token = uuid::Uuid::new_v4().to_string();
        let kubeconfig = kubeconfig(address, &ca.pem, &token, "default");
        let tunnel = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{
                "name": "cluster",
                "connection": { "proxyProtocol": "HTTPConnect", "transport": { "uds": { "udsName": dir.join("tunnel") } } },
            }],
        });
        for (file, content) in [
            ("ca.crt", &ca.pem),
            ("sa.key", &signing_key.serialize_pem()),
            ("sa.pub", &signing_key.public_key_pem()),
            (
                "tokens.csv",
                &format!("{token},admin,admin,system:masters\n"),
            ),
            ("egress.json", &tunnel.to_string()),
            ("kubeconfig", &kubeconfig),
        ] {
            fs::write(dir.join(file), content)?;
        }
        let args = [
            &format!("--etcd-servers={etcd_url}"),
            &format!("--etcd-prefix=/{}", uuid::Uuid::new_v4()),
            &format!("--bind-address={}", address.ip()),
            &format!("--secure-port={}", address.port()),
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.96.0.0/24",
            "--egress-selector-config-file=egress.json",
            "--kubelet-preferred-address-types=InternalIP",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
            "--profiling=false",
            "--enable-priority-and-fairness=false",
        ];
        Ok(Self {
            address,
            admin: Kube::connect(&kubeconfig).await?,
            name: format!("kube-apiserver-{name}"),
            ca_pem: ca.pem.clone(),
            args: args
                .iter()
                .chain(extra_args)
                .map(ToString::to_string)
                .collect(),
            dir,
            process: Mutex::new(None),
        })
    }

    /// The Unix socket through which the server reaches Services and kubelets.
    pub(crate) fn tunnel(&self) -> PathBuf {
        self.dir.join("tunnel")
    }

    pub(crate) fn admin_kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    pub(crate) fn kubeconfig_for(&self, token: &str, namespace: &str) -> String {
        kubeconfig(self.address, &self.ca_pem, token, namespace)
    }

    /// Starts the server, unless it runs, and waits until it is ready.
    pub(crate) async fn start(&self, host: &Host) -> Result<()> {
        let mut slot = self.process.lock().await;
        if slot.is_none() {
            let mut command = host.command(&host.tools.kube_apiserver);
            command
                .current_dir(&self.dir)
                .args(&self.args)
                .env("SSL_CERT_FILE", self.dir.join("ca.crt"));
            let mut process = host.spawn(&self.name, &mut command)?;
            process
                .alive_during(until("the API server", || self.admin.is_ready()))
                .await?;
            *slot = Some(process);
        }
        Ok(())
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        if let Some(mut process) = self.process.lock().await.take() {
            process.stop(Duration::ZERO).await?;
        }
        Ok(())
    }
}

fn kubeconfig(server: SocketAddr, ca_pem: &str, token: &str, namespace: &str) -> String {
    let cluster = json!({ "server": format!("https://{server}"), "certificate-authority-data": BASE64.encode(ca_pem) });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "bed", "cluster": cluster }],
        "users": [{ "name": "bed", "user": { "token": token } }],
        "contexts": [{ "name": "bed", "context": { "cluster": "bed", "user": "bed", "namespace": namespace } }],
        "current-context": "bed",
    });
    config.to_string()
}
