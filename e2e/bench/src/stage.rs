//! A fresh management cluster for each run: etcd, an API server and the contender.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result};
use capve_bed::{Bed, Kind, Kube, Options, Program, Site, TOKEN, Variables};
use capve_sim::config::{ADMIN_SECRET, ADMIN_TOKEN};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{cluster::each, ipam, meters::Writes, progress::Progress, site::Calls};

const UNRELATED_SECRETS: u32 = 5000;
/// The period of capve's inventory.
const QUIET: Duration = Duration::from_secs(5);
/// The limit on waiting, because a contender may never become idle.
const LONGEST_SETTLING: Duration = Duration::from_mins(1);

pub enum Contender {
    Capve {
        flags: Vec<String>,
    },
    /// A manager that takes CAPMOX's flags. It runs in capve's Deployment, with capve's CRDs and with
    /// every privilege in Kubernetes and in Proxmox.
    Peer(PathBuf),
}

impl Contender {
    pub fn is_peer(&self) -> bool {
        matches!(self, Self::Peer(_))
    }

    pub fn credentials(&self, site: &Site) -> Value {
        let mut credentials = site.credentials();
        if self.is_peer() {
            credentials["token"] = ADMIN_TOKEN.into();
            credentials["secret"] = ADMIN_SECRET.into();
        }
        credentials
    }

    pub fn calls(&self, site: &Site) -> Calls {
        Calls::of(&site.sim, if self.is_peer() { ADMIN_TOKEN } else { TOKEN })
    }

    fn program(&self, most_clones: u32) -> Result<Program> {
        Ok(match self {
            Self::Peer(path) => Program::capmox(std::path::absolute(path)?),
            Self::Capve { flags } => {
                let mut program = Program::capve(capve_bed::binaries()?.join("manager"));
                let caps = ["node", "storage"].map(|on| format!("--clones-per-{on}={most_clones}"));
                program.flags.extend(caps.iter().chain(flags).cloned());
                program
            }
        })
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_peer() { "peer" } else { "capve" })
    }
}

pub struct Stage<'a> {
    pub contender: &'a Contender,
    pub progress: Progress,
    pub writes: Writes,
    _players: JoinSet<()>,
    pub bed: Bed,
}

impl<'a> Stage<'a> {
    pub async fn start(contender: &'a Contender, most_clones: u32) -> Result<Self> {
        let options = Options {
            images: vec![("capve".into(), contender.program(most_clones)?)],
            manager_only: true,
            ..Options::default()
        };
        let bed = Bed::start(&format!("bench-{contender}"), options).await?;
        eprintln!("  logs are in {}", bed.logs().display());
        if contender.is_peer() {
            bed.kube().apply(all_privileges()).await?;
        }
        bed.install(&Variables::new()).await?;
        let (progress, writes, mut players) = <(Progress, Writes, JoinSet<()>)>::default();
        players.spawn(progress.clone().follow(bed.kube().clone()));
        players.spawn(ipam::serve(bed.kube().clone(), writes.clone()));
        Ok(Self {
            contender,
            progress,
            writes,
            _players: players,
            bed,
        })
    }

    pub async fn namespace(&self, name: &str) -> Result<Kube> {
        let Kind(api_version, kind) = Kind::NAMESPACE;
        let object =
            json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } });
        self.bed.kube().apply(object).await?;
        Ok(self.bed.kube().namespace(name))
    }

    /// Fills a cluster's own namespace with Secrets of 2 KiB that mean nothing to a provider.
    pub async fn add_unrelated_secrets(&self, namespace: &str) -> Result<()> {
        let kube = self.namespace(namespace).await?;
        let name = |number| format!("unrelated-{number}");
        let names: Vec<_> = (0..UNRELATED_SECRETS).map(name).collect();
        each(&names, async |name| {
            let secret = json!({
                "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name },
                "stringData": { "value": "x".repeat(2048) },
            });
            self.writes.own(kube.apply(secret)).await
        })
        .await
    }

    /// The manager's PID. Fails if the manager has ever exited, which invalidates every figure.
    pub fn pid(&self) -> Result<u32> {
        let replica = self.bed.manager().replicas().pop();
        let first_life = replica.filter(|replica| replica.exits.is_empty());
        let pid = first_life.and_then(|replica| replica.pid);
        pid.context("the manager has exited")
    }

    pub async fn kube_writes(&self) -> Result<f64> {
        self.writes.read(self.bed.kube()).await
    }

    /// Waits until the contender does nothing but poll, so that its late work is counted too.
    pub async fn settle(&self, site: &Site) {
        let (began, mut last) = (Instant::now(), None);
        loop {
            let now = Some(self.contender.calls(site).without_polling());
            if std::mem::replace(&mut last, now) == now || began.elapsed() > LONGEST_SETTLING {
                return;
            }
            sleep(QUIET).await;
        }
    }
}

fn all_privileges() -> Value {
    let group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": format!("{group}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": "peer" },
        "roleRef": { "apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "apiGroup": group, "kind": "Group", "name": "system:serviceaccounts" }],
    })
}
