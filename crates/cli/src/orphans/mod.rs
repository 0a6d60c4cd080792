//! `capve orphans`: runs the garbage collector's search for leftovers on demand.

mod removal;
mod report;

use std::{
    io,
    io::{IsTerminal, Write},
    sync::Arc,
};

use capve_backend::{
    ClusterObjects, Session,
    proxmox::{Found, SearchScope},
};
use capve_plan::{
    Cause, Inventory, Key, list,
    teardown::{KnownMachines, Leftovers},
};
use capve_proxmox::NodeState;
use capve_runtime::Kubernetes;

use self::report::{Gap, Item, Report, State};
use crate::{
    connect::{Connector, SiteCredentials},
    exit::{Exit, Failure, OrExit, Outcome},
    live,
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

/// The leftovers of one cluster at one Proxmox.
struct Find {
    cluster: Key,
    site: Option<String>,
    proxmox: Arc<Session>,
    inventory: Arc<Inventory>,
    leftovers: Found,
}

struct Search<'a> {
    management: &'a Management,
    connector: Connector,
    cluster: Option<&'a str>,
    output: Output,
}

/// Runs the command.
pub async fn run(args: &Args, management: &Management, output: Output) -> Outcome {
    if args.delete && !args.yes && !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        let message =
            "--delete asks first, and there is no terminal to ask on; pass --yes to skip that";
        return Err(Failure::new(Exit::Usage, message));
    }
    let mut search = Search {
        management,
        connector: Connector::new(&management.client).await,
        cluster: args.cluster.as_deref(),
        output,
    };
    let mut report = search.run().await?.1;
    if args.delete && !report.orphans.is_empty() {
        if args.yes || confirm(&report, output).await? {
            removal::remove(&mut search, &mut report.orphans).await;
        } else {
            output.notice("Nothing was deleted.");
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

async fn confirm(report: &Report, output: Output) -> Result<bool, Failure> {
    output.notice(report.text());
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

impl Search<'_> {
    /// Reads the management cluster and Proxmox afresh.
    async fn run(&mut self) -> Result<(Vec<Find>, Report), Failure> {
        let progress = self.output.progress("Reading the clusters");
        let objects = live::objects(self.management).await?;
        let (mut finds, mut report) = (Vec::new(), Report::default());
        for cluster in live::clusters(self.management, &objects, self.cluster)? {
            let key = &cluster.key;
            let Some(known_machines) = objects.known_machines(&cluster) else {
                let cause = "it has no cluster id, so no mark is known to be its own";
                report.not_searched.push(Gap::left_out(key, cause));
                continue;
            };
            if cluster.is_paused() {
                let cause =
                    "it is paused, and its machines may be moving to another management cluster";
                report.not_searched.push(Gap::left_out(key, cause));
                continue;
            }
            progress.set(format_args!("Searching for the orphans of {key}"));
            let mut failures = 0;
            let ways = self.connector.ways(&cluster.infra).await;
            for way in &ways {
                let gap = |cause| Gap::failed(key, way.site_name.clone(), cause);
                match self.search(&cluster, way, known_machines.clone()).await {
                    Ok(find) => {
                        report
                            .not_searched
                            .extend(unseen_hosts(&find.inventory).map(gap));
                        report.orphans.extend(find.items());
                        finds.push(find);
                    }
                    Err(cause) => {
                        failures += 1;
                        report.not_searched.push(gap(cause.message));
                    }
                }
            }
            report.clusters_searched += usize::from(failures < ways.len());
        }
        Ok((finds, report))
    }

    async fn search(
        &mut self,
        objects: &ClusterObjects,
        way: &SiteCredentials,
        known_machines: KnownMachines,
    ) -> Result<Find, Cause> {
        let (cluster, proxmox) = (&objects.key, self.connector.open(way)?);
        let query = SearchScope {
            cluster,
            site: way.site_name.clone(),
            known_machines,
            listed: Leftovers::of(&objects.infra.metadata)?.at(way.site_name.as_deref()),
        };
        let kubernetes = Kubernetes::new(self.management.client.clone());
        let (connection, depth) = (
            proxmox.connection.clone(),
            capve_plan::teardown::Search::Thorough,
        );
        Ok(Find {
            leftovers: Found::search(connection, &kubernetes, query, depth).await?,
            inventory: proxmox.inventory().await?,
            cluster: cluster.clone(),
            site: way.site_name.clone(),
            proxmox,
        })
    }
}

fn unseen_hosts(inventory: &Inventory) -> Option<String> {
    let hosts = inventory.resources.nodes.iter();
    let away: Vec<_> = hosts
        .filter(|host| host.state != NodeState::Online)
        .collect();
    let names = list(away.iter().map(|host| &host.name));
    (!away.is_empty()).then(|| format!("these hosts are not online: {names}"))
}
