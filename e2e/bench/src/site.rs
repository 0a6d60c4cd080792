//! The simulated installation of a run, and what it records about a client.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use capve_sim::{Config, Simulator, config::Timing, faults::Action, state::Task};

/// The calls that serve all machines at once.
const POLLING_ROUTES: [&str; 2] = ["/cluster/resources", "/nodes/{node}/tasks"];
const FOREIGN_VMS: u32 = 2000;
/// Room for 5,000 machines on 20 hosts.
const HOST_MEMORY_MIB: u64 = 2 << 20;

/// The layout of a site. A contender's site and the floor's are identical.
#[derive(Clone, Copy)]
pub struct Layout {
    pub hosts: usize,
    pub seed: u64,
}

impl Layout {
    pub fn config(self) -> Config {
        let mut config = Config::typical().with_nodes(self.hosts);
        (config.timing, config.seed) = (Timing::realistic(), self.seed);
        for host in &mut config.nodes {
            host.memory_mib = HOST_MEMORY_MIB;
        }
        config
    }

    pub fn host_names(self) -> Vec<String> {
        let hosts = self.config().nodes.into_iter();
        hosts.map(|host| host.name).collect()
    }
}

pub fn add_foreign_vms(sim: &Simulator) -> Result<()> {
    Ok(sim.act(Action::CreateMany {
        first_vmid: 100_000,
        count: FOREIGN_VMS,
    })?)
}

/// One caller's calls, by method and route.
pub struct Calls(BTreeMap<(String, String), u64>);

impl Calls {
    pub fn of(sim: &Simulator, caller: &str) -> Self {
        let own = sim.calls().into_iter().filter(|it| it.caller == caller);
        Self(own.map(|it| ((it.method, it.route), it.count)).collect())
    }

    pub fn since(mut self, earlier: &Self) -> Self {
        for (call, count) in &mut self.0 {
            *count -= earlier.0.get(call).unwrap_or(&0);
        }
        self.0.retain(|_, count| *count > 0);
        self
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn to(&self, route: &str) -> u64 {
        let matching = self.0.iter().filter(|((_, known), _)| known == route);
        matching.map(|(_, count)| count).sum()
    }

    pub fn polling(&self) -> u64 {
        POLLING_ROUTES.iter().map(|route| self.to(route)).sum()
    }

    pub fn without_polling(&self) -> u64 {
        self.total() - self.polling()
    }

    pub fn print(&self) {
        for ((method, route), count) in &self.0 {
            eprintln!("  {count:>8} {method} {route}");
        }
    }
}

/// The tasks that have ended at a site.
pub struct Tasks(Vec<Task>);

impl Tasks {
    pub fn of(sim: &Simulator) -> Self {
        Self(sim.state().tasks)
    }

    pub fn failed(&self) -> u64 {
        let ends = self.0.iter().filter_map(|task| task.end.as_ref());
        ends.filter(|end| end.status != "OK").map(|_| 1).sum()
    }

    pub fn most_clones_at_once(&self) -> u32 {
        overlap(self.spans(|task| task.kind == "qmclone")).1
    }

    /// The time in which a host ran any task, summed over the hosts.
    pub fn busy_time(&self, layout: Layout) -> Duration {
        let busy = |host: &String| overlap(self.spans(|task| task.node == *host)).0;
        layout.host_names().iter().map(busy).sum()
    }

    fn spans(&self, pick: impl Fn(&Task) -> bool) -> Vec<(Duration, Duration)> {
        let span = |task: &Task| Some((task.origin.at, task.end.as_ref()?.at));
        let picked = self.0.iter().filter(|task| pick(task));
        picked.filter_map(span).collect()
    }
}

/// How much time the spans cover, and the most of them that overlap.
fn overlap(spans: Vec<(Duration, Duration)>) -> (Duration, u32) {
    let edges = |(start, end)| [(start, 1), (end, -1)];
    let mut edges: Vec<(Duration, i32)> = spans.into_iter().flat_map(edges).collect();
    edges.sort();
    let (mut covered, mut previous, mut open, mut most) = (Duration::ZERO, Duration::ZERO, 0, 0);
    for (at, step) in edges {
        if open > 0 {
            covered += at.saturating_sub(previous);
        }
        (previous, open) = (at, open + step);
        most = most.max(open);
    }
    (covered, most.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_only_touch_do_not_overlap_and_gaps_are_not_covered() {
        let s = Duration::from_secs;
        let spans = [(1, 4), (2, 3), (3, 5), (8, 9)].map(|(start, end)| (s(start), s(end)));
        assert_eq!(overlap(spans.into()), (s(5), 2));
    }
}
