//! Making a VM: the checks that come first, the clone call, and knowing when that call is over.

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{CloneRequest, Vmid};

use super::{
    Action, CloneOrder, CloneSlot, Facts, Flow, Job, Question, Seat, SeatRequest, Step,
    facts::ask,
    memory::{CloneEnd, SETTLING_TIME},
    network, seed,
    step::seconds,
};
use crate::{
    Reason, Why,
    mark::ClusterId,
    placement::{self, Candidate, Demand, Role, Source},
    record::{CloneCall, Record, Sizes, Stage},
};

/// What the latest clone call has left, or the wait while it may yet land.
///
/// Ask this before reading the VMID: the other way round, a clone could land between the two.
pub(super) fn latest_clone(facts: &Facts<'_>, record: &Record) -> Flow<CloneEnd> {
    let Some(call) = &record.clone_call else {
        return Ok(CloneEnd::Vm);
    };
    if let Some(&end) = facts.memory.clone_ends.get(&call.at) {
        return Ok(end);
    }
    facts.inventory()?;
    let settled_at = call.at.saturating_add(SETTLING_TIME);
    if facts.now <= settled_at {
        let message = format!(
            "the outcome of cloning to VMID {} was not seen; waiting for the VM to appear, or for \
             up to {SETTLING_TIME} s to be sure that it will not",
            record.vmid
        );
        let why = Why::new(Reason::Cloning, message);
        return Err(Step::Wait(why, Some(seconds(settled_at + 1 - facts.now))));
    }
    let question = || Question::CloneRunning(call.clone(), settled_at);
    match ask(facts.answers.clone_running.as_ref(), question)? {
        Ok(false) => Ok(CloneEnd::Vm),
        Ok(true) => Err(Step::Wait(Job::Clone(call.at).waiting(), Some(seconds(10)))),
        Err(why) => Err(why.clone().into()),
    }
}

/// Checks all that can be checked, books a place and clones. `earlier` is the record of a try that
/// has left nothing, with whether its VMID is still free.
pub(super) fn clone_afresh(facts: &Facts<'_>, earlier: Option<(&Record, bool)>) -> Flow<Step> {
    let secret = facts.may_create()?;
    if facts.infra()?.metadata.deletion_timestamp.is_some() {
        let message = "the ProxmoxCluster is being deleted";
        return Err(Step::wait(
            Reason::WaitingForClusterInfrastructureReady,
            message,
        ));
    }
    let inventory = facts.inventory()?;
    let (spec, cluster) = (facts.spec(), facts.cluster_id()?);
    let source = source(facts)?;
    let candidates = candidates(facts, &source)?;
    network::check_ahead(facts)?;
    let options = clone_options(spec)?;

    // A machine that queues for its turn books nothing, and is placed on the freshest facts.
    take_turn(facts, &source, &options)?;
    ask(facts.answers.bootstrap.as_ref(), || {
        Question::Bootstrap(secret.into())
    })?
    .clone()?;
    let sizes = Sizes::wanted(spec, source.config);
    let keep = earlier.and_then(|(record, is_free)| is_free.then_some(record.vmid));
    let seat = seat(facts, demand(facts, cluster, sizes, candidates)?, keep)?;

    let earlier = earlier.map(|(record, _)| record);
    let previous_call = earlier.and_then(|record| record.clone_call.as_ref());
    let call = CloneCall {
        at: previous_call.map_or(facts.now, |call| facts.now.max(call.at.saturating_add(1))),
        host: source.host.clone(),
        template: source.vmid,
    };
    let mut record = Record {
        stage: Stage::Creating,
        uuid: earlier.map_or(seat.uuid, |record| record.uuid),
        vmid: seat.vmid,
        cluster,
        installation: inventory.installation.clone(),
        host: seat.host.clone(),
        sizes,
        clone_call: Some(call.clone()),
        seed: earlier.and_then(|record| record.seed.clone()),
        old_seeds: earlier
            .map(|record| record.old_seeds.clone())
            .unwrap_or_default(),
        addresses: Vec::new(),
        doomed_disks: Vec::new(),
    };
    record.move_seed(seed::file(&record, &seat.host, &seat.seed_storage)?);

    let text = spec
        .description
        .as_deref()
        .unwrap_or(source.config.description());
    let description = record.mark(facts.key()).below(text);
    let too_long = || Why::invalid("spec.description", "leaves no room for the mark below it");
    let request = CloneRequest {
        new_id: seat.vmid,
        name: Some(facts.key().name),
        description: Some(description.ok_or_else(too_long)?),
        target: (seat.host != source.host).then(|| seat.host.clone()),
        ..options
    };
    Ok(Action::Clone(CloneOrder {
        record,
        call,
        request,
    })
    .into())
}

fn source<'a>(facts: &Facts<'a>) -> Flow<Source<'a>> {
    let (spec, inventory) = (facts.spec(), facts.inventory()?);
    let (host, vmid) = placement::select(spec, inventory)?;
    inventory.reachable(&host).map_err(|why| {
        Why::new(
            why.reason,
            format!("{}, and template {vmid} is there", why.message),
        )
    })?;
    let read = ask(facts.answers.template.as_ref(), || Question::Template {
        host: host.clone(),
        vmid,
        snapshots: given(spec.snap_name.as_deref()).is_some(),
    })?;
    Ok(Source::check(spec, inventory, (host, vmid), read)?)
}

/// The allowed hosts, of which at least one is fit.
fn candidates(facts: &Facts<'_>, source: &Source<'_>) -> Flow<Vec<Candidate>> {
    let allowed = placement::allowed_hosts(facts.spec(), &facts.infra()?.spec, &source.host);
    let hosts = facts.hosts(&[&allowed.1[..], &[source.host.as_str()]].concat())?;
    let candidates = placement::survey(facts.spec(), &allowed, source, facts.inventory()?, hosts);
    if candidates.iter().all(Result::is_err) {
        let unfit: Vec<_> = candidates.into_iter().filter_map(Result::err).collect();
        return Err(placement::no_host(&unfit).into());
    }
    Ok(candidates)
}

fn take_turn(facts: &Facts<'_>, source: &Source<'_>, options: &CloneRequest) -> Flow {
    let template_storage = || {
        let mut disks = source
            .config
            .drives()
            .into_values()
            .filter(|drive| !drive.is_cdrom);
        disks
            .find_map(|drive| drive.volume)
            .map(|volume| volume.storage())
    };
    let slot = || CloneSlot {
        host: source.host.clone(),
        storage: options.storage.clone().or_else(template_storage),
    };
    if ask(facts.answers.clone_slot, || Question::CloneSlot(slot()))? {
        return Ok(());
    }
    let message = format!(
        "as many clones run on {} or its storage as --clones-per-node and --clones-per-storage allow",
        source.host
    );
    Err(Step::wait(Reason::WaitingForCloneSlot, message))
}

fn demand(
    facts: &Facts<'_>,
    cluster: ClusterId,
    sizes: Sizes,
    candidates: Vec<Candidate>,
) -> Flow<Demand> {
    let hints = facts.infra()?.spec.scheduler_hints.as_ref();
    Ok(Demand {
        group: (cluster, Role::of(facts.machine)),
        memory_mib: sizes.memory_mib,
        memory_adjustment: hints
            .and_then(|hints| hints.memory_adjustment)
            .unwrap_or(100),
        candidates,
    })
}

fn seat<'a>(facts: &Facts<'a>, demand: Demand, keep: Option<Vmid>) -> Flow<&'a Seat> {
    let range = facts
        .spec()
        .vm_id_range
        .as_ref()
        .map(|range| range.start..=range.end);
    let keep = keep.filter(|vmid| {
        range
            .as_ref()
            .is_none_or(|range| range.contains(&vmid.get()))
    });
    let question = || {
        Question::Seat(SeatRequest {
            demand,
            range,
            keep,
        })
    };
    let seat = ask(facts.answers.seat.as_ref(), question)?;
    Ok(seat.as_ref().map_err(Clone::clone)?)
}

/// The parts of the clone call that come from the spec alone.
fn clone_options(spec: &ProxmoxMachineSpec) -> Result<CloneRequest, Why> {
    let pool = given(spec.pool.as_deref()).map(str::parse).transpose();
    let storage = given(spec.storage.as_deref()).map(str::parse).transpose();
    Ok(CloneRequest {
        pool: pool.map_err(|error| Why::invalid("spec.pool", error))?,
        storage: storage.map_err(|error| Why::invalid("spec.storage", error))?,
        // Left out, a template is linked and a plain VM, which cannot be, is copied.
        full: spec.is_full_clone().then_some(true),
        format: spec.format.map(|format| format.as_str().into()),
        snapshot: given(spec.snap_name.as_deref()).map(Into::into),
        ..CloneRequest::new(Vmid::MIN)
    })
}

fn given(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}
