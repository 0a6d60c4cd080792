//! The hosts that a new machine may go to, each with its failure domain and its template.

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{ErrorKind, NodeName, Vmid};

use super::hosts;
use crate::{
    Cause, Field, Reason, domain,
    engine::{Pending, query, unless_blocked},
    image,
    image::{Build, Builds},
    list,
    machine::{PlanningInput, addresses::network, settings::drives},
    mark::ClusterId,
    partition, privileges, scheduler,
    scheduler::{Candidate, HostVerdict, Role, Source},
    tenancy::Tenancy,
};

/// A verdict on each allowed host. Blocks unless at least one host is a candidate.
pub(crate) fn candidates(input: &PlanningInput<'_>) -> Result<Vec<HostVerdict>, Pending> {
    let (cluster, mut candidates) = (&input.infra()?.spec, Vec::new());
    for name in domains(input, cluster)? {
        let spec = &domain::spec_in(&input.machine.spec, cluster, name);
        let input = PlanningInput { spec, ..*input };
        match unless_blocked(in_domain(&input, cluster, name))? {
            Ok(hosts) => candidates.extend(hosts),
            Err(cause) => candidates.push(Err(cause)),
        }
    }
    rule_out_moves(input, &mut candidates)?;
    if candidates.iter().all(Result::is_err) {
        return Err(scheduler::no_host(&partition(candidates).1).into());
    }
    Ok(candidates)
}

/// The failure domains to search. `None` means all hosts, with the spec unchanged by any domain.
pub(crate) fn domains<'a>(
    input: &PlanningInput<'a>,
    cluster: &'a ProxmoxClusterSpec,
) -> Result<Vec<Option<&'a str>>, Pending> {
    let pinned = input.owner.and_then(|it| it.spec.failure_domain.as_deref());
    let all = domain::all(cluster, Some(input.inventory()?)).unwrap_or_default();
    match pinned.filter(|name| !name.is_empty() && !all.is_empty()) {
        Some(name) if all.iter().any(|known| known.name == name) => return Ok(vec![Some(name)]),
        Some(name) => {
            let message = format!(
                "the Machine's spec.failureDomain: the ProxmoxCluster has no domain {name}; it has {}",
                list(all.iter().map(|known| &known.name))
            );
            return Err(Pending::block(Reason::FailureDomainNotFound, message));
        }
        None if cluster.failure_domains.is_empty() => return Ok(vec![None]),
        None => {}
    }
    let is_worker = Role::of(input.machine) == Role::Worker;
    let open = (cluster.failure_domains.iter())
        .filter(|domain| is_worker || domain.control_plane != Some(false));
    let names: Vec<_> = open.map(|domain| Some(domain.name.as_str())).collect();
    if names.is_empty() {
        let message = "each of the ProxmoxCluster's spec.failureDomains has controlPlane: false";
        let cause = Cause::new(Reason::FailureDomainNotFound, message);
        return Err(cause.at(Field::of_cluster("spec.failureDomains")).into());
    }
    Ok(names)
}

fn in_domain(
    input: &PlanningInput<'_>,
    cluster: &ProxmoxClusterSpec,
    domain: Option<&str>,
) -> Result<Vec<HostVerdict>, Pending> {
    input.tenancy.check_spec(input.spec)?;
    let candidates = judge_hosts(input, cluster, domain, &sources(input)?)?;
    if candidates.iter().any(Result::is_ok) {
        network::check_ahead(input)?;
    }
    Ok(candidates)
}

/// The hosts that the machine may use, and the field that says so.
pub(crate) fn allowed<'a>(
    input: &PlanningInput<'a>,
    cluster: &'a ProxmoxClusterSpec,
    domain: Option<&'a str>,
    of_sources: &[&'a str],
) -> Result<(Field, Vec<&'a str>), Pending> {
    let (spec, inventory) = (input.spec, input.inventory()?);
    if let Some((name, hosts)) = domain.zip(domain.and_then(|name| domain::hosts(cluster, name))) {
        let hosts = allowed_in(spec, cluster, name, hosts)?;
        return Ok((Field::of_cluster("spec.failureDomains"), hosts));
    }
    Ok(scheduler::allowed_hosts(spec, cluster).unwrap_or_else(|| {
        let hosts = if spec.image.is_some() || domain::is_per_host(cluster) {
            inventory.hosts().map(NodeName::as_str).collect()
        } else {
            of_sources.into()
        };
        ("spec.sourceNode".into(), hosts)
    }))
}

pub(crate) fn judge_hosts(
    input: &PlanningInput<'_>,
    cluster: &ProxmoxClusterSpec,
    domain: Option<&str>,
    sources: &[Source<'_>],
) -> Result<Vec<HostVerdict>, Pending> {
    let inventory = input.inventory()?;
    let of_sources: Vec<_> = sources.iter().map(|source| source.host.as_str()).collect();
    let (field, allowed) = allowed(input, cluster, domain, &of_sources)?;
    let filter = hosts::filter(input, sources, &allowed)?;
    let judge = |name: &str| {
        let host = scheduler::open_host(&field, name, cluster, inventory)?;
        let nearest = sources.iter().min_by_key(|source| source.host != *host);
        input.tenancy.check_host(host)?;
        let candidate = filter.judge(host, nearest.ok_or_else(|| Cause::offline(host))?)?;
        // The disks may end up on the template's storage, which the spec does not name.
        for (storage, _) in &candidate.space {
            input.tenancy.check_storage(&storage.id)?;
        }
        Ok(candidate)
    };
    Ok(allowed.into_iter().map(judge).collect())
}

fn allowed_in<'a>(
    spec: &ProxmoxMachineSpec,
    cluster: &ProxmoxClusterSpec,
    domain: &str,
    mut hosts: Vec<&'a str>,
) -> Result<Vec<&'a str>, Pending> {
    if let Some((field, allowed)) = scheduler::allowed_hosts(spec, cluster) {
        hosts.retain(|host| allowed.contains(host));
        if hosts.is_empty() {
            let message = format!("the failure domain {domain} has none of the hosts in {field}");
            let cause = Cause::new(Reason::FailureDomainNotFound, message);
            return Err(cause.at(field).into());
        }
    }
    Ok(hosts)
}

/// The copies of the template that can be cloned now. Blocks if there is none.
pub(crate) fn sources<'a>(input: &PlanningInput<'a>) -> Result<Vec<Source<'a>>, Pending> {
    let (spec, inventory) = (input.spec, input.inventory()?);
    let image = image::name_of(spec);
    let builds = image.map(|name| built(input, &name)).transpose()?;
    let places = match &builds {
        Some(builds) => (builds.iter())
            .filter_map(|build| Some((build.current_host(inventory).clone(), build.vmid?)))
            .collect(),
        None => scheduler::select(spec, inventory)?,
    };
    let mut copies = Vec::new();
    for place in places {
        copies.push(unless_blocked(source(input, place, builds.as_deref()))?);
    }
    let (sources, unfit) = partition(copies);
    if sources.is_empty() {
        return Err(scheduler::no_host(&unfit).into());
    }
    Ok(sources)
}

fn source<'a>(
    input: &PlanningInput<'a>,
    place: (NodeName, Vmid),
    builds: Option<&[Build]>,
) -> Result<Source<'a>, Pending> {
    let (spec, inventory, (host, vmid)) = (input.spec, input.inventory()?, place.clone());
    if builds.is_none() {
        input.tenancy.check_template_id(vmid)?;
    }
    inventory
        .reachable(&host)
        .map_err(|cause| cause.followed_by(format_args!(", and template {vmid} is there")))?;
    let snapshots = (spec.snap_name.as_ref()).is_some_and(|name| !name.trim().is_empty());
    let read = input.get(query::Template {
        host,
        vmid,
        snapshots,
    })?;
    let cluster = input.cluster_id()?;
    let is_lost = |builds: &[Build]| match read {
        Ok(read) => {
            !(builds.iter()).any(|it| it.vmid == Some(vmid) && it.is(cluster, &read.config))
        }
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    if builds.is_some_and(is_lost) {
        let message =
            format!("the image's template {vmid} is gone; waiting for it to be built again");
        return Err(Pending::block(Reason::BuildingImage, message));
    }
    if let (None, Ok(read)) = (builds, read) {
        Tenancy::check_template(vmid, &read.config)?;
    }
    let source = Source::check(spec, inventory, place, read)?;
    input.tenancy.check_devices(spec, source.config)?;
    drives::check_ahead(spec, source.config)?;
    Ok(source)
}

/// The image's templates that are ready, or the wait for the cluster to build one.
fn built(input: &PlanningInput<'_>, image: &str) -> Result<Vec<Build>, Pending> {
    let (infra, inventory) = (input.infra()?, input.inventory()?);
    if input.cluster_id()? == ClusterId::UNMANAGED {
        let problem = "needs a ProxmoxCluster that capve manages, to keep the template in";
        return Err(Cause::invalid("spec.image", problem).into());
    }
    image::ImageSpec::of(input.spec).transpose()?;
    let mut builds = Builds::of(&infra.metadata)?.0;
    builds.retain(|build| {
        build.image == image
            && build.is_at(input.tenancy.site_name(), &infra.spec)
            && build.is_ready
            && inventory.reachable(build.current_host(inventory)).is_ok()
    });
    if !builds.is_empty() {
        return Ok(builds);
    }
    let mut states = infra.status.iter().flat_map(|status| &status.images);
    let name = Build::status_name(image, input.tenancy.site_name());
    let state = states.find(|state| state.name == name && !state.message.is_empty());
    let reported = state.and_then(|it| Some((Reason::from_name(&it.reason)?, it.message.as_str())));
    let waiting = "waiting for the image's template to be built";
    let (reason, message) = reported.unwrap_or((Reason::BuildingImage, waiting));
    Err(Pending::wait(reason, message))
}

/// Rules out the hosts that need a move, if the credentials may not move a VM.
pub(crate) fn rule_out_moves(
    input: &PlanningInput<'_>,
    candidates: &mut [HostVerdict],
) -> Result<(), Pending> {
    let is_moved = |candidate: &Candidate| candidate.route.transit.is_some();
    if !candidates.iter().flatten().any(is_moved) {
        return Ok(());
    }
    let pool_path = input.pool()?.map(|pool| format!("/pool/{pool}"));
    let paths: Vec<_> = pool_path.into_iter().chain(["/vms".into()]).collect();
    for path in &paths {
        if input.may(path, privileges::FOR_MOVES)? {
            return Ok(());
        }
    }
    for verdict in candidates {
        if let Ok(candidate) = verdict.as_ref()
            && is_moved(candidate)
        {
            let (host, (there, template)) = (&candidate.host, &candidate.template);
            let message = format!(
                "local storage is involved, so template {template} can only be cloned on {there}; \
                 moving the clone to {host} needs VM.Migrate on {}",
                paths.join(" or ")
            );
            *verdict = Err(Cause::new(Reason::MissingPrivilege, message));
        }
    }
    Ok(())
}
