//! Every decision that capve makes, as pure functions.
//!
//! This crate has no clock, randomness or I/O. It depends on `capve-api`, `capve-seed` and the
//! types of `capve-proxmox`. Start reading at [`engine`], and then at [`machine::decide`].
//!
//! A module uses only the modules that are named before it:
//!
//! - [`Reason`] and [`Cause`] say why an object waits, and an [`Inventory`] what Proxmox lists.
//! - [`annotation`], [`mark`] and [`record`] are what capve stores, and [`ownership`] proves that a
//!   thing is capve's own.
//! - [`conditions`], [`credentials`], [`privileges`], [`guest`] and [`domain`] each cover one
//!   topic, and `vm` gives the configuration that a VM should have.
//! - [`tenancy`] says what a namespace may use, and [`ipam`] which addresses a cluster has.
//! - [`scheduler`] picks a template, a host and a VMID, and [`quota`] counts what a tenant uses.
//! - [`identity`] gives a cluster its own user and token, and [`teardown`] finds what it leaves.
//! - [`engine`] has the steps and the queries that the planners share.
//! - [`image`], [`site`], [`capacity`], [`cluster`] and [`machine`] decide what to do next and what
//!   to report.

pub mod annotation;
pub mod capacity;
mod cause;
pub mod cluster;
pub mod conditions;
pub mod credentials;
pub mod domain;
pub mod engine;
#[cfg(test)]
mod fixtures;
pub mod guest;
pub mod identity;
pub mod image;
mod inventory;
pub mod ipam;
pub mod machine;
pub mod mark;
#[cfg(test)]
mod mark_properties;
pub mod ownership;
pub mod privileges;
pub mod quota;
mod reason;
pub mod record;
pub mod scheduler;
pub mod site;
pub mod teardown;
pub mod tenancy;
mod vm;

pub use capve_api::Key;
use cause::partition;
pub use cause::{Cause, Field, list};
pub use inventory::Inventory;
pub use reason::Reason;
