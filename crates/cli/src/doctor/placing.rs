//! Runs the manager's preflight on a group's machines, and reserves a host for each.

use std::collections::BTreeSet;

use capve_plan::{
    Cause, Inventory, Reason, cluster,
    engine::Observations,
    machine::{self, Preflight},
    mark::ClusterId,
    quota,
    scheduler::{self, Group, IdSpace, Requirements, Reservation},
};
use capve_proxmox::Vmid;
use serde::Serialize;

use super::{
    findings::{Finding, Findings, Severity},
    proxmox::Proxmox,
    rights,
    sample::SampleMachine,
};

/// Where one machine would go.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The Cluster's namespace and name.
    pub cluster: String,
    /// The name of the machine's control plane, MachineDeployment or Machine.
    pub group: String,
    /// The machine's number within its group, from 1.
    pub number: u64,
    pub site: Option<String>,
    pub failure_domain: Option<String>,
    pub host: String,
    pub cpus: u64,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    /// Whether only CPUs and memory were weighed, since something else is wrong or not known.
    pub by_size_only: bool,
}

/// What a machine needs from the scheduler.
pub struct Needs {
    requirements: Requirements,
    by_size_only: bool,
}

impl SampleMachine<'_> {
    /// Adds a finding for all that would stop the machine, except a lack of capacity.
    pub async fn preflight(&self, proxmox: &mut Proxmox, findings: &mut Findings) -> Option<Needs> {
        let outcome = self.try_preflight(proxmox, findings).await;
        let report = |cause| findings.add(self.finding(Severity::Problem, &cause));
        let preflight = outcome.map_err(report).ok()?;
        let by_size_only = preflight.candidates.is_empty();
        let candidates = if by_size_only {
            preflight.stand_ins
        } else {
            preflight.candidates
        };
        let id = cluster::id_of(&self.infra).unwrap_or(ClusterId::UNMANAGED);
        let requirements = Requirements {
            group: Group::of(self.machine, id),
            site: self.site.map(Into::into),
            outgoing: BTreeSet::new(),
            failed_hosts: BTreeSet::new(),
            hints: self.infra.spec.scheduler_hints.clone().unwrap_or_default(),
            candidates: candidates.into_iter().map(Ok).collect(),
        };
        (!requirements.candidates.is_empty()).then_some(Needs {
            requirements,
            by_size_only,
        })
    }

    async fn try_preflight(
        &self,
        proxmox: &mut Proxmox,
        findings: &mut Findings,
    ) -> Result<Preflight, Cause> {
        let check = |inventory: &Inventory, observations: &Observations| {
            self.with_input(Some(inventory), observations, machine::preflight)
        };
        let preflight = proxmox.check(check).await?;
        let built = &preflight.template;
        let is_image_known = !self.group.object.is_unknown("spec.image");
        let of_image = built.as_ref().and_then(|it| it.as_ref().err());
        for cause in &preflight.problems {
            if is_image_known || of_image != Some(cause) {
                findings.add(self.finding(Severity::Problem, cause));
            }
        }
        for cause in &preflight.skipped {
            // The manager skips a host that does not exist, but naming one is never intended.
            let severity = match cause.reason {
                Reason::HostNotFound => Severity::Problem,
                _ => Severity::Warning,
            };
            findings.add(self.finding(severity, cause));
        }
        let built = built.as_ref().and_then(|it| it.as_ref().ok());
        if built.is_some() && is_image_known {
            let message = "the image's content: that it can be fetched, has its checksum and fits the boot volume";
            let finding =
                Finding::unchecked(message, "the ProxmoxCluster's status.images will say");
            findings.add(finding.about(&self.group.object, "spec.image"));
        }
        for finding in rights::check(self, (&preflight, built), proxmox).await? {
            findings.add(finding);
        }
        Ok(preflight)
    }

    /// Reserves a host and a VMID for the group's machine with this number.
    pub fn place(
        &self,
        (needs, number): (&Needs, u64),
        inventory: &Inventory,
        reservations: &mut Vec<Reservation>,
    ) -> Result<Placement, Cause> {
        let candidate =
            scheduler::place(&needs.requirements, inventory, reservations.iter(), None)?;
        let range = scheduler::vmid_range(&self.machine.spec);
        // The default is far above the ranges that operators set, so it uses up none of their ids.
        let space = IdSpace::Range(range.unwrap_or(Vmid::MAX.get() / 2..=Vmid::MAX.get()));
        let taken = reservations.iter().map(|it| it.vmid).collect();
        let free = scheduler::free_ids(&space, inventory, &taken);
        let no_vmid = || scheduler::no_free_vmid(&space);
        let vmid = *free.first().ok_or_else(no_vmid)?;
        let reservation = Reservation::tentative(vmid, candidate, &needs.requirements);
        reservations.push(reservation);
        Ok(Placement {
            cluster: self.workload.full_name(),
            group: self.group.name.clone(),
            number,
            site: self.site.map(Into::into),
            failure_domain: candidate.domain.clone(),
            host: candidate.host.to_string(),
            cpus: quota::usage(candidate.sizes, 0).vcpus,
            memory_mib: candidate.sizes.memory_mib,
            by_size_only: needs.by_size_only,
        })
    }
}
