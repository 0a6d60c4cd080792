//! A machine that stands for all machines of a group.

use std::sync::Arc;

use capve_api::{
    capi::Machine,
    v1alpha2::{ProxmoxCluster, ProxmoxMachine},
};
use capve_plan::{
    Cause, Field, Inventory, Reason,
    engine::Observations,
    machine::{InFlightState, PlanningInput},
    tenancy::Tenancy,
};

use super::{
    findings::{Finding, Severity},
    workload::{MachineGroup, Workload},
};

/// One machine of a group, pinned to one failure domain or to none.
pub struct SampleMachine<'a> {
    pub workload: &'a Workload,
    pub group: &'a MachineGroup,
    pub machine: &'a ProxmoxMachine,
    pub domain: Option<&'a str>,
    pub site: Option<&'a str>,
    pub tenancy: &'a Tenancy,
    /// The ProxmoxCluster, as seen from the site.
    pub infra: Arc<ProxmoxCluster>,
}

impl SampleMachine<'_> {
    pub fn with_input<T>(
        &self,
        inventory: Option<&Inventory>,
        observations: &Observations,
        read: impl FnOnce(&PlanningInput<'_>) -> T,
    ) -> T {
        let unreached = Cause::new(Reason::ProxmoxUnreachable, "Proxmox was not reached");
        let mut owner = Machine::default();
        owner.spec.failure_domain = self.domain.map(Into::into);
        read(&PlanningInput {
            machine: self.machine,
            spec: &self.machine.spec,
            record: None,
            owner: Some(&owner),
            cluster: Some(&self.workload.owner),
            tenancy: self.tenancy,
            infra: Some(&self.infra),
            claims: &[],
            addresses: &[],
            inventory: inventory.ok_or(&unreached),
            now: 0,
            state: &InFlightState::new(None, 0),
            observations,
        })
    }

    pub fn finding(&self, severity: Severity, cause: &Cause) -> Finding {
        let (object, path) = match &cause.field {
            Some(Field {
                kind: Some("ProxmoxCluster"),
                path,
            }) => (&self.workload.object, path.as_str()),
            Some(Field { kind: None, path }) => (&self.group.object, path.as_str()),
            _ => (&self.group.object, ""),
        };
        Finding::of(severity, cause).about(object, path)
    }
}
