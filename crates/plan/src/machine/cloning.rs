//! Making a VM: the checks that come first, the clone call, and knowing when that call is over.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{CloneRequest, Vmid};

use super::{
    Action, CloneOrder, CloneSlot, Facts, Flow, Job, Question, Seat, SeatRequest, Step,
    facts::ask,
    memory::{CloneEnd, SETTLING_TIME},
    seed,
    step::seconds,
    survey,
};
use crate::{
    Reason, Why, domain,
    mark::{ClusterId, Mark},
    parsed,
    placement::{self, Berth, Candidate, Demand, Group, Role},
    record::{Asked, CloneCall, Record, Stage},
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
    check_wanted(facts)?;
    let inventory = facts.inventory()?;
    let cluster = facts.cluster_id()?;
    facts.tenancy.access()?;
    let candidates = survey::candidates(facts)?;
    let options = CloneRequest {
        pool: facts.pool()?,
        ..clone_options(facts.spec)?
    };
    // Where the turn does not depend on the host, a machine that queues for it books nothing, and
    // is placed on the freshest facts.
    let mut slots = candidates.iter().flatten().map(slot);
    if let Some(only) = slots
        .next()
        .filter(|first| slots.all(|other| other == *first))
    {
        take_turn(facts, &only)?;
    }
    let payload = seed::payload(facts, secret)?;
    ask(facts.answers.bootstrap.as_ref(), || {
        Question::Bootstrap(payload)
    })?
    .clone()?;
    let keep = earlier.and_then(|(record, is_free)| is_free.then_some(record.vmid));
    let seat = seat(facts, demand(facts, cluster, candidates)?, keep)?;
    let berth = &seat.berth;
    take_turn(facts, &slot(berth))?;

    let spec = domain::spec_in(
        &facts.machine.spec,
        &facts.infra()?.spec,
        berth.domain.as_deref(),
    );
    let (source_host, template) = berth.template.clone();
    let earlier = earlier.map(|(record, _)| record);
    let previous_call = earlier.and_then(|record| record.clone_call.as_ref());
    let call = CloneCall {
        at: previous_call.map_or(facts.now, |call| facts.now.max(call.at.saturating_add(1))),
        host: source_host,
        template,
    };
    let mut record = Record {
        stage: Stage::Creating,
        uuid: earlier.map_or(seat.uuid, |record| record.uuid),
        vmid: seat.vmid,
        cluster,
        machine: Some(facts.key()),
        installation: inventory.installation.clone(),
        host: berth.host.clone(),
        sizes: berth.sizes,
        disk_gib: berth.disk_gib,
        site: facts.tenancy.site_name().map(Into::into),
        clone_call: Some(call.clone()),
        seed: earlier.and_then(|record| record.seed.clone()),
        old_seeds: earlier
            .map(|record| record.old_seeds.clone())
            .unwrap_or_default(),
        addresses: Vec::new(),
        networks: BTreeMap::new(),
        seed_expiry: None,
        unlisted_disks: BTreeSet::new(),
        disks: BTreeSet::new(),
        doomed_disks: Vec::new(),
        domain: berth.domain.clone(),
        transit: berth.route.transit.clone(),
        devices: berth.devices.clone(),
        space: berth.space_by_id(),
        asked: Asked::of(&spec),
        may_need_restart: false,
        ha: None,
    };
    record.move_seed(seed::file(&record, &berth.host, &berth.seed_storage)?);

    let request = CloneRequest {
        new_id: seat.vmid,
        name: Some(facts.key().name),
        description: Some(description(facts, &spec, berth, &record)?),
        target: (berth.host != call.host && record.transit.is_none()).then(|| berth.host.clone()),
        storage: berth.route.clone_to.clone(),
        format: (berth.route.format.or(spec.format)).map(|format| format.as_str().into()),
        ..options
    };
    Ok(Action::Clone(Box::new(CloneOrder {
        record,
        call,
        request,
    }))
    .into())
}

/// The spec's description or the template's, with the mark below it.
fn description(
    facts: &Facts<'_>,
    spec: &ProxmoxMachineSpec,
    berth: &Berth,
    record: &Record,
) -> Result<String, Why> {
    // The description of a template that capve has built is only its mark.
    let read = (facts.answers.templates.get(&berth.template)).filter(|_| spec.image.is_none());
    let inherited = read.and_then(|read| Some(read.as_ref().ok()?.config.description()));
    let text = spec.description.as_deref().or(inherited);
    let mark = Mark {
        is_unconfigured: true,
        ..record.mark(facts.key())
    };
    mark.below(text.unwrap_or_default())
        .ok_or_else(|| Why::invalid("spec.description", "leaves no room for the mark below it"))
}

fn check_wanted(facts: &Facts<'_>) -> Flow {
    if facts.infra()?.metadata.deletion_timestamp.is_some() {
        let reason = Reason::WaitingForClusterInfrastructureReady;
        return Err(Step::wait(reason, "the ProxmoxCluster is being deleted"));
    }
    if (facts.owner).is_some_and(|owner| owner.metadata.deletion_timestamp.is_some()) {
        let message = "the Machine is being deleted, so it gets no VM";
        return Err(Step::wait(Reason::Deleting, message));
    }
    Ok(())
}

fn slot(berth: &Berth) -> CloneSlot {
    CloneSlot {
        host: berth.template.0.clone(),
        storage: berth.shared_storage.clone(),
    }
}

fn take_turn(facts: &Facts<'_>, slot: &CloneSlot) -> Flow {
    if ask(facts.answers.clone_slot, || {
        Question::CloneSlot(slot.clone())
    })? {
        return Ok(());
    }
    let message = format!(
        "as many clones run on {} or its storage as --clones-per-node and --clones-per-storage allow",
        slot.host
    );
    Err(Step::wait(Reason::WaitingForCloneSlot, message))
}

fn demand(facts: &Facts<'_>, cluster: ClusterId, candidates: Vec<Candidate>) -> Flow<Demand> {
    let group = Group::of(facts.machine, cluster);
    Ok(Demand {
        outgoing: match group.role {
            Role::ControlPlane => ask(facts.answers.outgoing.clone(), || Question::Outgoing)?,
            Role::Worker => BTreeSet::new(),
        },
        group,
        site: facts.tenancy.site_name().map(Into::into),
        failed_hosts: facts.memory.failed_hosts.clone(),
        hints: facts.hints()?,
        candidates,
    })
}

fn seat<'a>(facts: &Facts<'a>, demand: Demand, keep: Option<Vmid>) -> Flow<&'a Seat> {
    let range = placement::vmid_range(facts.spec);
    let failed_ids = facts.memory.failed_ids.clone();
    let keep = keep.filter(|vmid| {
        !failed_ids.contains(vmid)
            && range
                .as_ref()
                .is_none_or(|range| range.contains(&vmid.get()))
    });
    let question = || {
        Question::Seat(SeatRequest {
            demand,
            range,
            keep,
            failed_ids,
        })
    };
    let seat = ask(facts.answers.seat.as_ref(), question)?;
    Ok(seat.as_ref().map_err(Clone::clone)?)
}

/// The parts of the clone call that come from the spec alone.
fn clone_options(spec: &ProxmoxMachineSpec) -> Result<CloneRequest, Why> {
    Ok(CloneRequest {
        // Left out, a template is linked and a plain VM, which cannot be, is copied.
        full: spec.is_full_clone().then_some(true),
        snapshot: parsed("spec.snapName", spec.snap_name.as_deref())?,
        ..CloneRequest::new(Vmid::MIN)
    })
}
