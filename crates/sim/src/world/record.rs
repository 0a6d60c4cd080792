//! Copies of the state, for checkers.

use bytes::Bytes;

use super::{Machine, World};
use crate::{
    access::Entry,
    guests::Guest,
    state::{CallCount, Node, State, Vm, Volume},
};

impl World {
    pub fn state(&self) -> State {
        let nodes = self.hosts.iter().map(|host| Node {
            name: host.spec.name.clone(),
            online: host.online(),
            maintenance: host.maintenance,
            memory_mib: host.spec.memory_mib,
        });
        State {
            now: self.now,
            quorate: self.quorate,
            nodes: nodes.collect(),
            vms: self.vm_records(),
            ended: self.ended.clone(),
            volumes: self.volume_records(),
            refused_uploads: self.refused_uploads.clone(),
            pools: self
                .pools
                .iter()
                .map(|(name, pool)| (name.clone(), pool.created.clone()))
                .collect(),
            users: self.access.listed(|entry| matches!(entry, Entry::User(_))),
            tokens: self.access.listed(|entry| matches!(entry, Entry::Token(_))),
            roles: self.access.listed(|entry| matches!(entry, Entry::Role(_))),
            acls: self
                .access
                .listed(|entry| matches!(entry, Entry::Acl { .. })),
            ha_confinements: self.ha_confinements.clone(),
            images: self.images.values().cloned().collect(),
            tasks: self.tasks.iter().map(|task| task.record.clone()).collect(),
            guests: self.guests(),
            calls: self.call_counts(),
            rules: self.faults.rules(),
            fired: self.faults.fired.clone(),
            violations: self.violations.iter().cloned().collect(),
        }
    }

    pub fn vm_records(&self) -> Vec<Vm> {
        self.vms.values().map(|vm| vm.record.clone()).collect()
    }

    pub fn volume_records(&self) -> Vec<Volume> {
        self.volumes
            .all()
            .map(|volume| volume.record.clone())
            .collect()
    }

    pub fn file(&self, volid: &str) -> Option<Bytes> {
        self.volumes
            .all()
            .find(|volume| volume.record.volid == volid)
            .map(|volume| volume.bytes.clone())
    }

    pub fn guests(&self) -> Vec<Guest> {
        self.vms.values().filter_map(Machine::guest).collect()
    }

    pub fn call_counts(&self) -> Vec<CallCount> {
        let counts = self
            .calls
            .iter()
            .map(|((caller, method, route), count)| CallCount {
                caller: caller.clone(),
                method: method.clone(),
                route: (*route).into(),
                count: *count,
            });
        counts.collect()
    }
}
