//! The `capve` command, with which operators check, set up and diagnose their clusters.
//!
//! The command reaches the manager's conclusions by running the same code: `capve-plan` decides,
//! and `capve-backend` reads. This crate may depend on those two, and on `capve-api`,
//! `capve-proxmox`, `capve-seed` and `capve-runtime`. It must never depend on `capve-manager`.
//!
//! Start at `run` below, which dispatches to one module for each subcommand. `seed` is the
//! shortest, and `doctor` the largest. All of them print through `output` and end through `exit`.

mod connect;
mod doctor;
mod exit;
mod input;
mod live;
mod management;
mod orphans;
mod output;
mod probe;
mod seed;
mod setup;
mod status;
mod table;

use std::{process::ExitCode, time::Duration};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    exit::{Exit, OrExit, Outcome},
    management::Target,
    output::{Format, Output},
};

/// Check, set up and diagnose Cluster API on Proxmox VE
#[derive(Debug, Parser)]
#[command(name = "capve", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The form of the result
    #[arg(short, long, global = true, value_name = "FORMAT")]
    #[arg(value_enum, default_value_t)]
    output: Format,

    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Find all that would stop a cluster, in a manifest or in the management cluster
    Doctor(doctor::Args),
    /// Print the commands for a least-privilege token, and the variables for clusterctl
    Setup(Box<setup::Args>),
    /// Show each machine by site and host, and what it waits for
    Status(status::Args),
    /// List the VMs and seeds that bear a cluster's mark but have no machine
    Orphans(orphans::Args),
    /// Show the meta-data and network files of a machine's seed, and no secret
    Seed(seed::Args),
    /// Print a completion script for a shell
    Completion {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Runs the command with the process's arguments. `invoked_as` is its name in help texts.
pub fn main(invoked_as: &'static str) -> ExitCode {
    let matches = Cli::command().bin_name(invoked_as).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let output = Output { format: cli.output };
    // This call fails only if a provider is installed already.
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is kube's provider too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .or_exit(Exit::Problems, "cannot start the runtime")
        .and_then(|runtime| {
            let outcome = runtime.block_on(Box::pin(run(cli, output)));
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_timeout(Duration::ZERO);
            outcome
        });
    let outcome = outcome.inspect_err(output::print_failure);
    outcome.unwrap_or_else(|failure| failure.exit).into()
}

async fn run(cli: Cli, output: Output) -> Outcome {
    match cli.command {
        Command::Doctor(args) => args.run(&cli.target, output).await,
        Command::Setup(args) => args.run(output).await,
        Command::Status(args) => status::run(&args, &cli.target.connect().await?, output).await,
        Command::Orphans(args) => orphans::run(&args, &cli.target.connect().await?, output).await,
        Command::Seed(args) => seed::run(&args, &cli.target.connect().await?, output).await,
        Command::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "capve", &mut script);
            output::print(&String::from_utf8_lossy(&script))?;
            Ok(Exit::Success)
        }
    }
}
