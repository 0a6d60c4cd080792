//! `capve doctor`: finds all that would stop a cluster, and changes nothing.

use crate::output::progress;

mod addresses;
mod category;
mod credentials;
mod examination;
mod findings;
mod fixes;
mod object;
mod objects;
mod patches;
mod placing;
mod proxmox;
mod ranges;
mod report;
mod resolver;
mod rights;
mod sample;
mod switching;
mod topology;
mod workload;

use std::path::PathBuf;

use self::{
    credentials::CredentialResolver,
    examination::Examination,
    findings::{Findings, Severity},
    objects::{Objects, Schemas},
    report::Report,
    resolver::Resolver,
    workload::Workload,
};
use crate::{
    connect::Connector,
    exit::{Exit, Failure, Outcome},
    management::Target,
    output::Output,
};

/// The arguments of `capve doctor`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Check this manifest instead of the management cluster; - is standard input. Can be repeated
    #[arg(short, long = "filename", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

impl Args {
    /// Runs the checks, and prints what they find.
    pub async fn run(self, target: &Target, output: Output) -> Outcome {
        let (mut findings, mut given, mut connector) = (Findings::default(), Vec::new(), None);
        for file in &self.files {
            given.extend(objects::read(file)?);
        }
        let progress = progress("Reading the objects");
        let mut namespace = target.namespace.clone().unwrap_or("default".into());
        if self.files.is_empty() {
            let management = target.connect().await?;
            given = objects::list(&management).await?;
            given.extend(switching::deployments(&management).await);
            connector = Some(Connector::new(&management.client).await);
            namespace = management.namespace;
        }

        let (schemas, is_live) = (Schemas::new(), connector.is_some());
        let objects = Objects::admit(given, (&namespace, is_live), &schemas, &mut findings);
        let mut resolver = Resolver {
            objects: &objects,
            schemas: &schemas,
            findings: &mut findings,
        };
        let workloads = resolver.workloads();
        objects.check_copies()?;
        if workloads.is_empty() && findings.of(Severity::Problem).is_empty() {
            let namespace = is_live.then_some(&namespace);
            return Err(nothing_to_check(&findings, namespace, target));
        }

        let is_switching = switching::is_capmox(&objects, &workloads);
        let resolver = CredentialResolver {
            objects: &objects,
            connector,
            is_switching,
        };
        let done = Examination::of(&workloads, &resolver, findings, &progress).await;
        drop(progress);

        let report = Report {
            clusters: workloads.iter().map(Workload::full_name).collect(),
            switch_changes: if is_switching {
                switching::changes(&workloads)
            } else {
                Vec::new()
            },
            unchecked: done.findings.of(Severity::Unchecked),
            warnings: done.findings.of(Severity::Warning),
            problems: done.findings.of(Severity::Problem),
            endpoints: done.contacts,
            placements: done.placements,
        };
        output.result(&report)?;
        Ok(if report.problems.is_empty() {
            Exit::Success
        } else {
            Exit::Problems
        })
    }
}

/// Checking nothing is a failure, because an earlier command in the pipe may have failed.
fn nothing_to_check(findings: &Findings, namespace: Option<&String>, target: &Target) -> Failure {
    let message = match (findings.of(Severity::Unchecked).first(), namespace) {
        (Some(first), _) => format!("cannot check {}; {}", first.message, first.fix),
        (None, None) => "the input has no cluster on Proxmox".into(),
        (None, Some(_)) if target.all_namespaces => {
            "there is no cluster on Proxmox; give a manifest with -f".into()
        }
        (None, Some(name)) => {
            format!("the namespace {name} has no cluster on Proxmox; see -n, -A and -f")
        }
    };
    Failure::usage(message)
}
