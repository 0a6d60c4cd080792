//! Deletion runs backwards from any step: VM, seed, address claims, finalizer.

use capve_proxmox::{GuestKind, Vmid};

use super::{adopt, cloning, destroy};
use crate::{
    Cause, Reason, annotation,
    engine::{
        Outcome, Pending, Plan,
        Step::{Act, Done},
        done,
    },
    machine::{
        Action, PlanningInput,
        addresses::{conflicts, slots},
        leftovers, owned_vm, seed,
        settings::{drives, ha},
        state::CloneEnd,
    },
    ownership,
    ownership::{Occupant, Verdict},
    record::Record,
    teardown::Thing,
};

pub(super) fn next(input: &PlanningInput<'_>) -> Result<Action, Pending> {
    let recorded = input.record.map(|record| record.vmid);
    let vmid = recorded.or_else(|| adopt::vmid(input));
    let is_given_up = input.is_given_up(vmid);
    let removal = match input.record {
        Some(record) if is_given_up => clean_up_given_up(input, record),
        None if is_given_up => Ok(Done(())),
        Some(record) => remove(input, record),
        None => adopt::next(input),
    };
    let advise = |cause| with_advice(cause, vmid, is_given_up);
    done!(removal.map_err(|pending| pending.map_cause(advise))?);
    Ok(finish(input))
}

/// The last step, which releases the machine's own claims and its finalizer.
pub(crate) fn finish(input: &PlanningInput<'_>) -> Action {
    // The watch may not show a claim that was made a moment ago.
    let mut claims = slots::own_claims(input);
    claims.extend(input.state.claims_touched.keys().cloned());
    if input.record.is_some() {
        let slots = slots::slots(input).into_iter().flatten();
        claims.extend(slots.map(|slot| slot.claim));
    }
    Action::Finish(slots::without_foreign(input, claims))
}

/// Cleans up after a given-up VM. A seed holds the cluster's secrets, so it stays only if the VM
/// has it attached or the seed is out of reach for good. An outage is waited out, unless the
/// annotation is `true`.
fn clean_up_given_up(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    let has_no_access = input.inventory.is_err_and(|cause| is_lasting(cause.reason));
    if has_no_access || !input.is_annotated(annotation::GIVE_UP_VM, record.vmid) {
        return Ok(Done(()));
    }
    let inventory = input.inventory()?;
    let host = inventory.vm(record.vmid).map(|row| &row.node);
    if inventory.installation != record.installation {
        return Ok(Done(()));
    }
    done!(ha::drop_unused(input, record)?);
    if let Some(host) = host.filter(|host| inventory.reachable(host).is_err()) {
        // The garbage collector cannot reach that host either, so the cluster must list these.
        let seeds = record.seeds().map(|seed| {
            let volume = seed.volume.clone();
            leftovers::entry(record, Thing::Seed { volume }, &seed.host)
        });
        let vm = leftovers::entry(record, Thing::Vm { vmid: record.vmid }, host);
        return Ok(leftovers::list_on_cluster(input, seeds.chain([vm])));
    }
    if record.seeds().next().is_none() {
        return Ok(Done(()));
    }
    if let Occupant::Vm(_, config) = input.occupant(record.vmid, host)?
        && drives::has_seed_attached(config, record)
    {
        return Ok(Done(()));
    }
    remove_own_seeds(input, record)
}

/// Whether what is missing may never come back.
fn is_lasting(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::HostOffline
            | Reason::CredentialsNotFound
            | Reason::SiteNotFound
            | Reason::WaitingForClusterInfrastructureReady
    )
}

/// Tells the operator how to finish the deletion, if the cause may never go away.
fn with_advice(cause: Cause, vmid: Option<Vmid>, is_given_up: bool) -> Cause {
    match vmid {
        _ if is_given_up => {
            let key = annotation::GIVE_UP_VM;
            cause.followed_by(format_args!("; to leave the seed as well, set {key}=true"))
        }
        Some(vmid) if is_lasting(cause.reason) || cause.reason == Reason::InvalidCredentials => {
            let give_up = ownership::give_up(vmid);
            cause.followed_by(format_args!("; if VM {vmid} is lost for good, {give_up}"))
        }
        _ => cause,
    }
}

/// Succeeds once the VM and its seeds are gone, and its addresses may be released.
fn remove(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    input.vm_is_idle()?;
    let clone = Outcome::of(cloning::latest_clone(input, record))?;
    let inventory = input.inventory()?;
    if !input.state.vm.is_destroyed {
        let row = inventory.vm(record.vmid);
        if let Some(row) = row.filter(|row| row.kind == GuestKind::Vm) {
            inventory.reachable(&row.node)?;
        }
        match owned_vm::verdict(input, record)? {
            Verdict::Ours(vm) => {
                cloning::check_unlocked(&vm, &clone)?;
                done!(ha::undo(input, record, Some(&vm))?);
                return destroy::next(input, record, vm).map(Act);
            }
            // No other verdict is final while the clone may still create its VM.
            verdict => {
                if clone.require()? != CloneEnd::Nothing
                    && let Verdict::Unsure(cause) = verdict
                {
                    return Err(cause.into());
                }
            }
        }
    }
    done!(ha::undo(input, record, None)?);
    done!(leftovers::unfreed_disks(input, record)?);
    done!(remove_own_seeds(input, record)?);
    conflicts::release(input, record)
}

/// Skips CAPMOX's seed: it is named for the VMID alone, so it may be another VM's by now.
fn remove_own_seeds(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    let own = record.seeds().filter(|seed| !seed.is_capmox_seed());
    seed::delete(input, record, own)
}
