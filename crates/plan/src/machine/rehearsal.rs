//! The checks before a clone, made for a person: each goes on where another has failed.

use std::collections::BTreeSet;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{NodeName, PoolId, VmConfig, Vmid};

use super::{
    Facts, Flow, Question, Slot, Step, drives, equipment::Equipment, leases, network, survey,
};
use crate::{
    Reason, Why, domain,
    image::Foreseen,
    placement::{self, Berth, Source, Survey},
    record::Sizes,
};

/// What would become of a new machine.
#[derive(Clone, Debug, Default)]
pub struct Rehearsal {
    /// What would stop it.
    pub mistakes: Vec<Why>,
    /// Why some allowed hosts would not be used.
    pub passed_over: Vec<Why>,
    /// The hosts that are fit for it, room aside.
    pub berths: Vec<Berth>,
    /// If none is: the open hosts, for a VM that has the machine's CPUs and memory and nothing else.
    pub stand_ins: Vec<Berth>,
    /// The pool that its VM would join.
    pub pool: Option<PoolId>,
}

/// Rehearses a machine that has no record, and whose image, if it has one, would become `built`.
/// Fails with a question that must be answered first.
pub fn rehearse(
    facts: &Facts<'_>,
    built: Option<&Result<Foreseen, Why>>,
) -> Result<Rehearsal, Box<Question>> {
    let mut rehearsal = Rehearsal::default();
    let outcome = rehearsal.run(facts, built);
    rehearsal.note(outcome).map(|_| rehearsal)
}

/// The addresses that a machine would claim in this failure domain, and what is wrong with its
/// network. It needs no Proxmox. Fails with a question that must be answered first.
pub fn rehearse_network(
    facts: &Facts<'_>,
    domain: Option<&str>,
) -> Result<(Vec<Slot>, Vec<Why>), Box<Question>> {
    let mut rehearsal = Rehearsal::default();
    let mut slots = None;
    if let Some(infra) = facts.infra {
        let spec = &domain::spec_in(&facts.machine.spec, &infra.spec, domain);
        let facts = Facts { spec, ..*facts };
        slots = rehearsal.note(leases::slots(&facts))?;
        rehearsal.note(network::check_ahead(&facts))?;
    }
    Ok((slots.unwrap_or_default(), rehearsal.mistakes))
}

impl Rehearsal {
    /// The value, or nothing after noting why there is none.
    fn note<T>(&mut self, flow: Result<T, impl Into<Step>>) -> Result<Option<T>, Box<Question>> {
        match flow.map_err(Into::into) {
            Ok(value) => Ok(Some(value)),
            Err(Step::Look(question)) => Err(question),
            Err(step) => {
                let new = step.why().filter(|why| !self.mistakes.contains(why));
                self.mistakes.extend(new.cloned());
                Ok(None)
            }
        }
    }

    fn attempt<T>(&mut self, flow: Result<T, impl Into<Step>>) -> Flow<Option<T>> {
        self.note(flow).map_err(Step::Look)
    }

    fn run(&mut self, facts: &Facts<'_>, built: Option<&Result<Foreseen, Why>>) -> Flow {
        let cluster = &facts.infra()?.spec;
        self.attempt(facts.tenancy.access())?;
        self.pool = self.attempt(facts.pool())?.flatten();
        for name in survey::domains(facts, cluster)? {
            let spec = &domain::spec_in(&facts.machine.spec, cluster, name);
            let built = built.filter(|_| spec.image.is_some());
            let outcome = self.in_domain(&Facts { spec, ..*facts }, name, built);
            self.attempt(outcome)?;
        }
        Ok(())
    }

    fn in_domain(
        &mut self,
        facts: &Facts<'_>,
        domain: Option<&str>,
        built: Option<&Result<Foreseen, Why>>,
    ) -> Flow {
        let cluster = &facts.infra()?.spec;
        self.attempt(facts.tenancy.check_spec(facts.spec))?;
        let sources = match built {
            Some(built) => self.attempt(of_image(facts, built))?,
            None => self.attempt(survey::sources(facts))?,
        };
        let sources = sources.unwrap_or_default();
        let mut unfit = Vec::new();
        if !sources.is_empty() {
            let mut candidates = survey::judge_hosts(facts, cluster, domain, &sources)?;
            survey::rule_out_moves(facts, &mut candidates)?;
            let fit;
            (fit, unfit) = crate::sift(candidates);
            if !fit.is_empty() {
                self.berths.extend(fit);
                self.passed_over.extend(unfit);
                return Ok(());
            }
        }
        let had = self.mistakes.len();
        self.examine_hosts(facts, domain, sources.first())?;
        if self.mistakes.len() == had {
            self.passed_over.retain(|why| !unfit.contains(why));
            self.mistakes.extend(unfit);
        }
        Ok(())
    }

    /// Finds all that each host lacks. What only some lack would not stop the machine by itself.
    fn examine_hosts(
        &mut self,
        facts: &Facts<'_>,
        domain: Option<&str>,
        source: Option<&Source<'_>>,
    ) -> Flow {
        let (cluster, inventory) = (&facts.infra()?.spec, facts.inventory()?);
        let by_default = match source {
            Some(source) => vec![source.host.as_str()],
            None => inventory.hosts().map(NodeName::as_str).collect(),
        };
        let (field, names) = survey::allowed(facts, cluster, domain, &by_default)?;
        let open = |name: &&str| placement::open_host(field, name, cluster, inventory);
        let (hosts, closed) = crate::sift(names.iter().map(open));
        if hosts.is_empty() {
            self.mistakes.extend(closed);
            return Ok(());
        }
        self.passed_over.extend(closed);

        let blank = VmConfig::default();
        let config = source.map_or(&blank, |source| source.config);
        let bare_spec = with_only(Sizes::wanted(facts.spec, config));
        let mut lacks = Vec::new();
        for &host in &hosts {
            let place = (host.clone(), Vmid::MIN);
            let stand_in = Source::new(facts.spec, place.clone(), &blank)?;
            let sources = std::slice::from_ref(source.unwrap_or(&stand_in));
            let equipment = Equipment::read(facts, sources, &names)?;
            let survey = equipment.survey(facts, cluster);
            lacks.push(survey.lacks(host, source, &stand_in));
            let bare = Survey {
                spec: &bare_spec,
                ..survey
            };
            self.stand_ins
                .extend(bare.judge(host, &Source::new(&bare_spec, place, &blank)?));
        }
        let reasons = |whys: &Vec<Why>| whys.iter().map(|why| why.reason).collect();
        let each: Vec<BTreeSet<Reason>> = lacks.iter().map(reasons).collect();
        for why in lacks.into_iter().flatten() {
            if each.iter().all(|reasons| reasons.contains(&why.reason)) {
                self.mistakes.push(why);
            } else {
                self.passed_over.push(why);
            }
        }
        Ok(())
    }
}

fn of_image<'a>(facts: &Facts<'_>, built: &'a Result<Foreseen, Why>) -> Flow<Vec<Source<'a>>> {
    let built = built.as_ref().map_err(Clone::clone)?;
    let source = Source::new(facts.spec, (built.host.clone(), Vmid::MIN), &built.config)?;
    source.check_hardware(facts.spec)?;
    facts.tenancy.check_devices(facts.spec, source.config)?;
    drives::check_ahead(facts.spec, source.config)?;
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
