//! Answers the planners' queries, and makes every call that changes Proxmox.
//!
//! The manager and the `capve` command share this crate. It depends on `capve-plan`, `capve-proxmox`
//! and `capve-runtime`, and has no controller. Start reading at [`run`], and then at [`Observer`].

mod backend;
mod caches;
mod credentials;
mod engine;
mod error;
mod kubernetes;
mod links;
mod observe;
pub mod proxmox;
mod reservations;
mod session;
mod site;
mod snapshot;

pub use backend::Backend;
pub use caches::Caches;
pub use credentials::ManagerCredentials;
pub use engine::{Executor, evaluate, run};
pub use error::ReconcileError;
pub use kubernetes::{choose_proxy, delete};
pub use links::{infra_key, is_of_cluster, is_paused, labelled_cluster, owning_cluster};
pub use observe::{Observer, invalid_bootstrap, pool_info};
pub use reservations::{AddressBook, CloneSlots, SchedulerCache};
pub use session::Session;
pub use site::SiteContext;
pub use snapshot::{ClusterObjects, Objects};
