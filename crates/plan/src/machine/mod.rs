//! A machine's next step, and its status.
//!
//! The step follows from what the VM is now and from the [record](crate::record), never from a
//! condition. So every step can be repeated, and a crash at any point is harmless.
//!
//! `lifecycle` decides what comes next. It uses `placement`, `settings`, `addresses` and `seed`,
//! and none of those depends on it.

mod action;
mod addresses;
mod guest;
mod input;
mod job;
mod leftovers;
mod lifecycle;
mod observed_vm;
mod owned_vm;
mod placement;
mod preflight;
mod rejections;
mod seed;
mod settings;
mod state;
mod status;
#[cfg(test)]
mod tests;

pub use action::{Action, CloneOrder, HaChange, SeedSpec, VmChange};
pub use input::PlanningInput;
pub use job::Job;
pub use lifecycle::decide;
pub use observed_vm::ObservedVm;
pub use preflight::{Preflight, preflight, preflight_network};
pub use seed::preview;
pub use state::InFlightState;
pub use status::{paused_status, status};
