//! The administrator's connection to Proxmox, which the manager never gets.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail, ensure};
use capve_bed::{Object, Variables, variables, wait::until};
use capve_proxmox::{
    Client, Credentials, Endpoint, HttpsTransport, Options, TaskState, Transport as _, Trust, Upid,
};

use crate::settings::Target;

/// Proxmox omits from its lists what the caller may not see. With fewer privileges than these, a
/// used range could look free, or a leak go unnoticed.
const PRIVILEGES: [&str; 10] = [
    "Datastore.Allocate",
    "Permissions.Modify",
    "Pool.Allocate",
    "Pool.Audit",
    "Realm.AllocateUser",
    "Sys.Audit",
    "Sys.Modify",
    "User.Modify",
    "VM.Allocate",
    "VM.Audit",
];

pub struct Admin {
    pub client: Client,
    pub endpoint: Endpoint,
    pub secret: String,
    transport: Arc<HttpsTransport>,
    /// The `PROXMOX_` variable that says how the certificate is checked, if there is one.
    trust: Variables,
}

impl Admin {
    pub async fn connect(target: &Target) -> Result<Self> {
        let endpoint: Endpoint = target.url.parse().context("CAPVE_E2E_URL")?;
        let secret = std::env::var("CAPVE_E2E_SECRET").context("CAPVE_E2E_SECRET")?;
        let (check, trust) = match (&target.fingerprint, &target.ca_file) {
            (Some(pins), _) => (
                Trust::pinned(pins)?,
                variables([("PROXMOX_FINGERPRINT", pins.clone())]),
            ),
            (None, Some(file)) => {
                let pem = std::fs::read_to_string(file).context("CAPVE_E2E_CA_FILE")?;
                (Trust::ca(&pem)?, variables([("PROXMOX_ROOT_CA", pem)]))
            }
            (None, None) => (Trust::SystemRoots, Variables::new()),
        };
        let transport = Arc::new(HttpsTransport::new(&endpoint, &check)?);
        let credentials = Credentials::token(&target.token, &secret)?;
        let client = Client::new(transport.clone(), credentials, Options::default());
        let held = client.permissions(Some("/")).await?;
        let mut missing = PRIVILEGES.to_vec();
        missing.retain(|name| !held.allows("/", name));
        ensure!(
            missing.is_empty(),
            "CAPVE_E2E_TOKEN needs the role Administrator on /; it lacks {}",
            missing.join(", ")
        );
        Ok(Self {
            client,
            endpoint,
            secret: secret.trim().to_owned(),
            transport,
            trust,
        })
    }

    /// The variables with which `capve` or the manager reaches this Proxmox, with that token.
    pub fn variables_for(&self, token: &str, secret: &str) -> Variables {
        let mut all = variables([
            ("PROXMOX_URL", self.endpoint.to_string()),
            ("PROXMOX_TOKEN", token.into()),
            ("PROXMOX_SECRET", secret.into()),
        ]);
        all.extend(self.trust.clone());
        all
    }

    /// One column of a list that the manager never reads, and so the client has no call for.
    pub async fn column(&self, path: &str, key: &str) -> Result<Vec<String>> {
        let token = format!("PVEAPIToken={}={}", self.client.user(), self.secret);
        let request = http::Request::get(format!("/api2/json{path}"))
            .header(http::header::AUTHORIZATION, token)
            .body(bytes::Bytes::new())?;
        let reply = tokio::time::timeout(Duration::from_secs(35), self.transport.send(request));
        let reply = reply.await??;
        ensure!(reply.status().is_success(), "{path}: {}", reply.status());
        let list: Object = serde_json::from_slice(reply.body())?;
        let cells = list.items("/data").iter().map(|row| row[key].as_str());
        let cells: Option<_> = cells.map(|cell| cell.map(String::from)).collect();
        cells.with_context(|| format!("a row of {path} has no {key}"))
    }

    /// Waits for a task, and fails if the task fails.
    pub async fn finish(&self, task: Upid) -> Result<()> {
        let ended = until("a task to end", || async {
            let state = self.client.task_status(&task).await?;
            ensure!(!state.is_running(), "{} is running", task.kind());
            Ok(state)
        });
        if let TaskState::Failed(error) = ended.await? {
            bail!("{} {}: {error}", task.kind(), task.id());
        }
        Ok(())
    }
}
