//! Which images a cluster has use for.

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
};

/// The images of a cluster's machines and templates, by name.
#[derive(Default)]
pub struct DesiredImages {
    /// Those that a machine may yet have to clone, each with one such machine's spec.
    pub asked: BTreeMap<String, ProxmoxMachineSpec>,
    /// Those whose templates stay, once built.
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
        tenancy: &crate::tenancy::Tenancy,
    ) {
        let Some(name) = name_of(&machine.spec) else {
            return;
        };
        let pinned = owner.and_then(|owner| owner.spec.failure_domain.as_deref());
        let record = Record::of(&machine.metadata);
        if crate::tenancy::site_of_machine(
            cluster,
            record.as_ref().ok().and_then(Option::as_ref),
            pinned,
        ) != tenancy.site_name()
        {
            return;
        }
        let may_clone = machine.metadata.deletion_timestamp.is_none()
            && domain::spec_in(&machine.spec, cluster, pinned)
                .image
                .is_some()
            && record
                .is_ok_and(|record| record.is_none_or(|record| record.stage == Stage::Creating));
        if may_clone
            && !self.asked.contains_key(&name)
            && validate::machine_spec(&machine.spec).is_empty()
            && tenancy.check_spec(&machine.spec).is_ok()
        {
            self.asked.insert(name.clone(), machine.spec.clone());
        }
        self.kept.insert(name);
    }
}
