//! pvestatd: the late, cached half of `/cluster/resources`.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

use super::{Machine, World};
use crate::config::Kind;

/// How many periods a sample outlives its sender.
const LIFETIME_PERIODS: u32 = 30;
/// The caches between pvestatd and the API hold a sample back for this part of a period.
const CACHE_DIVISOR: u32 = 5;

#[derive(Default)]
pub struct Statistics {
    /// The samples are keyed by VMID alone, so a new VM can show its predecessor's.
    samples: BTreeMap<u32, Sample>,
    /// Only VMs that changed are sampled, so an idle world has no events.
    changed: BTreeSet<u32>,
    pub frozen: Option<Vec<Row>>,
    pub hidden: BTreeSet<u32>,
}

struct Sample {
    host: usize,
    usage: Usage,
    running_since: Option<Duration>,
    /// When the sample's VM was found to be gone.
    orphaned: Option<Duration>,
}

/// What a VM reports about itself.
#[derive(Clone, Serialize)]
pub struct Usage {
    pub name: String,
    pub template: u8,
    pub maxcpu: u64,
    pub maxmem: u64,
    pub maxdisk: u64,
    pub mem: u64,
    pub cpu: f64,
    pub uptime: u64,
}

/// A guest's row in `/cluster/resources`.
#[derive(Clone, Serialize)]
pub struct Row {
    id: String,
    pub vmid: u32,
    #[serde(rename = "type")]
    pub kind: &'static str,
    node: String,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hastate: Option<String>,
    #[serde(flatten)]
    usage: Option<Usage>,
}

impl Machine {
    pub fn usage(&self, now: Duration) -> Usage {
        let record = &self.record;
        let maxmem = record.memory_mib().saturating_mul(1 << 20);
        Usage {
            name: record
                .name()
                .map_or_else(|| format!("VM {}", record.vmid), String::from),
            template: (record.kind == Kind::Template).into(),
            maxcpu: record.cpus(),
            maxmem,
            maxdisk: self.boot_disk_size(),
            mem: if record.running { maxmem / 2 } else { 0 },
            cpu: if record.running { 0.02 } else { 0.0 },
            uptime: self
                .run
                .as_ref()
                .map_or(0, |run| now.saturating_sub(run.since).as_secs()),
        }
    }
}

impl World {
    /// Makes the next round of statistics sample this VMID.
    pub fn resample(&mut self, vmid: u32) {
        if self.statistics.changed.is_empty() {
            let period = self.timing.statistics;
            let elapsed = self
                .now
                .as_nanos()
                .checked_rem(period.as_nanos())
                .unwrap_or_default();
            self.after(
                period.saturating_sub(Duration::from_nanos_u128(elapsed)),
                |world| {
                    let samples = world.take_samples();
                    world.after(world.timing.statistics / CACHE_DIVISOR, |world| {
                        world.publish(samples);
                    });
                },
            );
        }
        self.statistics.changed.insert(vmid);
    }

    /// Samples and publishes at once, for VMs that should appear to have always existed.
    pub(super) fn settle_statistics(&mut self) {
        let samples = self.take_samples();
        self.publish(samples);
    }

    fn take_samples(&mut self) -> Vec<(u32, Option<Sample>)> {
        let changed = std::mem::take(&mut self.statistics.changed);
        let sample = |vmid| {
            let Some(vm) = self.vms.get(&vmid) else {
                return Some((vmid, None));
            };
            let host = self
                .host_index(&vm.record.node)
                .ok()
                .filter(|&host| self.hosts[host].online())?;
            let running_since = vm.run.as_ref().map(|run| run.since);
            Some((
                vmid,
                Some(Sample {
                    host,
                    usage: vm.usage(self.now),
                    running_since,
                    orphaned: None,
                }),
            ))
        };
        changed.into_iter().filter_map(sample).collect()
    }

    fn publish(&mut self, samples: Vec<(u32, Option<Sample>)>) {
        for (vmid, sample) in samples {
            if let Some(sample) = sample {
                self.statistics.samples.insert(vmid, sample);
            } else if let Some(old) = self.statistics.samples.get_mut(&vmid) {
                old.orphaned.get_or_insert(self.now);
            }
        }
    }

    fn sample(&self, vmid: u32) -> Option<&Sample> {
        self.statistics.samples.get(&vmid).filter(|sample| {
            let host = &self.hosts[sample.host];
            let silent_since = sample.orphaned.or((!host.online()).then_some(host.since));
            silent_since
                .is_none_or(|since| self.now < since + self.timing.statistics * LIFETIME_PERIODS)
        })
    }

    pub fn row(&self, vm: &Machine) -> Row {
        let record = &vm.record;
        let kind = if record.kind == Kind::Container {
            "lxc"
        } else {
            "qemu"
        };
        let sample = self.sample(record.vmid);
        Row {
            id: format!("{kind}/{}", record.vmid),
            vmid: record.vmid,
            kind,
            node: record.node.clone(),
            status: match sample.map(|sample| sample.running_since) {
                None => "unknown",
                Some(None) => "stopped",
                Some(Some(_)) => "running",
            },
            lock: record.get("lock").map(String::from),
            tags: record.get("tags").map(String::from),
            pool: record.pool.clone(),
            hastate: record.ha.clone(),
            usage: sample.map(|sample| Usage {
                uptime: sample
                    .running_since
                    .map_or(0, |since| self.now.saturating_sub(since).as_secs()),
                ..sample.usage.clone()
            }),
        }
    }

    pub fn rows(&self) -> Vec<Row> {
        if let Some(rows) = self.stale_guests() {
            return rows.to_vec();
        }
        let live = || self.vms.values().map(|vm| self.row(vm)).collect();
        let mut rows = self.statistics.frozen.clone().unwrap_or_else(live);
        rows.retain(|row| !self.statistics.hidden.contains(&row.vmid));
        rows
    }

    /// The bytes of memory in use on each host.
    pub fn memory_in_use(&self) -> Vec<u64> {
        let mut used = vec![0_u64; self.hosts.len()];
        for sample in self
            .statistics
            .samples
            .values()
            .filter(|sample| sample.orphaned.is_none())
        {
            used[sample.host] = used[sample.host].saturating_add(sample.usage.mem);
        }
        used
    }
}
