//! Reconciles a started machine. Changes that others make to its VM are reported, never undone.
//!
//! The VM is read only when the inventory contradicts the last observation, so a settled machine
//! costs no call.

use std::time::Duration;

use capve_api::v1alpha2::PowerState;
use capve_proxmox as proxmox;
use capve_proxmox::VmRow;

use crate::{
    Reason,
    engine::{
        Outcome, Pending, Plan,
        Step::{Act, Done},
        defer, done, query, seconds,
    },
    machine::{
        Action, ObservedVm, PlanningInput,
        action::persist,
        addresses::{claims, dynamic, slots},
        input::vanished,
        observed_vm::{VmState, VmView, live_power},
        owned_vm, seed,
        settings::{configure, ha, resize},
    },
    mark,
    ownership::OwnedVm,
    record,
    record::Record,
};

/// Seconds by which the inventory's statistics may be behind.
const STATISTICS_LAG: i64 = 15;

pub(crate) fn next(input: &PlanningInput<'_>, record: &Record) -> Plan<Action, Option<Duration>> {
    if record.addresses.is_empty() {
        let addresses = slots::recover(input);
        if !addresses.is_empty() {
            return Ok(persist(record, |it| it.addresses = addresses));
        }
    }
    let lost_address = done!(claims::reconcile(input, record)?);

    let inventory = input.inventory()?;
    let row = inventory.vm(record.vmid);
    if let Some(Err(cause)) = row.map(|row| inventory.reachable(&row.node)) {
        return Err(Pending::Wait(cause, None));
    }
    let (state, recheck) = done!(last_seen(input, record, row)?);
    let view = match state {
        VmState::Ours(view) => view,
        VmState::Gone(_) => return Err(Pending::Wait(vanished(record.vmid), recheck)),
        VmState::Unsure(cause) => return Err(cause.clone().into()),
    };
    let guest = &input.state.guest;
    let next_guest_check = guest.due_in(input.spec, record, view, input.has_joined(), input.now);
    if next_guest_check == Some(Duration::ZERO) {
        let vm = done!(owned_vm::started(input, record)?);
        return Err(Pending::Observe(vec![query::Guest { vm }.into()]));
    }

    // These phases are independent, so a phase that waits does not block the others.
    let marked = done!(defer(mark_and_eject(input, record, view))?);
    let resized = done!(defer(resize::apply(input, record))?);
    let addressed = done!(defer(dynamic::follow(input, record, view))?);
    let registered = done!(defer(ha::reconcile(input, record, view))?);

    let mut delays = vec![recheck, next_guest_check];
    let addressed = addressed.require().map(|delay| delays.push(delay));
    let claimed = lost_address.map_or(Ok(()), |cause| Err(Pending::Wait(cause, None)));
    let [marked, resized, registered] = [marked, resized, registered].map(Outcome::require);
    first_wait([marked, resized, addressed, registered, claimed], delays)
}

/// Reports the first phase that waits, with the shortest delay that any of them asks for.
fn first_wait(
    phases: [Result<(), Pending>; 5],
    mut delays: Vec<Option<Duration>>,
) -> Plan<Action, Option<Duration>> {
    for phase in &phases {
        if let Err(Pending::Wait(_, delay)) = phase {
            delays.push(*delay);
        }
    }
    let delay = delays.into_iter().flatten().min();
    match phases.into_iter().find_map(Result::err) {
        None => Ok(Done(delay)),
        Some(Pending::Wait(cause, _)) => Err(Pending::Wait(cause, delay)),
        Some(blocked) => Err(blocked),
    }
}

/// The last observation if it is still valid, and the delay until it must be checked again.
fn last_seen<'a>(
    input: &PlanningInput<'a>,
    record: &Record,
    row: Option<&VmRow>,
) -> Plan<Action, (&'a VmState, Option<Duration>)> {
    if let Some(ObservedVm { at, state }) = &input.state.observed_vm
        && *at != ObservedVm::STALE
        && !is_resized(state, record)
    {
        let until_check = at + resize::RESTART_CHECK - input.now;
        let left = record.may_need_restart.then_some(until_check);
        // A renewed root CA is accepted only while the VM exists to prove the installation.
        let is_renamed = matches!(state, VmState::Ours(_))
            && record.installation != input.inventory()?.installation;
        if is_renamed {
            return observe(input, record).map(Act);
        }
        if agrees(state, row) && left.is_none_or(|left| left > 0) {
            return Ok(Done((state, left.map(seconds))));
        }
        if input.now < at + STATISTICS_LAG {
            let lag = seconds(at + STATISTICS_LAG - input.now);
            return Ok(Done((state, Some(lag))));
        }
    }
    observe(input, record).map(Act)
}

fn is_resized(state: &VmState, record: &Record) -> bool {
    let VmState::Ours(view) = state else {
        return false;
    };
    (&view.basis.0, view.basis.1) != (&record.asked, record.may_need_restart)
}

fn agrees(state: &VmState, row: Option<&VmRow>) -> bool {
    match (state, row) {
        (VmState::Ours(view), Some(row)) => {
            let is_stopped = view.power == PowerState::Stopped;
            let is_pending = (view.shortfall.as_ref())
                .is_some_and(|cause| cause.reason == Reason::RestartPending);
            let sizes = (row.cpus, row.memory_bytes);
            let has_known_sizes = sizes == view.shown || (sizes == view.configured && !is_pending);
            let has_known_power = (row.power == proxmox::PowerState::Stopped) == is_stopped;
            let has_no_statistics = row.power == proxmox::PowerState::Unknown;
            let has_known_statistics = row.name == view.name && has_known_sizes && has_known_power;
            // Only a live read shows that a paused VM has resumed.
            view.power != PowerState::Paused
                && row.node == view.host
                && row.tags.contains(mark::TAG) == view.has_tag
                && (has_no_statistics || has_known_statistics)
        }
        (VmState::Gone(then), now) => then.as_deref() == now,
        (VmState::Ours(_), None) | (VmState::Unsure(_), _) => false,
    }
}

/// Reads the VM, and notes the observation.
fn observe(input: &PlanningInput<'_>, record: &Record) -> Result<Action, Pending> {
    let vm = done!(owned_vm::started(input, record)?);
    let (inventory, config) = (input.inventory()?, vm.config());
    let row = inventory.vm(record.vmid);

    // Renewing its root CA renames an installation, and the VM shows that it is still the same one.
    // The VM also completes a record that is older than these fields, or was restored.
    let confirmed = Record {
        installation: inventory.installation.clone(),
        machine: Some(input.key()),
        networks: record::segments(config),
        ..record.clone()
    };
    if confirmed != *record {
        return Ok(Action::Persist(confirmed));
    }

    let view = VmView {
        power: power(input, &vm, row)?,
        host: vm.host().clone(),
        name: config.name().map(Into::into),
        nets: config.nets().into_iter().collect(),
        is_marked: configure::after_start(input, record, &vm, false).is_empty(),
        has_tag: config.tags().contains(mark::TAG),
        has_agent: config.agent_enabled(),
        configured: resize::as_in_row(config),
        unlisted_disks: (record.unlisted_disks.iter())
            .filter_map(|slot| config.drive(slot)?.volume)
            .collect(),
        shown: row.map_or((None, None), |row| (row.cpus, row.memory_bytes)),
        shortfall: done!(resize::shortfall(input, record, &vm, row)?),
        basis: (record.asked.clone(), record.may_need_restart),
    };
    let (at, state) = (input.now, VmState::Ours(Box::new(view)));
    Ok(Action::Note(ObservedVm { at, state }))
}

/// Trusts a row that says "running", which spares the hosts a read of every VM at start-up.
fn power(
    input: &PlanningInput<'_>,
    vm: &OwnedVm,
    row: Option<&VmRow>,
) -> Result<PowerState, Pending> {
    let last_seen = match input.state.vm_state() {
        Some(VmState::Ours(view)) => view.power,
        _ => PowerState::Running,
    };
    let is_shown_running =
        row.is_some_and(|row| row.power == proxmox::PowerState::Running && row.node == *vm.host());
    let is_read = input.observations.all::<query::Power>().next().is_some();
    if !is_read && is_shown_running && last_seen == PowerState::Running {
        return Ok(PowerState::Running);
    }
    Ok(live_power(input.power(vm)?))
}

/// Marks the VM, and removes its seeds once the Node has joined or their time is up.
fn mark_and_eject(input: &PlanningInput<'_>, record: &Record, view: &VmView) -> Plan<Action> {
    let remove_seeds = match record.seed_expiry {
        _ if record.seeds().next().is_none() => false,
        _ if input.has_joined() => true,
        Some(expiry) => expiry <= input.now,
        None => {
            let seed_expiry = Some(input.now + seed::LIFETIME);
            return Ok(persist(record, |it| it.seed_expiry = seed_expiry));
        }
    };
    if view.is_marked && !remove_seeds {
        return Ok(Done(()));
    }
    input.no_task(|_| true)?;
    let vm = done!(owned_vm::started(input, record)?);
    let update = configure::after_start(input, record, &vm, remove_seeds);
    done!(configure::write(input, &vm, update)?);
    if !view.is_marked {
        return observe(input, record).map(Act);
    }
    done!(seed::delete(input, record, record.seeds())?);
    Ok(persist(record, |it| {
        (it.seed, it.old_seeds, it.seed_expiry) = (None, Vec::new(), None);
    }))
}
