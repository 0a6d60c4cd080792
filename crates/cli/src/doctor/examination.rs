//! Takes each cluster through the checks: its Proxmox, its machines, its addresses.

use std::collections::BTreeMap;

use capve_api::v1alpha2::ProxmoxMachine;
use capve_plan::{
    Inventory, Reason,
    credentials::Access,
    domain, list,
    placement::Booking,
    record::Record,
    tenancy::{self, Tenancy},
};

use super::{
    addresses::{Addresses, Count},
    findings::{Finding, Findings, Severity},
    placing::{Ask, Placement, Trial},
    proxmox::{Contact, Proxmox},
    ways::Ways,
    workload::{Fleet, Workload},
};
use crate::output::Progress;

/// More of one fleet are not placed one by one.
const MOST_MACHINES: u64 = 1000;

/// A cluster's standing at each of its sites, and the index of that Proxmox if it was reached.
type Sites = BTreeMap<Option<String>, (Tenancy, Option<usize>)>;

pub struct Examination<'a> {
    pub findings: Findings,
    pub contacts: Vec<Contact>,
    pub placements: Vec<Placement>,
    addresses: Addresses<'a>,
    tried: Vec<(Access, Option<usize>)>,
    reached: Vec<Proxmox>,
    /// By installation, so that clusters with different credentials compete for the same hosts.
    bookings: BTreeMap<String, Vec<Booking>>,
}

impl<'a> Examination<'a> {
    pub async fn of(
        workloads: &'a [Workload],
        ways: &Ways<'a>,
        findings: Findings,
        progress: &Progress,
    ) -> Self {
        let mut this = Self {
            findings,
            contacts: Vec::new(),
            placements: Vec::new(),
            addresses: Addresses::new(ways.objects, workloads),
            tried: Vec::new(),
            reached: Vec::new(),
            bookings: BTreeMap::new(),
        };
        for machine in workloads.iter().flat_map(|workload| &workload.running) {
            if let Ok(Some(record)) = Record::of(&machine.metadata) {
                let booked = this
                    .bookings
                    .entry(record.installation.clone())
                    .or_default();
                booked.push(Booking::of(machine, &record));
            }
        }
        for workload in workloads {
            let sites = this.sites(workload, ways, progress).await;
            this.check_hosts(workload, &sites);
            this.addresses.add_endpoint(workload, &mut this.findings);
            this.addresses.check_networks(workload, &mut this.findings);
            for (fleet, machine) in &workload.fleets {
                progress.set(format_args!("Checking {}", fleet.name));
                this.fleet(workload, (fleet, machine), &sites).await;
            }
        }
        this.addresses.check(&mut this.findings);
        this
    }

    async fn sites(&mut self, workload: &Workload, ways: &Ways<'_>, progress: &Progress) -> Sites {
        let mut sites = Sites::new();
        for name in tenancy::sites_of(&workload.infra) {
            let (tenancy, access) = ways
                .find(workload, name.as_deref(), &mut self.findings)
                .await;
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

    /// Checks the hosts that a cluster names, whether or not a machine would look at them.
    fn check_hosts(&mut self, workload: &Workload, sites: &Sites) {
        let spec = &workload.infra.spec;
        let Some(inventory) = self.inventory(sites, tenancy::home(spec)) else {
            return;
        };
        let mut found = Vec::new();
        for (field, names) in [
            ("spec.allowedNodes", &spec.allowed_nodes),
            ("spec.maintenanceNodes", &spec.maintenance_nodes),
        ] {
            for name in names
                .iter()
                .map(|name| name.trim())
                .filter(|name| inventory.host(name).is_none())
            {
                let hosts = list(inventory.hosts());
                let message = format!(
                    "the ProxmoxCluster's {field}: host {name} does not exist; there are {hosts}"
                );
                found.push(
                    Finding::problem(Reason::HostNotFound, message).about(&workload.object, field),
                );
            }
        }
        for finding in found {
            self.findings.add(finding);
        }
    }

    /// The failure domains that Cluster API would spread a fleet over; `None` leaves the choice to capve.
    fn domains(&self, workload: &Workload, fleet: &Fleet, sites: &Sites) -> Vec<Option<String>> {
        let spec = &workload.infra.spec;
        let all = domain::all(spec, self.inventory(sites, tenancy::home(spec))).unwrap_or_default();
        let open: Vec<_> = all
            .into_iter()
            .filter(|it| it.control_plane)
            .map(|it| Some(it.name))
            .collect();
        if fleet.is_control_plane && fleet.domain.is_none() && !open.is_empty() {
            open
        } else {
            vec![fleet.domain.clone()]
        }
    }

    async fn fleet(
        &mut self,
        workload: &Workload,
        (fleet, machine): (&Fleet, &ProxmoxMachine),
        sites: &Sites,
    ) {
        let domains = self.domains(workload, fleet, sites);
        let mut trials = Vec::new();
        for domain in domains.iter().map(Option::as_deref) {
            let site = tenancy::site_of_machine(&workload.infra.spec, None, domain);
            let Some((tenancy, index)) = sites.get(&site.map(Into::into)) else {
                continue;
            };
            let infra = tenancy.view(&workload.infra, self.inventory(sites, site));
            let trial = Trial {
                workload,
                fleet,
                machine,
                domain,
                site,
                tenancy,
                infra,
            };
            let ask = match index.and_then(|index| self.reached.get_mut(index)) {
                Some(proxmox) => trial.rehearse(proxmox, &mut self.findings).await,
                None => None,
            };
            trials.push((trial, index.zip(ask)));
        }
        let placed = self.place(fleet, &trials);
        // Machines that have no place here still need addresses.
        let mut rest = Count {
            all: fleet.replicas - placed.len() as u64,
            new: fleet.pending() - placed.len() as u64,
        };
        for (turn, (trial, _)) in trials.iter().enumerate() {
            let left = (trials.len() - turn) as u64;
            let share = Count {
                all: rest.all.div_ceil(left),
                new: rest.new.div_ceil(left),
            };
            rest = Count {
                all: rest.all - share.all,
                new: rest.new - share.new,
            };
            let mut counts = BTreeMap::from([(trial.domain, share)]);
            for (_, placement) in placed.iter().filter(|(of, _)| *of == turn) {
                let count = counts
                    .entry(placement.failure_domain.as_deref())
                    .or_default();
                *count = Count {
                    all: count.all + 1,
                    new: count.new + 1,
                };
            }
            // Unpinned machines all end up in some domain, so the spec alone need not be usable.
            let is_spread = counts.len() > 1;
            for (domain, count) in counts
                .into_iter()
                .filter(|(_, count)| !is_spread || count.all > 0)
            {
                self.addresses
                    .add_machines(trial, domain, count, &mut self.findings);
            }
        }
        self.placements
            .extend(placed.into_iter().map(|(_, placement)| placement));
    }

    /// Places the pending machines in turn, until one finds no room. Gives each with its trial's index.
    fn place(
        &mut self,
        fleet: &Fleet,
        trials: &[(Trial<'_>, Option<(usize, Ask)>)],
    ) -> Vec<(usize, Placement)> {
        let mut placed = Vec::new();
        let turns = trials
            .iter()
            .enumerate()
            .cycle()
            .skip(usize::try_from(fleet.made).unwrap_or(0));
        let numbers = fleet.made + 1..=fleet.made + fleet.pending().min(MOST_MACHINES);
        for (number, (turn, (trial, ask))) in numbers.zip(turns) {
            let Some((proxmox, ask)) = ask
                .as_ref()
                .and_then(|(index, ask)| Some((self.reached.get(*index)?, ask)))
            else {
                continue;
            };
            let bookings = self
                .bookings
                .entry(proxmox.inventory.installation.clone())
                .or_default();
            match trial.place((ask, number), &proxmox.inventory, bookings) {
                Ok(placement) => placed.push((turn, placement)),
                Err(why) => {
                    let mut finding = trial.finding(Severity::Problem, &why);
                    let (name, all) = (&fleet.name, fleet.replicas);
                    finding.message = format!(
                        "machine {number} of the {all} of {name} finds no place:\n{}",
                        why.message
                    );
                    self.findings.add(finding);
                    return placed;
                }
            }
        }
        if fleet.pending() > MOST_MACHINES {
            let message = format!(
                "room for more than {MOST_MACHINES} new machines of {}",
                fleet.name
            );
            self.findings
                .add(Finding::unchecked(message, "scale up in steps"));
        }
        placed
    }
}
