//! Serves a simulated Proxmox VE installation over HTTPS.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use capve_sim::{
    Config, Simulator,
    config::{ADMIN_SECRET, ADMIN_TOKEN, Timing, Version},
};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

/// A Proxmox VE simulator. Flags override the configuration file.
#[derive(Parser)]
#[command(version)]
struct Flags {
    /// A YAML or JSON file; what it leaves out is as in the three-host default.
    #[arg(long)]
    config: Option<PathBuf>,
    /// The loopback address to listen on; port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:8006")]
    listen: SocketAddr,
    /// Also serve as this host, with its own certificate, on a free port. May be repeated.
    #[arg(long, value_name = "HOST")]
    also: Vec<String>,
    /// The Proxmox VE release to behave as.
    #[arg(long, value_parser = clap::value_parser!(u8).range(8..=9))]
    pve: Option<u8>,
    /// How long things take: fast or realistic.
    #[arg(long)]
    profile: Option<Timing>,
    /// The source of all chance.
    #[arg(long)]
    seed: Option<u64>,
    /// A Proxmox API schema to check every request against.
    #[arg(long)]
    schema: Option<PathBuf>,
    /// Where to write the certificate of the generated CA.
    #[arg(long)]
    ca_out: Option<PathBuf>,
    /// Print the whole configuration, and exit.
    #[arg(long)]
    print_config: bool,
}

impl Flags {
    fn config(&self) -> anyhow::Result<Config> {
        let mut config = match &self.config {
            Some(path) => {
                let text = std::fs::read_to_string(path)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                serde_saphyr::from_str(&text)
                    .with_context(|| format!("cannot use {}", path.display()))?
            }
            None => Config::typical(),
        };
        if let Some(major) = self.pve {
            config.version = Version::try_from(major).map_err(anyhow::Error::msg)?;
        }
        config.timing = self.profile.clone().unwrap_or(config.timing);
        config.seed = self.seed.unwrap_or(config.seed);
        config.schema = self.schema.clone().or(config.schema);
        Ok(config)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let config = flags.config()?;
    if flags.print_config {
        print!("{}", serde_saphyr::to_string(&config)?);
        return Ok(());
    }
    let mut terminate = signal(SignalKind::terminate())?;
    let simulator = Simulator::new(config)?;
    let server = simulator.serve(flags.listen).await?;
    let mut others = Vec::new();
    for host in &flags.also {
        let other = simulator
            .serve_host(host, (flags.listen.ip(), 0).into())
            .await?;
        println!("# {host}: {} {}", other.url(), other.fingerprint());
        others.push(other);
    }
    if let Some(path) = &flags.ca_out {
        std::fs::write(path, server.ca_pem())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    if flags.config.is_none() {
        println!("PROXMOX_TOKEN='{ADMIN_TOKEN}'\nPROXMOX_SECRET={ADMIN_SECRET}");
    }
    println!(
        "PROXMOX_FINGERPRINT={}\nPROXMOX_URL={}",
        server.fingerprint(),
        server.url()
    );
    tokio::select! {
        biased;
        _ = terminate.recv() => Ok(()),
        interrupt = tokio::signal::ctrl_c() => Ok(interrupt?),
    }
}
