//! The input of a machine's planner.

use std::{collections::BTreeMap, sync::Arc};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, Machine},
    keys,
    v1alpha2::{ApiEndpoint, ProxmoxCluster, ProxmoxMachine, ProxmoxMachineSpec, SchedulerHints},
    validate,
};
use capve_proxmox::{Error, NodeName, PoolId, VmStatus, Vmid};

use super::{InFlightState, Job};
use crate::{
    Cause, Inventory, Key, Reason, annotation, cluster,
    engine::{Observations, Pending, TypedQuery, query},
    identity,
    ipam::endpoint,
    mark::ClusterId,
    ownership::{Occupant, OwnedVm},
    record::Record,
    scheduler::HostInfo,
    tenancy::Tenancy,
};

/// The desired and the observed state of one machine.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
    /// The ProxmoxMachine.
    pub machine: &'a ProxmoxMachine,
    /// The machine's spec, as its recorded failure domain [changes it](crate::domain::spec_in).
    pub spec: &'a ProxmoxMachineSpec,
    /// The machine's record.
    pub record: Option<&'a Record>,
    /// The Machine that owns the ProxmoxMachine.
    pub owner: Option<&'a Machine>,
    /// The machine's Cluster.
    pub cluster: Option<&'a Cluster>,
    /// What the machine's namespace may use at its site.
    pub tenancy: &'a Tenancy,
    /// The ProxmoxCluster, [as seen from that site](Tenancy::view).
    pub infra: Option<&'a ProxmoxCluster>,
    /// The address claims whose names begin with the machine's.
    pub claims: &'a [Arc<IPAddressClaim>],
    /// The addresses of those claims, and those whose names begin with the machine's.
    pub addresses: &'a [Arc<IPAddress>],
    /// The inventory of the machine's Proxmox, or the cause of its absence.
    pub inventory: Result<&'a Inventory, &'a Cause>,
    /// Unix seconds on Proxmox's clock.
    pub now: i64,
    /// The machine's in-flight state.
    pub state: &'a InFlightState,
    /// What this reconcile has observed.
    pub observations: &'a Observations,
}

impl<'a> PlanningInput<'a> {
    /// The answer to a query. Without one, the planner is pending until it is observed.
    pub(crate) fn get<Q: TypedQuery>(&self, query: Q) -> Result<&'a Q::Answer, Pending> {
        self.observations.get(query)
    }

    pub(crate) fn site(&self) -> Option<String> {
        self.tenancy.site_name().map(Into::into)
    }

    /// The control plane's endpoint, if the cluster has one yet.
    pub(crate) fn endpoint(&self) -> Option<&'a ApiEndpoint> {
        endpoint::given(self.infra?, self.cluster)
    }

    pub(crate) fn key(&self) -> Key {
        Key::of(&self.machine.metadata)
    }

    pub(crate) fn hints(&self) -> Result<SchedulerHints, Pending> {
        let hints = &self.infra()?.spec.scheduler_hints;
        Ok(hints.clone().unwrap_or_default())
    }

    /// The pool that a new VM joins.
    pub(crate) fn pool(&self) -> Result<Option<PoolId>, Pending> {
        let asked = self.tenancy.pool(self.spec)?;
        if self.infra()?.spec.identity.is_none() {
            return match asked {
                Some(pool) => Ok(Some(pool)),
                None => Ok(self.get(query::HomePool {})?.0.clone()),
            };
        }
        if asked != self.tenancy.site_pool()? {
            let clash = "must not be set: the ProxmoxCluster has spec.identity, and with it a pool \
                         of its own";
            return Err(Cause::invalid("spec.pool", clash).into());
        }
        let pool = identity::pool(self.cluster_id()?, asked.as_ref())?;
        Ok(Some(pool))
    }

    /// Whether the credentials have this privilege on this path.
    pub(crate) fn may(&self, path: &str, privilege: &str) -> Result<bool, Pending> {
        let held = self.get(query::Privileges { path: path.into() })?;
        Ok(held.allows(path, privilege))
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.machine.metadata.deletion_timestamp.is_some()
    }

    pub(crate) fn has_joined(&self) -> bool {
        self.owner.and_then(Machine::node_name).is_some()
    }

    pub(crate) fn inventory(&self) -> Result<&'a Inventory, Pending> {
        self.inventory
            .map_err(|cause| Pending::Wait(cause.clone(), None))
    }

    pub(crate) fn infra(&self) -> Result<&'a ProxmoxCluster, Pending> {
        self.infra
            .ok_or_else(|| Pending::Wait(Cause::no_cluster(), None))
    }

    pub(crate) fn cluster_id(&self) -> Result<ClusterId, Pending> {
        let infra = self.infra()?;
        let is_unmanaged = annotation::get(&infra.metadata, keys::annotation::MANAGED_BY).is_some();
        let id = cluster::id_of(infra).or(is_unmanaged.then_some(ClusterId::UNMANAGED));
        id.ok_or_else(|| infra_not_ready(infra))
    }

    /// Checks Cluster API's preconditions for creating a VM. Returns the bootstrap Secret's name.
    pub(crate) fn may_create(&self) -> Result<&'a str, Pending> {
        let (Some(owner), Some(cluster)) = (self.owner, self.cluster) else {
            let message = "no Machine of an existing Cluster owns this ProxmoxMachine yet";
            return Err(Pending::wait(Reason::WaitingForOwner, message));
        };
        Cause::check(&validate::machine_spec(&self.machine.spec))?;
        if !cluster.is_infrastructure_provisioned() {
            return Err(infra_not_ready(self.infra()?));
        }
        let secret = owner.spec.bootstrap.data_secret_name.as_deref();
        secret.filter(|name| !name.is_empty()).ok_or_else(|| {
            let message = "the Machine has no spec.bootstrap.dataSecretName yet";
            Pending::wait(Reason::WaitingForBootstrapData, message)
        })
    }

    /// Whether the operator has set this annotation for the VM at `vmid`.
    pub(crate) fn is_annotated(&self, annotation: &str, vmid: Vmid) -> bool {
        annotation::get(&self.machine.metadata, annotation) == Some(&vmid.to_string())
    }

    /// Whether the operator wants the deletion to finish without touching the VM.
    pub(crate) fn is_given_up(&self, vmid: Option<Vmid>) -> bool {
        annotation::get(&self.machine.metadata, annotation::GIVE_UP_VM) == Some("true")
            || vmid.is_some_and(|vmid| self.is_annotated(annotation::GIVE_UP_VM, vmid))
    }

    /// Waits for a task that works on the VM itself.
    pub(crate) fn vm_is_idle(&self) -> Result<(), Pending> {
        self.no_task(Job::concerns_vm)
    }

    pub(crate) fn no_task(&self, which: impl Fn(&Job) -> bool) -> Result<(), Pending> {
        match self.state.running().find(|(job, _)| which(job)) {
            Some((job, _)) => Err(Pending::Wait(job.waiting(), None)),
            None => Ok(()),
        }
    }

    pub(crate) fn occupant(
        &self,
        vmid: Vmid,
        likely_host: Option<&NodeName>,
    ) -> Result<&'a Occupant, Pending> {
        let likely_host = likely_host.cloned();
        self.get(query::Occupant { vmid, likely_host })
    }

    pub(crate) fn power(&self, vm: &OwnedVm) -> Result<&'a VmStatus, Pending> {
        let (host, vmid) = (vm.host().clone(), vm.vmid());
        self.get(query::Power { vmid, host })
    }

    /// The bridges and storages of these hosts. A host that is not online is left out.
    pub(crate) fn hosts(
        &self,
        names: &[&str],
    ) -> Result<BTreeMap<NodeName, &'a Result<HostInfo, Error>>, Pending> {
        let online = self.inventory()?.online_hosts();
        let chosen = online.filter(|host| names.contains(&host.as_str()));
        let queries = chosen.cloned().map(|host| query::Host { host });
        let read = self.observations.get_all(queries)?.into_iter();
        Ok(read.map(|(query, answer)| (query.host, answer)).collect())
    }
}

fn infra_not_ready(infra: &ProxmoxCluster) -> Pending {
    let name = Key::of(&infra.metadata).name;
    let message = format!("ProxmoxCluster {name} is not provisioned yet");
    Pending::wait(Reason::WaitingForClusterInfrastructureReady, message)
}

/// The cause for a VM that may have run and is now gone. Such a VM is never made again.
pub(crate) fn vanished(vmid: Vmid) -> Cause {
    let message = format!(
        "VM {vmid} is gone, or the one with that id is not this machine's; delete the Machine to \
         have it replaced"
    );
    Cause::new(Reason::VMNotFound, message)
}
