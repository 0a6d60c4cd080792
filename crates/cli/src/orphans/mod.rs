//! `capve orphans`: runs the garbage collector's search for leftovers on demand.

use crate::output::notice;

mod removal;
mod report;
mod search;

use std::io::{self, IsTerminal, Write};

use self::{
    report::{Item, Report, State},
    search::Search,
};
use crate::{
    connect::Connector,
    exit::{Exit, Failure, OrExit, Outcome},
    management::Management,
    output::{Output, Render},
};

/// The arguments of `capve orphans`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this cluster's
    cluster: Option<String>,

    /// Destroy the VMs that are stopped and delete the seeds that no VM needs, after asking
    #[arg(long)]
    delete: bool,

    /// Do not ask
    #[arg(short, long, requires = "delete")]
    yes: bool,
}

/// Runs the command.
pub async fn run(args: &Args, management: &Management, output: Output) -> Outcome {
    if args.delete && !args.yes && !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        let message =
            "--delete asks first, and there is no terminal to ask on; pass --yes to skip that";
        return Err(Failure::usage(message));
    }
    let mut search = Search {
        management,
        connector: Connector::new(&management.client).await,
        cluster: args.cluster.as_deref(),
    };
    let mut report = search.run().await?.1;
    if args.delete && !report.orphans.is_empty() {
        if args.yes || confirm(&report).await? {
            removal::remove(&mut search, &mut report.orphans).await;
        } else {
            notice("Nothing was deleted.");
            return Ok(Exit::Problems);
        }
    }
    output.result(&report)?;
    let is_left = |item: &Item| item.state != State::Deleted;
    Ok(if report.not_searched.iter().any(|gap| gap.is_failure) {
        Exit::Unreachable
    } else if report.orphans.iter().any(is_left) {
        Exit::Problems
    } else {
        Exit::Success
    })
}

async fn confirm(report: &Report) -> Result<bool, Failure> {
    notice(report.text());
    let ask = || {
        write!(
            io::stderr(),
            "Destroy the stopped VMs with their disks, and delete the seeds that no VM then needs? [y/N] "
        )?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        io::Result::Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    };
    let answer = tokio::task::spawn_blocking(ask).await;
    (answer.unwrap_or_else(|error| Err(error.into())))
        .or_exit(Exit::Usage, "cannot read the answer")
}
