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

use super::report::{Gap, Identity, Item, Report, State, Thing};
use crate::{
    connect::{Connector, SiteCredentials},
    exit::Failure,
    live,
    management::Management,
    output::Output,
};

/// The leftovers of one cluster at one Proxmox.
pub(super) struct Find {
    pub(super) cluster: Key,
    site: Option<String>,
    pub(super) proxmox: Arc<Session>,
    inventory: Arc<Inventory>,
    pub(super) leftovers: Found,
}

pub(super) struct Search<'a> {
    pub(super) management: &'a Management,
    pub(super) connector: Connector,
    pub(super) cluster: Option<&'a str>,
    pub(super) output: Output,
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

impl Search<'_> {
    /// Reads the management cluster and Proxmox afresh.
    pub(super) async fn run(&mut self) -> Result<(Vec<Find>, Report), Failure> {
        let progress = self.output.progress("Reading the clusters");
        let objects = live::objects(self.management).await?;
        let (mut finds, mut report) = (Vec::new(), Report::default());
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
            let ways = self.connector.ways(&cluster.infra).await;
            for way in &ways {
                let gap = |cause| Gap::failed(key, way.site_name.clone(), cause);
                match self.search(&cluster, way, known_machines.clone()).await {
                    Ok(find) => {
                        report
                            .not_searched
                            .extend(unseen_hosts(&find.inventory).map(gap));
                        report.orphans.extend(find.items());
                        finds.push(find);
                    }
                    Err(cause) => {
                        failures += 1;
                        report.not_searched.push(gap(cause.message));
                    }
                }
            }
            report.clusters_searched += usize::from(failures < ways.len());
        }
        Ok((finds, report))
    }

    async fn search(
        &mut self,
        objects: &ClusterObjects,
        way: &SiteCredentials,
        known_machines: KnownMachines,
    ) -> Result<Find, Cause> {
        let (cluster, proxmox) = (&objects.key, self.connector.open(way)?);
        let query = SearchScope {
            cluster,
            site: way.site_name.clone(),
            known_machines,
            listed: Leftovers::of(&objects.infra.metadata)?.at(way.site_name.as_deref()),
        };
        let kubernetes = Kubernetes::new(self.management.client.clone());
        let (connection, depth) = (
            proxmox.connection.clone(),
            capve_plan::teardown::Search::Thorough,
        );
        Ok(Find {
            leftovers: Found::search(connection, &kubernetes, query, depth).await?,
            inventory: proxmox.inventory().await?,
            cluster: cluster.clone(),
            site: way.site_name.clone(),
            proxmox,
        })
    }
}

fn unseen_hosts(inventory: &Inventory) -> Option<String> {
    let hosts = inventory.resources.nodes.iter();
    let away: Vec<_> = hosts
        .filter(|host| host.state != NodeState::Online)
        .collect();
    let names = list(away.iter().map(|host| &host.name));
    (!away.is_empty()).then(|| format!("these hosts are not online: {names}"))
}
