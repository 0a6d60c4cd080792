//! A machine that has started: its VM is followed and reported, never fought over.
//!
//! The VM is read only when the inventory contradicts what was last seen, so a settled machine
//! costs no call.

use std::time::Duration;

use capve_api::v1alpha2::PowerState;
use capve_proxmox::{self as proxmox, VmRow, VmStatus};

use super::{
    Action, Facts, Flow, Question, Sighting, Step, VmChange, claims, configure, dynamic,
    facts::vanished,
    ha, leases,
    memory::{Finding, VmView},
    resize, seed,
    step::{beside, seconds},
};
use crate::{
    Reason, holders,
    identity::{OwnedVm, Verdict},
    mark,
    record::Record,
};

/// Seconds by which the inventory's statistics may be behind.
const STATISTICS_LAG: i64 = 15;

pub(super) fn next(facts: &Facts<'_>, record: &Record) -> Flow<Step> {
    if record.addresses.is_empty() {
        let addresses = leases::recover(facts);
        if !addresses.is_empty() {
            return Ok(Action::Remember(Record {
                addresses,
                ..record.clone()
            })
            .into());
        }
    }
    let lost_address = claims::keep(facts, record)?;

    let inventory = facts.inventory()?;
    let row = inventory.vm(record.vmid);
    if let Some(row) = row {
        inventory
            .reachable(&row.node)
            .map_err(|why| Step::Wait(why, None))?;
    }
    let (finding, recheck) = sighting(facts, record, row)?;
    let view = match finding {
        Finding::Ours(view) => view,
        Finding::Gone(_) => return Err(Step::Wait(vanished(record.vmid), recheck)),
        Finding::Unsure(why) => return Err(why.clone().into()),
    };
    let next_guest_check = facts.memory.guest.due_in(facts, record, view);
    if next_guest_check == Some(Duration::ZERO) {
        return Ok(Question::Guest(owned(facts, record)?).into());
    }
    let recheck = recheck.into_iter().chain(next_guest_check).min();
    let chores = beside(chores(facts, record, view))?.map(|()| None);
    let sizes = beside(resize::apply(facts, record))?.map(|()| None);
    let addresses = beside(dynamic::follow(facts, record, view))?;
    let entries = beside(ha::keep(facts, record, view))?.map(|()| None);
    let lost_address = lost_address.map_or(Ok(None), |why| Err(Step::Wait(why, None)));
    Ok(first_wait([
        chores,
        sizes,
        addresses,
        entries,
        lost_address,
        Ok(recheck),
    ]))
}

/// Says what the first of several duties waits for, and looks again when the earliest wants to.
fn first_wait(duties: impl IntoIterator<Item = Flow<Option<Duration>>>) -> Step {
    let (mut first, mut delays) = (None, Vec::new());
    for duty in duties {
        match duty {
            Ok(delay) => delays.extend(delay),
            Err(step) => {
                if let Step::Wait(_, delay) = &step {
                    delays.extend(*delay);
                }
                first = first.or(Some(step));
            }
        }
    }
    let delay = delays.into_iter().min();
    match first {
        None => Step::Rest(delay),
        Some(Step::Wait(why, _)) => Step::Wait(why, delay),
        Some(step) => step,
    }
}

/// What was last seen, if that still stands, with the time left for the inventory to agree.
fn sighting<'a>(
    facts: &Facts<'a>,
    record: &Record,
    row: Option<&VmRow>,
) -> Flow<(&'a Finding, Option<Duration>)> {
    if let Some(Sighting { at, finding }) = facts
        .memory
        .sighting
        .as_ref()
        .filter(|seen| seen.at != Sighting::LONG_AGO && !is_resized(&seen.finding, record))
    {
        let left = record
            .may_need_restart
            .then_some(at + resize::RESTART_CHECK - facts.now);
        // A renewed root CA is followed while the VM is still there to vouch for it.
        let is_renamed = matches!(finding, Finding::Ours(_))
            && record.installation != facts.inventory()?.installation;
        if is_renamed {
            return Err(note(facts, record, facts.verdict(record)?)?);
        }
        if agrees(finding, row) && left.is_none_or(|left| left > 0) {
            return Ok((finding, left.map(seconds)));
        }
        if facts.now < at + STATISTICS_LAG {
            return Ok((finding, Some(seconds(at + STATISTICS_LAG - facts.now))));
        }
    }
    Err(note(facts, record, facts.verdict(record)?)?)
}

fn is_resized(finding: &Finding, record: &Record) -> bool {
    matches!(finding, Finding::Ours(view) if (&view.basis.0, view.basis.1) != (&record.asked, record.may_need_restart))
}

fn agrees(finding: &Finding, row: Option<&VmRow>) -> bool {
    match (finding, row) {
        (Finding::Ours(view), Some(row)) => {
            let is_stopped = view.power == PowerState::Stopped;
            let is_pending =
                (view.shortfall.as_ref()).is_some_and(|why| why.reason == Reason::RestartPending);
            let sizes = (row.cpus, row.memory_bytes);
            let has_known_sizes = sizes == view.shown || (sizes == view.configured && !is_pending);
            let has_no_statistics = row.power == proxmox::PowerState::Unknown;
            row.node == view.host
                && row.tags.contains(mark::TAG) == view.has_tag
                && (has_no_statistics || (row.name == view.name && has_known_sizes && (row.power == proxmox::PowerState::Stopped) == is_stopped))
                // Only a live read shows that a paused VM has resumed.
                && view.power != PowerState::Paused
        }
        (Finding::Gone(then), now) => then.as_deref() == now,
        (Finding::Ours(_), None) | (Finding::Unsure(_), _) => false,
    }
}

fn note(facts: &Facts<'_>, record: &Record, verdict: Verdict) -> Flow<Step> {
    let inventory = facts.inventory()?;
    let row = inventory.vm(record.vmid);
    let finding = match verdict {
        // Renewing its root CA gives an installation a new name; the VM shows that it is the same.
        // It also shows whose an older or a restored record is, and which networks it is on.
        Verdict::Ours(vm)
            if record.installation != inventory.installation
                || record.machine != Some(facts.key())
                || record.networks != holders::segments(vm.config()) =>
        {
            return Ok(Action::Remember(Record {
                installation: inventory.installation.clone(),
                machine: Some(facts.key()),
                networks: holders::segments(vm.config()),
                ..record.clone()
            })
            .into());
        }
        Verdict::Ours(vm) => Finding::Ours(Box::new(VmView {
            power: power(facts, &vm, row)?,
            host: vm.host().clone(),
            name: vm.config().name().map(Into::into),
            nets: vm.config().nets().into_iter().collect(),
            is_marked: configure::after_start(facts, record, &vm, false).is_empty(),
            has_tag: vm.config().tags().contains(mark::TAG),
            has_agent: vm.config().agent_enabled(),
            configured: resize::as_in_row(vm.config()),
            unlisted_disks: (record.unlisted_disks.iter())
                .filter_map(|slot| vm.config().drive(slot)?.volume)
                .collect(),
            shown: row.map_or((None, None), |row| (row.cpus, row.memory_bytes)),
            shortfall: resize::shortfall(facts, record, &vm, row)?,
            basis: (record.asked.clone(), record.may_need_restart),
        })),
        Verdict::Free | Verdict::Foreign => Finding::Gone(row.cloned().map(Box::new)),
        Verdict::Unsure(why) => Finding::Unsure(why),
    };
    Ok(Action::Note(Sighting {
        at: facts.now,
        finding,
    })
    .into())
}

/// A row that says "running" is believed, which spares the hosts a live read of every VM at start.
fn power(facts: &Facts<'_>, vm: &OwnedVm, row: Option<&VmRow>) -> Flow<PowerState> {
    let last_seen = match facts.memory.sighting.as_ref().map(|seen| &seen.finding) {
        Some(Finding::Ours(view)) => view.power,
        _ => PowerState::Running,
    };
    let is_shown_running =
        row.is_some_and(|row| row.power == proxmox::PowerState::Running && row.node == *vm.host());
    if facts.answers.power.is_none() && is_shown_running && last_seen == PowerState::Running {
        return Ok(PowerState::Running);
    }
    Ok(live_power(facts.power(vm)?))
}

pub(super) fn live_power(status: &VmStatus) -> PowerState {
    match (status.power, status.qemu_state.as_deref()) {
        (proxmox::PowerState::Running, Some("paused" | "suspended" | "io-error")) => {
            PowerState::Paused
        }
        (proxmox::PowerState::Running, _) => PowerState::Running,
        (proxmox::PowerState::Stopped, _) => PowerState::Stopped,
        (proxmox::PowerState::Unknown, _) => PowerState::Unknown,
    }
}

/// The VM, by a fresh read.
pub(super) fn owned(facts: &Facts<'_>, record: &Record) -> Flow<OwnedVm> {
    match facts.verdict(record)? {
        Verdict::Ours(vm) => Ok(vm),
        other => Err(note(facts, record, other)?),
    }
}

/// Succeeds if there is nothing to write. Else writes it, once in a pass.
pub(super) fn write(facts: &Facts<'_>, vm: &OwnedVm, update: proxmox::ConfigUpdate) -> Flow {
    if update.is_empty() {
        return Ok(());
    }
    vm.unlocked()?;
    if !facts.answers.is_unwritten(&update) {
        let message = "the VM's configuration changed again right after it was written";
        return Err(Step::block(Reason::ProxmoxCallFailed, message));
    }
    Err(VmChange::Configure(update).of(vm.clone()))
}

/// Marks the VM, and removes its seeds once the Node has joined or their time is up.
fn chores(facts: &Facts<'_>, record: &Record, view: &VmView) -> Flow {
    let remove_seeds = match record.seed_expiry {
        _ if record.seeds().next().is_none() => false,
        _ if facts.has_joined() => true,
        Some(expiry) => expiry <= facts.now,
        None => {
            let seed_expiry = Some(facts.now + seed::LIFETIME);
            return Err(Action::Remember(Record {
                seed_expiry,
                ..record.clone()
            })
            .into());
        }
    };
    if view.is_marked && !remove_seeds {
        return Ok(());
    }
    facts.no_task(|_| true)?;
    let vm = owned(facts, record)?;
    let update = configure::after_start(facts, record, &vm, remove_seeds);
    write(facts, &vm, update)?;
    if !view.is_marked {
        return Err(note(facts, record, Verdict::Ours(vm))?);
    }
    seed::delete(facts, record, record.seeds())?;
    let (seed, old_seeds) = (None, Vec::new());
    Err(Action::Remember(Record {
        seed,
        old_seeds,
        seed_expiry: None,
        ..record.clone()
    })
    .into())
}
