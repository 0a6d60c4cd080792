//! Draws the report as a tree.

use capve_api::v1alpha2::{Amounts, NodeHealth, PowerState};
use capve_plan::Reason;

use super::model::{Cluster, Explanation, Gauge, Host, Machine, Quota, Report, Site};
use crate::{
    live::plain,
    output::{BAD, BOLD, DIM, GOOD, Render, WARN, paint},
    table,
};

const BAR_CELLS: u64 = 10;

/// A line of the tree. Its cells line up with those of the other lines that have several.
#[derive(Default)]
struct Branch {
    cells: Vec<String>,
    notes: Vec<String>,
    children: Vec<Branch>,
}

impl Render for Report {
    fn text(&self) -> String {
        let strays = &self.machines_without_cluster;
        let mut trees: Vec<_> = self.clusters.iter().map(cluster).collect();
        trees.extend((!strays.is_empty()).then(|| group("Without a ProxmoxCluster", strays)));
        if trees.is_empty() {
            return format!("There are no clusters in {}.\n", self.place);
        }
        let drawn = trees.iter().map(|tree| {
            let mut rows = Vec::new();
            tree.draw("", "", &mut rows);
            table::align(&rows).join("\n") + "\n"
        });
        drawn.collect::<Vec<_>>().join("\n")
    }
}

impl Branch {
    fn line(parts: impl IntoIterator<Item = Option<String>>) -> Self {
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        Self {
            cells: vec![parts.join("  ")],
            ..Self::default()
        }
    }

    fn draw(&self, fork: &str, stem: &str, rows: &mut Vec<Vec<String>>) {
        let mut cells = self.cells.clone();
        if let Some(first) = cells.first_mut() {
            first.insert_str(0, fork);
        }
        rows.push(cells);
        let below = if self.children.is_empty() {
            "  "
        } else {
            "│ "
        };
        rows.extend((self.notes.iter()).map(|note| vec![format!("{stem}{below}{note}")]));
        for (index, child) in self.children.iter().enumerate() {
            let is_last = index + 1 == self.children.len();
            let (fork, next) = if is_last {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            child.draw(&format!("{stem}{fork}"), &format!("{stem}{next}"), rows);
        }
    }
}

fn cluster(cluster: &Cluster) -> Branch {
    let machines = || cluster.sites.iter().flat_map(Site::machines);
    let (ready, all) = (machines().filter(|it| it.ready).count(), machines().count());
    let style = if ready == all && cluster.waits_for.is_none() {
        GOOD
    } else {
        WARN
    };
    let unread = (cluster.quotas_unavailable.iter()).map(|cause| {
        Branch::line([Some(paint(
            DIM,
            format!("Quotas are not shown: {}", plain(&cause.message)),
        ))])
    });
    Branch {
        notes: cluster
            .waits_for
            .iter()
            .map(|it| paint(WARN, explain(it)))
            .collect(),
        children: (cluster.sites.iter().map(site))
            .chain(cluster.quotas.iter().map(quota))
            .chain(unread)
            .collect(),
        ..Branch::line([
            Some(paint(
                BOLD,
                format!("Cluster {}/{}", cluster.namespace, cluster.name),
            )),
            cluster
                .phase
                .map(|phase| paint(style, format!("{phase:?}"))),
            cluster.paused.then(|| paint(WARN, "paused")),
            Some(format!("{ready}/{all} machines ready")),
            cluster.endpoint.as_deref().map(plain),
        ])
    }
}

fn explain(cause: &Explanation) -> String {
    plain(&format!("{}: {}", cause.reason, cause.message))
}

fn site(site: &Site) -> Branch {
    let title = site
        .name
        .as_ref()
        .map_or("Proxmox".into(), |name| format!("Site {}", plain(name)));
    let notes = site.unavailable.iter().flat_map(|cause| {
        let missing = "Shown is what the manager last reported, without live power states, capacity or task logs.";
        [paint(BAD, explain(cause)), paint(DIM, missing)]
    });
    let unplaced = (!site.unplaced.is_empty()).then(|| group("No host yet", &site.unplaced));
    let width = site
        .hosts
        .iter()
        .map(|host| host.name.len())
        .max()
        .unwrap_or_default();
    Branch {
        notes: notes.collect(),
        children: site
            .hosts
            .iter()
            .map(|it| host(it, width))
            .chain(unplaced)
            .collect(),
        ..Branch::line([Some(paint(BOLD, title)), site.url.clone()])
    }
}

fn group(title: &str, machines: &[Machine]) -> Branch {
    Branch {
        children: machines.iter().map(machine).collect(),
        ..Branch::line([Some(paint(BOLD, title))])
    }
}

fn host(host: &Host, width: usize) -> Branch {
    let gib = |mib: u64| (mib + 512) / 1024;
    let health = host.health.filter(|health| *health != NodeHealth::Online);
    Branch {
        children: host.machines.iter().map(machine).collect(),
        ..Branch::line([
            Some(paint(BOLD, format!("{:width$}", plain(&host.name)))),
            health.map(|health| paint(BAD, format!("{health:?}"))),
            (host.vcpus).map(|it| {
                format!(
                    "vCPUs {} {:>7}",
                    bar(it),
                    format!("{}/{}", it.used, it.total)
                )
            }),
            (host.memory_mib)
                .map(|it| format!("memory {} {}/{} GiB", bar(it), gib(it.used), gib(it.total))),
        ])
    }
}

fn machine(machine: &Machine) -> Branch {
    let is_done = machine.step == Reason::Ready.as_str();
    let style = match &machine.failed_task {
        Some(_) => BAD,
        None if is_done => GOOD,
        None => WARN,
    };
    let time = match (machine.elapsed_seconds, machine.provisioned_in_seconds) {
        (Some(elapsed), _) => format!(" after {}", duration(elapsed)),
        (None, Some(took)) => paint(DIM, format!(", made in {}", duration(took))),
        (None, None) => String::new(),
    };
    let mut notes: Vec<_> = machine.waits_for.iter().map(|text| plain(text)).collect();
    if let Some(task) = &machine.failed_task {
        notes.push(format!("the log of {} ends:", plain(&task.upid)));
        notes.extend(
            task.log
                .iter()
                .map(|line| paint(DIM, format!("| {}", plain(line)))),
        );
    }
    let dash = || "-".to_owned();
    Branch {
        cells: vec![
            machine.name.clone(),
            machine.vmid.map_or_else(dash, |vmid| format!("VM {vmid}")),
            machine
                .addresses
                .first()
                .map_or_else(dash, |address| plain(address)),
            machine.power_state.map_or_else(dash, |power| match power {
                PowerState::Running => "Running".into(),
                other => paint(WARN, format!("{other:?}")),
            }),
            paint(style, plain(&machine.step)) + &time,
        ],
        notes,
        children: Vec::new(),
    }
}

fn quota(quota: &Quota) -> Branch {
    let amounts = quota
        .used
        .with(quota.reserved, |used, reserved| (used, reserved));
    let amounts = amounts.with(quota.limits, |amounts, limit| (amounts, limit));
    let lines = (Amounts::<u64>::NAMES.into_iter().zip(amounts.into_array())).filter_map(
        |(name, ((used, reserved), limit))| {
            let (total, taken) = (limit?, used.saturating_add(reserved));
            let bar = bar(Gauge { used: taken, total });
            let mut line = format!("{name:9} {bar} {used}/{total}");
            line.extend((reserved > 0).then(|| format!(", and {reserved} reserved")));
            Some(line)
        },
    );
    Branch {
        notes: lines.collect(),
        ..Branch::line([
            Some(paint(BOLD, format!("Quota {}", quota.name))),
            quota
                .site
                .as_ref()
                .map(|site| format!("at {}", plain(site))),
        ])
    }
}

/// Draws a bar that is empty only if nothing is used, and full only if nothing is left.
pub(super) fn bar(Gauge { used, total }: Gauge) -> String {
    let (cells, style) = match used {
        _ if used >= total => (BAR_CELLS, BAD),
        0 => (0, GOOD),
        _ => {
            let cells = (used.saturating_mul(BAR_CELLS) / total).clamp(1, BAR_CELLS - 1);
            (cells, if cells < BAR_CELLS - 2 { GOOD } else { WARN })
        }
    };
    let cell = |index| if index < cells { '█' } else { '░' };
    paint(style, (0..BAR_CELLS).map(cell).collect::<String>())
}

pub(super) fn duration(seconds: i64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match (days, hours, minutes) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m{:02}s", seconds % 60),
        (0, ..) => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{}h", hours % 24),
    }
}
