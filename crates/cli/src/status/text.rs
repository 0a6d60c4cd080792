//! Draws the report as a tree.

use capve_api::v1alpha2::{Amounts, NodeHealth, PowerState};
use capve_plan::Reason;
use itertools::{Itertools, izip};

use super::model::{Cluster, Explanation, Gauge, Host, Machine, Quota, Report, Site};
use crate::{
    output::{BAD, BOLD, DIM, GOOD, Render, WARN, paint, plain},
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
        let mut drawn = trees.iter().map(|tree| {
            let mut rows = Vec::new();
            tree.draw("", "", &mut rows);
            table::align(&rows).join("\n") + "\n"
        });
        drawn.join("\n")
    }
}

impl Branch {
    /// A line of one cell: the title, followed by the details that are present.
    fn line(title: String, details: impl IntoIterator<Item = Option<String>>) -> Self {
        let details = details.into_iter().flatten();
        Self {
            cells: vec![[title].into_iter().chain(details).join("  ")],
            ..Self::default()
        }
    }

    fn draw(&self, fork: &str, stem: &str, rows: &mut Vec<Vec<String>>) {
        let mut cells = self.cells.clone();
        if let Some(first) = cells.first_mut() {
            first.insert_str(0, fork);
        }
        rows.push(cells);
        let is_leaf = self.children.is_empty();
        let below = if is_leaf { "  " } else { "│ " };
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
    let is_ready = ready == all && cluster.waits_for.is_none();
    let style = if is_ready { GOOD } else { WARN };
    let title = format!("Cluster {}/{}", cluster.namespace, cluster.name);
    let details = [
        (cluster.phase).map(|phase| paint(style, format!("{phase:?}"))),
        cluster.paused.then(|| paint(WARN, "paused")),
        Some(format!("{ready}/{all} machines ready")),
        cluster.endpoint.as_deref().map(plain),
    ];

    let mut children: Vec<_> = cluster.sites.iter().map(site).collect();
    children.extend(cluster.quotas.iter().map(quota));
    if let Some(cause) = &cluster.quotas_unavailable {
        let text = format!("Quotas are not shown: {}", plain(&cause.message));
        children.push(Branch::line(paint(DIM, text), []));
    }
    let notes = cluster.waits_for.iter().map(|it| paint(WARN, explain(it)));
    Branch {
        notes: notes.collect(),
        children,
        ..Branch::line(paint(BOLD, title), details)
    }
}

fn explain(cause: &Explanation) -> String {
    plain(&format!("{}: {}", cause.reason, cause.message))
}

fn site(site: &Site) -> Branch {
    let name = site.name.as_ref();
    let title = name.map_or("Proxmox".into(), |name| format!("Site {}", plain(name)));
    let notes = site.unavailable.iter().flat_map(|cause| {
        let missing = "Shown is what the manager last reported, without live power states, capacity or task logs.";
        [paint(BAD, explain(cause)), paint(DIM, missing)]
    });
    let unplaced = (!site.unplaced.is_empty()).then(|| group("No host yet", &site.unplaced));
    let width = site.hosts.iter().map(|host| host.name.len()).max();
    let hosts = site.hosts.iter().map(|it| host(it, width.unwrap_or(0)));
    Branch {
        notes: notes.collect(),
        children: hosts.chain(unplaced).collect(),
        ..Branch::line(paint(BOLD, title), [site.url.clone()])
    }
}

fn group(title: &str, machines: &[Machine]) -> Branch {
    Branch {
        children: machines.iter().map(machine).collect(),
        ..Branch::line(paint(BOLD, title), [])
    }
}

fn host(host: &Host, width: usize) -> Branch {
    let gib = |mib: u64| (mib + 512) / 1024;
    let health = host.health.filter(|health| *health != NodeHealth::Online);
    let health = health.map(|health| paint(BAD, format!("{health:?}")));
    let vcpus = host.vcpus.map(|it| {
        let amounts = format!("{}/{}", it.used, it.total);
        format!("vCPUs {} {amounts:>7}", bar(it))
    });
    let memory = (host.memory_mib)
        .map(|it| format!("memory {} {}/{} GiB", bar(it), gib(it.used), gib(it.total)));
    let title = format!("{:width$}", plain(&host.name));
    Branch {
        children: host.machines.iter().map(machine).collect(),
        ..Branch::line(paint(BOLD, title), [health, vcpus, memory])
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
        for line in &task.log {
            notes.push(paint(DIM, format!("| {}", plain(line))));
        }
    }
    let dash = || "-".to_owned();
    Branch {
        cells: vec![
            machine.name.clone(),
            machine.vmid.map_or_else(dash, |vmid| format!("VM {vmid}")),
            (machine.addresses.first()).map_or_else(dash, |address| plain(address)),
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
    let [used, reserved] = [quota.used, quota.reserved].map(Amounts::into_array);
    let limits = quota.limits.into_array();
    let amounts = izip!(Amounts::<u64>::NAMES, used, reserved, limits);
    let lines = amounts.filter_map(|(name, used, reserved, limit)| {
        let (total, taken) = (limit?, used.saturating_add(reserved));
        let bar = bar(Gauge { used: taken, total });
        let mut line = format!("{name:9} {bar} {used}/{total}");
        line.extend((reserved > 0).then(|| format!(", and {reserved} reserved")));
        Some(line)
    });
    let site = (quota.site.as_ref()).map(|site| format!("at {}", plain(site)));
    Branch {
        notes: lines.collect(),
        ..Branch::line(paint(BOLD, format!("Quota {}", quota.name)), [site])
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
