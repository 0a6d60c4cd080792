//! The ProxmoxMachine controller: observe, decide, act, report.

mod act;
mod claims;
mod conflicts;
mod ha;
mod look;
mod pass;
mod payload;
mod pools;
mod report;
mod story;
mod timeline;

use std::{collections::BTreeMap, time::Duration};

use capve_api::keys;
use capve_plan::{Key, Why, annotation, machine::Memory};
pub(super) use claims::{hold_address, release as release_claim};
use jiff::Timestamp;
use parking_lot::Mutex;
use pass::Pass;
pub(super) use pools::facts as pool_facts;
use story::Removal;
use timeline::Timeline;
use tokio::time::Instant;

use super::{context::Context, proxmox::ConnectionId, runtime::Backoff};

pub(super) struct Controller<'a> {
    context: &'a Context,
    states: Mutex<BTreeMap<Key, Box<State>>>,
}

/// What is kept of a machine between its passes. Losing it costs time, and nothing else.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
struct State {
    uid: Option<String>,
    memory: Memory,
    /// Whether `memory` was begun on Proxmox's clock.
    has_met_proxmox: bool,
    inputs: Inputs,
    retry: Option<Retry>,
    backoff: Backoff,
    warned: Option<Why>,
    /// Whether the ledger may have a booking for it that the record does not.
    has_booked: bool,
    timeline: Option<Box<Timeline>>,
    /// The last milestone of its VM's removal that was told of.
    removal: Option<Removal>,
    has_told_of_tags: bool,
    /// When it was first seen with its finalizer.
    held_since: Option<Instant>,
    /// Its ProxmoxCluster, once something may have been made for it.
    infra: Option<Key>,
    /// Whether its deletion has removed all of that.
    has_cleaned_up: bool,
}

/// What a person changes to mend a failure. A change cuts the backoff short.
#[derive(Default, PartialEq)]
struct Inputs {
    generation: Option<i64>,
    is_deleting: bool,
    connection: Option<ConnectionId>,
    verdicts: [Option<String>; 3],
}

/// A failure, and when to try again.
struct Retry {
    why: Why,
    due: Instant,
    shown: Timestamp,
}

impl<'a> Controller<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self {
            context,
            states: Mutex::default(),
        }
    }

    /// One pass. Says when the next is due if nothing wakes the machine before.
    pub(super) async fn reconcile(&self, key: Key) -> Option<Duration> {
        let context = self.context;
        let mut state = self.states.lock().remove(&key);
        let machine = context.caches.machines.get(&key);
        if let Some(state) = &mut state {
            let lives = machine.as_ref().is_some_and(|machine| {
                machine.metadata.uid == state.uid && machine.metadata.deletion_timestamp.is_none()
            });
            if let Some(timeline) = state.timeline.take_if(|_| !lives) {
                timeline.abandoned(context);
            }
        }
        let machine = machine.filter(|machine| {
            let metadata = &machine.metadata;
            let is_finished = metadata.deletion_timestamp.is_some()
                && !annotation::is_held(metadata, keys::finalizer::MACHINE);
            context.settings.selects(metadata) && !is_finished
        });
        let Some(machine) = machine else {
            context
                .machine_queue
                .wake_all(context.clone_slots.release(&key));
            if let Some(infra) = state
                .filter(|it| !it.has_cleaned_up)
                .and_then(|it| it.infra)
            {
                context.to_search.lock().insert(infra.clone());
                context.cluster_queue.wake(infra);
            }
            return None;
        };
        let uid = machine.metadata.uid.clone();
        let state = state.filter(|state| state.uid == uid);
        let mut state = state.unwrap_or_else(|| {
            Box::new(State {
                uid,
                ..State::default()
            })
        });

        let delay = Pass::run(context, &key, machine, &mut state).await;
        self.states.lock().insert(key, state);
        let resync = context.entropy.jitter(context.settings.sync_period);
        Some(delay.map_or(resync, |delay| delay.min(resync)))
    }
}
