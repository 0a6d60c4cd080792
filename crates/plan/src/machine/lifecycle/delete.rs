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
    let vmid = input
        .record
        .map(|record| record.vmid)
        .or_else(|| adopt::vmid(input));
    let removal = match input.record {
        Some(record) if input.is_given_up(vmid) => {
            remove_needless(input, record).map_err(|pending| pending.map_cause(with_last_way_out))
        }
        None if input.is_given_up(vmid) => Ok(Done(())),
        Some(record) => remove(input, record).map_err(|pending| with_way_out(pending, vmid)),
        None => adopt::next(input).map_err(|pending| with_way_out(pending, vmid)),
    };
    done!(removal?);
    Ok(finish(input))
}

/// The last step, which releases the machine's own claims and its finalizer.
pub(crate) fn finish(input: &PlanningInput<'_>) -> Action {
    // The watch may not show a claim that was made a moment ago.
    let mut claims = slots::own_claims(input);
    claims.extend(input.state.claims_touched.keys().cloned());
    if input.record.is_some() {
        claims.extend(
            slots::slots(input)
                .into_iter()
                .flatten()
                .map(|slot| slot.claim),
        );
    }
    claims.retain(|name| {
        slots::claim(input, name)
            .is_none_or(|claim| slots::other_controller(input, claim).is_none())
    });
    claims.sort();
    claims.dedup();
    Action::Finish(claims)
}

/// A seed holds the cluster's secrets, so it stays only for a given-up VM that has it attached, or
/// where it is out of reach for good. An outage is waited for, unless the person has said `true`.
fn remove_needless(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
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
        // No search can reach that host either, so the cluster must be told.
        let seeds = record.seeds().map(|seed| {
            let volume = seed.volume.clone();
            leftovers::entry(record, Thing::Seed { volume }, &seed.host)
        });
        let vm = leftovers::entry(record, Thing::Vm { vmid: record.vmid }, host);
        return Ok(leftovers::hand_over(input, seeds.chain([vm])));
    }
    if record.seeds().next().is_none() {
        return Ok(Done(()));
    }
    if let Occupant::Vm(_, config) = input.occupant(record.vmid, host)?
        && (config.drives().values()).any(|drive| drives::holds_seed(drive, record))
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

/// Tells the operator how to give the VM up, if the cause may last for ever.
fn with_way_out(pending: Pending, vmid: Option<Vmid>) -> Pending {
    pending.map_cause(|cause| match vmid {
        Some(vmid) if is_lasting(cause.reason) || cause.reason == Reason::InvalidCredentials => {
            let give_up = ownership::give_up(vmid);
            cause.followed_by(format_args!("; if VM {vmid} is lost for good, {give_up}"))
        }
        _ => cause,
    })
}

fn with_last_way_out(cause: Cause) -> Cause {
    let key = annotation::GIVE_UP_VM;
    cause.followed_by(format_args!("; to leave the seed as well, set {key}=true"))
}

/// Succeeds once the VM and its seeds are gone, and its addresses may be given back.
fn remove(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    input.vm_is_idle()?;
    let clone = Outcome::of(cloning::latest_clone(input, record))?;
    let inventory = input.inventory()?;
    if !input.state.has_destroyed() {
        if let Some(row) = inventory
            .vm(record.vmid)
            .filter(|row| row.kind == GuestKind::Vm)
        {
            inventory.reachable(&row.node)?;
        }
        match owned_vm::verdict(input, record)? {
            Verdict::Ours(vm) => {
                cloning::check_unlocked(&vm, &clone)?;
                done!(ha::undo(input, record, Some(&vm))?);
                return destroy::next(input, record, vm).map(Act);
            }
            // Nothing else at the VMID means anything while the clone may still land.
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

/// CAPMOX named a seed for the VMID alone, so now that ours is gone it may be another VM's.
fn remove_own_seeds(input: &PlanningInput<'_>, record: &Record) -> Plan<Action> {
    seed::delete(
        input,
        record,
        record.seeds().filter(|seed| !seed.is_capmox_seed()),
    )
}
