//! A queue for each namespace, so that a namespace's requests wait only for its own.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// The queues that have a request in them, by name.
#[derive(Default)]
pub(super) struct Queues(parking_lot::Mutex<BTreeMap<String, Weak<Mutex<()>>>>);

impl Queues {
    /// Waits for the earlier requests in this queue. The next waits until the result is dropped.
    pub(super) async fn wait(&self, name: &str) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(name).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(name.to_owned(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}
