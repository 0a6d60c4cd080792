//! Everything that a decision about a machine may rest on.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, Machine, TypedRef},
    keys,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineSpec, SchedulerHints},
    validate,
};
use capve_proxmox::{
    ConfigUpdate, Error, GuestInterface, NodeName, Permissions, VmConfig, VmStatus, Vmid,
};
use uuid::Uuid;

use super::{Flow, HaFacts, Job, Memory, Question, Step, VmCopy};
use crate::{
    Inventory, Key, Reason, Why, annotation, cluster,
    holders::Holder,
    identity::{self, Occupant, OwnedVm, Proof, Verdict},
    mark::ClusterId,
    placement::{Berth, Capabilities, CapabilityQuery, HostFacts, Mappings, TemplateFacts},
    privileges::HomePool,
    record::{Record, Stage},
};

/// What is wanted, and what is known.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    /// The machine.
    pub machine: &'a ProxmoxMachine,
    /// Its spec, as its recorded failure domain [changes it](crate::domain::spec_in).
    pub spec: &'a ProxmoxMachineSpec,
    /// Its record.
    pub record: Option<&'a Record>,
    /// The Machine that owns it.
    pub owner: Option<&'a Machine>,
    /// Its Cluster.
    pub cluster: Option<&'a Cluster>,
    /// Its standing at its Proxmox.
    pub tenancy: &'a crate::tenancy::Tenancy,
    /// Its ProxmoxCluster, [as seen from there](crate::tenancy::Tenancy::view).
    pub infra: Option<&'a ProxmoxCluster>,
    /// The address claims whose names begin with the machine's.
    pub claims: &'a [Arc<IPAddressClaim>],
    /// The addresses of those claims, and those whose names begin with the machine's.
    pub addresses: &'a [Arc<IPAddress>],
    /// Its Proxmox, or why that cannot be used.
    pub inventory: Result<&'a Inventory, &'a Why>,
    /// Unix seconds on Proxmox's clock.
    pub now: i64,
    /// What this process remembers of it.
    pub memory: &'a Memory,
    /// What this pass has found out.
    pub answers: &'a Answers,
}

/// The replies to the [`Question`]s of one pass. `None` is "not asked".
#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// To [`Question::Occupant`]. It proves ownership, so it is dropped after each change to the VM
    /// and as soon as it is no longer fresh.
    pub occupant: Option<Occupant>,
    /// To [`Question::Machine`].
    pub machines: BTreeMap<Key, bool>,
    /// To [`Question::Power`].
    pub power: Option<VmStatus>,
    /// To [`Question::Template`].
    pub templates: BTreeMap<(NodeName, Vmid), Result<TemplateFacts, Error>>,
    /// To [`Question::Mappings`].
    pub mappings: Option<Mappings>,
    /// To [`Question::Privileges`].
    pub privileges: BTreeMap<String, Permissions>,
    /// To [`Question::Outgoing`].
    pub outgoing: Option<BTreeSet<Vmid>>,
    /// To [`Question::Growth`].
    pub growth: Option<Result<(), Why>>,
    /// To [`Question::RunningConfig`].
    pub running_config: Option<VmConfig>,
    /// To [`Question::Interfaces`], if the guest has answered.
    pub interfaces: Option<Vec<GuestInterface>>,
    /// To [`Question::Ha`].
    pub ha: Option<HaFacts>,
    /// To [`Question::Hosts`].
    pub hosts: BTreeMap<NodeName, Result<HostFacts, Error>>,
    /// To [`Question::Capabilities`].
    pub capabilities: BTreeMap<CapabilityQuery, BTreeMap<NodeName, Capabilities>>,
    /// To [`Question::BridgesInUse`].
    pub bridges_in_use: Option<BTreeSet<String>>,
    /// To [`Question::Pools`].
    pub pools: Vec<(TypedRef, PoolFacts)>,
    /// To [`Question::Bootstrap`].
    pub bootstrap: Option<Result<(), Why>>,
    /// To [`Question::CloneSlot`].
    pub clone_slot: Option<bool>,
    /// To [`Question::Seat`].
    pub seat: Option<Result<Seat, Why>>,
    /// To [`Question::CloneRunning`].
    pub clone_running: Option<Result<bool, Why>>,
    /// To [`Question::UploadRunning`].
    pub upload_running: Option<bool>,
    /// To [`Question::Addresses`], with what was asked.
    pub addresses: Option<(Holder, Result<(), Why>)>,
    /// To [`Question::Copies`].
    pub copies: Option<Vec<VmCopy>>,
    /// To [`Question::HomePool`].
    pub home_pool: Option<HomePool>,
    /// Each change that this pass has made to the VM's configuration.
    pub written: Vec<ConfigUpdate>,
}

impl Answers {
    /// Whether an update changes something that this pass has not written. Should Proxmox print a
    /// value otherwise than it was written, writing it again would never end.
    pub(super) fn is_unwritten(&self, update: &ConfigUpdate) -> bool {
        !update.is_empty() && !self.written.iter().any(|written| written.covers(update))
    }
}

/// What is known of an address pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub struct PoolFacts {
    /// Whether it is known not to exist.
    pub is_missing: bool,
    /// Whether it is a global pool that does not serve the machine's namespace.
    pub is_closed: bool,
    /// Whether it is known to have no free address.
    pub is_full: bool,
    /// The metric of the default route through its gateway.
    pub metric: Option<u32>,
    /// The gateway that its addresses come with.
    pub gateway: Gateway,
    /// Whether a guest gets each of its addresses alone, whatever the pool's prefix.
    pub is_routed: bool,
    /// The subnet of its addresses, if that is known and they share one.
    pub subnet: Option<ipnet::IpNet>,
}

/// What is known of a pool's gateway before the pool has served a claim.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gateway {
    /// Nothing: only the pool's provider can read its spec.
    #[default]
    Unknown,
    /// It has none.
    None,
    /// It has this one.
    At(IpAddr),
}

/// What has been booked for a new VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    /// Its host, and what follows from that.
    pub berth: Berth,
    /// Its id, which Proxmox has just called free.
    pub vmid: Vmid,
    /// A random UUID, for a machine that has none yet.
    pub uuid: Uuid,
}

/// The answer, or else the step that asks for it.
pub(super) fn ask<T>(answer: Option<T>, question: impl FnOnce() -> Question) -> Flow<T> {
    answer.ok_or_else(|| question().into())
}

impl<'a> Facts<'a> {
    pub(super) fn key(&self) -> Key {
        Key::of(&self.machine.metadata)
    }

    pub(super) fn hints(&self) -> Flow<SchedulerHints> {
        Ok(self
            .infra()?
            .spec
            .scheduler_hints
            .clone()
            .unwrap_or_default())
    }

    /// The pool that a new VM joins.
    pub(super) fn pool(&self) -> Flow<Option<capve_proxmox::PoolId>> {
        let asked = self.tenancy.pool(self.spec)?;
        if self.infra()?.spec.identity.is_none() {
            return match asked {
                Some(pool) => Ok(Some(pool)),
                None => Ok(ask(self.answers.home_pool.clone(), || Question::HomePool)?.0),
            };
        }
        if asked != self.tenancy.site_pool()? {
            let clash = "must not be set: the ProxmoxCluster has spec.identity, and with it a pool of its own";
            return Err(Why::invalid("spec.pool", clash).into());
        }
        Ok(Some(crate::scoped::pool(
            self.cluster_id()?,
            asked.as_ref(),
        )?))
    }

    /// Whether the credentials have this privilege on this path.
    pub(super) fn may(&self, path: &str, privilege: &str) -> Flow<bool> {
        let held = ask(self.answers.privileges.get(path), || {
            Question::Privileges(path.into())
        })?;
        Ok(held.allows(path, privilege))
    }

    pub(super) fn is_deleting(&self) -> bool {
        self.machine.metadata.deletion_timestamp.is_some()
    }

    pub(super) fn has_joined(&self) -> bool {
        self.owner.and_then(Machine::node_name).is_some()
    }

    pub(super) fn inventory(&self) -> Flow<&'a Inventory> {
        self.inventory.map_err(|why| Step::Wait(why.clone(), None))
    }

    pub(super) fn infra(&self) -> Flow<&'a ProxmoxCluster> {
        self.infra
            .ok_or_else(|| Step::Wait(Why::no_cluster(), None))
    }

    pub(super) fn cluster_id(&self) -> Flow<ClusterId> {
        let infra = self.infra()?;
        let is_unmanaged = annotation::get(&infra.metadata, keys::annotation::MANAGED_BY).is_some();
        let id = cluster::id_of(infra).or(is_unmanaged.then_some(ClusterId::UNMANAGED));
        id.ok_or_else(|| infra_not_ready(infra))
    }

    /// What Cluster API wants settled before anything is made. Gives the bootstrap Secret's name.
    pub(super) fn may_create(&self) -> Flow<&'a str> {
        let (Some(owner), Some(cluster)) = (self.owner, self.cluster) else {
            let message = "no Machine of an existing Cluster owns this ProxmoxMachine yet";
            return Err(Step::wait(Reason::WaitingForOwner, message));
        };
        Why::check(&validate::machine_spec(&self.machine.spec))?;
        if !cluster.is_infrastructure_provisioned() {
            return Err(infra_not_ready(self.infra()?));
        }
        let secret = owner.spec.bootstrap.data_secret_name.as_deref();
        secret.filter(|name| !name.is_empty()).ok_or_else(|| {
            let message = "the Machine has no spec.bootstrap.dataSecretName yet";
            Step::wait(Reason::WaitingForBootstrapData, message)
        })
    }

    /// Whether a person has set this annotation for the VM at `vmid`.
    pub(super) fn person_says(&self, annotation: &str, vmid: Vmid) -> bool {
        annotation::get(&self.machine.metadata, annotation) == Some(&vmid.to_string())
    }

    /// Whether a person wants the deletion finished with the VM left alone.
    pub(super) fn is_given_up(&self, vmid: Option<Vmid>) -> bool {
        annotation::get(&self.machine.metadata, annotation::GIVE_UP_VM) == Some("true")
            || vmid.is_some_and(|vmid| self.person_says(annotation::GIVE_UP_VM, vmid))
    }

    /// Waits for a task that works on the VM itself.
    pub(super) fn vm_is_idle(&self) -> Flow {
        self.no_task(Job::concerns_vm)
    }

    pub(super) fn no_task(&self, which: impl Fn(&Job) -> bool) -> Flow {
        match self.memory.running().find(|(job, _)| which(job)) {
            Some((job, _)) => Err(Step::Wait(job.waiting(), None)),
            None => Ok(()),
        }
    }

    pub(super) fn occupant(
        &self,
        vmid: Vmid,
        likely_host: Option<&NodeName>,
    ) -> Flow<&'a Occupant> {
        ask(self.answers.occupant.as_ref(), || Question::Occupant {
            vmid,
            likely_host: likely_host.cloned(),
        })
    }

    /// Whose the VM at the recorded id is now.
    pub(super) fn verdict(&self, record: &Record) -> Flow<Verdict> {
        let inventory = self.inventory()?;
        let likely_host = match inventory.vm(record.vmid) {
            _ if self.memory.has_destroyed() => None,
            // A clone's row names the template's host until the inventory catches up.
            Some(row) if record.stage != Stage::Creating => Some(&row.node),
            _ if record.transit.is_some() && !self.memory.has_moved => {
                record.clone_call.as_ref().map(|call| &call.host)
            }
            _ => Some(&record.host),
        };
        let occupant = self.occupant(record.vmid, likely_host)?;
        super::copies::yield_to_mark(self, record.uuid, occupant)?;
        let verdict = identity::judge(&record.mark(self.key()), self.proof(record), occupant);
        if inventory.installation != record.installation && !matches!(verdict, Verdict::Ours(_)) {
            let message = format!(
                "VM {} was made in the Proxmox installation whose root CA is {}, but the credentials \
                 lead to {}; correct them, or delete the machine and {}",
                record.vmid,
                record.installation,
                inventory.installation,
                identity::give_up(record.vmid)
            );
            return Err(Step::block(Reason::WrongInstallation, message));
        }
        Ok(match verdict {
            Verdict::Unsure(_) if self.person_says(annotation::GIVE_UP_VM, record.vmid) => {
                Verdict::Foreign
            }
            verdict => verdict,
        })
    }

    fn proof(&self, record: &Record) -> Proof {
        if self.person_says(annotation::VM_IS_OURS, record.vmid) {
            Proof::Either
        } else if record.stage == Stage::Creating {
            Proof::Mark
        } else {
            Proof::Uuid
        }
    }

    pub(super) fn power(&self, vm: &OwnedVm) -> Flow<&'a VmStatus> {
        ask(self.answers.power.as_ref(), || {
            Question::Power(vm.host().clone(), vm.vmid())
        })
    }

    /// What these hosts have. One that is not online is not asked, and is left out.
    pub(super) fn hosts(
        &self,
        names: &[&str],
    ) -> Flow<&'a BTreeMap<NodeName, Result<HostFacts, Error>>> {
        let known = &self.answers.hosts;
        let unknown: Vec<_> = (self.inventory()?.online_hosts())
            .filter(|host| names.contains(&host.as_str()) && !known.contains_key(host))
            .cloned()
            .collect();
        ask(unknown.is_empty().then_some(known), || {
            Question::Hosts(unknown)
        })
    }
}

fn infra_not_ready(infra: &ProxmoxCluster) -> Step {
    let name = Key::of(&infra.metadata).name;
    let message = format!("ProxmoxCluster {name} is not provisioned yet");
    Step::wait(Reason::WaitingForClusterInfrastructureReady, message)
}

/// Says that a VM which may have run is gone. It is never made again.
pub(super) fn vanished(vmid: Vmid) -> Why {
    let message = format!(
        "VM {vmid} is gone, or the one with that id is not this machine's; delete the Machine to \
         have it replaced"
    );
    Why::new(Reason::VMNotFound, message)
}
