//! Storages that are slow or down.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{World, volumes::storage_of};
use crate::{
    config::Storage,
    wire::{Result, die},
};

#[derive(Default)]
pub struct Outages {
    /// The storages that are down, each with its host.
    pub down: BTreeSet<(String, String)>,
    pub slow: BTreeMap<String, Duration>,
}

impl World {
    fn is_down(&self, node: &str, storage: &Storage) -> bool {
        let key = (storage.name.clone(), node.to_owned());
        self.outages.down.contains(&key)
    }

    /// A storage that a host can use now. Several plugins report an outage as "not found".
    pub fn activate(&self, node: &str, name: &str) -> Result<&Storage> {
        let storage = self.storage_on(node, name)?;
        match storage.kind.as_str() {
            _ if !self.is_down(node, storage) => Ok(storage),
            "dir" | "cephfs" => die!(
                "unable to activate storage '{name}' - directory '/mnt/pve/{name}' does not exist or is unreachable"
            ),
            "lvmthin" => die!("no such logical volume pve/{name}"),
            "lvm" => die!("no such volume group '{name}'"),
            "zfspool" => die!(
                "could not activate storage '{name}', zfs error: cannot import '{name}': no such pool available"
            ),
            "rbd" => die!("rbd error: rbd: couldn't connect to the cluster!"),
            _ => die!("storage '{name}' is not online"),
        }
    }

    /// How long a host takes to probe these storages, which it does one after another.
    pub fn probe_time<'a>(
        &self,
        node: &str,
        storages: impl IntoIterator<Item = &'a Storage>,
    ) -> Duration {
        let time = |storage: &Storage| {
            let is_remote = matches!(storage.kind.as_str(), "nfs" | "cifs" | "cephfs" | "rbd");
            if is_remote && self.is_down(node, storage) {
                return self.timing.probe;
            }
            let slow = self.outages.slow.get(&storage.name);
            slow.copied().unwrap_or_default()
        };
        let probed = storages.into_iter().filter(|it| it.is_enabled_on(node));
        probed
            .map(time)
            .fold(Duration::ZERO, Duration::saturating_add)
    }

    /// Removes a volume as Proxmox does, which needs its storage.
    pub fn try_free(&mut self, node: &str, volid: &str) -> Result<()> {
        self.activate(node, storage_of(volid))?;
        self.free(node, volid);
        Ok(())
    }
}
