//! The condition types, and an editor that changes a condition only when its content changes.

use capve_api::v1alpha2::Condition;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;

use crate::{Cause, Reason, annotation};

/// Whether the object is ready. Cluster API mirrors this condition as `InfrastructureReady`.
pub const READY: &str = "Ready";
/// On a ProxmoxCluster or a ProxmoxMachine: whether it or its Cluster is paused.
pub const PAUSED: &str = "Paused";
/// On a ProxmoxCluster: whether Proxmox answers.
pub const PROXMOX_AVAILABLE: &str = "ProxmoxAvailable";
/// On a ProxmoxCluster, and only while false: whether the pod and service networks are separate
/// from the nodes'.
pub const NETWORKS_SEPARATE: &str = "NetworksSeparate";
/// On a ProxmoxCluster, and only while false: whether its list of leftovers is empty.
pub const NO_LEFTOVERS: &str = "NoLeftovers";
/// On a ProxmoxCluster that deletes its CSI volumes: whether their record is current.
pub const VOLUMES_RECORDED: &str = "CSIVolumesRecorded";
/// On a ProxmoxMachine: whether its VM has been created and started.
pub const VM_PROVISIONED: &str = "VirtualMachineProvisioned";
/// On a ProxmoxMachine that has started: whether capve sees its VM and has nothing left to do.
pub const VM_SYNCED: &str = "VirtualMachineSynced";
/// On a ProxmoxMachine that has started: what is known of its guest's bootstrap.
pub const GUEST_BOOTSTRAPPED: &str = "GuestBootstrapped";
/// On a ProxmoxMachine that has started: whether its VM runs with the sizes in its spec.
pub const SIZE_APPLIED: &str = "SizeApplied";
/// On a ProxmoxMachineTemplate: whether its capacity and node info are complete.
pub const CAPACITY_KNOWN: &str = "CapacityKnown";
/// What CAPMOX 0.7 called [`VM_PROVISIONED`].
pub const OLD_VM_PROVISIONED: &str = "VMProvisioned";
/// What CAPMOX 0.7 called [`PROXMOX_AVAILABLE`].
pub(crate) const OLD_CLUSTER_READY: &str = "ClusterReady";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Truth {
    True,
    False,
    Unknown,
}

pub(crate) struct Conditions {
    list: Vec<Condition>,
    generation: Option<i64>,
    now: Time,
}

impl Conditions {
    /// Fixes stored conditions that the schema refuses, since one of them would fail every write.
    pub(crate) fn new(stored: &[Condition], generation: Option<i64>, now: Timestamp) -> Self {
        let mut list = stored.to_vec();
        list.retain(|condition| !condition.type_.is_empty());
        for condition in &mut list {
            if condition.reason.is_empty() {
                "NoReasonReported".clone_into(&mut condition.reason);
            }
        }
        Self {
            list,
            generation,
            now: Time(Timestamp::from_second(now.as_second()).unwrap_or(now)),
        }
    }

    pub(crate) fn get(&self, kind: &str) -> Option<&Condition> {
        find(&self.list, kind)
    }

    pub(crate) fn set(&mut self, kind: &str, truth: Truth, cause: &Cause) {
        let status = format!("{truth:?}");
        let unchanged = self.get(kind).filter(|old| old.status == status);
        let since = unchanged.map_or(&self.now, |old| &old.last_transition_time);
        let condition = Condition {
            last_transition_time: since.clone(),
            message: cause.message.clone(),
            observed_generation: self.generation,
            reason: cause.reason.to_string(),
            status,
            type_: kind.into(),
        };
        self.remove(kind);
        self.list.push(condition);
    }

    pub(crate) fn set_true(&mut self, kind: &str, reason: Reason) {
        self.set(kind, Truth::True, &Cause::new(reason, ""));
    }

    /// Sets `Ready`, which is false if there is a problem.
    pub(crate) fn set_ready(&mut self, problem: Option<&Cause>) {
        match problem {
            Some(cause) => self.set(READY, Truth::False, cause),
            None => self.set_true(READY, Reason::Ready),
        }
    }

    pub(crate) fn resume(&mut self) {
        self.set(PAUSED, Truth::False, &Cause::new(Reason::NotPaused, ""));
    }

    /// Says that the object is paused, and what to do if its Cluster is gone.
    pub(crate) fn pause(&mut self, has_cluster: bool) {
        let message = if has_cluster {
            String::new()
        } else {
            format!(
                "its Cluster does not exist; to go on, annotate this object with {}=true, or to \
                 discard it and leave Proxmox as it is, with {}=true",
                annotation::RESUME,
                annotation::GIVE_UP_VM
            )
        };
        self.set(PAUSED, Truth::True, &Cause::new(Reason::Paused, message));
    }

    pub(crate) fn remove(&mut self, kind: &str) {
        self.list.retain(|condition| condition.type_ != kind);
    }

    /// The conditions, with `Ready` first and the rest by type.
    pub(crate) fn finish(mut self) -> Vec<Condition> {
        self.list
            .sort_by_cached_key(|condition| (condition.type_ != READY, condition.type_.clone()));
        self.list
    }
}

/// Whether an object that was last seen paused has lost its Cluster. That must not resume it: the
/// same happens when the operator discards a restored copy, whose VMs are the original's.
pub fn stays_paused(metadata: &ObjectMeta, conditions: &[Condition], has_cluster: bool) -> bool {
    let says = |key| annotation::get(metadata, key) == Some("true");
    let was_paused = find(conditions, PAUSED).is_some_and(|paused| paused.status == "True");
    was_paused && !has_cluster && !says(annotation::RESUME) && !says(annotation::GIVE_UP_VM)
}

/// The condition of this type.
pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(stored: &[Condition], second: i64, truth: Truth, reason: Reason) -> Vec<Condition> {
        let now = Timestamp::new(second, 500).unwrap();
        let mut conditions = Conditions::new(stored, Some(1), now);
        conditions.set(READY, truth, &Cause::new(reason, ""));
        conditions.finish()
    }

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let first = set(&[], 10, Truth::False, Reason::Cloning);
        assert_eq!(set(&first, 20, Truth::False, Reason::Cloning), first);
        let time = |list: Vec<Condition>| list[0].last_transition_time.0.as_nanosecond();
        let waiting = set(&first, 20, Truth::False, Reason::UploadingSeed);
        assert_eq!(time(waiting), 10_000_000_000);
        let ready = set(&first, 20, Truth::True, Reason::Ready);
        assert_eq!(time(ready), 20_000_000_000);
    }

    #[test]
    fn a_stored_condition_with_no_reason_gets_one() {
        let mut stored = set(&[], 10, Truth::False, Reason::Cloning);
        (stored[0].type_, stored[0].reason) = ("Theirs".into(), String::new());
        let written = set(&stored, 20, Truth::True, Reason::Ready);
        assert_eq!(written[1].reason, "NoReasonReported");
    }
}
