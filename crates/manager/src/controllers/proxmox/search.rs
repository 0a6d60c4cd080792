//! Finds and removes the VMs and seeds that bear a cluster's mark but have no machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Inventory, Key, Why,
    cluster::{Leftover, Orphan, Residents, Search, Suspicion, Thing},
    identity::Occupant,
    machine::VmChange,
    mark::Marking,
    provenance::Owned,
    record::File,
};
use capve_proxmox::{
    ConfigUpdate, ErrorKind, NodeName, PowerState, StorageId, Upid, VmConfig, VmRow, Vmid, VolumeId,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::Connection;
use crate::controllers::runtime::Kubernetes;

/// The VMs that were found to have nothing of capve's, so that searches need not read each again.
#[derive(Default)]
pub(crate) struct Strangers(Mutex<BTreeMap<Vmid, (String, Instant)>>);

impl Strangers {
    const LIFETIME: Duration = Duration::from_hours(24);

    pub(crate) fn has(&self, row: &VmRow) -> bool {
        (self.0.lock().get(&row.vmid)).is_some_and(|(name, read)| {
            row.name.as_ref() == Some(name) && read.elapsed() < Self::LIFETIME
        })
    }

    pub(crate) fn note(&self, vmid: Vmid, config: &VmConfig) {
        if let Some(name) = config.name()
            && Marking::of(config.description()) == Marking::None
            && attached_seeds(config).next().is_none()
        {
            self.0.lock().insert(vmid, (name.into(), Instant::now()));
        }
    }
}

fn attached_seeds(config: &VmConfig) -> impl Iterator<Item = VolumeId> {
    let volumes = config
        .drives()
        .into_values()
        .filter_map(|drive| drive.volume);
    volumes.filter(|volume| {
        volume
            .iso_file_name()
            .is_some_and(|name| name.starts_with("capve-"))
    })
}

/// Whose leftovers to look for, and where.
pub struct Query<'a> {
    /// The Cluster.
    pub cluster: &'a Key,
    /// The ProxmoxSite, if the Proxmox is reached through one.
    pub site: Option<String>,
    /// Its machines. They may lag, and only spare calls.
    pub residents: Residents,
    /// What its list has at that site.
    pub listed: Vec<Leftover>,
}

/// What no machine of a cluster looks after, in one Proxmox.
pub struct Found {
    connection: Arc<Connection>,
    namespace: String,
    site: Option<String>,
    residents: Residents,
    /// The seeds that some VM has in a drive.
    attached: BTreeSet<VolumeId>,
    /// The VMs.
    pub vms: Vec<Orphan>,
    /// The seeds, each with the UUID of the machine that it was made for.
    pub seeds: Vec<(Uuid, Owned<File>)>,
    /// Copies, disks, and what was listed on a host or a storage that could not be searched.
    pub others: Vec<Leftover>,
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

impl Found {
    pub(crate) async fn search(
        connection: Arc<Connection>,
        kubernetes: &Kubernetes,
        query: Query<'_>,
        search: Search,
    ) -> Result<Self, Why> {
        let inventory = connection.fresh_inventory().await?;
        let mut found = Self {
            connection,
            namespace: query.cluster.namespace.clone(),
            site: query.site,
            residents: query.residents,
            attached: BTreeSet::new(),
            vms: Vec::new(),
            seeds: Vec::new(),
            others: Vec::new(),
        };
        let is_listed = |row: &VmRow| {
            let vmid = row.vmid;
            let things = [Thing::Vm { vmid }, Thing::Copy { vmid }];
            query.listed.iter().any(|it| things.contains(&it.thing))
        };
        let mut suspects = Vec::new();
        for row in &inventory.resources.vms {
            let is_suspect = match search.suspicion(row, &query.cluster.name) {
                _ if is_listed(row) => true,
                Suspicion::None => false,
                Suspicion::Slight => !found.connection.strangers.has(row),
                Suspicion::Strong => true,
            } && !found.residents.has_vmid(&inventory.installation, row.vmid);
            if is_suspect && inventory.reachable(&row.node).is_ok() {
                suspects.extend(found.read(row).await?.map(|it| (row.vmid, it)));
            }
        }
        let (mut seeds, searched) = isos(&found.connection).await?;
        seeds.retain(|file| found.residents.orphan_seed(&file.volume).is_some());

        // A machine's record is stored before anything is made for it. So a list that is read after
        // Proxmox, and past the cache, has the machine of all that has one.
        if !suspects.is_empty() || !seeds.is_empty() {
            let machines = kubernetes
                .list_metadata::<ProxmoxMachine>(&found.namespace)
                .await;
            let machines = machines.map_err(|error| Why::from(&error))?;
            found.residents = Residents::new(found.residents.cluster(), &machines);
        }
        let residents = &found.residents;
        let orphan =
            |(vmid, occupant): &(_, Occupant)| residents.orphan(&found.namespace, *vmid, occupant);
        found.vms = suspects.iter().filter_map(orphan).collect();
        let seed = |file: File| {
            residents
                .orphan_seed(&file.volume)
                .zip(Owned::orphan_seed(residents, file))
        };
        found.seeds = seeds.into_iter().filter_map(seed).collect();
        for entry in query.listed {
            found.follow_up(entry, &inventory, &searched).await?;
        }
        Ok(found)
    }

    /// Reads a VM, and gives it if it may be an orphan.
    async fn read(&mut self, row: &VmRow) -> Result<Option<Occupant>, Why> {
        let vmid = row.vmid;
        let occupant = self.connection.occupant(vmid, Some(&row.node)).await?;
        if let Occupant::Vm(host, config) = &occupant {
            self.connection.strangers.note(vmid, config);
            self.attached.extend(attached_seeds(config));
            if let Some(uuid) = self.residents.copy(&self.namespace, vmid, config) {
                self.others
                    .push(self.entry(Thing::Copy { vmid }, host, uuid));
            }
        }
        let is_orphan = self
            .residents
            .orphan(&self.namespace, vmid, &occupant)
            .is_some();
        Ok(is_orphan.then_some(occupant))
    }

    /// Keeps a listed entry that this search has no word on, and adds the disks of a VM that has gone.
    async fn follow_up(
        &mut self,
        entry: Leftover,
        inventory: &Inventory,
        searched: &Places,
    ) -> Result<(), Why> {
        let is_unsearched = match &entry.thing {
            Thing::Disk { .. } => true,
            Thing::Seed { volume } => {
                let storage = volume.storage();
                let exists = (inventory.resources.storages.iter()).any(|row| row.id == storage);
                let mut hosts = [None, Some(entry.host.clone())].into_iter();
                exists && !hosts.any(|host| searched.contains(&(host, storage.clone())))
            }
            Thing::Vm { vmid } | Thing::Copy { vmid } => match inventory.vm(*vmid) {
                Some(row) => inventory.reachable(&row.node).is_err(),
                None => !self.connection.is_free(*vmid).await?,
            },
        };
        match entry.thing {
            _ if is_unsearched => self.others.push(entry),
            Thing::Vm { vmid } if self.vms.iter().all(|orphan| orphan.vm.vmid() != vmid) => {
                let unfreed = self.connection.unfreed(&entry.host, vmid, None).await?;
                for disk in unfreed.among(vmid, &[]) {
                    let thing = Thing::disk(disk.clone(), &inventory.installation);
                    self.others.push(self.entry(thing, &entry.host, entry.uuid));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn entry(&self, thing: Thing, host: &NodeName, uuid: Uuid) -> Leftover {
        Leftover {
            thing,
            site: self.site.clone(),
            host: host.clone(),
            uuid,
        }
    }

    /// What the cluster's list should have at this site.
    pub fn entries(&self) -> impl Iterator<Item = Leftover> {
        let vms = self.vms.iter().map(|Orphan { vm, uuid, .. }| {
            self.entry(Thing::Vm { vmid: vm.vmid() }, vm.host(), *uuid)
        });
        let seeds = self.seeds.iter().map(|(uuid, file)| {
            let volume = file.volume.clone();
            self.entry(Thing::Seed { volume }, &file.host, *uuid)
        });
        self.others.iter().cloned().chain(vms).chain(seeds)
    }

    /// The seeds that no VM needs in order to start.
    pub fn loose_seeds(&self) -> impl Iterator<Item = &(Uuid, Owned<File>)> {
        let has_vm = |uuid: &Uuid| {
            (self.entries()).any(|it| it.uuid == *uuid && matches!(it.thing, Thing::Vm { .. }))
        };
        (self.seeds.iter())
            .filter(move |(uuid, file)| !has_vm(uuid) && !self.attached.contains(&file.volume))
    }

    /// Destroys an orphan that is stopped. The proof of ownership is read again right before.
    pub async fn destroy(&self, orphan: &Orphan) -> Result<Destroy, Why> {
        let (connection, host, vmid) = (&self.connection, orphan.vm.host(), orphan.vm.vmid());
        let failed = |error| Why::call_failed(format_args!("remove the orphan VM {vmid}"), &error);
        if connection
            .client
            .vm_status(host, vmid)
            .await
            .map_err(failed)?
            .power
            != PowerState::Stopped
        {
            return Ok(Destroy::NotStopped);
        }
        let mut now = self.read_again(orphan).await?;
        // A clone has its template's protection until it is configured.
        if let Some(Orphan {
            vm,
            is_half_made: true,
            ..
        }) = &now
            && vm.config().is_protected()
        {
            let mut update = ConfigUpdate::of(vm.config());
            update.delete("protection");
            let change = VmChange::Configure(update);
            connection
                .changes
                .change_vm(vm, &change)
                .await
                .map_err(failed)?;
            now = self.read_again(orphan).await?;
        }
        let Some(orphan) = now else {
            return Ok(Destroy::NoOrphan);
        };
        let task = connection.changes.destroy(&orphan.whole()).await;
        task.map(Destroy::Begun).map_err(failed)
    }

    async fn read_again(&self, orphan: &Orphan) -> Result<Option<Orphan>, Why> {
        let vmid = orphan.vm.vmid();
        let occupant = self
            .connection
            .occupant(vmid, Some(orphan.vm.host()))
            .await?;
        let now = self.residents.orphan(&self.namespace, vmid, &occupant);
        let same =
            now.filter(|now| (now.uuid, now.is_half_made) == (orphan.uuid, orphan.is_half_made));
        same.iter().try_for_each(|now| now.vm.unlocked())?;
        Ok(same)
    }

    /// Begins to delete one of the [loose seeds](Self::loose_seeds).
    pub async fn delete_seed(&self, seed: &Owned<File>) -> Result<Upid, Why> {
        (self.connection.changes.delete(seed).await)
            .map_err(|error| Why::call_failed(format_args!("delete {}", seed.volume), &error))
    }
}

/// Storages, each with its host unless it is shared.
type Places = BTreeSet<(Option<NodeName>, StorageId)>;

/// The ISO images wherever a seed may have gone, and the places that could be searched.
async fn isos(connection: &Connection) -> Result<(Vec<File>, Places), Why> {
    let (inventory, mut files, mut searched) = (connection.inventory()?, Vec::new(), Places::new());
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
            if !searched.insert((
                (!storage.is_shared).then(|| host.clone()),
                storage.id.clone(),
            )) {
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
    Ok((files, searched))
}
