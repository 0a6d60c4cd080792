//! What every controller is built from: watches, a work queue, guarded writes, events, backoff and
//! leader election.
//!
//! This crate knows nothing of Proxmox. It depends on kube, and on `capve-api` only for `Key`. Start
//! reading at [`Queue`] and [`Cache`].
//!
//! kube's own `Controller` and `Store` iterate in hash order, so a run could not be replayed from a
//! seed. They also cannot take in a controller's own writes, so each write would be followed by a
//! reconcile of the stale object. These parts build on kube's watcher instead.

mod backoff;
mod cache;
mod clock;
mod edit;
pub mod election;
mod entropy;
mod events;
mod kubernetes;
#[cfg(test)]
#[expect(
    dead_code,
    reason = "the manager's tests share this file, and read more of it"
)]
mod mock_api;
mod queue;
mod rate_limit;
mod watcher;

pub use backoff::Backoff;
pub use cache::{Cache, Change, Object, Scope};
pub use clock::Clock;
pub use edit::{Edit, controller_reference, owner_reference};
pub use entropy::Entropy;
pub use events::{Events, Severity};
pub use kubernetes::{Kubernetes, KubernetesError, call, describe};
pub use queue::Queue;
pub use rate_limit::RateLimit;
pub use watcher::watch_events;
