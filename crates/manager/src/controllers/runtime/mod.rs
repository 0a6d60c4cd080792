//! What every controller is built from: watches, a work queue, guarded writes and events.
//!
//! kube's own `Controller` and `Store` iterate in hash order and cannot take in a controller's own
//! writes, so a run could not be replayed from a seed, and each write would be followed by a pass
//! over the stale object. These small parts stand on kube's watcher instead.

mod backoff;
mod cache;
mod edit;
mod entropy;
mod events;
mod kubernetes;
mod queue;
mod watcher;

pub(crate) use backoff::Backoff;
pub(crate) use cache::{Cache, Change, Object, Scope};
pub(crate) use edit::{Edit, controller_reference, owner_reference};
pub(crate) use entropy::Entropy;
pub(crate) use events::{Events, Severity};
pub(crate) use kubernetes::{Kubernetes, KubernetesError, call};
pub(crate) use queue::Queue;
pub(crate) use watcher::watch_events;
