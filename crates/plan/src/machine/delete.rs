//! Deletion runs backwards from any step: VM, seed, address claims, finalizer.

use capve_api::v1alpha2::PowerState;
use capve_proxmox::{GuestKind, NodeName, Vmid, VolumeId};

use super::{
    Action, Facts, Flow, Job, Question, Step, VmChange, cloning, configure, conflicts, disks,
    drives,
    facts::ask,
    ha, leases, living,
    memory::CloneEnd,
    seed,
    step::{beside, seconds},
    takeover,
};
use crate::{
    Reason, Why, annotation,
    cluster::{Leftover, Thing},
    identity::{self, Occupant, OwnedVm, Verdict},
    record::Record,
};

const DEFAULT_SHUTDOWN_TIMEOUT: u32 = 60;
/// Seconds between requests to power off. For an HA resource one only files a request, and ends at
/// once.
const POWER_OFF_INTERVAL: i64 = 10;

pub(super) fn next(facts: &Facts<'_>) -> Flow<Step> {
    let vmid = facts
        .record
        .map(|record| record.vmid)
        .or_else(|| takeover::vmid(facts));
    match facts.record {
        Some(record) if facts.is_given_up(vmid) => {
            remove_needless(facts, record).map_err(with_last_way_out)?;
        }
        None if facts.is_given_up(vmid) => {}
        Some(record) => remove(facts, record).map_err(|step| with_way_out(step, vmid))?,
        None => takeover::adopt(facts).map_err(|step| with_way_out(step, vmid))?,
    }
    Ok(finish(facts))
}

/// The last step, which releases the machine's own claims and its finalizer.
pub(super) fn finish(facts: &Facts<'_>) -> Step {
    // The watch may not show a claim that was made a moment ago.
    let mut claims = leases::own_claims(facts);
    claims.extend(facts.memory.claims_touched.keys().cloned());
    if facts.record.is_some() {
        claims.extend(
            leases::slots(facts)
                .into_iter()
                .flatten()
                .map(|slot| slot.claim),
        );
    }
    claims.retain(|name| {
        leases::claim(facts, name)
            .is_none_or(|claim| leases::other_controller(facts, claim).is_none())
    });
    claims.sort();
    claims.dedup();
    Action::Finish(claims).into()
}

/// A seed holds the cluster's secrets, so it stays only for a given-up VM that has it attached, or
/// where it is out of reach for good. An outage is waited for, unless the person has said `true`.
fn remove_needless(facts: &Facts<'_>, record: &Record) -> Flow {
    let has_no_access = facts.inventory.is_err_and(|why| is_lasting(why.reason));
    if has_no_access || !facts.person_says(annotation::GIVE_UP_VM, record.vmid) {
        return Ok(());
    }
    let inventory = facts.inventory()?;
    let host = inventory.vm(record.vmid).map(|row| &row.node);
    if inventory.installation != record.installation {
        return Ok(());
    }
    ha::drop_unused(facts, record)?;
    if let Some(host) = host.filter(|host| inventory.reachable(host).is_err()) {
        // No search can reach that host either, so the cluster must be told.
        let seeds = record.seeds().map(|seed| {
            let volume = seed.volume.clone();
            leftover(record, Thing::Seed { volume }, &seed.host)
        });
        let vm = leftover(record, Thing::Vm { vmid: record.vmid }, host);
        return list_on_cluster(facts, seeds.chain([vm]));
    }
    if record.seeds().next().is_none() {
        return Ok(());
    }
    if let Occupant::Vm(_, config) = facts.occupant(record.vmid, host)?
        && (config.drives().values()).any(|drive| drives::holds_seed(drive, record))
    {
        return Ok(());
    }
    remove_own_seeds(facts, record)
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

/// Adds to what a step waits for, if `hint` has something to say of its reason.
fn with_hint(step: Step, hint: impl Fn(Reason) -> Option<String>) -> Step {
    let add = |why: Why| match hint(why.reason) {
        Some(hint) => Why::new(why.reason, format!("{}; {hint}", why.message)),
        None => why,
    };
    match step {
        Step::Wait(why, delay) => Step::Wait(add(why), delay),
        Step::Block(why) => Step::Block(add(why)),
        other => other,
    }
}

fn with_way_out(step: Step, vmid: Option<Vmid>) -> Step {
    with_hint(step, |reason| {
        let vmid = vmid.filter(|_| is_lasting(reason) || reason == Reason::InvalidCredentials)?;
        let give_up = identity::give_up(vmid);
        Some(format!("if VM {vmid} is lost for good, {give_up}"))
    })
}

fn with_last_way_out(step: Step) -> Step {
    let hint = format!(
        "to leave the seed as well, set {}=true",
        annotation::GIVE_UP_VM
    );
    with_hint(step, |_| Some(hint.clone()))
}

/// Succeeds once the VM and its seeds are gone, and its addresses may be given back.
fn remove(facts: &Facts<'_>, record: &Record) -> Flow {
    facts.vm_is_idle()?;
    let clone = beside(cloning::latest_clone(facts, record))?;
    let inventory = facts.inventory()?;
    if !facts.memory.has_destroyed() {
        if let Some(row) = inventory
            .vm(record.vmid)
            .filter(|row| row.kind == GuestKind::Vm)
        {
            inventory.reachable(&row.node)?;
        }
        match facts.verdict(record)? {
            Verdict::Ours(vm) => {
                if let Err(locked) = vm.unlocked() {
                    clone?;
                    return Err(locked.into());
                }
                ha::undo(facts, record, Some(&vm))?;
                return Err(dispose(facts, record, vm)?);
            }
            Verdict::Unsure(why) if clone.clone()? != CloneEnd::Nothing => return Err(why.into()),
            _ => clone?,
        };
    }
    ha::undo(facts, record, None)?;
    leftover_disks(facts, record)?;
    remove_own_seeds(facts, record)?;
    conflicts::release(facts, record)
}

/// CAPMOX named a seed for the VMID alone, so now that ours is gone it may be another VM's.
fn remove_own_seeds(facts: &Facts<'_>, record: &Record) -> Flow {
    seed::delete(
        facts,
        record,
        record
            .seeds()
            .filter(|seed| !takeover::is_capmox_seed(seed)),
    )
}

/// The next step towards destroying an unlocked VM.
pub(super) fn dispose(facts: &Facts<'_>, record: &Record, vm: OwnedVm) -> Flow<Step> {
    if let Some(update) = configure::unprotect(record, vm.config()) {
        return Ok(VmChange::Configure(update).of(vm));
    }
    if vm.config().is_protected() {
        let message = format!(
            "VM {} is protected; turn its option Protection off, or {}",
            vm.vmid(),
            identity::give_up(vm.vmid())
        );
        return Err(Step::block(Reason::VMProtected, message));
    }
    let disposable = disks::spare_foreign(facts, record, &vm)?;
    let status = facts.power(&vm)?;
    let power = living::live_power(status);
    if power != PowerState::Stopped {
        return power_off(
            facts,
            vm,
            power == PowerState::Running,
            status.is_ha_managed,
        );
    }
    seed::delete(
        facts,
        record,
        record.seeds().filter(|seed| takeover::is_capmox_seed(seed)),
    )?;
    let doomed = Record {
        host: vm.host().clone(),
        doomed_disks: own_disks(&vm),
        ..record.clone()
    };
    if doomed != *record {
        return Ok(Action::Remember(doomed).into());
    }
    Ok(Action::Destroy(disposable).into())
}

fn power_off(facts: &Facts<'_>, vm: OwnedVm, can_listen: bool, is_ha_managed: bool) -> Flow<Step> {
    let (first, last) = facts.memory.power_off.unzip();
    if let Some(pause) = last
        .map(|last| last + POWER_OFF_INTERVAL - facts.now)
        .filter(|&pause| pause > 0)
    {
        return Err(Step::Wait(Job::PowerOff.waiting(), Some(seconds(pause))));
    }
    let timeout = facts
        .spec
        .shutdown_timeout_seconds
        .unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT);
    let left = i64::from(timeout) - first.map_or(0, |first| facts.now - first);
    Ok(if can_listen && left > 0 {
        VmChange::Shutdown(seconds(left)).of(vm)
    } else {
        // Only a shutdown whose end we did not see can be in the way.
        let overrule = !is_ha_managed && first.is_some();
        VmChange::Stop { overrule }.of(vm)
    })
}

/// The volumes that Proxmox frees with the VM. Those of another VMID, such as CSI's, are not among them.
pub(crate) fn own_disks(vm: &OwnedVm) -> Vec<VolumeId> {
    let volumes = vm
        .config()
        .drives()
        .into_values()
        .filter_map(|drive| drive.volume);
    volumes
        .filter(|volume| volume.owner() == Some(vm.vmid()))
        .collect()
}

/// Hands the disks that our destroy failed to free over to the cluster, which removes them.
pub(super) fn leftover_disks(facts: &Facts<'_>, record: &Record) -> Flow {
    if record.doomed_disks.is_empty() {
        return Ok(());
    }
    let removal = &facts.memory.removal;
    let question =
        || Question::Unfreed(record.host.clone(), record.vmid, removal.successful_task());
    let unfreed = ask(removal.unfreed.as_ref(), question)?;
    let entries = unfreed
        .among(record.vmid, &record.doomed_disks)
        .map(|volume| {
            leftover(
                record,
                Thing::disk(volume.clone(), &record.installation),
                &record.host,
            )
        });
    list_on_cluster(facts, entries)
}

pub(super) fn leftover(record: &Record, thing: Thing, host: &NodeName) -> Leftover {
    Leftover {
        thing,
        site: record.site.clone(),
        host: host.clone(),
        uuid: record.uuid,
    }
}

/// Succeeds once these have been put on the ProxmoxCluster's list.
pub(super) fn list_on_cluster(facts: &Facts<'_>, entries: impl Iterator<Item = Leftover>) -> Flow {
    let new: Vec<_> = entries
        .filter(|entry| !facts.memory.listed.contains(entry))
        .collect();
    if new.is_empty() {
        return Ok(());
    }
    Err(Action::ListLeftovers(new).into())
}
