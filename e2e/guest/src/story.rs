//! The run: first boot, join, the seed's removal, a reboot, deletion.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Bed, Options, Scenario, Site, Variables, checks::no_seeds, wait::until};
use capve_sim::guests::{Format, System};

use crate::{
    agent::Agent,
    checks::{self, Check, Expected},
    cluster::{self, Keys},
    image::{Image, KUBEADM_CONFIG},
    network,
    qemu::{self, Qemu},
};

const HOST_KEY: &str = "/etc/ssh/ssh_host_ed25519_key.pub";
const CLOUD_INIT_STATUS: &str = "/run/cloud-init/status.json";

struct Story<'a> {
    s: &'a Scenario<'a>,
    started: Instant,
}

pub async fn run(image: &Image) -> Result<()> {
    let started = Instant::now();
    let keys = Keys::generate().await?;
    say(started, "Starting Kubernetes, Cluster API and the manager");
    let bed = Box::pin(Bed::start("guest", Options::default())).await?;
    bed.install(&Variables::new()).await?;
    let scenario = Scenario::on(&bed, Site::start(&bed, cluster::proxmox()).await?).await?;
    let story = Story {
        s: &scenario,
        started,
    };
    let play = async |_: &Scenario<'_>| Box::pin(story.play(image, &keys)).await;
    scenario.check(play).await?;
    say(started, "The guest test passed");
    Ok(())
}

impl Story<'_> {
    async fn play(&self, image: &Image, keys: &Keys) -> Result<()> {
        let s = self.s;
        self.say("Making a cluster with a simulated control plane and a real worker");
        cluster::create(s, keys).await?;
        let vm = until("the worker's VM", || async { cluster::started_worker(s) }).await?;
        let hardware = s.site.sim.hardware(vm.vmid).context("the VM stopped")?;
        let log = s.bed.logs().join("console.log");
        let engine = if qemu::has_kvm() { "KVM" } else { "emulation" };
        self.say(&format!(
            "Booting VM {} in QEMU, with {engine}; its console is {}",
            vm.vmid,
            log.display()
        ));
        let (qemu, agent) = Qemu::start(image, hardware.clone(), &log).await?;
        let machine = s.provisioned(vm.name().unwrap_or_default()).await?;
        let expected = Expected {
            hostname: machine.name(),
            provider_id: machine.text("/spec/providerID"),
            cards: &hardware.nics,
            keys,
        };
        let life = self.live(&agent, vm.vmid, &expected);
        tokio::try_join!(qemu.follow(&s.site.sim, vm.vmid), life).map(drop)
    }

    async fn live(&self, agent: &Agent, vmid: u32, expected: &Expected<'_>) -> Result<()> {
        let s = self.s;
        agent.booted().await?;
        let seed = Check::new("the seed is there", ["cidata"], checks::discs(agent).await?);
        self.judge("First boot", agent, expected, [seed]).await?;
        let host_key = agent.read(HOST_KEY).await?;

        self.say("Making a Node from the configuration that the guest gave kubeadm");
        s.site.sim.report_boot(vmid, system(agent).await?)?;
        s.running(1, 1).await?;
        until("the manager to remove the seed", || async {
            no_seeds(&s.site)?;
            let discs = checks::discs(agent).await?;
            ensure!(discs.is_empty(), "the guest still sees {discs:?}");
            Ok(())
        })
        .await?;

        self.say("The Machine runs, and the manager has removed the seed. Rebooting");
        agent.reboot().await?;
        let since = [
            Check::new("the seed is gone", [""; 0], checks::discs(agent).await?),
            Check::new(
                "the SSH host key is the same",
                [host_key],
                [agent.read(HOST_KEY).await?],
            ),
        ];
        self.judge("Second boot", agent, expected, since).await?;

        self.say("Deleting the cluster");
        s.delete_clusters().await
    }

    /// Prints every check, and then fails if any check failed.
    async fn judge(
        &self,
        boot: &str,
        agent: &Agent,
        expected: &Expected<'_>,
        further: impl IntoIterator<Item = Check>,
    ) -> Result<()> {
        self.say(&format!("{boot}: {}", durations(agent).await?));
        let mut all = checks::all(agent, expected).await?;
        all.extend(further);
        for line in all.iter().map(Check::to_string) {
            println!("        {}", line.replace('\n', "\n        "));
        }
        let failed = all.iter().filter(|check| !check.holds()).count();
        ensure!(
            failed == 0,
            "{boot}: {failed} of {} checks failed",
            all.len()
        );
        Ok(())
    }

    fn say(&self, text: &str) {
        say(self.started, text);
    }
}

/// How long the boot took, and its wait for the network. Both are printed, but not checked.
async fn durations(agent: &Agent) -> Result<String> {
    let whole = agent.run("systemd-analyze time").await?;
    let whole = whole.lines().find_map(|line| line.split_once("= "));
    let units = agent.run("systemd-analyze blame").await?;
    let wait = units
        .lines()
        .find_map(|line| line.strip_suffix("systemd-networkd-wait-online.service"));
    Ok(format!(
        "{}, of which {} waiting for the network",
        whole.map_or("unknown", |(_, total)| total.trim()),
        wait.map_or("none", str::trim)
    ))
}

/// Reads from the real guest what the bed's kubeadm and the manager's guest check need.
async fn system(agent: &Agent) -> Result<System> {
    let mut system = System::new(
        Format::CloudConfig,
        agent.run("hostname").await?,
        agent.read("/var/lib/cloud/data/instance-id").await?,
        None,
    );
    for address in network::addresses(agent).await? {
        system.addresses.push(address.parse()?);
    }
    for (path, source) in [
        ("/run/kubeadm/kubeadm-join-config.yaml", KUBEADM_CONFIG),
        (CLOUD_INIT_STATUS, CLOUD_INIT_STATUS),
    ] {
        system.files.insert(path.into(), agent.read(source).await?);
    }
    Ok(system)
}

fn say(started: Instant, text: &str) {
    println!("[{:>3} s] {text}", started.elapsed().as_secs());
}
