//! Proof that a thing is capve's own.
//!
//! Every call that changes or deletes a thing takes an [`OwnedVm`], a [`Disposable`] or an
//! [`Owned`]. Only a check in this crate can make one, so a forgotten check does not compile.

mod owned;
mod vm;

pub use owned::{DiskSlot, Disposable, HaName, Owned};
pub(crate) use owned::{controller, freed_with, own_disks, proven};
pub use vm::{Occupant, OwnedVm, Proof, Verdict, judge};
pub(crate) use vm::{give_up, judge_template, unsure};
