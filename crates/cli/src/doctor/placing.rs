//! Rehearses a fleet's machines with the manager's own decisions, and books a host for each.

use std::{collections::BTreeSet, sync::Arc};

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxMachine};
use capve_plan::{
    Inventory, Reason, Why, cluster, domain,
    image::{self, Foreseen},
    machine::{self, Answers, Facts, Memory, Rehearsal},
    mark::ClusterId,
    placement::{self, Booking, Demand, Group, IdSpace},
    tenancy::Tenancy,
};
use capve_proxmox::Vmid;
use serde::Serialize;

use super::{
    findings::{Finding, Findings, Severity},
    proxmox::Proxmox,
    rights,
    workload::{Fleet, Workload, owner_in},
};

/// Where one machine would go.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The Cluster's namespace and name.
    pub cluster: String,
    /// Its control plane, MachineDeployment or Machine.
    pub group: String,
    /// Which of that group's machines it is, from 1.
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

/// One machine of a fleet, pinned to one failure domain or to none.
pub struct Trial<'a> {
    pub workload: &'a Workload,
    pub fleet: &'a Fleet,
    pub machine: &'a ProxmoxMachine,
    pub domain: Option<&'a str>,
    pub site: Option<&'a str>,
    pub tenancy: &'a Tenancy,
    /// The ProxmoxCluster, as seen from the site.
    pub infra: Arc<ProxmoxCluster>,
}

/// What a machine would ask of the hosts.
pub struct Ask {
    demand: Demand,
    by_size_only: bool,
}

impl Trial<'_> {
    pub fn with_facts<T>(
        &self,
        inventory: Option<&Inventory>,
        answers: &Answers,
        read: impl FnOnce(&Facts<'_>) -> T,
    ) -> T {
        let unreached = Why::new(Reason::ProxmoxUnreachable, "Proxmox was not reached");
        read(&Facts {
            machine: self.machine,
            spec: &self.machine.spec,
            record: None,
            owner: Some(&owner_in(self.domain)),
            cluster: Some(&self.workload.owner),
            tenancy: self.tenancy,
            infra: Some(&self.infra),
            claims: &[],
            addresses: &[],
            inventory: inventory.ok_or(&unreached),
            now: 0,
            memory: &Memory::new(None, 0),
            answers,
        })
    }

    pub fn finding(&self, severity: Severity, why: &Why) -> Finding {
        Finding::of(severity, why).about_machine(&self.fleet.object, &self.workload.object)
    }

    /// Notes all that would stop the machine, room aside.
    pub async fn rehearse(&self, proxmox: &mut Proxmox, findings: &mut Findings) -> Option<Ask> {
        let outcome = self.try_rehearse(proxmox, findings).await;
        let report = |why| findings.add(self.finding(Severity::Problem, &why));
        let rehearsal = outcome.map_err(report).ok()?;
        let by_size_only = rehearsal.berths.is_empty();
        let berths = if by_size_only {
            rehearsal.stand_ins
        } else {
            rehearsal.berths
        };
        let id = cluster::id_of(&self.infra).unwrap_or(ClusterId::UNMANAGED);
        let demand = Demand {
            group: Group::of(self.machine, id),
            site: self.site.map(Into::into),
            outgoing: BTreeSet::new(),
            failed_hosts: BTreeSet::new(),
            hints: self.infra.spec.scheduler_hints.clone().unwrap_or_default(),
            candidates: berths.into_iter().map(Ok).collect(),
        };
        (!demand.candidates.is_empty()).then_some(Ask {
            demand,
            by_size_only,
        })
    }

    async fn try_rehearse(
        &self,
        proxmox: &mut Proxmox,
        findings: &mut Findings,
    ) -> Result<Rehearsal, Why> {
        let built = self.foresee(proxmox).await?;
        let rehearsal = loop {
            let rehearse = |facts: &Facts<'_>| machine::rehearse(facts, built.as_ref());
            match self.with_facts(Some(&proxmox.inventory), &proxmox.answers, rehearse) {
                Ok(rehearsal) => break rehearsal,
                Err(question) => proxmox.answer(*question).await?,
            }
        };
        let is_image_known = !self.fleet.object.is_unknown("spec.image");
        let of_image = built.as_ref().and_then(|it| it.as_ref().err());
        for why in rehearsal
            .mistakes
            .iter()
            .filter(|why| is_image_known || of_image != Some(*why))
        {
            findings.add(self.finding(Severity::Problem, why));
        }
        for why in &rehearsal.passed_over {
            // The manager goes on without a host that does not exist, but nobody means to name one.
            let is_typo = why.reason == Reason::HostNotFound;
            findings.add(self.finding(
                if is_typo {
                    Severity::Problem
                } else {
                    Severity::Warning
                },
                why,
            ));
        }
        let built = built.as_ref().and_then(|it| it.as_ref().ok());
        if built.is_some() && is_image_known {
            let message = "the image's content: that it can be fetched, has its checksum and fits the boot volume";
            let finding =
                Finding::unchecked(message, "the ProxmoxCluster's status.images will say");
            findings.add(finding.about(&self.fleet.object, "spec.image"));
        }
        for finding in rights::check(self, (&rehearsal, built), proxmox).await? {
            findings.add(finding);
        }
        Ok(rehearsal)
    }

    async fn foresee(&self, proxmox: &mut Proxmox) -> Result<Option<Result<Foreseen, Why>>, Why> {
        let (spec, standing) = (&self.machine.spec, (&self.infra.spec, self.tenancy));
        if domain::spec_in(spec, standing.0, self.domain)
            .image
            .is_none()
        {
            return Ok(None);
        }
        loop {
            match image::foresee(spec, standing, &proxmox.inventory, &proxmox.image_answers) {
                Ok(built) => return Ok(Some(built)),
                Err(question) => proxmox.answer_for_image(question).await?,
            }
        }
    }

    /// Books a host and a VMID for the fleet's machine with this number.
    pub fn place(
        &self,
        (ask, number): (&Ask, u64),
        inventory: &Inventory,
        bookings: &mut Vec<Booking>,
    ) -> Result<Placement, Why> {
        let berth = placement::place(&ask.demand, inventory, bookings.iter(), None)?;
        let range = placement::vmid_range(&self.machine.spec);
        // Far above the ranges that people set, so that these ids use up none of those.
        let space = IdSpace::Range(range.unwrap_or(Vmid::MAX.get() / 2..=Vmid::MAX.get()));
        let taken = bookings.iter().map(|booking| booking.vmid).collect();
        let vmid = placement::free_ids(&space, inventory, &taken)
            .first()
            .copied();
        let vmid = vmid.ok_or_else(|| placement::no_free_vmid(&space))?;
        bookings.push(Booking::tentative(vmid, berth, &ask.demand));
        Ok(Placement {
            cluster: format!(
                "{}/{}",
                self.workload.object.namespace(),
                self.workload.name
            ),
            group: self.fleet.name.clone(),
            number,
            site: self.site.map(Into::into),
            failure_domain: berth.domain.clone(),
            host: berth.host.to_string(),
            cpus: capve_plan::quota::usage(berth.sizes, 0).vcpus,
            memory_mib: berth.sizes.memory_mib,
            by_size_only: ask.by_size_only,
        })
    }
}
