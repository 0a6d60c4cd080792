//! The result of `capve orphans`, as JSON and as text.

use std::fmt::Write;

use capve_plan::{
    Key,
    ownership::Owned,
    record::File,
    teardown,
    teardown::{Leftover, Orphan},
};
use capve_proxmox::PowerState;
use serde::Serialize;
use uuid::Uuid;

use super::Find;
use crate::{
    live::plain,
    output::{BAD, BOLD, GOOD, Render, WARN, paint},
    table,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) orphans: Vec<Item>,
    pub(super) clusters_searched: usize,
    pub(super) not_searched: Vec<Gap>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item {
    #[serde(flatten)]
    pub(super) identity: Identity,
    host: String,
    /// The VM's name.
    name: Option<String>,
    /// Whether the VM runs, by Proxmox's list.
    power_state: Option<&'static str>,
    pub(super) state: State,
    /// The reason why the item was kept, or could not be removed.
    pub(super) message: Option<String>,
    /// What the item is, and why it was left behind.
    #[serde(skip)]
    pub(super) explanation: String,
}

/// The key that matches an orphan of one search with the same orphan in the next.
#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Identity {
    namespace: String,
    cluster: String,
    site: Option<String>,
    /// The UUID of the machine that the orphan was made for.
    pub(super) uuid: Uuid,
    #[serde(flatten)]
    pub(super) thing: Thing,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub(super) enum Thing {
    Vm {
        vmid: u32,
    },
    Seed {
        volume: String,
        /// Each host's own storage may have a file of this name.
        #[serde(skip)]
        host: String,
    },
    Copy {
        vmid: u32,
    },
    Disk {
        volume: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum State {
    Found,
    Deleted,
    Kept,
    Failed,
}

/// A cluster, site or set of hosts that was not searched.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Gap {
    namespace: String,
    cluster: String,
    site: Option<String>,
    message: String,
    /// Whether a call failed, as opposed to the cluster being skipped on purpose.
    #[serde(rename = "failed")]
    pub(super) is_failure: bool,
}

impl Gap {
    pub(super) fn failed(cluster: &Key, site: Option<String>, message: String) -> Self {
        Self {
            namespace: cluster.namespace.clone(),
            cluster: cluster.name.clone(),
            site,
            message,
            is_failure: true,
        }
    }

    /// Returns the gap's message if the gap covers this orphan's cluster and site.
    pub(super) fn hides(&self, orphan: &Identity) -> Option<&str> {
        let is_there = (&self.namespace, &self.cluster) == (&orphan.namespace, &orphan.cluster)
            && (!self.is_failure || self.site == orphan.site);
        is_there.then_some(&self.message)
    }

    pub(super) fn left_out(cluster: &Key, cause: &str) -> Self {
        Self {
            is_failure: false,
            ..Self::failed(cluster, None, cause.into())
        }
    }
}

impl Find {
    pub(super) fn items(&self) -> impl Iterator<Item = Item> {
        self.leftovers.entries().map(|entry| {
            let identity = self.identity_of(&entry);
            let row = match entry.thing {
                teardown::Thing::Vm { vmid } | teardown::Thing::Copy { vmid } => {
                    Some(self.inventory.vm(vmid))
                }
                _ => None,
            };
            Item {
                identity,
                host: entry.host.to_string(),
                name: row.flatten().and_then(|row| row.name.clone()),
                power_state: row.map(|row| match row.map(|row| row.power) {
                    Some(PowerState::Running) => "Running",
                    Some(PowerState::Stopped) => "Stopped",
                    Some(PowerState::Unknown) | None => "Unknown",
                }),
                state: State::Found,
                message: None,
                explanation: entry.explanation(),
            }
        })
    }

    fn identity_of(&self, entry: &Leftover) -> Identity {
        let thing = match &entry.thing {
            teardown::Thing::Vm { vmid } => Thing::Vm { vmid: vmid.get() },
            teardown::Thing::Copy { vmid } => Thing::Copy { vmid: vmid.get() },
            teardown::Thing::Seed { volume } => Thing::Seed {
                volume: volume.to_string(),
                host: entry.host.to_string(),
            },
            teardown::Thing::Disk { volume, .. } => Thing::Disk {
                volume: volume.to_string(),
            },
        };
        self.identity(entry.uuid, thing)
    }

    pub(super) fn vm(&self, orphan: &Orphan) -> Identity {
        let vmid = orphan.vm.vmid().into();
        self.identity(orphan.uuid, Thing::Vm { vmid })
    }

    pub(super) fn seed(&self, (uuid, file): &(Uuid, Owned<File>)) -> Identity {
        let (volume, host) = (file.volume.to_string(), file.host.to_string());
        self.identity(*uuid, Thing::Seed { volume, host })
    }

    pub(super) fn covers(&self, orphan: &Identity) -> bool {
        self.identity(orphan.uuid, orphan.thing.clone()) == *orphan
    }

    fn identity(&self, uuid: Uuid, thing: Thing) -> Identity {
        Identity {
            namespace: self.cluster.namespace.clone(),
            cluster: self.cluster.name.clone(),
            site: self.site.clone(),
            uuid,
            thing,
        }
    }
}

impl Item {
    fn row(&self) -> Vec<String> {
        let Identity {
            namespace,
            cluster,
            site,
            thing,
            ..
        } = &self.identity;
        let name = plain(self.name.as_deref().unwrap_or_default());
        let what = match thing {
            Thing::Vm { vmid } => format!("VM {vmid} {name}"),
            Thing::Copy { vmid } => format!("copy {vmid} {name}"),
            Thing::Disk { volume } => format!("disk {volume}"),
            Thing::Seed { volume, .. } => format!("seed {volume}"),
        };
        let message = plain(self.message.as_deref().unwrap_or_default());
        vec![
            format!("{namespace}/{cluster}"),
            site.iter()
                .fold(self.host.clone(), |host, site| format!("{site}/{host}")),
            what,
            match self.state {
                State::Found => self.power_state.unwrap_or_default().into(),
                State::Deleted => paint(GOOD, "deleted"),
                State::Kept => paint(WARN, format!("kept: {message}")),
                State::Failed => paint(BAD, format!("failed: {message}")),
            },
        ]
    }
}

impl Render for Report {
    fn text(&self) -> String {
        let mut text = if self.clusters_searched == 0 {
            "No cluster was searched.\n".into()
        } else if self.orphans.is_empty() {
            let plural = if self.clusters_searched == 1 { "" } else { "s" };
            format!(
                "No orphans were found in {} cluster{plural}.\n",
                self.clusters_searched
            )
        } else {
            let header = ["CLUSTER", "HOST", "ORPHAN", "STATE"].map(|name| paint(BOLD, name));
            let rows = [header.into()]
                .into_iter()
                .chain(self.orphans.iter().map(Item::row));
            table::align(&rows.collect::<Vec<_>>()).join("\n") + "\n"
        };
        for gap in &self.not_searched {
            let site = gap.site.as_ref().map(|site| format!(" at {site}"));
            let label = paint(if gap.is_failure { BAD } else { WARN }, "Not searched:");
            let _ = writeln!(
                text,
                "{label} {}/{}{}: {}",
                gap.namespace,
                gap.cluster,
                site.unwrap_or_default(),
                plain(&gap.message)
            );
        }
        text
    }
}
