//! Everything that a decision about a machine may rest on.

use std::{collections::BTreeMap, sync::Arc};

use capve_api::{
    capi::{Cluster, IPAddress, IPAddressClaim, Machine},
    keys,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine, ProxmoxMachineSpec, SchedulerHints},
    validate,
};
use capve_proxmox::{Error, NodeName, VmStatus, Vmid};

use super::{InFlightState, Job};
use crate::{
    Cause, Inventory, Key, Reason, annotation, cluster,
    engine::{Observations, Pending, query},
    mark::ClusterId,
    ownership::{Occupant, OwnedVm},
    record::Record,
    scheduler::HostInfo,
};

/// What is wanted, and what is known.
#[derive(Clone, Copy)]
pub struct PlanningInput<'a> {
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
    pub inventory: Result<&'a Inventory, &'a Cause>,
    /// Unix seconds on Proxmox's clock.
    pub now: i64,
    /// What this process remembers of it.
    pub state: &'a InFlightState,
    /// What this pass has found out.
    pub observations: &'a Observations,
}

impl<'a> PlanningInput<'a> {
    pub(crate) fn key(&self) -> Key {
        Key::of(&self.machine.metadata)
    }

    pub(crate) fn hints(&self) -> Result<SchedulerHints, Pending> {
        Ok(self
            .infra()?
            .spec
            .scheduler_hints
            .clone()
            .unwrap_or_default())
    }

    /// The pool that a new VM joins.
    pub(crate) fn pool(&self) -> Result<Option<capve_proxmox::PoolId>, Pending> {
        let asked = self.tenancy.pool(self.spec)?;
        if self.infra()?.spec.identity.is_none() {
            return match asked {
                Some(pool) => Ok(Some(pool)),
                None => Ok(self.observations.get(query::HomePool {})?.0.clone()),
            };
        }
        if asked != self.tenancy.site_pool()? {
            let clash = "must not be set: the ProxmoxCluster has spec.identity, and with it a pool of its own";
            return Err(Cause::invalid("spec.pool", clash).into());
        }
        Ok(Some(crate::identity::pool(
            self.cluster_id()?,
            asked.as_ref(),
        )?))
    }

    /// Whether the credentials have this privilege on this path.
    pub(crate) fn may(&self, path: &str, privilege: &str) -> Result<bool, Pending> {
        let held = self
            .observations
            .get(query::Privileges { path: path.into() })?;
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

    /// What Cluster API wants settled before anything is made. Gives the bootstrap Secret's name.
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

    /// Whether a person has set this annotation for the VM at `vmid`.
    pub(crate) fn is_annotated(&self, annotation: &str, vmid: Vmid) -> bool {
        annotation::get(&self.machine.metadata, annotation) == Some(&vmid.to_string())
    }

    /// Whether a person wants the deletion finished with the VM left alone.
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
        self.observations.get(query::Occupant { vmid, likely_host })
    }

    pub(crate) fn power(&self, vm: &OwnedVm) -> Result<&'a VmStatus, Pending> {
        let (host, vmid) = (vm.host().clone(), vm.vmid());
        self.observations.get(query::Power { vmid, host })
    }

    /// What these hosts have. One that is not online is not asked, and is left out.
    pub(crate) fn hosts(
        &self,
        names: &[&str],
    ) -> Result<BTreeMap<NodeName, &'a Result<HostInfo, Error>>, Pending> {
        let online = self.inventory()?.online_hosts();
        let named = online
            .filter(|host| names.contains(&host.as_str()))
            .cloned();
        let read = self
            .observations
            .get_all(named.map(|host| query::Host { host }))?
            .into_iter();
        Ok(read.map(|(query, answer)| (query.host, answer)).collect())
    }
}

fn infra_not_ready(infra: &ProxmoxCluster) -> Pending {
    let name = Key::of(&infra.metadata).name;
    let message = format!("ProxmoxCluster {name} is not provisioned yet");
    Pending::wait(Reason::WaitingForClusterInfrastructureReady, message)
}

/// Says that a VM which may have run is gone. It is never made again.
pub(crate) fn vanished(vmid: Vmid) -> Cause {
    let message = format!(
        "VM {vmid} is gone, or the one with that id is not this machine's; delete the Machine to \
         have it replaced"
    );
    Cause::new(Reason::VMNotFound, message)
}
