//! The ProxmoxMachine controller: observe, decide, act, report.

mod events;
mod execute;
mod persist;
mod reconcile;
mod report;
mod scope;
mod state;
mod timeline;

use std::{collections::BTreeMap, time::Duration};

use capve_api::keys;
use capve_plan::{Key, annotation};
use parking_lot::Mutex;

use self::{scope::MachineScope, state::State};
use super::context::Context;

pub(super) struct Controller<'a> {
    context: &'a Context,
    states: Mutex<BTreeMap<Key, Box<State>>>,
}

impl<'a> Controller<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self {
            context,
            states: Mutex::default(),
        }
    }

    /// Reconciles a machine, and returns when the next reconcile is due.
    pub(super) async fn reconcile(&self, key: Key) -> Option<Duration> {
        let context = self.context;
        let mut state = self.states.lock().remove(&key);
        let machine = context.backend.caches.machines.get(&key);
        if let Some(state) = &mut state {
            let is_alive = machine.as_ref().is_some_and(|machine| {
                machine.metadata.uid == state.uid && machine.metadata.deletion_timestamp.is_none()
            });
            if let Some(timeline) = state.timeline.take_if(|_| !is_alive) {
                timeline.abandoned(context);
            }
        }

        let machine = machine.filter(|machine| {
            let metadata = &machine.metadata;
            let is_finished = metadata.deletion_timestamp.is_some()
                && !annotation::has_finalizer(metadata, keys::finalizer::MACHINE);
            context.settings.selects(metadata) && !is_finished
        });
        let Some(machine) = machine else {
            reconcile::release_clone_slot(context, &key);
            let unclean = state.filter(|it| !it.has_cleaned_up);
            if let Some(infra) = unclean.and_then(|it| it.infra) {
                context.to_search.lock().insert(infra.clone());
                context.queues.clusters.enqueue(infra);
            }
            return None;
        };

        let uid = &machine.metadata.uid;
        let mut state = state.filter(|it| it.uid == *uid).unwrap_or_default();
        state.uid.clone_from(uid);

        let scope = MachineScope::new(&context.backend, &key, machine);
        let delay = reconcile::run(context, scope, &mut state).await;
        self.states.lock().insert(key, state);
        Some(context.next_reconcile(delay))
    }
}
