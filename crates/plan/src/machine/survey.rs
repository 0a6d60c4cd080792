//! The hosts that a new machine may go to, each with its failure domain and its template.

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{NodeName, Vmid};

use super::{Facts, Flow, Question, Step, drives, equipment::Equipment, facts::ask, network};
use crate::{
    Reason, Why, domain,
    image::{self, Build, Builds},
    list,
    placement::{self, Berth, Candidate, Role, Source},
    tenancy::Tenancy,
};

/// The allowed hosts, of which at least one is fit.
pub(super) fn candidates(facts: &Facts<'_>) -> Flow<Vec<Candidate>> {
    let (cluster, mut candidates) = (&facts.infra()?.spec, Vec::new());
    for name in domains(facts, cluster)? {
        let spec = domain::spec_in(&facts.machine.spec, cluster, name);
        match in_domain(
            &Facts {
                spec: &spec,
                ..*facts
            },
            cluster,
            name,
        ) {
            Ok(hosts) => candidates.extend(hosts),
            Err(Step::Block(why)) => candidates.push(Err(why)),
            Err(step) => return Err(step),
        }
    }
    rule_out_moves(facts, &mut candidates)?;
    if candidates.iter().all(Result::is_err) {
        return Err(placement::no_host(&crate::sift(candidates).1).into());
    }
    Ok(candidates)
}

/// The domains to look in. `None` stands for all hosts, where no domain changes the spec.
pub(super) fn domains<'a>(
    facts: &Facts<'a>,
    cluster: &'a ProxmoxClusterSpec,
) -> Flow<Vec<Option<&'a str>>> {
    let pinned = facts
        .owner
        .and_then(|owner| owner.spec.failure_domain.as_deref());
    let all = domain::all(cluster, Some(facts.inventory()?)).unwrap_or_default();
    match pinned.filter(|name| !name.is_empty() && !all.is_empty()) {
        Some(name) if all.iter().any(|known| known.name == name) => return Ok(vec![Some(name)]),
        Some(name) => {
            let message = format!(
                "the Machine's spec.failureDomain: the ProxmoxCluster has no domain {name}; it has {}",
                list(all.iter().map(|known| &known.name))
            );
            return Err(Step::block(Reason::FailureDomainNotFound, message));
        }
        None if cluster.failure_domains.is_empty() => return Ok(vec![None]),
        None => {}
    }
    let is_worker = Role::of(facts.machine) == Role::Worker;
    let open = (cluster.failure_domains.iter())
        .filter(|domain| is_worker || domain.control_plane != Some(false));
    let names: Vec<_> = open.map(|domain| Some(domain.name.as_str())).collect();
    if names.is_empty() {
        let message = "each of the ProxmoxCluster's spec.failureDomains has controlPlane: false";
        return Err(Step::block(Reason::FailureDomainNotFound, message));
    }
    Ok(names)
}

fn in_domain(
    facts: &Facts<'_>,
    cluster: &ProxmoxClusterSpec,
    domain: Option<&str>,
) -> Flow<Vec<Candidate>> {
    facts.tenancy.check_spec(facts.spec)?;
    let candidates = judge_hosts(facts, cluster, domain, &sources(facts)?)?;
    if candidates.iter().any(Result::is_ok) {
        network::check_ahead(facts)?;
    }
    Ok(candidates)
}

/// The hosts that the machine may use, and the field that says so.
pub(super) fn allowed<'a>(
    facts: &Facts<'a>,
    cluster: &'a ProxmoxClusterSpec,
    domain: Option<&'a str>,
    of_sources: &[&'a str],
) -> Flow<(&'static str, Vec<&'a str>)> {
    let (spec, inventory) = (facts.spec, facts.inventory()?);
    if let Some((name, hosts)) = domain.zip(domain.and_then(|name| domain::hosts(cluster, name))) {
        let hosts = allowed_in(spec, cluster, name, hosts)?;
        return Ok(("the ProxmoxCluster's spec.failureDomains", hosts));
    }
    Ok(placement::allowed_hosts(spec, cluster).unwrap_or_else(|| {
        let hosts = if spec.image.is_some() || domain::is_per_host(cluster) {
            inventory.hosts().map(NodeName::as_str).collect()
        } else {
            of_sources.into()
        };
        ("spec.sourceNode", hosts)
    }))
}

pub(super) fn judge_hosts(
    facts: &Facts<'_>,
    cluster: &ProxmoxClusterSpec,
    domain: Option<&str>,
    sources: &[Source<'_>],
) -> Flow<Vec<Candidate>> {
    let inventory = facts.inventory()?;
    let of_sources: Vec<_> = sources.iter().map(|source| source.host.as_str()).collect();
    let (field, allowed) = allowed(facts, cluster, domain, &of_sources)?;
    let equipment = Equipment::read(facts, sources, &allowed)?;
    let survey = equipment.survey(facts, cluster);
    let judge = |name: &str| {
        let host = placement::open_host(field, name, cluster, inventory)?;
        let nearest = sources.iter().min_by_key(|source| source.host != *host);
        facts.tenancy.check_host(host)?;
        let berth = survey.judge(host, nearest.ok_or_else(|| Why::offline(host))?)?;
        facts.tenancy.check_berth(&berth).map(|()| berth)
    };
    Ok(allowed.into_iter().map(judge).collect())
}

fn allowed_in<'a>(
    spec: &ProxmoxMachineSpec,
    cluster: &ProxmoxClusterSpec,
    domain: &str,
    mut hosts: Vec<&'a str>,
) -> Flow<Vec<&'a str>> {
    if let Some((field, allowed)) = placement::allowed_hosts(spec, cluster) {
        hosts.retain(|host| allowed.contains(host));
        if hosts.is_empty() {
            let message = format!("the failure domain {domain} has none of the hosts in {field}");
            return Err(Step::block(Reason::FailureDomainNotFound, message));
        }
    }
    Ok(hosts)
}

/// The copies of the template that can be cloned now; at least one.
pub(super) fn sources<'a>(facts: &Facts<'a>) -> Flow<Vec<Source<'a>>> {
    let (spec, inventory) = (facts.spec, facts.inventory()?);
    let builds = image::name_of(spec)
        .map(|name| built(facts, &name))
        .transpose()?;
    let places = match &builds {
        Some(builds) => (builds.iter())
            .filter_map(|build| Some((build.place(inventory).clone(), build.vmid?)))
            .collect(),
        None => placement::select(spec, inventory)?,
    };
    let mut copies = Vec::new();
    for place in places {
        copies.push(match source(facts, place, builds.as_deref()) {
            Ok(source) => Ok(source),
            Err(Step::Block(why)) => Err(why),
            Err(step) => return Err(step),
        });
    }
    let (sources, unfit) = crate::sift(copies);
    if sources.is_empty() {
        return Err(placement::no_host(&unfit).into());
    }
    Ok(sources)
}

fn source<'a>(
    facts: &Facts<'a>,
    place: (NodeName, Vmid),
    builds: Option<&[Build]>,
) -> Flow<Source<'a>> {
    let (spec, inventory, (host, vmid)) = (facts.spec, facts.inventory()?, place.clone());
    if builds.is_none() {
        facts.tenancy.check_template_id(vmid)?;
    }
    inventory.reachable(&host).map_err(|why| {
        Why::new(
            why.reason,
            format!("{}, and template {vmid} is there", why.message),
        )
    })?;
    let snapshots = spec
        .snap_name
        .as_deref()
        .is_some_and(|name| !name.trim().is_empty());
    let read = ask(facts.answers.templates.get(&place), || Question::Template {
        host,
        vmid,
        snapshots,
    })?;
    let cluster = facts.cluster_id()?;
    let is_lost = |builds: &[Build]| match read {
        Ok(read) => !builds
            .iter()
            .any(|build| build.vmid == Some(vmid) && build.is(cluster, &read.config)),
        Err(error) => error.kind() == capve_proxmox::ErrorKind::NotFound,
    };
    if builds.is_some_and(is_lost) {
        let message =
            format!("the image's template {vmid} is gone; waiting for it to be built again");
        return Err(Step::block(Reason::BuildingImage, message));
    }
    if let (None, Ok(read)) = (builds, read) {
        Tenancy::check_template(vmid, &read.config)?;
    }
    let source = Source::check(spec, inventory, place, read)?;
    facts.tenancy.check_devices(spec, source.config)?;
    drives::check_ahead(spec, source.config)?;
    Ok(source)
}

/// The image's templates that are ready, or the wait for the cluster to build one.
fn built(facts: &Facts<'_>, image: &str) -> Flow<Vec<Build>> {
    let (infra, inventory) = (facts.infra()?, facts.inventory()?);
    if facts.cluster_id()? == crate::mark::ClusterId::UNMANAGED {
        let lack = "needs a ProxmoxCluster that capve manages, to keep the template in";
        return Err(Why::invalid("spec.image", lack).into());
    }
    image::Blueprint::of(facts.spec).transpose()?;
    let mut builds = Builds::of(&infra.metadata)?.0;
    builds.retain(|build| {
        build.image == image
            && build.is_at(facts.tenancy.site_name(), &infra.spec)
            && build.is_ready
            && inventory.reachable(build.place(inventory)).is_ok()
    });
    if !builds.is_empty() {
        return Ok(builds);
    }
    let mut states = infra.status.iter().flat_map(|status| &status.images);
    let name = Build::status_name(image, facts.tenancy.site_name());
    let state = states.find(|state| state.name == name && !state.message.is_empty());
    Err(
        match state.and_then(|state| Some((Reason::from_name(&state.reason)?, &state.message))) {
            Some((reason, message)) => Step::wait(reason, message),
            None => Step::wait(
                Reason::BuildingImage,
                "waiting for the image's template to be built",
            ),
        },
    )
}

/// Credentials that may not move a VM keep to the hosts that need no move.
pub(super) fn rule_out_moves(facts: &Facts<'_>, candidates: &mut [Candidate]) -> Flow {
    let is_moved = |berth: &Berth| berth.route.transit.is_some();
    if !candidates.iter().flatten().any(is_moved) {
        return Ok(());
    }
    let pool = facts.pool()?;
    let paths: Vec<_> = pool
        .map(|pool| format!("/pool/{pool}"))
        .into_iter()
        .chain(["/vms".into()])
        .collect();
    for path in &paths {
        if facts.may(path, crate::privileges::FOR_MOVES)? {
            return Ok(());
        }
    }
    for candidate in candidates {
        if let Ok(berth) = candidate.as_ref()
            && is_moved(berth)
        {
            let (host, (there, template)) = (&berth.host, &berth.template);
            let message = format!(
                "local storage is involved, so template {template} can only be cloned on {there}; \
                 moving the clone to {host} needs VM.Migrate on {}",
                paths.join(" or ")
            );
            *candidate = Err(Why::new(Reason::MissingPrivilege, message));
        }
    }
    Ok(())
}
