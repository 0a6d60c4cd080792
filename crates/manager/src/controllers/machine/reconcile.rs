//! One reconcile of a machine: catch up, run the planner, and report.

use std::time::Duration;

use capve_backend::{ReconcileError, is_paused};
use capve_plan::{
    Key, Reason,
    conditions::stays_paused,
    engine::{Observations, Outcome},
    record::Record,
};
use capve_runtime::Backoff;
use tokio::time::Instant;

use super::{
    execute::MachineExecutor,
    persist,
    report::{End, Reporter},
    scope::MachineScope,
    state::{Inputs, State},
    timeline::Timeline,
};
use crate::controllers::context::Context;

/// Returns when to reconcile the machine again.
pub(super) async fn run(
    context: &Context,
    scope: MachineScope<'_>,
    state: &mut State,
) -> Option<Duration> {
    let queued = context.metrics.reconciles.machine.queued();
    let mut scope = Box::new(scope);
    catch_up(context, &scope, state);
    let connection = scope.site.connection().ok();
    let _turn = match &connection {
        Some(connection) => connection.reconciles.acquire().await.ok(),
        None => None,
    };
    let _active = queued.begin();

    // The rest is boxed only now, so that the machines that wait for a turn take little memory.
    Box::pin(async {
        scope.refresh();
        match &mut state.timeline {
            Some(timeline) => timeline.begin_reconcile(context),
            none => *none = Timeline::of(context, &scope.machine, scope.record.as_ref()),
        }
        let mut observations = Observations::default();
        let end = match work(context, &mut scope, state, &mut observations).await {
            Ok(end) => end,
            Err(ReconcileError::Conflict) => End::Conflict,
            Err(ReconcileError::Failed(cause)) => {
                state.back_off(context, &scope.machine, cause);
                End::BackingOff
            }
        };
        release_unused(context, &scope, state, &end);
        state.inputs = Inputs::of(&scope);
        state.infra = scope.infra_key().filter(|_| scope.record.is_some());
        let mut reporter = Reporter {
            context,
            scope: &scope,
            state,
        };
        reporter.report(end, &observations).await
    })
    .await
}

/// Applies what has happened since the last reconcile: changed inputs and finished tasks.
fn catch_up(context: &Context, scope: &MachineScope<'_>, state: &mut State) {
    if Inputs::of(scope) != state.inputs {
        (state.retry, state.backoff) = (None, Backoff::default());
        state.in_flight.forget_observed_vm();
    }
    if scope.site.connection.is_err() {
        return;
    }
    let running = state.in_flight.running().map(|(_, upid)| upid.clone());
    for upid in running.collect::<Vec<_>>() {
        if let Err(cause) = state.follow_task(context, scope, &upid) {
            state.back_off(context, &scope.machine, cause);
        }
        if upid.kind() == "qmclone" && !state.in_flight.is_cloning() {
            release_clone_slot(context, scope.key);
        }
    }
}

async fn work(
    context: &Context,
    scope: &mut MachineScope<'_>,
    state: &mut State,
    observations: &mut Observations,
) -> Result<End, ReconcileError> {
    let (metadata, status) = (&scope.machine.metadata, scope.machine.status.as_ref());
    if !context.settings.selects(metadata) {
        return Ok(End::Finished);
    }
    let conditions = status.map_or(&[][..], |status| &status.conditions);
    let is_paused = is_paused(metadata, scope.cluster.as_deref())
        || stays_paused(metadata, conditions, scope.cluster.is_some());

    // This edit restores what belongs with the record, in case someone has removed it.
    let edit = persist::edit(scope, &state.in_flight, scope.record.as_ref(), is_paused);
    scope.machine = context.writer().edit(&scope.machine, edit).await?;
    if is_paused {
        return Ok(End::Paused);
    }
    if let Err(cause) = Record::of(&scope.machine.metadata) {
        return Ok(End::At(Outcome::Block(cause)));
    }
    if scope.record.is_none()
        && scope.machine.metadata.deletion_timestamp.is_none()
        && let Some((cause, left)) = context.settings.finalizer_wait(&mut state.finalizer_since)
    {
        return Ok(End::At(Outcome::Wait(cause, Some(left))));
    }
    state.retry.take_if(|retry| retry.due <= Instant::now());
    if state.retry.is_some() {
        return Ok(End::BackingOff);
    }

    let mut executor = MachineExecutor {
        context,
        scope,
        state,
        is_finished: false,
    };
    let outcome = capve_backend::run(&mut executor, observations).await?;
    if executor.is_finished {
        return Ok(End::Finished);
    }
    Ok(End::At(outcome))
}

/// Releases a clone slot that is not in use, and a reservation that did not reach the record.
fn release_unused(context: &Context, scope: &MachineScope<'_>, state: &mut State, end: &End) {
    // A machine keeps its host and its place in line while it waits for a clone slot.
    if matches!(end, End::At(Outcome::Wait(cause, _)) if cause.reason == Reason::WaitingForCloneSlot)
    {
        return;
    }
    // Without a connection the clone's end is never seen, and other clusters would wait for it.
    if !state.in_flight.is_cloning() || scope.site.connection.is_err() {
        release_clone_slot(context, scope.key);
    }
    if std::mem::take(&mut state.has_reservation) {
        let backend = &context.backend;
        let latest = backend.caches.machines.get(scope.key);
        let waiting = backend.scheduler.follow(scope.key, latest.as_deref());
        context.queues.machines.enqueue_all(waiting);
    }
}

pub(super) fn release_clone_slot(context: &Context, machine: &Key) {
    let next = context.backend.clone_slots.release(machine);
    context.queues.machines.enqueue_all(next);
}
