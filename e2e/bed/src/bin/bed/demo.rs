//! The main job, from `clusterctl init` to a deleted cluster.

use std::{cell::RefCell, collections::BTreeMap, time::Instant};

use anyhow::Result;
use capve_bed::{Bed, Kind, Kube, Options, Site, Tools, checks, report, wait::until};
use capve_sim::Config;

const NAMESPACE: &str = "default";

struct Demo<'a> {
    bed: &'a Bed,
    site: &'a Site,
    kube: Kube,
    started: Instant,
    /// The phase last shown for each Machine.
    phases: RefCell<BTreeMap<String, String>>,
}

pub async fn run() -> Result<()> {
    Tools::install().await?;
    let started = Instant::now();
    heading(
        started,
        "Starting etcd, Kubernetes and a simulated Proxmox of three hosts",
    );
    let bed = Bed::start("demo", Options::default()).await?;
    let site = Site::start(&bed, Config::typical()).await?;
    let kube = bed.kube().namespace(NAMESPACE);
    let outcome = Demo {
        bed: &bed,
        site: &site,
        kube,
        started,
        phases: RefCell::default(),
    }
    .play()
    .await;
    if outcome.is_err() {
        eprintln!("\n{}\n", report(&bed, NAMESPACE, &site).await);
    }
    outcome
}

impl Demo<'_> {
    async fn play(&self) -> Result<()> {
        let Self {
            bed, site, started, ..
        } = *self;
        let variables = site.cluster_variables(bed.subnet()?);
        heading(
            started,
            "clusterctl init --infrastructure proxmox --ipam in-cluster",
        );
        bed.install(&variables).await?;
        self.show(&["get", "providers", "--all-namespaces"]).await?;

        let generate =
            "generate cluster demo --control-plane-machine-count 3 --worker-machine-count 2";
        heading(
            started,
            &format!("clusterctl {generate} | kubectl apply -f -"),
        );
        let manifest = bed
            .clusterctl(&generate.split(' ').collect::<Vec<_>>(), &variables)
            .await?;
        indent(&bed.kubectl(&["apply", "-f", "-"], Some(&manifest)).await?);
        self.running(2).await?;

        for workers in [5, 1] {
            self.kubectl(&[
                "scale",
                "machinedeployment",
                "demo-workers",
                &format!("--replicas={workers}"),
            ])
            .await?;
            self.running(workers).await?;
        }
        until("the seeds to be removed", || async {
            checks::no_seeds(site)
        })
        .await?;
        until("the cluster to be available", || async {
            self.kube
                .get(Kind::CLUSTER, "demo")
                .await?
                .require("Available")
        })
        .await?;
        self.kubectl(&["get", "proxmoxmachines"]).await?;
        heading(started, "The VMs, as Proxmox and their guests see them");
        self.show_vms();

        self.kubectl(&["delete", "cluster", "demo", "--wait=false"])
            .await?;
        until("everything to be deleted", || async {
            self.show_progress().await?;
            checks::nothing_left(&self.kube, site).await
        })
        .await?;
        site.check_schema()?;
        heading(started, "What is left");
        self.show_remains().await?;
        heading(started, "The demo passed");
        Ok(())
    }

    async fn kubectl(&self, args: &[&str]) -> Result<()> {
        heading(self.started, &format!("kubectl {}", args.join(" ")));
        self.show(args).await
    }

    async fn show(&self, args: &[&str]) -> Result<()> {
        indent(&self.bed.kubectl(args, None).await?);
        Ok(())
    }

    async fn running(&self, workers: usize) -> Result<()> {
        until("the Machines to run", || async {
            let outcome = checks::running(&self.kube, self.site, 3, workers).await;
            self.show_progress().await.and(outcome)
        })
        .await?;
        indent(&format!(
            "Running: 3 control plane and {workers} worker Machines"
        ));
        Ok(())
    }

    async fn show_progress(&self) -> Result<()> {
        let machines = self.kube.list(Kind::MACHINE).await?;
        let now: BTreeMap<_, _> = machines
            .iter()
            .map(|it| (it.name().to_owned(), it.text("/status/phase").to_owned()))
            .collect();
        let before = self.phases.replace(now.clone());
        let changed = now
            .iter()
            .filter(|(name, phase)| !phase.is_empty() && before.get(*name) != Some(phase));
        let gone = before
            .keys()
            .filter(|name| !now.contains_key(*name))
            .map(|name| (name, "gone"));
        for (name, phase) in changed
            .map(|(name, phase)| (name, phase.as_str()))
            .chain(gone)
        {
            indent(&format!(
                "{:>3} s  {name:<28} {phase}",
                self.started.elapsed().as_secs()
            ));
        }
        Ok(())
    }

    fn show_vms(&self) {
        let row = |[vmid, name, host, address, id]: [&str; 5]| {
            indent(&format!(
                "{vmid:<6} {name:<28} {host:<5} {address:<17} {id}"
            ));
        };
        row(["VMID", "NAME", "HOST", "ADDRESS", "PROVIDER ID"]);
        for vm in self.site.vms() {
            let system = self.site.sim.guest(vm.vmid).and_then(|guest| guest.system);
            let address = system
                .and_then(|it| it.addresses.first().map(ToString::to_string))
                .unwrap_or_default();
            let id = format!("proxmox://{}", vm.uuid().unwrap_or_default());
            row([
                &vm.vmid.to_string(),
                vm.name().unwrap_or_default(),
                &vm.node,
                &address,
                &id,
            ]);
        }
    }

    async fn show_remains(&self) -> Result<()> {
        let (seeds, disks): (Vec<_>, Vec<_>) = self
            .site
            .volumes()
            .into_iter()
            .partition(|it| it.content == "iso");
        let mut finalizers = 0;
        for kind in checks::CLUSTER_KINDS.into_iter().chain([Kind::SECRET]) {
            let objects = self.kube.list(kind).await?;
            finalizers += objects
                .iter()
                .map(|it| it.items("/metadata/finalizers").len())
                .sum::<usize>();
        }
        for (what, count) in [
            ("VMs", self.site.vms().len()),
            ("disks", disks.len()),
            ("seeds", seeds.len()),
            ("address claims", self.kube.list(Kind::CLAIM).await?.len()),
            ("finalizers", finalizers),
        ] {
            indent(&format!("{count} {what}"));
        }
        Ok(())
    }
}

fn heading(started: Instant, text: &str) {
    println!("\n[{:>3} s] {text}", started.elapsed().as_secs());
}

fn indent(text: &str) {
    for line in text.lines() {
        println!("    {line}");
    }
}
