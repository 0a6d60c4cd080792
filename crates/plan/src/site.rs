//! A ProxmoxSite's status.

use capve_api::v1alpha2::{NodeHealth, ProxmoxSite, ProxmoxSiteStatus, SiteNode};
use capve_proxmox::{NodeRow, NodeState, Permissions, Version};
use jiff::Timestamp;

use crate::{
    Cause, Inventory, Reason,
    conditions::{Conditions, READY, Truth},
    list, privileges,
};

/// What a site that answers has said.
pub struct Findings<'a> {
    /// Its hosts and guests.
    pub inventory: &'a Inventory,
    /// Its release.
    pub version: Version,
    /// Whether it has quorum, if the credentials may ask.
    pub is_quorate: Option<bool>,
    /// What the credentials may do, on every path.
    pub permissions: &'a Permissions,
}

/// The status after a look at the site. `users` are the clusters that hold up its deletion.
pub fn status(
    site: &ProxmoxSite,
    findings: Result<Findings<'_>, Cause>,
    users: &[crate::Key],
    now: Timestamp,
) -> ProxmoxSiteStatus {
    let mut status = site.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&status.conditions, site.metadata.generation, now);
    let mut trouble = match findings {
        Ok(findings) => take_in(&mut status, &findings),
        Err(cause) => {
            status.quorate = None;
            status
                .nodes
                .iter_mut()
                .for_each(|host| host.health = NodeHealth::Unknown);
            Some(cause)
        }
    };
    if site.metadata.deletion_timestamp.is_some() {
        let message = format!(
            "waiting for the ProxmoxClusters {} to be deleted or to leave the site",
            list(users)
        );
        trouble = Some(Cause::new(Reason::Deleting, message));
    }
    match trouble {
        Some(cause) => conditions.set(READY, Truth::False, &cause),
        None => conditions.set_true(READY, Reason::Ready),
    }
    status.conditions = conditions.finish();
    status
}

fn take_in(status: &mut ProxmoxSiteStatus, findings: &Findings<'_>) -> Option<Cause> {
    let Findings {
        inventory,
        permissions,
        ..
    } = findings;
    status.version = Some(findings.version.to_string());
    status.quorate = findings.is_quorate;
    status.nodes = hosts(inventory);
    status.missing_privileges = privileges::missing(permissions)
        .into_iter()
        .map(Into::into)
        .collect();
    if status.quorate == Some(false) {
        return Some(Cause::new(
            Reason::NoQuorum,
            "the hosts have no quorum, so Proxmox takes no changes",
        ));
    }
    let missing = &status.missing_privileges;
    (!missing.is_empty()).then(|| {
        Cause::new(
            Reason::MissingPrivilege,
            format!("the credentials lack {}", list(missing)),
        )
    })
}

/// Each host's health and capacity.
pub fn hosts(inventory: &Inventory) -> Vec<SiteNode> {
    let rows = inventory.resources.nodes.iter();
    rows.map(|row| host(row, inventory)).collect()
}

/// Counts what guests were given and not what they use, which would change at every look.
fn host(row: &NodeRow, inventory: &Inventory) -> SiteNode {
    let guests = || {
        inventory
            .resources
            .vms
            .iter()
            .filter(|guest| guest.node == row.name && !guest.is_template)
    };
    let given = guests()
        .filter_map(|guest| guest.memory_bytes)
        .fold(0, u64::saturating_add);
    SiteNode {
        name: row.name.to_string(),
        health: match row.state {
            NodeState::Online if row.is_in_maintenance => NodeHealth::Maintenance,
            NodeState::Online => NodeHealth::Online,
            NodeState::Offline => NodeHealth::Offline,
            NodeState::Unknown => NodeHealth::Unknown,
        },
        cpus: row.cpus,
        allocated_cpus: guests().filter_map(|guest| guest.cpus).map(u64::from).sum(),
        memory_mib: row.memory_bytes.map(|bytes| bytes >> 20),
        free_memory_mib: row
            .memory_bytes
            .map(|bytes| bytes.saturating_sub(given) >> 20),
    }
}
