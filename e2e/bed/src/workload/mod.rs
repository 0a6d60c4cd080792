//! Workload clusters, made from the simulator's guests and from nothing else: a wrong seed means
//! no Node.

mod cluster;
mod kubeadm;
mod node;
mod port_forward;

use std::{
    collections::BTreeMap, fs::File, io::Write as _, path::PathBuf, sync::Arc, time::Duration,
};

use anyhow::{Context as _, Result, bail};
use capve_sim::{
    Simulator,
    guests::{Guest, Status, System},
};
use tokio::sync::Mutex;

use self::{
    cluster::Cluster,
    kubeadm::{Command, Kubeadm},
};
use crate::{bed::Bed, host::Host};

/// The number of a site, and the serial number of a VM there.
type Serial = (u16, u64);

struct Node {
    config: Kubeadm,
    up: bool,
}

/// Plays kubeadm and the kubelet for VMs that no simulator runs. Dropping it stops their clusters.
pub struct StandInNodes(Mutex<Guests>);

impl StandInNodes {
    /// Creates the stand-in, which stores its clusters in `bed`'s etcd.
    pub fn new(bed: &Bed) -> Self {
        let guests = Guests::new(bed.host.clone(), bed.etcd.url(), bed.host.log("guests"));
        Self(Mutex::new(guests))
    }

    /// Registers `system` as a Node, unless this `serial` is already registered.
    pub async fn register(&self, serial: u64, system: &System) -> Result<()> {
        self.0.lock().await.register((0, serial), system).await
    }
}

/// Plays kubeadm and the kubelet for the guests of the sites that share a network.
pub(crate) struct Guests {
    host: Arc<Host>,
    etcd_url: String,
    log: PathBuf,
    /// The clusters, by control plane endpoint.
    clusters: BTreeMap<String, Cluster>,
    nodes: BTreeMap<Serial, Node>,
    /// What was last logged about each VM.
    problems: BTreeMap<Serial, String>,
}

impl Guests {
    pub(crate) fn new(host: Arc<Host>, etcd_url: String, log: PathBuf) -> Self {
        Self {
            host,
            etcd_url,
            log,
            clusters: BTreeMap::new(),
            nodes: BTreeMap::new(),
            problems: BTreeMap::new(),
        }
    }

    /// Follows one site's guests. `site` is a number that identifies the site.
    pub(crate) async fn follow(all: Arc<Mutex<Self>>, site: u16, sim: Simulator) {
        let mut changes = sim.changes();
        loop {
            changes.mark_unchanged();
            all.lock().await.catch_up(site, &sim).await;
            // The timeout makes the loop retry failed work even if nothing changes.
            let _ = tokio::time::timeout(Duration::from_secs(1), changes.changed()).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn catch_up(&mut self, site: u16, sim: &Simulator) {
        let guests = sim.guests();
        let running: Vec<_> = guests
            .iter()
            .filter(|it| it.ready().is_some())
            .map(|it| it.serial)
            .collect();
        let silent = self
            .nodes
            .iter()
            .filter(|((at, serial), node)| *at == site && node.up && !running.contains(serial));
        for serial in silent.map(|(serial, _)| *serial).collect::<Vec<_>>() {
            let outcome = self.halt(serial).await;
            self.note(serial, "a stopped guest", outcome);
        }
        for guest in &guests {
            let serial = (site, guest.serial);
            let outcome = self.boot(serial, guest).await;
            self.note(serial, &format!("VM {}", guest.vmid), outcome);
        }
    }

    async fn boot(&mut self, serial: Serial, guest: &Guest) -> Result<()> {
        if let Status::Failed(cause) = &guest.status {
            bail!("its bootstrap failed: {cause}");
        }
        match guest.ready() {
            Some(system) => self.register(serial, system).await,
            None => Ok(()),
        }
    }

    async fn register(&mut self, serial: Serial, system: &System) -> Result<()> {
        if !self.nodes.contains_key(&serial) {
            let Some(config) = Kubeadm::read(system)? else {
                return Ok(());
            };
            if let Command::Init(cluster) = &config.command {
                // An earlier cluster may still hold the endpoint's address.
                self.clusters.remove(&config.endpoint);
                let cluster = Cluster::init(&self.host, &self.etcd_url, &config, cluster).await?;
                self.clusters.insert(config.endpoint.clone(), cluster);
            }
            cluster_of(&mut self.clusters, &config)?
                .admit(&config)
                .await?;
            self.nodes.insert(serial, Node { config, up: false });
        }
        if let Some(node) = self.nodes.get_mut(&serial).filter(|node| !node.up) {
            cluster_of(&mut self.clusters, &node.config)?
                .boot(&self.host, &node.config)
                .await?;
            node.up = true;
        }
        Ok(())
    }

    async fn halt(&mut self, serial: Serial) -> Result<()> {
        self.nodes.entry(serial).and_modify(|node| node.up = false);
        let Some(Node { config, .. }) = self.nodes.get(&serial) else {
            return Ok(());
        };
        let has_control_plane = self.nodes.values().any(|other| {
            other.up && other.config.is_control_plane && other.config.endpoint == config.endpoint
        });
        cluster_of(&mut self.clusters, config)?
            .halt(&config.node_name, has_control_plane)
            .await
    }

    fn note(&mut self, serial: Serial, subject: &str, outcome: Result<()>) {
        let Err(error) = outcome else { return };
        let line = format!("{subject}: {error:#}");
        if self.problems.insert(serial, line.clone()).as_ref() != Some(&line) {
            let log = File::options().create(true).append(true).open(&self.log);
            let _ = log.and_then(|mut log| writeln!(log, "{line}"));
        }
    }
}

fn cluster_of<'a>(
    clusters: &'a mut BTreeMap<String, Cluster>,
    guest: &Kubeadm,
) -> Result<&'a mut Cluster> {
    clusters
        .get_mut(&guest.endpoint)
        .with_context(|| format!("no cluster answers at {}", guest.endpoint))
}
