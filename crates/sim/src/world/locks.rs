//! File locks and storage locks. They die with their holder, unlike a config's `lock` key.

use std::collections::{BTreeMap, VecDeque};

use super::volumes::Place;
use crate::wire::Failure;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// A VM's file lock, which is local to its host.
    Vm {
        node: String,
        vmid: u32,
    },
    Storage(Place),
}

impl Lock {
    pub fn vm(node: &str, vmid: u32) -> Self {
        Self::Vm {
            node: node.into(),
            vmid,
        }
    }

    pub fn timeout(&self) -> Failure {
        Failure::from(match self {
            Self::Vm { vmid, .. } => {
                format!("can't lock file '/var/lock/qemu-server/lock-{vmid}.conf' - got timeout")
            }
            Self::Storage(Place {
                storage,
                node: None,
            }) => {
                format!("cfs-lock 'storage-{storage}' error: got lock request timeout")
            }
            Self::Storage(Place { storage, .. }) => {
                format!(
                    "can't lock file '/var/lock/pve-manager/pve-storage-{storage}' - got timeout"
                )
            }
        })
    }
}

/// For each lock, its claims in order of arrival. The leading ones hold it.
#[derive(Default)]
pub struct Locks(BTreeMap<Lock, VecDeque<Claim>>);

struct Claim {
    worker: u64,
    shared: bool,
}

fn holders(claims: &VecDeque<Claim>) -> impl Iterator<Item = u64> {
    let count = claims
        .iter()
        .take_while(|claim| claim.shared)
        .count()
        .max(1);
    claims.iter().take(count).map(|claim| claim.worker)
}

impl Locks {
    /// Joins the queue, and returns whether the lock is held at once.
    pub fn claim(&mut self, lock: Lock, worker: u64, shared: bool) -> bool {
        let claims = self.0.entry(lock).or_default();
        claims.push_back(Claim { worker, shared });
        holders(claims).any(|holder| holder == worker)
    }

    /// Releases a lock or stops waiting for it. Returns the workers that acquire it as a result.
    pub fn release(&mut self, lock: &Lock, worker: u64) -> Vec<u64> {
        let Some(claims) = self.0.get_mut(lock) else {
            return Vec::new();
        };
        let before: Vec<_> = holders(claims).collect();
        claims.retain(|claim| claim.worker != worker);
        let heirs = holders(claims)
            .filter(|holder| !before.contains(holder))
            .collect();
        if claims.is_empty() {
            self.0.remove(lock);
        }
        heirs
    }

    pub fn is_on_vm(&self, wanted: u32) -> bool {
        self.0
            .keys()
            .any(|lock| matches!(lock, Lock::Vm { vmid, .. } if *vmid == wanted))
    }
}
