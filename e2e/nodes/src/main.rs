//! `make e2e-nodes`: real cloud-init, kubeadm, kubelet and containerd turn the manager's seeds into
//! Nodes.
//!
//! This program may depend on the test bed, the simulator and the crate that builds seeds. It runs
//! the manager from its release image. Start reading at `story.rs`, which has the steps of a run.

mod checks;
mod hypervisor;
mod images;
mod lan;
mod management;
mod node;
mod sandbox;
mod story;
mod template;

use std::{path::PathBuf, sync::LazyLock, time::Instant};

use anyhow::{Result, ensure};
use capve_bed::{Tools, log_dir};
use clap::{Args, Parser};

use crate::{sandbox::Sandbox, story::Flavor, template::Template};

/// Turns the manager's seeds into real Kubernetes nodes, each in namespaces of its own.
#[derive(Parser)]
enum Command {
    /// Makes, checks, replaces and deletes a cluster of each flavor.
    Run {
        #[command(flatten)]
        options: Options,
        /// Set by the run itself, when it starts again inside its namespaces.
        #[arg(long, hide = true)]
        scratch: Option<PathBuf>,
    },
    /// Writes the nodes' root file system, and prints its layers for `start-node`.
    Template {
        #[command(flatten)]
        options: Options,
        /// A new folder for the top layer.
        output: PathBuf,
    },
}

#[derive(Args)]
struct Options {
    /// The folder that `make release` wrote.
    #[arg(long, default_value = "dist")]
    release: PathBuf,
    /// kube-vip's program, linked statically. Without it, a script stands in.
    #[arg(long, env = "CAPVE_KUBE_VIP")]
    kube_vip: Option<PathBuf>,
    /// The flavors to run, joined by commas.
    #[arg(long, env = "FLAVORS", value_delimiter = ',')]
    #[arg(default_value = "default,dual-stack")]
    flavors: Vec<Flavor>,
}

impl Options {
    /// The release's folder for clusterctl.
    fn provider(&self) -> PathBuf {
        self.release
            .join("infrastructure-proxmox")
            .join(xtask::VERSION)
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let command = Command::parse();
    ensure!(
        rustix::process::geteuid().is_root(),
        "nodes need root, for their mounts and cgroups"
    );
    match command {
        Command::Template { options, output } => {
            println!("{}", Template::build(&output, &options).await?.layers()?);
            Ok(())
        }
        Command::Run { scratch: None, .. } => {
            // The tools are installed first, because the sandbox can reach no registry.
            Tools::install().await?;
            template::Packages::install().await?;
            Sandbox::new()?.rerun_inside().await
        }
        Command::Run {
            scratch: Some(scratch),
            options,
        } => Box::pin(story::run(&options, &scratch, &log_dir("nodes")?)).await,
    }
}

/// Prints a step, with the seconds since the first.
fn say(text: &str) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("[{:>4} s] {text}", STARTED.elapsed().as_secs());
}
