//! Builds the world that a configuration describes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    Certificate, Certificates, Faults, Host, Pool, Settings, World,
    devices::{Drive, is_drive},
    locks,
    outages::Outages,
    statistics, volumes,
};
use crate::{
    Config, Error,
    access::Access,
    api::{Schema, VMIDS},
    config::{Kind, Version, VmSpec},
    state::{Effect, Origin, SETUP, Target},
    wire::{Failure, Result, die},
};

const STORAGE_TYPES: [&str; 8] = [
    "dir", "nfs", "cifs", "cephfs", "rbd", "lvmthin", "zfspool", "lvm",
];

impl World {
    pub fn new(config: Config) -> Result<Self, Error> {
        let invalid = |failure: Failure| Error::Config(failure.line());
        check(&config).map_err(invalid)?;
        let stand_in = |role: &str| {
            Certificate::new(
                format!("{role}/{}/{}", config.name, config.seed).as_bytes(),
                None,
            )
        };
        let mut world = Self {
            access: Access::new(&config).map_err(invalid)?,
            schema: config.schema.as_deref().map(Schema::load).transpose()?,
            certificates: Certificates {
                root: stand_in("root"),
                leaves: config
                    .nodes
                    .iter()
                    .map(|node| stand_in(&format!("leaf/{}", node.name)))
                    .collect(),
            },
            name: config.name,
            version: config.version,
            timing: config.timing,
            rng: fastrand::Rng::with_seed(config.seed),
            seed: config.seed,
            jitter: BTreeMap::new(),
            epoch: config.epoch,
            now: Duration::ZERO,
            events: BTreeMap::new(),
            last_id: 0,
            cause: Arc::new(Origin {
                caller: SETUP.into(),
                call: SETUP.into(),
                at: Duration::ZERO,
            }),
            hosts: config.nodes.into_iter().map(Host::new).collect(),
            quorate: true,
            isolated_host: None,
            cpu_models: config.cpu_models,
            mediated: config.mediated,
            tag_policy: config.tag_policy,
            next_ids: config.next_ids,
            pools: BTreeMap::new(),
            ha_confinements: BTreeMap::new(),
            has_ha_groups: config.version == Version::V8,
            images: BTreeMap::new(),
            networks: BTreeMap::new(),
            next_lease: BTreeMap::new(),
            vms: BTreeMap::new(),
            default_behaviour: config.guest,
            storages: config.storages,
            volumes: volumes::Volumes::default(),
            outages: Outages::default(),
            refused_uploads: Vec::new(),
            statistics: statistics::Statistics::default(),
            tasks: Vec::new(),
            task_by_upid: BTreeMap::new(),
            workers: BTreeMap::new(),
            locks: locks::Locks::default(),
            faults: Faults::new(config.seed),
            ended: Vec::new(),
            journal: Vec::new(),
            journal_length: tokio::sync::watch::Sender::new(0),
            calls: BTreeMap::new(),
            violations: BTreeSet::new(),
        };
        for image in config.images {
            world.serve_image(image).map_err(invalid)?;
        }
        for (bridge, network) in config.networks {
            world.set_network(bridge, network).map_err(invalid)?;
        }
        for pool in &config.pools {
            world.add_pool(pool, None).map_err(invalid)?;
        }
        for spec in config.vms {
            let vmid = spec.vmid;
            world
                .add_vm(spec)
                .map_err(|failure| Error::Config(format!("VM {vmid}: {}", failure.line())))?;
        }
        world.settle_statistics();
        world.events.clear();
        Ok(world)
    }

    pub fn add_pool(&mut self, name: &str, comment: Option<String>) -> Result<()> {
        if self.pools.contains_key(name) {
            die!("pool '{name}' already exists");
        }
        if let Some((parent, _)) = name
            .rsplit_once('/')
            .filter(|(parent, _)| !self.pools.contains_key(*parent))
        {
            die!("parent '{parent}' of pool '{name}' does not exist");
        }
        self.pools.insert(
            name.into(),
            Pool {
                comment,
                storages: BTreeSet::new(),
                created: self.origin(),
            },
        );
        self.note_pool(name, Effect::Created);
        Ok(())
    }

    pub fn note_pool(&mut self, name: &str, effect: Effect) {
        if let Some(creator) = self.pools.get(name).map(|pool| pool.created.caller.clone()) {
            self.note(
                Target::Pool {
                    name: name.into(),
                    creator,
                },
                effect,
                "",
            );
        }
    }

    pub(super) fn add_vm(&mut self, mut spec: VmSpec) -> Result<()> {
        let vmid = spec.vmid;
        if !VMIDS.contains(&vmid) {
            die!(
                "VMID {vmid} is not between {} and {}",
                VMIDS.start(),
                VMIDS.end()
            );
        }
        if spec.node.is_empty() {
            spec.node.clone_from(&self.hosts[0].spec.name);
        }
        self.host(&spec.node)?;
        self.register(&spec.node, vmid, Settings::new(), Settings::new())?;
        self.furnish(spec).inspect_err(|_| self.discard(vmid))
    }

    fn furnish(&mut self, spec: VmSpec) -> Result<()> {
        let VmSpec {
            vmid,
            name,
            kind,
            running,
            pool,
            tags,
            snapshots,
            mut config,
            guest,
            ..
        } = spec;
        let vm = self.vm_mut(vmid)?;
        (vm.record.kind, vm.behaviour) = (kind, guest);
        if !name.is_empty() {
            config.insert(
                if kind == Kind::Container {
                    "hostname"
                } else {
                    "name"
                }
                .into(),
                name,
            );
        }
        if !tags.is_empty() {
            config.insert("tags".into(), tags.join(";"));
        }
        if kind == Kind::Template {
            config.insert("template".into(), "1".into());
        }
        if kind == Kind::Container {
            self.vm_mut(vmid)?.record.config = config;
        } else {
            let node = self.vm(vmid)?.record.node.clone();
            let lost_media: Vec<_> = config
                .extract_if(.., |key, value| {
                    let drive = Drive::parse(value);
                    is_drive(key) && drive.is_cdrom() && self.volume(&node, &drive.file).is_none()
                })
                .collect();
            self.install(vmid, config)?;
            self.vm_mut(vmid)?.record.config.extend(lost_media);
        }
        let vm = self.vm_mut(vmid)?;
        vm.snapshots = snapshots
            .into_iter()
            .map(|name| (name, vm.record.config.clone()))
            .collect();
        if let Some(pool) = pool {
            self.join_pool(vmid, &pool)?;
        }
        if running {
            self.begin_run(vmid, BTreeMap::new())?;
        }
        Ok(())
    }

    /// Makes a new VM's disks, and writes its whole config.
    pub fn install(&mut self, vmid: u32, mut config: Settings) -> Result<()> {
        let uuid = self.new_uuid();
        config
            .entry("smbios1".into())
            .or_insert_with(|| format!("uuid={uuid}"));
        config.entry("vmgenid".into()).or_insert_with(|| "1".into());
        for (key, value) in &mut config {
            *value = self.materialise(vmid, key, value)?;
        }
        self.edit(vmid, "config", |vm| vm.config = config)
    }

    /// Removes a VM and every disk named for it.
    pub fn discard(&mut self, vmid: u32) {
        self.discard_except(vmid, &[]);
    }

    /// Like `discard`, but the disks in `spared` stay.
    pub fn discard_except(&mut self, vmid: u32, spared: &[String]) {
        let Ok(node) = self.vm(vmid).map(|vm| vm.record.node.clone()) else {
            return;
        };
        self.power_off(vmid);
        for volid in self.disks_named_for(&node, vmid) {
            if !spared.contains(&volid) {
                self.free(&node, &volid);
            }
        }
        self.unregister(vmid);
    }
}

fn check(config: &Config) -> Result<()> {
    let nodes: BTreeSet<_> = config.nodes.iter().map(|node| &node.name).collect();
    if nodes.is_empty()
        || nodes.len() < config.nodes.len()
        || nodes.iter().any(|name| name.is_empty())
    {
        die!("there must be at least one node, and each needs a name of its own");
    }
    let mut storages = BTreeSet::new();
    for storage in &config.storages {
        let name = &storage.name;
        if !storages.insert(name) {
            die!("storage '{name}' is listed twice");
        }
        if !STORAGE_TYPES.contains(&storage.kind.as_str()) {
            die!(
                "storage '{name}' has the type '{}', not one of {}",
                storage.kind,
                STORAGE_TYPES.join(", ")
            );
        }
        if let Some(node) = storage.nodes.iter().find(|node| !nodes.contains(node)) {
            die!("storage '{name}' names the unknown node '{node}'");
        }
    }
    if config.timing.workers == 0 || !(0.0..=1.0).contains(&config.timing.jitter) {
        die!("timing needs at least one worker, and a jitter between 0 and 1");
    }
    if u32::try_from(config.epoch).is_err() {
        die!("epoch {} does not fit in a UPID", config.epoch);
    }
    Ok(())
}
