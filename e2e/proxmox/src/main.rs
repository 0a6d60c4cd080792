//! `make e2e-proxmox`: creates, changes and deletes a cluster on a Proxmox that the user names.
//!
//! This program may depend on the test bed, the simulator, the Proxmox client and the planner. It
//! runs the manager and `capve` as programs. Start reading at `job.rs`, which has the steps of a
//! run. `reservation.rs` confines a run and cleans up after it.

mod admin;
mod cluster;
mod inventory;
mod job;
mod report;
mod reservation;
mod settings;
mod setup;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use capve_bed::Tools;
use clap::Parser;
use tokio::signal::{
    ctrl_c,
    unix::{Signal, SignalKind, signal},
};

use crate::{
    admin::Admin,
    inventory::Inventory,
    report::Report,
    reservation::Reservation,
    settings::{Settings, Target},
};

/// The exit code when nothing has been changed. Invalid arguments give the same code.
const REFUSED: u8 = 2;

/// Tests capve on a Proxmox, in its own pool and VMID range. See docs/contributing/testing.md.
#[derive(Parser)]
enum Command {
    /// Makes, changes and deletes a cluster, and prints a report.
    Run(Box<Settings>),
    /// Removes what a run that was killed has left.
    Clean(Box<Target>),
}

#[tokio::main]
async fn main() -> ExitCode {
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is kube's provider too"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let report = Report::default();
    let outcome = match Command::parse() {
        Command::Run(settings) => Box::pin(run(&settings, &report)).await,
        Command::Clean(target) => clean(&target, &report).await,
    };
    match outcome {
        Ok(()) => report.close(),
        Err(error) => {
            report.say(&format!("Not started: {error:#}"));
            REFUSED.into()
        }
    }
}

/// Fails only before anything is made. After that, a failure is a line of the report.
async fn run(settings: &Settings, report: &Report) -> Result<()> {
    report.hide(settings.image_url.as_deref().unwrap_or(""), "<image URL>");
    let admin = connect(&settings.target, report).await?;
    Tools::install().await?;
    let before = Inventory::read(&admin).await?;
    let run = Reservation::plan(&admin, &before, &settings.target.pool, settings.vmids).await?;
    let mut interruptions = Interruptions::listen()?;
    run.make(&admin).await?;

    // Commands on a host would run on during the clean-up, so one signal lets them finish.
    let insisting = async {
        let _ = ctrl_c().await;
        eprintln!("Waiting for pveum. Ctrl-C again stops that");
        let _ = ctrl_c().await;
    };
    let prepared = tokio::select! {
        prepared = Box::pin(job::prepare(&admin, settings, &run, report)) => prepared,
        () = insisting => None,
    };
    let work = async {
        if let Some(prepared) = prepared {
            job::run(&admin, settings, &run, prepared, report).await;
        }
    };
    tokio::select! {
        biased;
        () = interruptions.next() => {
            let note = anyhow!("cleaning up, which another Ctrl-C stops");
            report.step("interrupted", async { Err(note) }).await;
        }
        () = Box::pin(work) => {}
    }
    // The other signals often come twice, so they do not stop the clean-up.
    let release = async {
        tokio::select! {
            outcome = run.release(&admin) => outcome,
            _ = ctrl_c() => Err(anyhow!("interrupted")),
        }
    };
    if report.step("clean up", release).await {
        report.step("as before", before.compare(&admin)).await;
    } else {
        report.say("`make e2e-proxmox-clean` tries the clean-up again.");
    }
    Ok(())
}

async fn clean(target: &Target, report: &Report) -> Result<()> {
    let admin = connect(target, report).await?;
    match Reservation::find(&admin, &target.pool).await? {
        Some(run) => drop(report.step("clean up", run.release(&admin)).await),
        None => report.skip("clean up", "no run has left anything"),
    }
    Ok(())
}

async fn connect(target: &Target, report: &Report) -> Result<Admin> {
    let admin = Admin::connect(target).await?;
    report.hide(&admin.secret, "<secret>");
    report.hide(&admin.endpoint.to_string(), "<URL>");
    report.hide(
        &format!("{}:{}", admin.endpoint.host(), admin.endpoint.port()),
        "<host>",
    );
    report.say(&format!(
        "capve {} on Proxmox VE {}; hosts: {}",
        env!("CARGO_PKG_VERSION"),
        admin.client.version().await?,
        admin.client.cluster_resources().await?.nodes.len()
    ));
    Ok(admin)
}

/// Ctrl-C, `kill` and a closed terminal.
struct Interruptions([Signal; 3]);

impl Interruptions {
    fn listen() -> Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}
