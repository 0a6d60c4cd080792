//! `infrastructure.cluster.x-k8s.io/v1alpha2`: the stored version, and the one the controllers use.
//!
//! The doc comments on fields are the descriptions that `kubectl explain` shows. Numbers are signed
//! wherever a stored object may hold a negative one, so that it can still be read and deleted.

mod cluster;
mod common;
mod disks;
mod image;
mod machine;
mod machine_status;
mod network;
mod placement;
mod quota;
mod site;
mod template;

pub use self::{
    cluster::*, common::*, disks::*, image::*, machine::*, machine_status::*, network::*,
    placement::*, quota::*, site::*, template::*,
};
