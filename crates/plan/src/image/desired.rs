//! Which images a cluster needs.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::{
    capi::Machine,
    v1alpha2::{ProxmoxClusterSpec, ProxmoxMachine, ProxmoxMachineSpec},
    validate,
};

use super::name_of;
use crate::{
    domain,
    record::{Record, Stage},
    tenancy::{Tenancy, site_of_machine},
};

/// The images of a cluster's machines and templates, by name.
#[derive(Default)]
pub struct DesiredImages {
    /// The images that a machine may still clone, each with one such machine's spec.
    pub needed: BTreeMap<String, ProxmoxMachineSpec>,
    /// The images whose templates are kept once they are built.
    pub kept: BTreeSet<String>,
}

impl DesiredImages {
    /// Counts a ProxmoxMachineTemplate's spec, or that of a machine that needs no clone any more.
    pub fn keep(&mut self, spec: &ProxmoxMachineSpec) {
        self.kept.extend(name_of(spec));
    }

    /// Counts a machine, if it is at the site of `tenancy`.
    pub fn add(
        &mut self,
        machine: &ProxmoxMachine,
        owner: Option<&Machine>,
        cluster: &ProxmoxClusterSpec,
        tenancy: &Tenancy,
    ) {
        let Some(name) = name_of(&machine.spec) else {
            return;
        };
        let pinned = owner.and_then(|owner| owner.spec.failure_domain.as_deref());
        let record = Record::of(&machine.metadata);
        let readable = record.as_ref().ok().and_then(Option::as_ref);
        if site_of_machine(cluster, readable, pinned) != tenancy.site_name() {
            return;
        }
        let spec = domain::spec_in(&machine.spec, cluster, pinned);
        let is_creating = record.is_ok() && readable.is_none_or(|it| it.stage == Stage::Creating);
        let is_deleting = machine.metadata.deletion_timestamp.is_some();
        let may_clone = is_creating && !is_deleting && spec.image.is_some();
        if may_clone
            && !self.needed.contains_key(&name)
            && validate::machine_spec(&machine.spec).is_empty()
            && tenancy.check_spec(&machine.spec).is_ok()
        {
            self.needed.insert(name.clone(), machine.spec.clone());
        }
        self.kept.insert(name);
    }
}
