//! What the planners of machines, images and `capve doctor` have in common.
//!
//! A planner is a function from what is known to a [`Plan`]. It returns the next action, or says
//! that it is done. It is [`Pending`] while it lacks an observation, or must wait.
//! `capve_backend::run` answers the [`Query`] or performs the action, and plans again.

mod answers;
mod call;
mod observations;
pub mod query;
mod step;

pub use answers::{HaEntries, VmCopy};
pub use call::CallOutcome;
pub(crate) use call::{SETTLING_TIME, settled};
pub use observations::Observations;
pub use query::{Lifetime, ManagementQuery, Observation, ProxmoxQuery, Query, TypedQuery};
pub use step::{Outcome, Pending, Plan, Step};
pub(crate) use step::{defer, done, seconds, unless_blocked};
