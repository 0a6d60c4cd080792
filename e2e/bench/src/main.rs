//! The benchmarks behind `make bench`.
//!
//! This program may depend on the test bed, the simulator and the Proxmox client. It runs the
//! manager as a program. Start reading at `runs/mod.rs`; `figures.rs` has the targets.
//!
//! Measures the manager against the floor: a bare client that makes only the unavoidable calls.
//! `docs/contributing/performance.md` has the method.

mod cluster;
mod figures;
mod floor;
mod ipam;
mod meters;
mod progress;
mod runs;
mod site;
mod stage;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context as _, Result, ensure};
use clap::Parser;

use crate::{figures::Figures, runs::Run, stage::Contender};

/// Measures the manager on the simulator's realistic profile, and prints a table.
#[derive(Parser)]
struct Args {
    /// The runs to make [default: all but 5000]
    runs: Vec<Run>,
    /// Another provider's manager, which goes through the runs `single` and `100` at the same time
    #[arg(long, value_name = "FILE")]
    peer: Option<PathBuf>,
    /// Leave capve out
    #[arg(long, requires = "peer")]
    peer_only: bool,
    /// A further flag for capve, as in --flag=--proxmox-concurrency=4
    #[arg(long = "flag", value_name = "FLAG")]
    flags: Vec<String>,
    /// Decides how long each task takes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Where the figures are written [default: target/bench.json]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    if let Some(peer) = &args.peer {
        ensure!(peer.is_file(), "--peer: {} is no file", peer.display());
    }
    let runs = if args.runs.is_empty() {
        &Run::USUAL[..]
    } else {
        &args.runs
    };
    let capve = (!args.peer_only).then_some(Contender::Capve { flags: args.flags });
    let peer = args.peer.map(Contender::Peer);
    let ((mut figures, capve_finished), (peer_figures, peer_finished)) =
        tokio::join!(make(runs, capve, args.seed), make(runs, peer, args.seed));
    figures.compare_with(&peer_figures);

    print!("{figures}");
    let out = match args.out {
        Some(out) => out,
        None => capve_bed::binaries()?.with_file_name("bench.json"),
    };
    std::fs::write(&out, figures.to_json()?)
        .with_context(|| format!("cannot write {}", out.display()))?;
    Ok(if capve_finished && peer_finished {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Returns the figures, and whether every run finished. A failed run does not stop the next.
async fn make(runs: &[Run], contender: Option<Contender>, seed: u64) -> (Figures, bool) {
    let (mut figures, mut finished) = (Figures::default(), true);
    let Some(contender) = contender else {
        return (figures, finished);
    };
    for run in runs.iter().filter(|run| run.suits(&contender)) {
        eprintln!("{contender}: run {run}");
        if let Err(error) = Box::pin(run.make(&contender, seed, &mut figures)).await {
            eprintln!("{contender}: run {run} failed: {error:#}");
            finished = false;
        }
    }
    (figures, finished)
}
