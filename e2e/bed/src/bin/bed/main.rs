//! The test bed's command line, behind `make demo`, `make up` and `make down`.

mod demo;
mod standing;

use anyhow::Result;
use capve_bed::{PrometheusTools, Tools};
use clap::Parser;

/// A Cluster API test bed made of plain processes, with a simulated Proxmox.
#[derive(Parser)]
enum Command {
    /// Installs the programs that the bed runs, and prints where they are.
    Tools,
    /// Creates, scales and deletes a cluster, and checks that nothing is left.
    Demo,
    /// Starts a bed that stays up, and writes .testbed/env.
    Up,
    /// Stops the bed that `up` started.
    Down,
    /// The process that `up` leaves running.
    #[command(hide = true)]
    Serve,
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Tools => tools().await,
        Command::Demo => Box::pin(demo::run()).await,
        Command::Up => standing::up().await,
        Command::Down => standing::down().await,
        Command::Serve => Box::pin(standing::serve()).await,
    }
}

async fn tools() -> Result<()> {
    let Tools {
        etcd,
        kube_apiserver,
        kube_controller_manager,
        kubectl,
        kustomize,
        clusterctl,
        ..
    } = Tools::install().await?;
    let PrometheusTools {
        prometheus,
        promtool,
    } = PrometheusTools::install().await?;
    for path in [
        etcd,
        kube_apiserver,
        kube_controller_manager,
        kubectl,
        kustomize,
        clusterctl,
        prometheus,
        promtool,
    ] {
        println!("{}", path.display());
    }
    Ok(())
}
