//! The result of `capve orphans`, as JSON and as text.

use std::fmt::Write;

use capve_plan::Key;
use itertools::Itertools;
use serde::Serialize;
use uuid::Uuid;

use crate::{
    output::{BAD, BOLD, GOOD, Render, WARN, counted, paint, plain},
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
    pub(super) key: ItemKey,
    pub(super) host: String,
    /// The VM's name.
    pub(super) name: Option<String>,
    /// Whether the VM runs, by Proxmox's list.
    pub(super) power_state: Option<&'static str>,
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
pub(super) struct ItemKey {
    pub(super) namespace: String,
    pub(super) cluster: String,
    pub(super) site: Option<String>,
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
    pub(super) fn message_for(&self, orphan: &ItemKey) -> Option<&str> {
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

impl Item {
    fn row(&self) -> Vec<String> {
        let key = &self.key;
        let name = plain(self.name.as_deref().unwrap_or_default());
        let what = match &key.thing {
            Thing::Vm { vmid } => format!("VM {vmid} {name}"),
            Thing::Copy { vmid } => format!("copy {vmid} {name}"),
            Thing::Disk { volume } => format!("disk {volume}"),
            Thing::Seed { volume, .. } => format!("seed {volume}"),
        };
        let message = plain(self.message.as_deref().unwrap_or_default());
        vec![
            format!("{}/{}", key.namespace, key.cluster),
            key.site.iter().chain([&self.host]).join("/"),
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
            let searched = counted(self.clusters_searched, "cluster");
            format!("No orphans were found in {searched}.\n")
        } else {
            let header = ["CLUSTER", "HOST", "ORPHAN", "STATE"].map(|name| paint(BOLD, name));
            let mut rows = vec![header.into()];
            rows.extend(self.orphans.iter().map(Item::row));
            table::align(&rows).join("\n") + "\n"
        };
        for gap in &self.not_searched {
            let site = gap.site.as_ref().map(|site| format!(" at {site}"));
            let label = paint(if gap.is_failure { BAD } else { WARN }, "Not searched:");
            let (site, message) = (site.unwrap_or_default(), plain(&gap.message));
            let cluster = format!("{}/{}", gap.namespace, gap.cluster);
            let _ = writeln!(text, "{label} {cluster}{site}: {message}");
        }
        text
    }
}
