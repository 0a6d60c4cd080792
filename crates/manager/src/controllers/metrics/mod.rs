//! The manager's metrics. No label names a machine, and none is free text from Proxmox.

mod catalogue;
mod creation;
mod objects;
mod process;
mod proxmox;
mod reconciles;
mod tenants;

use std::{num::NonZeroUsize, sync::Arc};

use catalogue::Catalogue;
pub(super) use creation::Activity;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};

/// The manager's metrics. Clones share them.
#[derive(Clone, Debug)]
pub struct Metrics {
    leader: Gauge,
    pub(super) reconciles: Arc<reconciles::Reconciles>,
    pub(super) proxmox: Arc<proxmox::Proxmox>,
    pub(super) creation: Arc<creation::Creation>,
    pub(super) objects: Arc<objects::Objects>,
    pub(super) tenants: Arc<tenants::Tenants>,
}

impl Default for Metrics {
    /// Metrics that nobody can scrape.
    fn default() -> Self {
        Self::register(&mut Registry::default())
    }
}

impl Metrics {
    /// Makes the metrics and adds them to `registry`.
    pub fn register(registry: &mut Registry) -> Self {
        Self::new(&mut Catalogue::new(registry))
    }

    fn new(catalogue: &mut Catalogue<'_>) -> Self {
        process::register(catalogue);
        Self {
            leader: catalogue.add("capve_leader", "1 if this replica runs the controllers"),
            reconciles: reconciles::Reconciles::new(catalogue).into(),
            proxmox: proxmox::Proxmox::new(catalogue).into(),
            creation: creation::Creation::new(catalogue).into(),
            objects: objects::Objects::new(catalogue).into(),
            tenants: tenants::Tenants::new(catalogue).into(),
        }
    }

    pub(super) fn began_to_lead(&self, machines: NonZeroUsize, clusters: NonZeroUsize) {
        self.leader.set(1);
        self.reconciles.machine.limit_to(machines);
        self.reconciles.cluster.limit_to(clusters);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use strum::VariantArray;

    use super::*;

    const MANUAL: &str = include_str!("../../../../../docs/reference/observability.md");

    fn section(title: &str) -> &'static str {
        let (_, rest) = MANUAL.split_once(&format!("\n## {title}\n")).unwrap();
        rest.split("\n## ").next().unwrap()
    }

    /// The first `N` cells of each table row that begins with a name.
    fn rows<const N: usize>(text: &str) -> BTreeSet<[String; N]> {
        let rows = text.lines().filter(|line| line.starts_with("| `"));
        rows.map(|row| {
            let mut cells = row.split('|').skip(1);
            std::array::from_fn(|_| cells.next().unwrap().trim_matches([' ', '`']).into())
        })
        .collect()
    }

    #[test]
    fn the_manual_lists_every_metric_with_its_type_and_no_other() {
        let mut registry = Registry::default();
        let mut catalogue = Catalogue::new(&mut registry);
        Metrics::new(&mut catalogue);
        let served = catalogue.entries.iter().map(|&(name, kind)| {
            let kind = kind.as_str();
            let suffix = if kind == "counter" { "_total" } else { "" };
            [format!("{name}{suffix}"), kind.into()]
        });
        assert_eq!(rows(section("Metrics")), served.collect::<BTreeSet<_>>());
    }

    #[test]
    fn the_manual_lists_every_step_and_state_and_no_other() {
        let row = |name: &str| [name.to_owned()];
        let steps = Activity::VARIANTS.iter().map(|it| row(it.into_str()));
        assert_eq!(rows(section("Steps")), steps.collect::<BTreeSet<_>>());
        let states = objects::State::VARIANTS.iter().map(|it| row(it.into_str()));
        assert_eq!(rows(section("States")), states.collect::<BTreeSet<_>>());
    }
}
