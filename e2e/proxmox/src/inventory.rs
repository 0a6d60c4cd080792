//! All that a run could make, change or remove on a Proxmox.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use capve_proxmox::{Client, HaStyle, NodeName, NodeState, VmRow, Volume};

use crate::admin::Admin;

/// Backups are left out: they come and go on a schedule, and capve makes none.
const CONTENT: [&str; 4] = ["images", "rootdir", "iso", "import"];

pub struct Inventory {
    pub vms: Vec<VmRow>,
    pub volumes: Vec<(NodeName, Volume)>,
    /// One line for each resource. A guest is named by its id alone, since a line may be published.
    lines: BTreeSet<String>,
}

impl Inventory {
    pub async fn read(admin: &Admin) -> Result<Self> {
        let client = &admin.client;
        let resources = client.cluster_resources().await?;
        let mut lines = BTreeSet::new();
        let mut add = |kind: &str, names: Vec<String>| {
            lines.extend(names.iter().map(|name| format!("{kind} {name}")));
        };
        let vms = resources.vms.iter();
        add(
            "VM",
            vms.map(|vm| format!("{} on {}", vm.vmid, vm.node))
                .collect(),
        );
        let mut volumes = Vec::new();
        let mut shared = BTreeSet::new();
        for host in resources.nodes {
            if host.state == NodeState::Online {
                volumes.extend(volumes_on(client, &host.name, &mut shared).await?);
            }
        }
        let places = volumes.iter();
        add(
            "volume",
            places
                .map(|(host, it)| format!("{} on {host}", it.id))
                .collect(),
        );
        let confinements = match client.ha_style().await? {
            HaStyle::Groups => ("HA group", "/cluster/ha/groups", "group"),
            HaStyle::Rules => ("HA rule", "/cluster/ha/rules", "rule"),
        };
        for (kind, path, key) in [
            ("pool", "/pools", "poolid"),
            ("user", "/access/users", "userid"),
            ("role", "/access/roles", "roleid"),
            ("HA resource", "/cluster/ha/resources", "sid"),
            confinements,
        ] {
            add(kind, admin.column(path, key).await?);
        }
        let grants = client.acl().await?.into_iter();
        add(
            "grant of",
            grants
                .map(|it| format!("{} on {} to {:?}", it.role, it.path, it.grantee))
                .collect(),
        );
        Ok(Self {
            vms: resources.vms,
            volumes,
            lines,
        })
    }

    /// Fails, listing each difference, unless Proxmox matches this inventory again.
    pub async fn compare(&self, admin: &Admin) -> Result<String> {
        let now = Self::read(admin).await?.lines;
        let new = now.difference(&self.lines).map(|it| format!("new: {it}"));
        let gone = self.lines.difference(&now).map(|it| format!("gone: {it}"));
        let differences: Vec<_> = new.chain(gone).collect();
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        Ok(format!("the same {} entries", now.len()))
    }
}

/// `shared` names the shared storages that have been listed, through another host.
async fn volumes_on(
    client: &Client,
    host: &NodeName,
    shared: &mut BTreeSet<String>,
) -> Result<Vec<(NodeName, Volume)>> {
    let mut volumes = Vec::new();
    for storage in client.storages(host).await? {
        if !storage.is_available || (storage.is_shared && !shared.insert(storage.id.to_string())) {
            continue;
        }
        for content in CONTENT.iter().filter(|it| storage.content.contains(**it)) {
            let listed = client.storage_content(host, &storage.id, content, None);
            volumes.extend(listed.await?.into_iter().map(|it| (host.clone(), it)));
        }
    }
    Ok(volumes)
}
