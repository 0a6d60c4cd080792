//! Templates that capve builds from disk images.
//!
//! A cluster has its own, so that it alone decides when one can go. Its [`Build`]s are stored on the
//! ProxmoxCluster before anything is made for them. Each step follows from what Proxmox has now.

mod blueprint;
mod build;
mod memory;
mod rehearsal;
mod site;
mod steps;
#[cfg(test)]
mod tests;
mod wishes;

pub(crate) use blueprint::redact;
pub use blueprint::{Blueprint, name_of};
pub use build::{Build, Builds};
pub use memory::{Job, Memory};
pub use rehearsal::{Foreseen, foresee};
pub use site::begin;
pub use steps::{Action, Answers, Facts, Question, Step, advance};
pub use wishes::Wishes;
