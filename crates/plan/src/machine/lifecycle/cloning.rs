//! Making a VM: the checks that come first, the clone call, and knowing when that call is over.

use std::collections::BTreeSet;

use capve_api::v1alpha2::ProxmoxMachineSpec;
use capve_proxmox::{CloneRequest, Vmid};

use crate::{
    Cause, Reason,
    cause::parsed,
    domain,
    engine::{Outcome, Pending, SETTLING_TIME, query, seconds, settled},
    machine::{
        Action, CloneOrder, Job, PlanningInput, placement::candidates, seed, state::CloneEnd,
    },
    mark::{ClusterId, Mark},
    ownership::OwnedVm,
    record::{CloneCall, Record, RequestedSizes},
    scheduler,
    scheduler::{Assignment, Candidate, CloneSlot, Group, HostVerdict, Requirements, Role},
};

/// What the latest clone call has left. Waits while that call may still create a VM.
///
/// Call this before reading the VMID, or a clone could finish between the two reads.
pub(crate) fn latest_clone(
    input: &PlanningInput<'_>,
    record: &Record,
) -> Result<CloneEnd, Pending> {
    let Some(call) = &record.clone_call else {
        return Ok(CloneEnd::Vm);
    };
    if let Some(&end) = input.state.clone_ends.get(&call.at) {
        return Ok(end);
    }
    input.inventory()?;

    let message = format!(
        "the outcome of cloning to VMID {} was not seen; waiting for the VM to appear, or for \
         up to {SETTLING_TIME} s to be sure that it will not",
        record.vmid
    );
    settled(call.at, input.now, Cause::new(Reason::Cloning, message))?;
    let (call, until) = (call.clone(), call.at.saturating_add(SETTLING_TIME));
    let waiting = Job::Clone(call.at).waiting();
    match input.get(query::CloneRunning { call, until })? {
        Ok(false) => Ok(CloneEnd::Vm),
        Ok(true) => Err(Pending::Wait(waiting, Some(seconds(10)))),
        Err(cause) => Err(cause.clone().into()),
    }
}

/// Blocks on a locked VM, unless the lock may be that of a clone which still runs.
pub(super) fn check_unlocked(vm: &OwnedVm, clone: &Outcome<CloneEnd>) -> Result<(), Pending> {
    if vm.unlocked().is_err() {
        clone.clone().require()?;
    }
    Ok(vm.unlocked()?)
}

/// Runs every check, reserves a host and a VMID, and orders the clone. `earlier` is the record of a
/// try that has left nothing, with whether its VMID is still free.
pub(crate) fn order(
    input: &PlanningInput<'_>,
    earlier: Option<(&Record, bool)>,
) -> Result<Action, Pending> {
    let secret = input.may_create()?;
    check_not_deleting(input)?;
    let inventory = input.inventory()?;
    let cluster = input.cluster_id()?;
    input.tenancy.access()?;
    let candidates = candidates::candidates(input)?;
    let options = CloneRequest {
        pool: input.pool()?,
        ..clone_options(input.spec)?
    };
    // If the slot does not depend on the host, the machine waits for it before reserving anything,
    // and so is placed on the freshest inventory.
    let mut slots = candidates.iter().flatten().map(slot);
    if let Some(only) = slots.next()
        && slots.all(|other| other == only)
    {
        acquire_slot(input, &only)?;
    }
    let payload = seed::payload(input, secret)?;
    input.get(query::Bootstrap { payload })?.clone()?;
    let keep = earlier.and_then(|(record, is_free)| is_free.then_some(record.vmid));
    let assignment = assignment(input, requirements(input, cluster, candidates)?, keep)?;
    let (candidate, host) = (&assignment.candidate, &assignment.candidate.host);
    acquire_slot(input, &slot(candidate))?;

    let domain = candidate.domain.as_deref();
    let spec = domain::spec_in(&input.machine.spec, &input.infra()?.spec, domain);
    let (source_host, template) = candidate.template.clone();
    let earlier = earlier.map(|(record, _)| record);
    let previous_call = earlier.and_then(|record| record.clone_call.as_ref());
    let call = CloneCall {
        at: previous_call.map_or(input.now, |call| input.now.max(call.at.saturating_add(1))),
        host: source_host,
        template,
    };
    let mark = Mark {
        uuid: earlier.map_or(assignment.uuid, |record| record.uuid),
        vmid: assignment.vmid,
        machine: input.key(),
        cluster,
        is_unconfigured: false,
    };
    let mut record = Record {
        disk_gib: candidate.disk_gib,
        site: input.site(),
        clone_call: Some(call.clone()),
        seed: earlier.and_then(|record| record.seed.clone()),
        old_seeds: earlier.map_or_else(Vec::new, |record| record.old_seeds.clone()),
        domain: candidate.domain.clone(),
        transit: candidate.route.transit.clone(),
        devices: candidate.devices.clone(),
        space: candidate.space_by_id(),
        asked: RequestedSizes::of(&spec),
        ..Record::new(mark, &inventory.installation, host.clone(), candidate.sizes)
    };
    record.move_seed(seed::file(&record, host, &candidate.seed_storage)?);

    let request = CloneRequest {
        new_id: assignment.vmid,
        name: Some(input.key().name),
        description: Some(description(input, &spec, candidate, &record)?),
        target: (*host != call.host && record.transit.is_none()).then(|| host.clone()),
        storage: candidate.route.clone_to.clone(),
        format: (candidate.route.format.or(spec.format)).map(|format| format.as_str().into()),
        ..options
    };
    Ok(Action::Clone(Box::new(CloneOrder {
        record,
        call,
        request,
    })))
}

/// The spec's description or the template's, with the mark below it.
fn description(
    input: &PlanningInput<'_>,
    spec: &ProxmoxMachineSpec,
    candidate: &Candidate,
    record: &Record,
) -> Result<String, Cause> {
    // The description of a template that capve has built is only its mark.
    let mut templates = input.observations.all::<query::Template>();
    let read =
        templates.find(|(query, _)| query.vmid == candidate.template.1 && spec.image.is_none());
    let inherited = read.and_then(|(_, read)| Some(read.as_ref().ok()?.config.description()));
    let text = spec.description.as_deref().or(inherited);
    let mark = Mark {
        is_unconfigured: true,
        ..record.mark(input.key())
    };
    mark.below(text.unwrap_or_default())
        .ok_or_else(|| Cause::invalid("spec.description", "leaves no room for the mark below it"))
}

fn check_not_deleting(input: &PlanningInput<'_>) -> Result<(), Pending> {
    if input.infra()?.metadata.deletion_timestamp.is_some() {
        let reason = Reason::WaitingForClusterInfrastructureReady;
        return Err(Pending::wait(reason, "the ProxmoxCluster is being deleted"));
    }
    if (input.owner).is_some_and(|owner| owner.metadata.deletion_timestamp.is_some()) {
        let message = "the Machine is being deleted, so it gets no VM";
        return Err(Pending::wait(Reason::Deleting, message));
    }
    Ok(())
}

fn slot(candidate: &Candidate) -> CloneSlot {
    CloneSlot {
        host: candidate.template.0.clone(),
        storage: candidate.shared_storage.clone(),
    }
}

fn acquire_slot(input: &PlanningInput<'_>, slot: &CloneSlot) -> Result<(), Pending> {
    if *input.get(query::CloneSlot { slot: slot.clone() })? {
        return Ok(());
    }
    let message = format!(
        "as many clones run on {} or its storage as --clones-per-node and \
         --clones-per-storage allow",
        slot.host
    );
    Err(Pending::wait(Reason::WaitingForCloneSlot, message))
}

fn requirements(
    input: &PlanningInput<'_>,
    cluster: ClusterId,
    candidates: Vec<HostVerdict>,
) -> Result<Requirements, Pending> {
    let group = Group::of(input.machine, cluster);
    Ok(Requirements {
        outgoing: match group.role {
            Role::ControlPlane => input.get(query::Outgoing {})?.clone(),
            Role::Worker => BTreeSet::new(),
        },
        group,
        site: input.site(),
        failed_hosts: input.state.rejected.hosts.clone(),
        hints: input.hints()?,
        candidates,
    })
}

fn assignment<'a>(
    input: &PlanningInput<'a>,
    requirements: Requirements,
    keep: Option<Vmid>,
) -> Result<&'a Assignment, Pending> {
    let range = scheduler::vmid_range(input.spec);
    let failed_ids = input.state.rejected.vmids.clone();
    let is_in_range = |vmid: &Vmid| range.as_ref().is_none_or(|it| it.contains(&vmid.get()));
    let keep = keep.filter(|vmid| !failed_ids.contains(vmid) && is_in_range(vmid));
    let assignment = input.get(query::Assignment {
        requirements,
        range,
        keep,
        failed_ids,
    })?;
    Ok(assignment.as_ref().map_err(Clone::clone)?)
}

/// The parts of the clone call that come from the spec alone.
fn clone_options(spec: &ProxmoxMachineSpec) -> Result<CloneRequest, Cause> {
    Ok(CloneRequest {
        // Without `full`, Proxmox links a template and copies a plain VM, which cannot be linked.
        full: spec.is_full_clone().then_some(true),
        snapshot: parsed("spec.snapName", spec.snap_name.as_deref())?,
        ..CloneRequest::new(Vmid::MIN)
    })
}
