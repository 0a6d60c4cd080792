//! The shipped manager, under its shipped RBAC, with the real Cluster API controllers.
//!
//! Scenarios mostly wait, and limit their own concurrency, so run them with `--test-threads=32`.

#![cfg(test)]

mod bed;
mod control;
mod credentials;
mod deletion;
mod lifecycle;
mod mistakes;
mod placement;
mod process;
