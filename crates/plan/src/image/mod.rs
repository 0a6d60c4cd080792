//! Templates that capve builds from disk images.
//!
//! Each cluster has its own templates, so that it alone decides when one can go. Its [`Build`]s are
//! stored on the ProxmoxCluster before anything is made. Each step follows from what is in Proxmox.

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
