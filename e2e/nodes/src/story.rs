//! The run: a management cluster, and then for each flavor a cluster that is made, checked,
//! replaced machine by machine, and deleted.

use std::{path::Path, time::Duration};

use anyhow::{Context as _, Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use capve_bed::{
    KUBERNETES_VERSION, Kind, Kube, Site, TOKEN, Variables,
    checks::{no_seeds, nothing_left, running},
    cluster_state, variables,
    wait::within,
};
use capve_sim::{Config, config::TEMPLATE_VMID, guests::Behaviour};
use clap::ValueEnum;
use serde_json::json;

use crate::{
    Options, checks, hypervisor,
    lan::{self, Lan},
    management::Management,
    node::Host,
    say,
    template::Template,
};

const CONTROL_PLANES: usize = 3;
const WORKERS: usize = 2;
/// The timeouts for a step that adds or removes machines, and for any other step.
const MACHINES_TIMEOUT: Duration = Duration::from_mins(12);
const TIMEOUT: Duration = Duration::from_mins(2);
/// kube-vip's lease lasts 15 s. A gap of several leases is no handover, but an outage.
const MAX_GAP: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, ValueEnum)]
pub enum Flavor {
    Default,
    DualStack,
}

impl Flavor {
    /// The flavor's name, which is also the name of its cluster.
    fn name(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::DualStack => "dual-stack",
        }
    }

    fn families(self) -> usize {
        match self {
            Self::Default => 1,
            Self::DualStack => 2,
        }
    }
}

pub async fn run(options: &Options, scratch: &Path, logs: &Path) -> Result<()> {
    say(&format!(
        "Writing the nodes' template. Logs go to {}",
        logs.display()
    ));
    let template = Template::build(&scratch.join("template"), options).await?;
    match &options.kube_vip {
        Some(path) => say(&format!("kube-vip is {}", path.display())),
        None => say("A script stands in for kube-vip, since CAPVE_KUBE_VIP names no program"),
    }
    lan::require_isolation(&template.packages).await?;
    let site = Site::without_nodes(Config {
        guest: Behaviour::External,
        ..Config::typical()
    })
    .await?;
    let lan = Lan::create(&template.packages, site.server.address()).await?;
    let host = Host {
        scratch,
        logs,
        layers: template.layers()?,
    };

    template.import_images(&host).await?;

    say("Starting the management cluster's node");
    let management = Management::start(&host, &template, options).await?;
    say("Running clusterctl init");
    let credentials = variables([
        ("PROXMOX_URL", format!("https://{}", lan::PROXMOX)),
        ("PROXMOX_TOKEN", TOKEN.into()),
        ("PROXMOX_SECRET", site.secret.clone()),
        ("PROXMOX_FINGERPRINT", site.server.fingerprint().into()),
    ]);
    management.install(&credentials).await?;
    say(&format!(
        "The manager's Pod is ready, from {}",
        management.check_manager().await?
    ));

    let kube = management.kube.namespace("default");
    let clusters = async {
        for &flavor in &options.flavors {
            let cluster = Cluster {
                flavor,
                kube: &kube,
                site: &site,
                lan: &lan,
            };
            cluster.live(&management).await?;
            management.check_manager().await?;
            say(&format!("{}: passed", flavor.name()));
        }
        anyhow::Ok(())
    };
    let outcome = tokio::select! {
        outcome = Box::pin(clusters) => outcome,
        Err(error) = hypervisor::run(&host, &site) => Err(error),
    };
    if outcome.is_err() {
        eprintln!("{}", cluster_state(&kube, &site).await.join("\n"));
    }
    outcome.with_context(|| format!("each node's /var/log is in {}", logs.display()))
}

struct Cluster<'a> {
    flavor: Flavor,
    /// The management cluster, in the cluster's namespace.
    kube: &'a Kube,
    site: &'a Site,
    lan: &'a Lan<'a>,
}

impl Cluster<'_> {
    async fn live(&self, management: &Management) -> Result<()> {
        let name = self.flavor.name();
        say(&format!(
            "{name}: making {CONTROL_PLANES} control planes and {WORKERS} workers"
        ));
        let flavor = match self.flavor {
            Flavor::Default => "",
            Flavor::DualStack => name,
        };
        let generate =
            format!("generate cluster {name} --target-namespace default --flavor={flavor}");
        let manifest = management
            .clusterctl(&generate, &flavor_variables()?)
            .await?;
        // A Pod's webhook is reachable only once kube-proxy has seen that the Pod is ready.
        within(TIMEOUT, "the webhooks", || self.kube.apply_yaml(&manifest)).await?;
        within(MACHINES_TIMEOUT, "the Machines", || self.is_running()).await?;
        let secret = self
            .kube
            .get(Kind::SECRET, &format!("{name}-kubeconfig"))
            .await?;
        let kubeconfig = String::from_utf8(BASE64.decode(secret.text("/data/value"))?)?;
        self.check(&kubeconfig).await?;

        say(&format!("{name}: replacing every machine"));
        let mut gaps = checks::gaps_during(&kubeconfig, self.replace_machines()).await?;
        gaps.sort_by(|a, b| b.cmp(a));
        let longest = &gaps[..gaps.len().min(4)];
        say(&format!(
            "{name}: the endpoint answered {} times; longest gaps {longest:.1?}",
            gaps.len()
        ));
        ensure!(
            gaps.iter().all(|gap| *gap < MAX_GAP),
            "the endpoint was away for too long"
        );
        self.check(&kubeconfig).await?;

        say(&format!("{name}: deleting the cluster"));
        self.kube.delete(Kind::CLUSTER, name).await?;
        within(MACHINES_TIMEOUT, "the deletion", || {
            nothing_left(self.kube, self.site)
        })
        .await?;
        say(&format!(
            "{name}: no VM, disk, seed, address or object is left"
        ));
        Ok(())
    }

    async fn is_running(&self) -> Result<()> {
        running(self.kube, self.site, CONTROL_PLANES, WORKERS).await
    }

    async fn check(&self, kubeconfig: &str) -> Result<()> {
        let (name, families) = (self.flavor.name(), self.flavor.families());
        let workload = Kube::connect(kubeconfig).await?;
        let nodes = within(TIMEOUT, "the Nodes", || async {
            no_seeds(self.site)?;
            checks::nodes(self.kube, &workload, self.site, families).await
        })
        .await?;
        say(&format!(
            "{name}: every Node is Ready, and every seed is removed"
        ));
        for node in &nodes {
            let (addresses, ranges) = (checks::addresses(node), checks::pod_ranges(node));
            say(&format!(
                "  {} is at {addresses:?}, with Pods in {ranges:?}",
                node.name()
            ));
        }
        let hosts = checks::pod_reaches_service(&workload, self.lan, &nodes, families).await?;
        say(&format!(
            "{name}: a Pod reached a Service on another Node at {}",
            hosts.join(", ")
        ));
        Ok(())
    }

    async fn replace_machines(&self) -> Result<()> {
        let old = checks::names(&self.kube.list(Kind::MACHINE).await?);
        let now = format!("{:.0}", jiff::Timestamp::now());
        for kind in [Kind::CONTROL_PLANE, Kind::MACHINE_DEPLOYMENT] {
            for owner in self.kube.list(kind).await? {
                let patch = json!({ "spec": { "rollout": { "after": now } } });
                self.kube.patch(kind, owner.name(), patch).await?;
            }
        }
        within(MACHINES_TIMEOUT, "the new Machines", || async {
            let current = checks::names(&self.kube.list(Kind::MACHINE).await?);
            ensure!(current.is_disjoint(&old), "the Machines are {current:?}");
            self.is_running().await
        })
        .await
    }
}

/// Sets only the variables that the flavors require, so that their own defaults are tested.
fn flavor_variables() -> Result<Variables> {
    let mut all = xtask::example_variables()?;
    all.extend(variables([
        ("KUBERNETES_VERSION", format!("v{KUBERNETES_VERSION}")),
        ("CONTROL_PLANE_MACHINE_COUNT", CONTROL_PLANES.to_string()),
        ("WORKER_MACHINE_COUNT", WORKERS.to_string()),
        ("TEMPLATE_VMID", TEMPLATE_VMID.to_string()),
        ("BRIDGE", lan::BRIDGE.into()),
        ("CONTROL_PLANE_ENDPOINT_IP", lan::ENDPOINT.into()),
        ("NODE_IP_RANGES", format!("[{}]", lan::NODES)),
        ("GATEWAY", lan::GATEWAY.into()),
        ("DNS_SERVERS", format!("[{}]", lan::GATEWAY)),
        ("NODE_IPV6_RANGES", format!("[{}]", lan::IPV6_NODES)),
        ("IPV6_GATEWAY", lan::IPV6_GATEWAY.into()),
    ]));
    Ok(all)
}
