//! Seeded fault injection against the real controllers.
//!
//! This crate may depend on the simulator and on the shipped libraries, and nothing shipped may
//! depend on it. Start reading at `world/mod.rs`, and then `check/mod.rs`.
//!
//! A [`World`](world::World) holds a simulated Proxmox site, in-process Kubernetes API servers and
//! the controllers as they are shipped, all on one thread with simulated time. A checker follows
//! every change and verifies the [invariants](check::Invariant). [`random`] and [`exhaustive`]
//! runs supply the faults; tests script their own. `docs/contributing/chaos.md` is the manual.

pub mod batch;
pub mod check;
pub mod exhaustive;
pub mod kubernetes;
pub mod random;
pub mod secrets;
pub mod wire;
pub mod world;

mod actors;
mod recorder;
mod storm;

pub use recorder::Tally;
