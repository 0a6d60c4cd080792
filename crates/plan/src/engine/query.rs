//! Everything that a planner can ask, with the type of each answer and how long it stays true.

use std::{collections::BTreeSet, ops::RangeInclusive};

use capve_api::capi::TypedRef;
use capve_proxmox::{
    Error, GuestInterface, NodeName, Permissions, Upid, VmConfig, VmStatus, Vmid, VolumeId,
};

use super::answers::{HaEntries, VmCopy};
use crate::{
    Cause, Key,
    guest::{GuestReport, Payload},
    ipam::{PoolInfo, holders::Holder},
    ownership::{self, OwnedVm},
    privileges,
    record::{CloneCall, Record},
    scheduler, teardown,
};

/// How long an observation may be used. None outlives its reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lifetime {
    /// For a second, and only until a VM is changed. Proxmox has no conditional calls, so the proof
    /// of ownership must be fresh.
    Proof,
    /// Until a VM or its HA entries are changed.
    UntilVmChange,
    /// Until any action is carried out.
    UntilAction,
    /// For the whole reconcile.
    Reconcile,
}

/// A query of one kind, which knows the type of its answer.
pub trait TypedQuery: Into<Query> + 'static {
    /// What the query finds out.
    type Answer;

    /// Pairs the query with its answer.
    fn answered(&self, answer: Self::Answer) -> Observation;

    /// The query and its answer, if the observation is of this kind.
    fn of(observation: &Observation) -> Option<(&Self, &Self::Answer)>;

    /// Whether the answer to one query serves the other too.
    fn is_same(&self, other: &Self) -> bool;
}

/// Something that a planner needs to know.
#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// A query that a connection to Proxmox can answer.
    Proxmox(ProxmoxQuery),
    /// A query that needs the management cluster, or the manager's reservations.
    Management(ManagementQuery),
}

/// Defines each query as `Name(key) { context } -> Answer, Lifetime;`. Only the fields of the key
/// tell two queries apart. The context helps to find the answer.
macro_rules! queries {
    ($($source:ident: $group:ident {$(
        $(#[$doc:meta])+
        $name:ident($($key:ident: $key_type:ty),*) $({ $($field:ident: $type:ty),+ })?
            -> $answer:ty, $lifetime:ident;
    )+})+) => {
        $(
            #[doc = concat!("A query of the group [`Query::", stringify!($source), "`].")]
            #[derive(Clone, Debug, PartialEq)]
            pub enum $group { $($(#[$doc])+ $name($name),)+ }
        )+

        /// A query with its answer.
        #[derive(Clone, Debug)]
        #[expect(clippy::large_enum_variant, reason = "observations are few and short-lived")]
        pub enum Observation { $($($(#[$doc])+ $name($name, $answer),)+)+ }

        impl Observation {
            /// How long the answer may be used.
            pub fn lifetime(&self) -> Lifetime {
                match self { $($(Self::$name(..) => Lifetime::$lifetime,)+)+ }
            }
        }

        $($(
            $(#[$doc])+
            #[derive(Clone, Debug, PartialEq)]
            #[allow(missing_docs, reason = "the query's comment covers its fields")]
            pub struct $name { $(pub $key: $key_type,)* $($(pub $field: $type,)+)? }

            impl From<$name> for Query {
                fn from(query: $name) -> Self { Self::$source($group::$name(query)) }
            }

            impl TypedQuery for $name {
                type Answer = $answer;

                fn answered(&self, answer: $answer) -> Observation {
                    Observation::$name(self.clone(), answer)
                }

                fn of(observation: &Observation) -> Option<(&Self, &$answer)> {
                    let Observation::$name(query, answer) = observation else { return None };
                    Some((query, answer))
                }

                fn is_same(&self, other: &Self) -> bool {
                    let Self { $($key,)* .. } = other;
                    true $(&& self.$key == *$key)*
                }
            }
        )+)+
    };
}

queries! {
    Proxmox: ProxmoxQuery {
        /// What is at this VMID now? Without a likely host, the id is probably free.
        Occupant(vmid: Vmid) { likely_host: Option<NodeName> } -> ownership::Occupant, Proof;
        /// Does this VM run now?
        Power(vmid: Vmid) { host: NodeName } -> VmStatus, UntilVmChange;
        /// What is this VM's configuration, without the changes that wait for its next start?
        RunningConfig(vmid: Vmid) { host: NodeName } -> VmConfig, UntilVmChange;
        /// What does the HA manager have for this VMID, and under this name?
        Ha(vmid: Vmid) { name: String } -> HaEntries, UntilVmChange;
        /// What is this template's configuration, with or without its snapshots?
        Template(host: NodeName, vmid: Vmid, snapshots: bool)
            -> Result<scheduler::TemplateInfo, Error>, Reconcile;
        /// Which bridges and storages does this host have?
        Host(host: NodeName) -> Result<scheduler::HostInfo, Error>, Reconcile;
        /// What else can this host do?
        Capabilities(host: NodeName, wanted: scheduler::CapabilityQuery)
            -> scheduler::Capabilities, Reconcile;
        /// Which bridges do running VMs use?
        BridgesInUse() -> BTreeSet<String>, Reconcile;
        /// Which PCI mappings exist?
        Mappings() -> scheduler::Mappings, Reconcile;
        /// What may the credentials do at this path?
        Privileges(path: String) -> Permissions, Reconcile;
        /// To which pool are the credentials confined?
        HomePool() -> privileges::HomePool, Reconcile;
        /// Does this host have this volume?
        Volume(host: NodeName, volume: VolumeId) -> bool, UntilAction;
        /// Which disks did our destroy of this VMID leave? Its task is given if it is known.
        Unfreed(vmid: Vmid) { host: NodeName, task: Option<Upid> }
            -> teardown::Unfreed, UntilAction;
        /// Which other VMs have the UUID in the record of the machine with this name?
        Copies() { name: String, record: Box<Record> } -> Vec<VmCopy>, Reconcile;
        /// Does a clone of this call's template still run that began up to this time?
        CloneRunning() { call: CloneCall, until: i64 } -> Result<bool, Cause>, UntilVmChange;
        /// Does an upload of ours still run that began up to this time?
        UploadRunning() { until: i64 } -> bool, Reconcile;
        /// Does this host still run a task of these kinds that began up to this time?
        TaskRunning(host: NodeName) { kinds: &'static [&'static str], until: i64 }
            -> bool, UntilAction;
        /// Which addresses does this guest have? The error says why its agent did not answer.
        Interfaces() { vm: OwnedVm } -> Result<Vec<GuestInterface>, String>, Reconcile;
        /// How far has this guest's cloud-init come?
        Guest() { vm: OwnedVm } -> GuestReport, Reconcile;
    }
    Management: ManagementQuery {
        /// Does this ProxmoxMachine exist?
        MachineExists(key: Key) -> bool, Reconcile;
        /// What is known of this address pool?
        Pool(pool: TypedRef) -> PoolInfo, Reconcile;
        /// Can a guest be given this payload?
        Bootstrap() { payload: Payload } -> Result<(), Cause>, Reconcile;
        /// Which VMs of the control plane is a rollout replacing?
        Outgoing() -> BTreeSet<Vmid>, Reconcile;
        /// May one more clone run? If so, the machine has the slot until its clone ends.
        CloneSlot() { slot: scheduler::CloneSlot } -> bool, Reconcile;
        /// Which host and VMID are free? They are reserved for the machine. The VMID `keep` was
        /// just found free and is reused. One of the `failed_ids` is chosen only as a last resort.
        Assignment() {
            requirements: scheduler::Requirements,
            range: Option<RangeInclusive<u32>>,
            keep: Option<Vmid>,
            failed_ids: BTreeSet<Vmid>
        } -> Result<scheduler::Assignment, Cause>, Reconcile;
        /// Which VMID that is not `taken` is free for a template on this host?
        FreeVmid() { host: NodeName, range: Option<RangeInclusive<u32>>, taken: BTreeSet<Vmid> }
            -> Vmid, UntilAction;
        /// Does the VM's host have room for it to grow? If so, the room is reserved.
        Growth() { growth: scheduler::Growth } -> Result<(), Cause>, Reconcile;
        /// May the VM with this id have these addresses? If so, they are reserved for the machine.
        Addresses(holder: Holder) { vmid: Vmid } -> Result<(), Cause>, Reconcile;
    }
}
