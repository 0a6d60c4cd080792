//! The shipped manager, under its shipped RBAC, with the real Cluster API controllers.
//!
//! Scenarios mostly wait, and limit their own concurrency, so run them with `--test-threads=32`.

#![cfg(test)]

mod addresses;
mod admission;
mod bed;
mod capmox;
mod classes;
mod cli;
mod control;
mod credentials;
mod deletion;
mod election;
mod flavors;
mod guard;
mod guests;
mod health;
mod images;
mod lifecycle;
mod manual;
mod metadata;
mod mistakes;
mod monitoring;
mod moving;
mod outages;
mod placement;
mod platform;
mod policies;
mod process;
mod snapshot;
mod tenants;
mod upgrade;
mod volumes;
