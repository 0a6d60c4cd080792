//! Generates the project's files and builds its releases.
//!
//! Of capve's crates, xtask may depend only on the API types, from which it generates the CRDs.
//! Start reading at `main.rs`, which maps each command to a function of this library.

mod archive;
mod crds;
mod files;
mod image;
mod reference;
mod release;
mod render;
mod tree;

use std::path::Path;

pub use archive::write_archive;
pub use crds::{check_crds, write_crds};
pub use image::{ImageName, write_image};
pub use reference::{check_reference, write_reference};
pub use release::{example_variables, flavors, write_release};

/// The version of the release, as clusterctl names it.
pub const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// The root of the repository.
pub fn root() -> &'static Path {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap_or(package)
}
