//! Takes each cluster through the checks: its Proxmox, its machines, its addresses.

use std::collections::BTreeMap;

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Inventory, Reason, cluster,
    credentials::Access,
    domain, list,
    record::Record,
    scheduler::Reservation,
    tenancy::{self, Tenancy},
};

use super::{
    addresses::{Addresses, Count},
    credentials::CredentialResolver,
    findings::{Finding, Findings, Severity},
    placing::{Needs, Placement},
    proxmox::{Contact, Proxmox},
    sample::SampleMachine,
    workload::{MachineGroup, Workload},
};
use crate::output::Progress;

/// At most this many machines of one group are placed.
const MAX_MACHINES: u64 = 1000;

/// A cluster's tenancy at each of its sites, and the index of that Proxmox if it was reached.
type Sites = BTreeMap<Option<String>, (Tenancy, Option<usize>)>;

pub struct Examination<'a> {
    pub findings: Findings,
    pub contacts: Vec<Contact>,
    pub placements: Vec<Placement>,
    addresses: Addresses<'a>,
    tried: Vec<(Access, Option<usize>)>,
    reached: Vec<Proxmox>,
    /// Reservations are kept by installation, so that clusters share hosts across credentials.
    reservations: BTreeMap<String, Vec<Reservation>>,
}

impl<'a> Examination<'a> {
    pub async fn of(
        workloads: &'a [Workload],
        resolver: &CredentialResolver<'a>,
        findings: Findings,
        progress: &Progress,
    ) -> Self {
        let mut this = Self {
            findings,
            contacts: Vec::new(),
            placements: Vec::new(),
            addresses: Addresses::new(resolver.objects, workloads),
            tried: Vec::new(),
            reached: Vec::new(),
            reservations: BTreeMap::new(),
        };
        for machine in workloads.iter().flat_map(|workload| &workload.running) {
            if let Ok(Some(record)) = Record::of(&machine.metadata) {
                let installation = record.installation.clone();
                let reserved = this.reservations.entry(installation).or_default();
                reserved.push(Reservation::of(machine, &record));
            }
        }
        for workload in workloads {
            let sites = this.sites(workload, resolver, progress).await;
            this.check_hosts(workload, &sites);
            this.addresses.add_endpoint(workload, &mut this.findings);
            this.addresses.check_networks(workload, &mut this.findings);
            for (group, machine) in &workload.groups {
                progress.set(format_args!("Checking {}", group.name));
                this.group(workload, (group, machine), &sites).await;
            }
        }
        this.addresses.check(&mut this.findings);
        this
    }

    async fn sites(
        &mut self,
        workload: &Workload,
        resolver: &CredentialResolver<'_>,
        progress: &Progress,
    ) -> Sites {
        let mut sites = Sites::new();
        for name in cluster::sites_of(&workload.infra) {
            let found = resolver.find(workload, name.as_deref(), &mut self.findings);
            let (tenancy, access) = found.await;
            let index = match access {
                Some(access) => self.reach(access, progress).await,
                None => None,
            };
            if index.is_none() {
                let message = "privileges, hosts, templates, bridges, storages and capacity, for want of Proxmox";
                let finding =
                    Finding::unchecked(message, "make Proxmox usable, and run this again");
                self.findings.add(finding.about(&workload.object, ""));
            }
            sites.insert(name, (tenancy, index));
        }
        sites
    }

    async fn reach(&mut self, access: Access, progress: &Progress) -> Option<usize> {
        if let Some((_, index)) = self.tried.iter().find(|(tried, _)| *tried == access) {
            return *index;
        }
        progress.set(format_args!("Asking {}", access.endpoint));
        let (contacts, proxmox) = Proxmox::reach(&access, &mut self.findings).await;
        let index = proxmox.is_some().then_some(self.reached.len());
        self.contacts.extend(contacts);
        self.reached.extend(proxmox);
        self.tried.push((access, index));
        index
    }

    fn inventory(&self, sites: &Sites, site: Option<&str>) -> Option<&Inventory> {
        let (_, index) = sites.get(&site.map(Into::into))?;
        Some(&self.reached.get((*index)?)?.inventory)
    }

    /// Checks that the hosts that a cluster names exist, even if no machine would use them.
    fn check_hosts(&mut self, workload: &Workload, sites: &Sites) {
        let spec = &workload.infra.spec;
        let Some(inventory) = self.inventory(sites, tenancy::home(spec)) else {
            return;
        };
        let (hosts, mut found) = (list(inventory.hosts()), Vec::new());
        for (field, names) in [
            ("spec.allowedNodes", &spec.allowed_nodes),
            ("spec.maintenanceNodes", &spec.maintenance_nodes),
        ] {
            let names = names.iter().map(|name| name.trim());
            for name in names.filter(|name| inventory.host(name).is_none()) {
                let message = format!(
                    "the ProxmoxCluster's {field}: host {name} does not exist; there are {hosts}"
                );
                let finding = Finding::problem(Reason::HostNotFound, message);
                found.push(finding.about(&workload.object, field));
            }
        }
        for finding in found {
            self.findings.add(finding);
        }
    }

    /// The failure domains that Cluster API would spread a group over. With `None`, capve chooses.
    fn domains(
        &self,
        workload: &Workload,
        group: &MachineGroup,
        sites: &Sites,
    ) -> Vec<Option<String>> {
        let spec = &workload.infra.spec;
        let all = domain::all(spec, self.inventory(sites, tenancy::home(spec))).unwrap_or_default();
        let open = all.into_iter().filter(|it| it.control_plane);
        let open: Vec<_> = open.map(|it| Some(it.name)).collect();
        if group.is_control_plane && group.domain.is_none() && !open.is_empty() {
            open
        } else {
            vec![group.domain.clone()]
        }
    }

    async fn group(
        &mut self,
        workload: &Workload,
        (group, machine): (&MachineGroup, &ProxmoxMachine),
        sites: &Sites,
    ) {
        let domains = self.domains(workload, group, sites);
        let mut samples = Vec::new();
        for domain in domains.iter().map(Option::as_deref) {
            let site = tenancy::site_of_machine(&workload.infra.spec, None, domain);
            let Some((tenancy, index)) = sites.get(&site.map(Into::into)) else {
                continue;
            };
            let infra = tenancy.view(&workload.infra, self.inventory(sites, site));
            let sample = SampleMachine {
                workload,
                group,
                machine,
                domain,
                site,
                tenancy,
                infra,
            };
            let needs = match index.and_then(|index| self.reached.get_mut(index)) {
                Some(proxmox) => sample.preflight(proxmox, &mut self.findings).await,
                None => None,
            };
            samples.push((sample, index.zip(needs)));
        }

        let placed = self.place(group, &samples);
        // Machines that were not placed still need addresses.
        let mut rest = Count {
            all: group.replicas - placed.len() as u64,
            new: group.pending() - placed.len() as u64,
        };
        for (turn, (sample, _)) in samples.iter().enumerate() {
            let left = (samples.len() - turn) as u64;
            let share = Count {
                all: rest.all.div_ceil(left),
                new: rest.new.div_ceil(left),
            };
            rest.all -= share.all;
            rest.new -= share.new;
            let mut counts = BTreeMap::from([(sample.domain, share)]);
            for (_, placement) in placed.iter().filter(|(of, _)| *of == turn) {
                let domain = placement.failure_domain.as_deref();
                let count = counts.entry(domain).or_default();
                count.all += 1;
                count.new += 1;
            }
            // Unpinned machines all end up in some domain, so the spec alone need not be usable.
            if counts.len() > 1 {
                counts.retain(|_, count| count.all > 0);
            }
            for (domain, count) in counts {
                self.addresses
                    .add_machines(sample, domain, count, &mut self.findings)
                    .await;
            }
        }
        self.placements
            .extend(placed.into_iter().map(|(_, placement)| placement));
    }

    /// Places pending machines until one finds no room. Each placement has its sample's index.
    fn place(
        &mut self,
        group: &MachineGroup,
        samples: &[(SampleMachine<'_>, Option<(usize, Needs)>)],
    ) -> Vec<(usize, Placement)> {
        let (name, all, mut placed) = (&group.name, group.replicas, Vec::new());
        let made = usize::try_from(group.made).unwrap_or(0);
        let turns = samples.iter().enumerate().cycle().skip(made);
        let numbers = group.made + 1..=group.made + group.pending().min(MAX_MACHINES);
        for (number, (turn, (sample, needs))) in numbers.zip(turns) {
            let Some((index, needs)) = needs else {
                continue;
            };
            let Some(Proxmox { inventory, .. }) = self.reached.get(*index) else {
                continue;
            };
            let installation = inventory.installation.clone();
            let reservations = self.reservations.entry(installation).or_default();
            match sample.place((needs, number), inventory, reservations) {
                Ok(placement) => placed.push((turn, placement)),
                Err(cause) => {
                    let mut finding = sample.finding(Severity::Problem, &cause);
                    let cause = cause.message;
                    finding.message =
                        format!("machine {number} of the {all} of {name} finds no place:\n{cause}");
                    self.findings.add(finding);
                    return placed;
                }
            }
        }
        if group.pending() > MAX_MACHINES {
            let message = format!("room for more than {MAX_MACHINES} new machines of {name}");
            let finding = Finding::unchecked(message, "scale up in steps");
            self.findings.add(finding);
        }
        placed
    }
}
