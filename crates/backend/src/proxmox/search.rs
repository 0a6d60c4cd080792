//! Finds and removes the VMs and seeds that have a cluster's mark but no machine.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Cause, Inventory, Key,
    machine::VmChange,
    ownership::{Occupant, Owned},
    record::File,
    teardown::{KnownMachines, Leftover, Orphan, Search, Suspicion, Thing},
};
use capve_proxmox::{
    ConfigUpdate, ErrorKind, NodeName, PowerState, StorageId, Upid, VmRow, VolumeId,
};
use capve_runtime::Kubernetes;
use uuid::Uuid;

use super::{Connection, foreign_vms::attached_seeds};
use crate::ReconcileError;

/// Whose leftovers to look for, and where.
pub struct SearchScope<'a> {
    /// The Cluster.
    pub cluster: &'a Key,
    /// The ProxmoxSite, if the Proxmox is reached through one.
    pub site: Option<String>,
    /// The cluster's machines. This may be out of date, since it only saves calls.
    pub known_machines: KnownMachines,
    /// The leftovers that the cluster lists at that site.
    pub listed: Vec<Leftover>,
}

/// What no machine of a cluster looks after, in one Proxmox.
pub struct Found {
    connection: Arc<Connection>,
    namespace: String,
    site: Option<String>,
    known_machines: KnownMachines,
    /// The seeds that some VM has in a drive.
    attached: BTreeSet<VolumeId>,
    /// The VMs.
    pub vms: Vec<Orphan>,
    /// The seeds, each with the UUID of the machine that it was made for.
    pub seeds: Vec<(Uuid, Owned<File>)>,
    /// Copies, disks, and what was listed on a host or a storage that could not be searched.
    pub others: Vec<Leftover>,
}

/// The result of trying to destroy an orphan.
#[derive(Debug)]
pub enum Destroy {
    /// This task destroys it.
    Begun(Upid),
    /// The VM runs and is left alone, since it may be someone's node.
    NotStopped,
    /// The VM at that id is no longer an orphan.
    NoOrphan,
}

impl Found {
    /// Searches one Proxmox for a cluster's leftovers.
    pub async fn search(
        connection: Arc<Connection>,
        kubernetes: &Kubernetes,
        query: SearchScope<'_>,
        search: Search,
    ) -> Result<Self, Cause> {
        let inventory = connection.fresh_inventory().await?;
        let mut found = Self {
            connection,
            namespace: query.cluster.namespace.clone(),
            site: query.site,
            known_machines: query.known_machines,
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
                Suspicion::Slight => !found.connection.foreign_vms.has(row),
                Suspicion::Strong => true,
            } && !found
                .known_machines
                .has_vmid(&inventory.installation, row.vmid);
            if is_suspect && inventory.reachable(&row.node).is_ok() {
                suspects.extend(found.read(row).await?.map(|it| (row.vmid, it)));
            }
        }
        let (mut seeds, searched) = isos(&found.connection).await?;
        seeds.retain(|file| found.known_machines.orphan_seed(&file.volume).is_some());

        // A machine's record is stored before anything is made for it. So if the machines are
        // listed after Proxmox was read, and not from the cache, no machine of a VM or a seed is
        // missed.
        if !suspects.is_empty() || !seeds.is_empty() {
            let machines = kubernetes
                .list_metadata::<ProxmoxMachine>(&found.namespace)
                .await;
            let machines = machines.map_err(|error| ReconcileError::from(error).into_cause())?;
            found.known_machines = KnownMachines::new(found.known_machines.cluster(), &machines);
        }
        let known_machines = &found.known_machines;
        let orphan = |(vmid, occupant): &(_, Occupant)| {
            known_machines.orphan(&found.namespace, *vmid, occupant)
        };
        found.vms = suspects.iter().filter_map(orphan).collect();
        let seed = |file: File| {
            known_machines
                .orphan_seed(&file.volume)
                .zip(Owned::orphan_seed(known_machines, file))
        };
        found.seeds = seeds.into_iter().filter_map(seed).collect();
        for entry in query.listed {
            found.follow_up(entry, &inventory, &searched).await?;
        }
        Ok(found)
    }

    /// Reads a VM, and gives it if it may be an orphan.
    async fn read(&mut self, row: &VmRow) -> Result<Option<Occupant>, Cause> {
        let vmid = row.vmid;
        let occupant = self.connection.occupant(vmid, Some(&row.node)).await?;
        if let Occupant::Vm(host, config) = &occupant {
            self.connection.foreign_vms.note(vmid, config);
            self.attached.extend(attached_seeds(config));
            if let Some(uuid) = self.known_machines.copy(&self.namespace, vmid, config) {
                self.others
                    .push(self.entry(Thing::Copy { vmid }, host, uuid));
            }
        }
        let is_orphan = self
            .known_machines
            .orphan(&self.namespace, vmid, &occupant)
            .is_some();
        Ok(is_orphan.then_some(occupant))
    }

    /// Keeps a listed entry that this search could not check, and adds the disks of a VM that is
    /// gone.
    async fn follow_up(
        &mut self,
        entry: Leftover,
        inventory: &Inventory,
        searched: &Places,
    ) -> Result<(), Cause> {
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
    pub async fn destroy(&self, orphan: &Orphan) -> Result<Destroy, Cause> {
        let (connection, host, vmid) = (&self.connection, orphan.vm.host(), orphan.vm.vmid());
        let failed =
            |error| Cause::call_failed(format_args!("remove the orphan VM {vmid}"), &error);
        let status = connection.client.vm_status(host, vmid).await;
        if status.map_err(failed)?.power != PowerState::Stopped {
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
            let unprotected = connection.changes.change_vm(vm, &change).await;
            unprotected.map_err(failed)?;
            now = self.read_again(orphan).await?;
        }
        let Some(orphan) = now else {
            return Ok(Destroy::NoOrphan);
        };
        let task = connection.changes.destroy(&orphan.whole()).await;
        task.map(Destroy::Begun).map_err(failed)
    }

    async fn read_again(&self, orphan: &Orphan) -> Result<Option<Orphan>, Cause> {
        let vmid = orphan.vm.vmid();
        let occupant = self
            .connection
            .occupant(vmid, Some(orphan.vm.host()))
            .await?;
        let now = self.known_machines.orphan(&self.namespace, vmid, &occupant);
        let same =
            now.filter(|now| (now.uuid, now.is_half_made) == (orphan.uuid, orphan.is_half_made));
        same.iter().try_for_each(|now| now.vm.unlocked())?;
        Ok(same)
    }

    /// Begins to delete one of the [loose seeds](Self::loose_seeds).
    pub async fn delete_seed(&self, seed: &Owned<File>) -> Result<Upid, Cause> {
        (self.connection.changes.delete(seed).await)
            .map_err(|error| Cause::call_failed(format_args!("delete {}", seed.volume), &error))
    }
}

/// Storages, each with its host unless it is shared.
type Places = BTreeSet<(Option<NodeName>, StorageId)>;

/// The ISO images wherever a seed may have gone, and the places that could be searched.
async fn isos(connection: &Connection) -> Result<(Vec<File>, Places), Cause> {
    let (inventory, mut files, mut searched) = (connection.inventory()?, Vec::new(), Places::new());
    for host in inventory.online_hosts() {
        let failed = |error| Cause::call_failed(format_args!("look for seeds on {host}"), &error);
        let info = match connection.host(host).await {
            Err(error) if error.kind() == ErrorKind::HostUnreachable => continue,
            other => other.map_err(failed)?,
        };
        for storage in &info.storages {
            let is_usable = storage.is_available && info.seed_rights.contains(&storage.id);
            let place = (!storage.is_shared).then(|| host.clone());
            if !is_usable || !searched.insert((place, storage.id.clone())) {
                continue;
            }
            let content = (connection.client).storage_content(host, &storage.id, "iso", None);
            files.extend(
                content
                    .await
                    .map_err(failed)?
                    .into_iter()
                    .map(|volume| File {
                        host: host.clone(),
                        volume: volume.id,
                        shared: storage.is_shared,
                    }),
            );
        }
    }
    Ok((files, searched))
}
