//! Templates that capve builds from disk images.
//!
//! A cluster has its own, so that it alone decides when one can go. Its [`Build`]s are stored on the
//! ProxmoxCluster before anything is made for them. Each step follows from what Proxmox has now.

mod build;
mod desired;
mod input;
mod placement;
mod preflight;
mod spec;
mod state;
mod steps;
#[cfg(test)]
mod tests;

pub use build::{Build, Builds};
pub use desired::DesiredImages;
pub use input::PlanningInput;
pub use placement::new_build;
pub use preflight::ExpectedTemplate;
pub(crate) use preflight::expected_template;
pub use spec::{ImageSpec, name_of};
pub use state::{InFlightState, Job};
pub use steps::{Action, decide};
