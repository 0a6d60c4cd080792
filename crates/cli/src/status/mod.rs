//! `capve status`: where each machine is, and what it waits for.

use crate::output::progress;

mod gather;
mod machine;
mod model;
mod tasks;
#[cfg(test)]
mod tests;
mod text;
mod visit;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use self::{gather::Gatherer, model::Report};
use crate::{
    exit::{Exit, Failure, OrExit, Outcome},
    live,
    management::Management,
    output::{self, Format, Output, Render},
};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// The arguments of `capve status`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this cluster
    cluster: Option<String>,

    /// Keep looking until interrupted. In a pipe, print each change; as JSON, one on a line
    #[arg(short, long)]
    watch: bool,
}

/// Runs the command.
pub async fn run(args: &Args, management: &Management, output: Output) -> Outcome {
    let name = args.cluster.as_deref();
    let progress = progress("Asking the management cluster and Proxmox");
    let objects = live::objects(management).await?;
    live::clusters(management, &objects, name)?;
    let mut gatherer = Gatherer::new(management).await;
    let report = gatherer.report(&objects, name).await;
    drop(progress);
    if args.watch {
        return watch(gatherer, report, management, name, output).await;
    }
    output.result(&report)?;
    Ok(Exit::Success)
}

/// Repeats the report, even through an outage of the management cluster or a cluster's deletion.
async fn watch(
    mut gatherer: Gatherer<'_>,
    mut report: Report,
    management: &Management,
    name: Option<&str>,
    output: Output,
) -> Outcome {
    let is_screen = output.format == Format::Text && io::stdout().is_terminal();
    let (mut shown, mut is_failing) = (None, false);
    loop {
        let without_elapsed = Some(report.without_elapsed());
        if !is_failing
            && (is_screen || shown != without_elapsed)
            && !show(&report, output, is_screen)?
        {
            return Ok(Exit::Success);
        }
        shown = without_elapsed;
        tokio::time::sleep(WATCH_INTERVAL).await;
        let objects = live::objects(management).await;
        match &objects {
            Ok(objects) => report = gatherer.report(objects, name).await,
            Err(failure) if !is_failing => output::print_failure(failure),
            Err(_) => {}
        }
        is_failing = objects.is_err();
    }
}

/// Prints the report, and returns whether the pipe is still open.
fn show(report: &Report, output: Output, is_screen: bool) -> Result<bool, Failure> {
    let text = match output.format {
        Format::Text => report.text() + "\n",
        Format::Json => {
            serde_json::to_string(report).or_exit(Exit::Problems, "cannot write JSON")? + "\n"
        }
    };
    if is_screen {
        // This write bypasses anstream, which would strip the escape codes along with the colours.
        let _ = io::Write::write_all(&mut io::stdout(), CLEAR_SCREEN.as_bytes());
    }
    output::print_while_read(&text)
}
