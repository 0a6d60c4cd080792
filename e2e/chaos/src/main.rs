//! Runs the controllers under injected faults, and reports any broken invariant.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Instant,
};

use anyhow::{Context, Result};
use capve_chaos::{
    batch::{self, Summary, Until},
    exhaustive::Schedule,
    random,
    world::{Outcome, Tracing},
};
use clap::Parser;

/// Runs the controllers under injected faults, and reports any broken invariant.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// How many random runs to make.
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The seed of the first run; the others follow it.
    #[arg(long, default_value_t = 0, value_name = "S")]
    first: u64,
    /// Replay one random run, and print its trace.
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "first", "exhaustive", "fail_fast"])]
    seed: Option<u64>,
    /// Instead of random runs, crash before, crash after and lose the reply of every step.
    #[arg(long, conflicts_with_all = ["seeds", "first"])]
    exhaustive: bool,
    /// Replay one exhaustive run, and print its trace.
    #[arg(long, value_name = "N", conflicts_with_all = ["seeds", "first", "seed", "exhaustive", "fail_fast"])]
    schedule: Option<usize>,
    /// Stop at the first failure.
    #[arg(long)]
    fail_fast: bool,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    let until = if arguments.fail_fast {
        Until::FirstFailure
    } else {
        Until::Done
    };
    let started = Instant::now();
    let has_passed = if let Some(seed) = arguments.seed {
        print_trace(&random::run(seed, Tracing::On))?
    } else if let Some(number) = arguments.schedule {
        let schedules = Schedule::all()?;
        let schedule = schedules
            .get(number)
            .with_context(|| format!("there are only {} schedules", schedules.len()))?;
        print_trace(&schedule.run(Tracing::On))?
    } else if arguments.exhaustive {
        let schedules = Schedule::all()?;
        let summary = batch::run(0..schedules.len().try_into()?, until, |number| {
            let schedule = &schedules[usize::try_from(number).unwrap_or(usize::MAX)];
            let outcome = schedule.run(Tracing::Off);
            Outcome {
                result: outcome.result.with_context(|| schedule.to_string()),
                ..outcome
            }
        });
        print_summary(&summary, "schedule", started)?
    } else {
        let end = arguments
            .first
            .checked_add(arguments.seeds)
            .context("--first plus --seeds is too large")?;
        let summary = batch::run(arguments.first..end, until, |seed| {
            random::run(seed, Tracing::Off)
        });
        print_summary(&summary, "seed", started)?
    };
    Ok(if has_passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn print_trace(outcome: &Outcome) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    out.write_all(outcome.trace.as_bytes())?;
    match &outcome.result {
        Ok(()) => writeln!(out, "passed")?,
        Err(error) => writeln!(out, "FAILED: {error:#}")?,
    }
    Ok(outcome.result.is_ok())
}

fn print_summary(summary: &Summary, unit: &str, started: Instant) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    for (fault, times) in &summary.fired {
        writeln!(out, "{times:>9}  {fault}")?;
    }
    for (number, failure) in &summary.failures {
        writeln!(out, "FAILED {unit} {number}: {failure}")?;
    }
    let (runs, failed, seconds) = (
        summary.runs,
        summary.failures.len(),
        started.elapsed().as_secs_f64(),
    );
    writeln!(out, "{runs} {unit}s in {seconds:.1} s, {failed} failed")?;
    if let Some(number) = summary.failures.keys().next() {
        writeln!(
            out,
            "Replay with: cargo run --release -p capve-chaos -- --{unit} {number}"
        )?;
    }
    Ok(summary.failures.is_empty())
}
