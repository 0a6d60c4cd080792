//! A ProxmoxSite's status.

use capve_api::v1alpha2::{NodeHealth, ProxmoxSite, ProxmoxSiteStatus, SiteNode};
use capve_proxmox::{NodeRow, NodeState, Permissions, Version};
use jiff::Timestamp;

use crate::{Cause, Inventory, Key, Reason, conditions::Conditions, list, privileges};

/// What was read from a site.
pub struct Findings<'a> {
    /// The site's hosts and guests.
    pub inventory: &'a Inventory,
    /// The site's Proxmox release.
    pub version: Version,
    /// Whether the hosts have quorum, if the credentials may read that.
    pub is_quorate: Option<bool>,
    /// What the credentials may do, on every path.
    pub permissions: &'a Permissions,
}

/// The status after a reconcile. `users` are the clusters that block the site's deletion.
pub fn status(
    site: &ProxmoxSite,
    findings: Result<Findings<'_>, Cause>,
    users: &[Key],
    now: Timestamp,
) -> ProxmoxSiteStatus {
    let mut status = site.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&status.conditions, site.metadata.generation, now);
    let mut problem = match findings {
        Ok(findings) => apply(&mut status, &findings),
        Err(cause) => {
            status.quorate = None;
            for host in &mut status.nodes {
                host.health = NodeHealth::Unknown;
            }
            Some(cause)
        }
    };
    if site.metadata.deletion_timestamp.is_some() {
        let message = format!(
            "waiting for the ProxmoxClusters {} to be deleted or to leave the site",
            list(users)
        );
        problem = Some(Cause::new(Reason::Deleting, message));
    }
    conditions.set_ready(problem.as_ref());
    status.conditions = conditions.finish();
    status
}

/// Writes the findings into the status, and returns what keeps the site from being ready.
fn apply(status: &mut ProxmoxSiteStatus, findings: &Findings<'_>) -> Option<Cause> {
    let missing = privileges::missing(findings.permissions);
    status.version = Some(findings.version.to_string());
    status.quorate = findings.is_quorate;
    status.nodes = hosts(findings.inventory);
    status.missing_privileges = missing.iter().map(ToString::to_string).collect();
    if status.quorate == Some(false) {
        let message = "the hosts have no quorum, so Proxmox takes no changes";
        return Some(Cause::new(Reason::NoQuorum, message));
    }
    let message = format!("the credentials lack {}", list(&missing));
    (!missing.is_empty()).then(|| Cause::new(Reason::MissingPrivilege, message))
}

/// Each host's health and capacity.
pub fn hosts(inventory: &Inventory) -> Vec<SiteNode> {
    let rows = inventory.resources.nodes.iter();
    rows.map(|row| host(row, inventory)).collect()
}

/// Counts what guests were given and not what they use, which would change at every reconcile.
fn host(row: &NodeRow, inventory: &Inventory) -> SiteNode {
    let all = inventory.resources.vms.iter();
    let guests = all.filter(|guest| guest.node == row.name && !guest.is_template);
    let given = guests.clone().filter_map(|guest| guest.memory_bytes);
    let free_mib = |total| given.fold(total, u64::saturating_sub) >> 20;
    SiteNode {
        name: row.name.to_string(),
        health: match row.state {
            NodeState::Online if row.is_in_maintenance => NodeHealth::Maintenance,
            NodeState::Online => NodeHealth::Online,
            NodeState::Offline => NodeHealth::Offline,
            NodeState::Unknown => NodeHealth::Unknown,
        },
        cpus: row.cpus,
        allocated_cpus: guests.filter_map(|guest| guest.cpus).map(u64::from).sum(),
        memory_mib: row.memory_bytes.map(|bytes| bytes >> 20),
        free_memory_mib: row.memory_bytes.map(free_mib),
    }
}
