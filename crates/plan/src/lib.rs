//! Every decision that capve makes, as pure functions.
//!
//! Nothing here has a clock, randomness or I/O. The manager gathers facts, asks
//! [`machine::decide`] for the next step, carries it out and asks again.
//!
//! - [`identity`] says whether a VM is ours, by its UUID and its [`mark`], and [`provenance`] says
//!   so of all else. [`holders`] keeps two machines off one address.
//! - [`record`] is the little that is stored because Proxmox cannot tell it.
//! - [`placement`] picks a template, a host and a VMID.
//! - [`domain`] applies failure domains, [`image`] builds templates, and [`capacity`] describes them.
//! - [`tenancy`] and [`quota`] say what a namespace may use, [`site`] reports on a site, and [`scoped`]
//!   gives a cluster an identity there.
//! - [`machine`] and [`cluster`] decide what to do next and what to report.

pub mod annotation;
pub mod capacity;
pub mod cluster;
pub mod conditions;
pub mod credentials;
pub mod domain;
#[cfg(test)]
mod fixtures;
pub mod holders;
pub mod identity;
pub mod image;
mod inventory;
mod key;
pub mod machine;
pub mod mark;
#[cfg(test)]
mod mark_properties;
pub mod placement;
pub mod privileges;
pub mod provenance;
pub mod quota;
mod reason;
pub mod record;
pub mod scoped;
pub mod site;
pub mod tenancy;
mod vm;
mod why;

pub use inventory::Inventory;
pub use key::Key;
pub use reason::Reason;
pub use why::{Why, list};
use why::{parsed, sift};
