//! The hosts, their certificates and their outages.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use sha2::{Digest, Sha256};

use super::{World, statistics::Row};
use crate::{api::Call, config::Node, wire::Result};

/// How many of the HA manager's periods pass before it moves a dead host's VMs.
const FENCING_PERIODS: u32 = 12;
const DEFAULT_MTU: u32 = 1500;
/// Each host's only network card.
pub const PORT: &str = "eno1";

pub struct Host {
    pub spec: Node,
    pub power: Power,
    pub maintenance: bool,
    /// When the host last came up, or went out of reach.
    pub since: Duration,
    /// The guests that existed when the host was isolated.
    pub last_known_guests: Vec<Row>,
    pub busy_workers: usize,
    pub waiting_calls: VecDeque<Call>,
    /// Indices into the world's tasks.
    pub running_tasks: BTreeSet<usize>,
    /// The indices of finished tasks, latest first.
    pub finished_tasks: VecDeque<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Up,
    /// Clients reach the host, but the other hosts do not.
    Isolated,
    Unreachable,
    Down,
}

impl Host {
    pub fn new(spec: Node) -> Self {
        Self {
            spec,
            power: Power::Up,
            maintenance: false,
            since: Duration::ZERO,
            last_known_guests: Vec::new(),
            busy_workers: 0,
            waiting_calls: VecDeque::new(),
            running_tasks: BTreeSet::new(),
            finished_tasks: VecDeque::new(),
        }
    }

    pub fn online(&self) -> bool {
        self.power == Power::Up
    }

    /// Whether a client that calls the host directly gets an answer.
    pub fn answers(&self) -> bool {
        matches!(self.power, Power::Up | Power::Isolated)
    }

    /// The MTU of a bridge or vnet that the host has.
    pub fn mtu_of(&self, bridge: &str) -> Option<u32> {
        self.zone_of(bridge)?;
        let mtu = |name: &str| self.spec.mtu.get(name).copied();
        let inherited = self.port_of(bridge).and_then(mtu);
        Some(mtu(bridge).or(inherited).unwrap_or(DEFAULT_MTU))
    }

    pub fn port_of(&self, bridge: &str) -> Option<&'static str> {
        (self.spec.bridges.first()? == bridge).then_some(PORT)
    }

    /// How many devices the host has of a PCI mapping.
    pub fn devices(&self, mapping: &str) -> usize {
        self.spec
            .pci
            .get(mapping)
            .map_or(0, |count| (*count).into())
    }

    /// The SDN zone of a bridge or vnet that the host has.
    pub fn zone_of(&self, bridge: &str) -> Option<&str> {
        let plain = self
            .spec
            .bridges
            .iter()
            .chain(&self.spec.unlisted_bridges)
            .any(|name| name == bridge)
            .then_some("localnetwork");
        self.spec.vnets.get(bridge).map(String::as_str).or(plain)
    }
}

#[derive(Clone, Debug)]
pub struct Certificates {
    pub root: Certificate,
    /// One certificate for each host.
    pub leaves: Vec<Certificate>,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    pub fingerprint: String,
    /// The PEM is absent until HTTPS is served: making keys is slow, and cannot be replayed.
    pub pem: Option<String>,
}

impl Certificate {
    pub fn new(der: &[u8], pem: Option<String>) -> Self {
        let bytes: Vec<_> = Sha256::digest(der)
            .iter()
            .map(|byte| format!("{byte:02X}"))
            .collect();
        Self {
            fingerprint: bytes.join(":"),
            pem,
        }
    }
}

impl World {
    pub fn host_index(&self, name: &str) -> Result<usize> {
        let found = self.hosts.iter().position(|host| host.spec.name == name);
        found.ok_or_else(|| format!("no such cluster node '{name}'").into())
    }

    pub fn host(&self, name: &str) -> Result<&Host> {
        Ok(&self.hosts[self.host_index(name)?])
    }

    /// Runs `work` as a host sees the cluster, which differs if the host is isolated.
    pub fn on_host<T>(&mut self, index: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let isolated = (self.hosts[index].power == Power::Isolated).then_some(index);
        let outer = std::mem::replace(&mut self.isolated_host, isolated);
        let result = work(self);
        self.isolated_host = outer;
        result
    }

    pub fn has_quorum(&self) -> bool {
        self.quorate && self.isolated_host.is_none()
    }

    /// Whether the acting host can reach `host`.
    pub fn reaches(&self, host: &Host) -> bool {
        match self.isolated_host {
            Some(index) => self.hosts[index].spec.name == host.spec.name,
            None => host.online(),
        }
    }

    /// The acting host's stale list of guests, if that host is isolated.
    pub fn stale_guests(&self) -> Option<&[Row]> {
        Some(&self.hosts[self.isolated_host?].last_known_guests)
    }

    /// Whether the acting host knows of a guest with this VMID.
    pub fn knows_vmid(&self, vmid: u32) -> bool {
        match self.stale_guests() {
            Some(rows) => rows.iter().any(|row| row.vmid == vmid),
            None => self.vms.contains_key(&vmid),
        }
    }

    pub(super) fn set_power(&mut self, name: &str, power: Power) -> Result<()> {
        let index = self.host_index(name)?;
        if power == Power::Isolated && self.hosts[index].power != power {
            self.hosts[index].last_known_guests =
                self.vms.values().map(|vm| self.row(vm)).collect();
        }
        let host = &mut self.hosts[index];
        let before = std::mem::replace(&mut host.power, power);
        if (before == Power::Up) != (power == Power::Up) {
            host.since = self.now;
        }
        if before == power {
            return Ok(());
        }
        if power == Power::Down {
            self.kill_workers_on(name);
            let name = name.to_owned();
            self.after(self.timing.statistics * FENCING_PERIODS, move |world| {
                world.recover_ha(&name);
            });
        }
        for vmid in self.vmids_on(name) {
            let record = &self.vm(vmid)?.record;
            let starts =
                record.get("onboot") == Some("1") || record.ha.as_deref() == Some("started");
            if power == Power::Down {
                self.power_off(vmid);
            } else if before == Power::Down && starts {
                // A VM that cannot start stays stopped, as it does when a real host boots.
                self.power_on(vmid).ok();
            }
            self.resample(vmid);
        }
        Ok(())
    }

    pub(super) fn vmids_on(&self, node: &str) -> Vec<u32> {
        self.vms
            .iter()
            .filter(|(_, vm)| vm.record.node == node)
            .map(|(vmid, _)| *vmid)
            .collect()
    }
}
