//! Seeded fault injection against the real controllers.
//!
//! A [`World`](world::World) holds a simulated Proxmox site, in-process Kubernetes API servers and
//! the controllers as they are shipped, all on one thread with simulated time. A checker follows
//! every change and holds it to the [invariants](check::Invariant). [`random`] and [`exhaustive`]
//! runs supply the faults; tests script their own. `docs/chaos.md` is the manual.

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
