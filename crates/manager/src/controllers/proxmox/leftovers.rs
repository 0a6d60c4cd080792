//! Finds and removes the VMs and seeds that bear a cluster's mark but have no machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Key, Why,
    cluster::{Orphan, Residents, Search, Suspicion},
    identity::Occupant,
    mark::Marking,
    record::File,
};
use capve_proxmox::{ErrorKind, PowerState, Upid, VmRow, Vmid};
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Connection;
use crate::controllers::runtime::Kubernetes;

/// The VMs that were found to bear no mark, so that searches need not read each of them again.
#[derive(Default)]
pub(super) struct Strangers(Mutex<BTreeMap<Vmid, (String, Instant)>>);

impl Strangers {
    const LIFETIME: Duration = Duration::from_hours(24);

    fn has(&self, row: &VmRow) -> bool {
        (self.0.lock().get(&row.vmid)).is_some_and(|(name, read)| {
            row.name.as_ref() == Some(name) && read.elapsed() < Self::LIFETIME
        })
    }

    fn note(&self, vmid: Vmid, occupant: &Occupant) {
        if let Occupant::Vm(_, config) = occupant
            && let Some(name) = config.name()
            && Marking::of(config.description()) == Marking::None
        {
            self.0.lock().insert(vmid, (name.into(), Instant::now()));
        }
    }
}

/// What no machine of a cluster looks after, in one Proxmox.
pub struct Leftovers {
    connection: Arc<Connection>,
    namespace: String,
    residents: Residents,
    /// The VMs.
    pub vms: Vec<Orphan>,
    /// The seeds, each with the UUID of the machine that it was made for.
    pub seeds: Vec<(Uuid, File)>,
}

/// What came of the wish to destroy an orphan.
#[derive(Debug)]
pub enum Destroy {
    /// This task destroys it.
    Begun(Upid),
    /// It is left, since it may be someone's node.
    NotStopped,
    /// What is at its VMID now is no orphan.
    NoOrphan,
}

impl Leftovers {
    /// Searches for the Cluster with this key. `residents` may lag, and only spare calls.
    pub(crate) async fn find(
        connection: Arc<Connection>,
        kubernetes: &Kubernetes,
        cluster: &Key,
        mut residents: Residents,
        search: Search,
    ) -> Result<Self, Why> {
        let (namespace, inventory) = (&cluster.namespace, connection.fresh_inventory().await?);
        let mut suspects = Vec::new();
        for row in &inventory.resources.vms {
            let is_suspect = match search.suspicion(row, &cluster.name) {
                Suspicion::None => false,
                Suspicion::Slight => !connection.strangers.has(row),
                Suspicion::Strong => true,
            } && !residents.has_vmid(&inventory.installation, row.vmid);
            if is_suspect && inventory.reachable(&row.node).is_ok() {
                let occupant = connection.occupant(row.vmid, Some(&row.node)).await?;
                connection.strangers.note(row.vmid, &occupant);
                if residents.orphan(namespace, row.vmid, &occupant).is_some() {
                    suspects.push((row.vmid, occupant));
                }
            }
        }
        let mut seeds = seeds(&connection).await?;
        seeds.retain(|file| residents.orphan_seed(&file.volume).is_some());

        // A machine's record is stored before anything is made for it. So a list that is read after
        // Proxmox, and past the cache, has the machine of all that has one.
        if !suspects.is_empty() || !seeds.is_empty() {
            let machines = kubernetes.list_metadata::<ProxmoxMachine>(namespace).await;
            let machines = machines.map_err(|error| Why::from(&error))?;
            residents = Residents::new(residents.cluster(), &machines);
        }
        let orphan =
            |(vmid, occupant): &(_, Occupant)| residents.orphan(namespace, *vmid, occupant);
        Ok(Self {
            vms: suspects.iter().filter_map(orphan).collect(),
            seeds: seeds
                .into_iter()
                .filter_map(|file| Some((residents.orphan_seed(&file.volume)?, file)))
                .collect(),
            namespace: namespace.clone(),
            residents,
            connection,
        })
    }

    /// The seeds that no VM needs in order to start.
    pub fn loose_seeds(&self) -> impl Iterator<Item = &(Uuid, File)> {
        self.seeds
            .iter()
            .filter(|(uuid, _)| self.vms.iter().all(|orphan| orphan.uuid != *uuid))
    }

    /// Destroys an orphan that is stopped. The proof of ownership is read again right before.
    pub async fn destroy(&self, orphan: &Orphan) -> Result<Destroy, Why> {
        let (client, host, vmid) = (&self.connection.client, orphan.vm.host(), orphan.vm.vmid());
        let failed = |error| Why::call_failed(format_args!("remove the orphan VM {vmid}"), &error);
        if client.vm_status(host, vmid).await.map_err(failed)?.power != PowerState::Stopped {
            return Ok(Destroy::NotStopped);
        }
        let occupant = self.connection.occupant(vmid, Some(host)).await?;
        let now = self.residents.orphan(&self.namespace, vmid, &occupant);
        let Some(Orphan { vm, .. }) = now.filter(|now| now.uuid == orphan.uuid) else {
            return Ok(Destroy::NoOrphan);
        };
        vm.unlocked()?;
        let task = client.destroy_vm(vm.host(), vm.vmid(), true).await;
        task.map(Destroy::Begun).map_err(failed)
    }

    /// Begins to delete one of the [loose seeds](Self::loose_seeds).
    pub async fn delete_seed(&self, seed: &File) -> Result<Upid, Why> {
        let client = &self.connection.client;
        (client.delete_volume(&seed.host, &seed.volume).await)
            .map_err(|error| Why::call_failed(format_args!("delete {}", seed.volume), &error))
    }
}

/// The ISO images wherever a seed may have gone, on the hosts that are online.
async fn seeds(connection: &Connection) -> Result<Vec<File>, Why> {
    let (inventory, mut files, mut shared) = (connection.inventory()?, Vec::new(), BTreeSet::new());
    for host in inventory.online_hosts() {
        let failed = |error| Why::call_failed(format_args!("look for seeds on {host}"), &error);
        let facts = match connection.host(host).await {
            Err(error) if error.kind() == ErrorKind::HostUnreachable => continue,
            other => other.map_err(failed)?,
        };
        for storage in facts
            .storages
            .iter()
            .filter(|storage| storage.is_available && facts.seed_rights.contains(&storage.id))
        {
            if storage.is_shared && !shared.insert(storage.id.clone()) {
                continue;
            }
            let volumes = connection
                .client
                .storage_content(host, &storage.id, "iso", None)
                .await
                .map_err(failed)?;
            files.extend(volumes.into_iter().map(|volume| File {
                host: host.clone(),
                volume: volume.id,
                shared: storage.is_shared,
            }));
        }
    }
    Ok(files)
}
