//! The result of `capve doctor`, as JSON and as text.

use itertools::Itertools;
use serde::Serialize;

use super::{category::Category, findings::Finding, placing::Placement, proxmox::Contact};
use crate::output::{BAD, BOLD, DIM, GOOD, Render, WARN, counted, paint};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The Clusters that were examined.
    pub clusters: Vec<String>,
    pub endpoints: Vec<Contact>,
    pub placements: Vec<Placement>,
    /// What a switch to capve would change. The list is empty unless CAPMOX is installed.
    pub switch_changes: Vec<String>,
    pub unchecked: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub problems: Vec<Finding>,
}

impl Render for Report {
    fn text(&self) -> String {
        let mut parts: Vec<_> = self.endpoints.iter().map(contact).collect();
        if !self.placements.is_empty() {
            parts.push(section("Placement", placements(&self.placements)));
        }
        if !self.switch_changes.is_empty() {
            let lines = self.switch_changes.iter().map(|it| format!("- {it}"));
            parts.push(section("A switch from CAPMOX would change this", lines));
        }
        for (title, style, findings) in [
            ("not checked", DIM, &self.unchecked),
            ("warning", WARN, &self.warnings),
            ("problem", BAD, &self.problems),
        ] {
            parts.extend(findings.iter().map(|it| finding(&paint(style, title), it)));
        }
        parts.push(self.summary());
        parts.join("\n\n") + "\n"
    }
}

impl Report {
    fn summary(&self) -> String {
        let mut parts = vec![match self.problems.len() {
            0 => paint(GOOD, "No problems"),
            count => paint(BAD, counted(count, "problem")),
        }];
        parts.extend((!self.warnings.is_empty()).then(|| counted(self.warnings.len(), "warning")));
        let unchecked = self.unchecked.len();
        parts.extend((unchecked > 0).then(|| format!("{unchecked} not checked")));
        let clusters = counted(self.clusters.len(), "cluster");
        format!("{} in {clusters}.", parts.join(", "))
    }
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> String {
    (lines.into_iter()).fold(paint(BOLD, title), |text, line| format!("{text}\n  {line}"))
}

fn contact(contact: &Contact) -> String {
    let state = match (&contact.fingerprint, &contact.version) {
        (_, Some(version)) => {
            let hosts = capve_plan::list(&contact.online_hosts);
            let (product, user) = (paint(GOOD, "Proxmox VE"), &contact.user);
            format!("{product} {version}, as {user}; online: {hosts}")
        }
        (Some(_), None) => paint(BAD, "reached, but not usable"),
        (None, None) => paint(BAD, "not reached"),
    };
    let certificate = (contact.fingerprint.iter())
        .map(|it| format!("certificate {it} (trust: {})", contact.trust));
    section(&contact.url, [state].into_iter().chain(certificate))
}

/// One line for the machines of a group that are alike, in the order in which they would be made.
fn placements(all: &[Placement]) -> Vec<String> {
    let is_alike = |a: &Placement, b: &Placement| {
        (&a.cluster, &a.group, a.cpus, a.memory_mib) == (&b.cluster, &b.group, b.cpus, b.memory_mib)
    };
    let widths = all.iter().map(|it| it.group.chars().count());
    let width = widths.max().unwrap_or(0);
    let line = |machines: &[Placement]| {
        let first = machines.first()?;
        let (group, cpus, mib) = (&first.group, first.cpus, first.memory_mib);
        let (count, hosts) = (machines.len(), machines.iter().map(host).join(", "));
        let is_rough = machines.iter().any(|it| it.by_size_only);
        let mut line = format!("{group:width$}  {count} × {cpus} CPUs, {mib} MiB: {hosts}");
        line.extend(is_rough.then(|| paint(DIM, "  (by size alone)")));
        Some(line)
    };
    all.chunk_by(is_alike).filter_map(line).collect()
}

fn host(placement: &Placement) -> String {
    let around = placement.site.iter().chain(&placement.failure_domain);
    around.chain([&placement.host]).dedup().join("/")
}

fn finding(title: &str, finding: &Finding) -> String {
    let place = (finding.place.iter()).map(|it| format!("{}:{}", it.file, it.line));
    let subject = paint(BOLD, place.chain(finding.object.clone()).join(", "));
    let reason = paint(DIM, format_args!("[{}]", finding.reason));
    let head = format!("{title} {reason} {subject}");
    // Text from a manifest or a server must not steer the terminal.
    let escaped = |text: &str| {
        text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
            .replace('\n', "\n  ")
    };
    let advice = match finding.reason {
        Category::NotChecked => "to check",
        _ => "fix",
    };
    let (message, fix) = (escaped(&finding.message), escaped(&finding.fix));
    format!("{}\n  {message}\n  {advice}: {fix}", head.trim_end())
}
