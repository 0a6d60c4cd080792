//! The checks before a clone, for `capve doctor`. Each check goes on where another has failed.

use std::collections::BTreeSet;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, PoolId, VmConfig, Vmid};

use super::{
    PlanningInput,
    addresses::{network, slots},
    placement::{candidates, hosts},
    settings::drives,
};
use crate::{
    Cause, Reason, domain,
    engine::{Outcome, Pending, unless_blocked},
    image,
    image::ExpectedTemplate,
    ipam::AddressSlot,
    partition,
    record::Sizes,
    scheduler,
    scheduler::{Candidate, HostFilter, Source},
};

/// What would happen to a new machine.
#[derive(Clone, Debug, Default)]
pub struct Preflight {
    /// The problems that would block the machine.
    pub problems: Vec<Cause>,
    /// Why some allowed hosts would not be used.
    pub skipped: Vec<Cause>,
    /// The hosts that suit the machine, whether or not they have room.
    pub candidates: Vec<Candidate>,
    /// If no host suits: the open hosts, as candidates for a VM with only its CPUs and memory.
    pub stand_ins: Vec<Candidate>,
    /// The pool that the VM would join.
    pub pool: Option<PoolId>,
    /// The template that would be built, if the machine has an image.
    pub template: Option<Result<ExpectedTemplate, Cause>>,
}

/// Checks a machine that has no record. The result is pending only for queries.
pub fn preflight(input: &PlanningInput<'_>) -> Result<Preflight, Pending> {
    let mut preflight = Preflight::default();
    let outcome = preflight.run(input);
    preflight.attempt(outcome).map(|_| preflight)
}

/// The addresses that a machine would claim in this failure domain, and the problems with its
/// network. The check needs no Proxmox, and is pending only for queries.
pub fn preflight_network(
    input: &PlanningInput<'_>,
    domain: Option<&str>,
) -> Result<(Vec<AddressSlot>, Vec<Cause>), Pending> {
    let mut preflight = Preflight::default();
    let mut slots = None;
    if let Some(infra) = input.infra {
        let spec = &domain::spec_in(&input.machine.spec, &infra.spec, domain);
        let input = PlanningInput { spec, ..*input };
        slots = preflight.attempt(slots::slots(&input))?;
        preflight.attempt(network::check_ahead(&input))?;
    }
    Ok((slots.unwrap_or_default(), preflight.problems))
}

impl Preflight {
    /// The result of a check, or nothing after noting why it failed.
    fn attempt<T>(&mut self, check: Result<T, impl Into<Pending>>) -> Result<Option<T>, Pending> {
        let result = Outcome::of(check.map_err(Into::into))?.into_result();
        if let Err(cause) = &result
            && !self.problems.contains(cause)
        {
            self.problems.push(cause.clone());
        }
        Ok(result.ok())
    }

    fn run(&mut self, input: &PlanningInput<'_>) -> Result<(), Pending> {
        let cluster = &input.infra()?.spec;
        self.attempt(input.tenancy.access())?;
        self.pool = self.attempt(input.pool())?.flatten();
        for name in candidates::domains(input, cluster)? {
            let spec = &domain::spec_in(&input.machine.spec, cluster, name);
            let outcome = self.in_domain(&PlanningInput { spec, ..*input }, name);
            self.attempt(outcome)?;
        }
        Ok(())
    }

    fn in_domain(
        &mut self,
        input: &PlanningInput<'_>,
        domain: Option<&str>,
    ) -> Result<(), Pending> {
        let cluster = &input.infra()?.spec;
        self.attempt(input.tenancy.check_spec(input.spec))?;
        let (spec, inventory) = (input.spec, input.inventory()?);
        let built =
            image::expected_template(spec, cluster, input.tenancy, inventory, input.observations);
        let built = spec.image.as_ref().map(|_| unless_blocked(built));
        let built = built.transpose()?;

        self.template = self.template.take().or(built.clone());
        let sources = match &built {
            Some(built) => self.attempt(of_image(input, built))?,
            None => self.attempt(candidates::sources(input))?,
        };
        let sources = sources.unwrap_or_default();
        let mut unfit = Vec::new();
        if !sources.is_empty() {
            let mut candidates = candidates::judge_hosts(input, cluster, domain, &sources)?;
            candidates::rule_out_moves(input, &mut candidates)?;
            let fit;
            (fit, unfit) = partition(candidates);
            if !fit.is_empty() {
                self.candidates.extend(fit);
                self.skipped.extend(unfit);
                return Ok(());
            }
        }
        let known_problems = self.problems.len();
        self.examine_hosts(input, domain, sources.first())?;
        if self.problems.len() == known_problems {
            self.skipped.retain(|cause| !unfit.contains(cause));
            self.problems.extend(unfit);
        }
        Ok(())
    }

    /// Finds all that each host lacks. A lack is a problem only if every host has one of its kind.
    fn examine_hosts(
        &mut self,
        input: &PlanningInput<'_>,
        domain: Option<&str>,
        source: Option<&Source<'_>>,
    ) -> Result<(), Pending> {
        let (cluster, inventory) = (&input.infra()?.spec, input.inventory()?);
        let by_default = match source {
            Some(source) => vec![source.host.as_str()],
            None => inventory.hosts().map(NodeName::as_str).collect(),
        };
        let (field, names) = candidates::allowed(input, cluster, domain, &by_default)?;
        let open = |name: &&str| scheduler::open_host(&field, name, cluster, inventory);
        let (open_hosts, closed) = partition(names.iter().map(open));
        if open_hosts.is_empty() {
            self.problems.extend(closed);
            return Ok(());
        }
        self.skipped.extend(closed);

        let blank = VmConfig::default();
        let config = source.map_or(&blank, |source| source.config);
        let bare_spec = with_only(Sizes::wanted(input.spec, config));
        let mut lacks = Vec::new();
        for &host in &open_hosts {
            let place = (host.clone(), Vmid::MIN);
            let stand_in = Source::new(input.spec, place.clone(), &blank)?;
            let sources = std::slice::from_ref(source.unwrap_or(&stand_in));
            let filter = hosts::filter(input, sources, &names)?;
            lacks.push(filter.lacks(host, source, &stand_in));
            let bare = HostFilter {
                spec: &bare_spec,
                ..filter
            };
            self.stand_ins
                .extend(bare.judge(host, &Source::new(&bare_spec, place, &blank)?));
        }
        let reasons = |causes: &Vec<Cause>| causes.iter().map(|cause| cause.reason).collect();
        let by_host: Vec<BTreeSet<Reason>> = lacks.iter().map(reasons).collect();
        for cause in lacks.into_iter().flatten() {
            if by_host
                .iter()
                .all(|reasons| reasons.contains(&cause.reason))
            {
                self.problems.push(cause);
            } else {
                self.skipped.push(cause);
            }
        }
        Ok(())
    }
}

fn of_image<'a>(
    input: &PlanningInput<'_>,
    built: &'a Result<ExpectedTemplate, Cause>,
) -> Result<Vec<Source<'a>>, Pending> {
    let built = built.as_ref().map_err(Clone::clone)?;
    let source = Source::new(input.spec, (built.host.clone(), Vmid::MIN), &built.config)?;
    source.check_hardware(input.spec)?;
    input.tenancy.check_devices(input.spec, source.config)?;
    drives::check_ahead(input.spec, source.config)?;
    Ok(vec![source])
}

fn with_only(sizes: Sizes) -> ProxmoxMachineSpec {
    ProxmoxMachineSpec {
        num_sockets: Some(sizes.sockets),
        num_cores: Some(sizes.cores),
        memory_mib: sizes.memory_mib.try_into().ok(),
        ..ProxmoxMachineSpec::default()
    }
}
