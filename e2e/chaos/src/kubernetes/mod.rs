//! A Kubernetes API server that lives in the process and keeps simulated time.

mod change;
mod collector;
mod object;
mod refusal;
mod request;
mod schema;
mod service;
mod store;
#[cfg(test)]
mod tests;
mod watch;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capve_runtime::Clock;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::{
    sync::{Notify, futures::Notified},
    time::Instant,
};

pub(crate) use self::{change::Change, collector::collect};
pub use self::{
    object::{Key, Kind, Object, items, text},
    refusal::Refusal,
    store::{Part, Store},
};

/// A handle to the API server of one management cluster.
#[derive(Clone)]
pub struct ApiServer(Arc<Shared>);

struct Shared {
    store: Mutex<Store>,
    trouble: Mutex<watch::Trouble>,
    mistakes: Mutex<Vec<String>>,
    changed: Arc<Notify>,
}

/// What becomes of owner references when a backup is restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owners {
    /// Owner references point at the new UIDs, as after `clusterctl move`.
    Kept,
    /// Owner references are dropped, as backup tools drop them.
    Lost,
}

impl ApiServer {
    pub(crate) fn new(clock: Clock) -> Self {
        let changed = Arc::new(Notify::new());
        Self(Arc::new(Shared {
            store: Mutex::new(Store::new(clock, changed.clone())),
            trouble: Mutex::default(),
            mistakes: Mutex::default(),
            changed,
        }))
    }

    /// Direct access to the objects, which no fault disturbs.
    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.0.store.lock()
    }

    /// Completes at the next write.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.0.changed.notified()
    }

    /// Takes the refusals of requests that were malformed or broke a schema.
    pub fn take_mistakes(&self) -> Vec<String> {
        std::mem::take(&mut self.0.mistakes.lock())
    }

    /// Makes the watches of a kind fall behind: they deliver nothing for a while.
    pub fn stall_watches(&self, kind: Kind, duration: Duration) {
        self.0
            .trouble
            .lock()
            .stalled
            .insert(kind, Instant::now() + duration);
    }

    /// Ends every watch. Clients can resume where they were.
    pub fn cut_watches(&self) {
        self.0.trouble.lock().cuts += 1;
        self.0.changed.notify_waiters();
    }

    /// Ends every watch and forgets the past, so that clients miss what they had not yet seen.
    pub fn compact(&self) {
        let version = self.store().history().len();
        self.0.trouble.lock().compacted = version;
        self.cut_watches();
    }

    /// Replaces every object by its backup: a new UID and no status.
    pub(crate) fn restore(&self, owners: Owners) {
        let mut store = self.store();
        let objects = store.all();
        let version = store.history().len();
        let renew = |(index, object): (usize, &Object)| {
            (
                object.uid().to_owned(),
                format!("{version:08x}-0000-4000-8000-{index:012x}"),
            )
        };
        let uids: BTreeMap<String, String> = objects.iter().enumerate().map(renew).collect();
        let renew = |holder: &mut Value| {
            if let Some(uid) = uids.get(text(&holder["uid"])) {
                holder["uid"] = uid.as_str().into();
            }
        };
        for object in &objects {
            store.edit(object.key(), |object| {
                store::copy_field(object, &Value::Null, "status");
                renew(&mut object["metadata"]);
                let references = &mut object["metadata"]["ownerReferences"];
                match owners {
                    Owners::Kept => references
                        .as_array_mut()
                        .into_iter()
                        .flatten()
                        .for_each(renew),
                    Owners::Lost => *references = Value::Null,
                }
            });
        }
        drop(store);
        self.compact();
    }
}
