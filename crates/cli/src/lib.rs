//! The `capve` command. What it concludes comes from `capve_plan`, as it does for the manager.

pub mod connect;
pub mod exit;
mod live;
pub mod management;
mod orphans;
pub mod output;
mod seed;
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
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,

    #[command(flatten)]
    target: Target,
}

#[derive(Debug, Subcommand)]
enum Command {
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
    let output = Output::new(cli.output);
    // Only fails if a provider is installed already.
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
    outcome
        .unwrap_or_else(|failure| {
            output.failure(&failure);
            failure.exit
        })
        .into()
}

async fn run(cli: Cli, output: Output) -> Outcome {
    match cli.command {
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
