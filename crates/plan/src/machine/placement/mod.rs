//! Gathers what the [scheduler](crate::scheduler) needs to place a new machine.

pub(super) mod candidates;
pub(super) mod hosts;
