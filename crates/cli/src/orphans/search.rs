//! Searches each cluster's sites for leftovers.

use std::sync::Arc;

use capve_backend::{
    ClusterObjects, Session,
    proxmox::{Found, SearchScope},
};
use capve_plan::{
    Cause, Inventory, Key, list,
    ownership::Owned,
    record::File,
    teardown::{self, KnownMachines, Leftover, Leftovers, Orphan},
};
use capve_proxmox::{NodeState, PowerState};
use capve_runtime::Kubernetes;
use uuid::Uuid;

use super::report::{Gap, Item, ItemKey, Report, State, Thing};
use crate::{
    connect::{Connector, SiteCredentials},
    exit::Failure,
    live,
    management::Management,
    output::progress,
};

/// The leftovers of one cluster at one Proxmox.
pub(super) struct SiteLeftovers {
    pub(super) cluster: Key,
    site: Option<String>,
    pub(super) session: Arc<Session>,
    inventory: Arc<Inventory>,
    pub(super) leftovers: Found,
}

pub(super) struct Search<'a> {
    pub(super) management: &'a Management,
    pub(super) connector: Connector,
    pub(super) cluster: Option<&'a str>,
}

impl SiteLeftovers {
    pub(super) fn items(&self) -> impl Iterator<Item = Item> {
        self.leftovers.entries().map(|entry| {
            let row = match entry.thing {
                teardown::Thing::Vm { vmid } | teardown::Thing::Copy { vmid } => {
                    Some(self.inventory.vm(vmid))
                }
                _ => None,
            };
            Item {
                key: self.key_of(&entry),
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

    fn key_of(&self, entry: &Leftover) -> ItemKey {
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
        self.key(entry.uuid, thing)
    }

    pub(super) fn vm(&self, orphan: &Orphan) -> ItemKey {
        let vmid = orphan.vm.vmid().into();
        self.key(orphan.uuid, Thing::Vm { vmid })
    }

    pub(super) fn seed(&self, (uuid, file): &(Uuid, Owned<File>)) -> ItemKey {
        let (volume, host) = (file.volume.to_string(), file.host.to_string());
        self.key(*uuid, Thing::Seed { volume, host })
    }

    pub(super) fn covers(&self, orphan: &ItemKey) -> bool {
        self.key(orphan.uuid, orphan.thing.clone()) == *orphan
    }

    fn key(&self, uuid: Uuid, thing: Thing) -> ItemKey {
        ItemKey {
            namespace: self.cluster.namespace.clone(),
            cluster: self.cluster.name.clone(),
            site: self.site.clone(),
            uuid,
            thing,
        }
    }
}

impl Search<'_> {
    /// Reads the management cluster and Proxmox afresh.
    pub(super) async fn run(&mut self) -> Result<(Vec<SiteLeftovers>, Report), Failure> {
        let progress = progress("Reading the clusters");
        let objects = live::objects(self.management).await?;
        let (mut sites, mut report) = (Vec::new(), Report::default());
        for cluster in live::clusters(self.management, &objects, self.cluster)? {
            let key = &cluster.key;
            let Some(known_machines) = objects.known_machines(&cluster) else {
                let cause = "it has no cluster id, so no mark is known to be its own";
                report.not_searched.push(Gap::left_out(key, cause));
                continue;
            };
            if cluster.is_paused() {
                let cause =
                    "it is paused, and its machines may be moving to another management cluster";
                report.not_searched.push(Gap::left_out(key, cause));
                continue;
            }

            progress.set(format_args!("Searching for the orphans of {key}"));
            let mut failures = 0;
            let resolved = self.connector.resolve_all(&cluster.infra).await;
            for credentials in &resolved {
                let gap = |cause| Gap::failed(key, credentials.site_name.clone(), cause);
                let found = self.search(&cluster, credentials, known_machines.clone());
                match found.await {
                    Ok(site) => {
                        let unseen = unseen_hosts(&site.inventory);
                        report.not_searched.extend(unseen.map(gap));
                        report.orphans.extend(site.items());
                        sites.push(site);
                    }
                    Err(cause) => {
                        failures += 1;
                        report.not_searched.push(gap(cause.message));
                    }
                }
            }
            report.clusters_searched += usize::from(failures < resolved.len());
        }
        Ok((sites, report))
    }

    async fn search(
        &mut self,
        objects: &ClusterObjects,
        site: &SiteCredentials,
        known_machines: KnownMachines,
    ) -> Result<SiteLeftovers, Cause> {
        let (cluster, session) = (&objects.key, self.connector.open(site)?);
        let scope = SearchScope {
            cluster,
            site: site.site_name.clone(),
            known_machines,
            listed: Leftovers::of(&objects.infra.metadata)?.at(site.site_name.as_deref()),
        };
        let kubernetes = Kubernetes::new(self.management.client.clone());
        let (connection, depth) = (session.connection.clone(), teardown::Search::Thorough);
        Ok(SiteLeftovers {
            leftovers: Found::search(connection, &kubernetes, scope, depth).await?,
            inventory: session.inventory().await?,
            cluster: cluster.clone(),
            site: site.site_name.clone(),
            session,
        })
    }
}

fn unseen_hosts(inventory: &Inventory) -> Option<String> {
    let hosts = inventory.resources.nodes.iter();
    let offline = hosts.filter(|host| host.state != NodeState::Online);
    let offline: Vec<_> = offline.map(|host| &host.name).collect();
    let names = list(&offline);
    (!offline.is_empty()).then(|| format!("these hosts are not online: {names}"))
}
