//! `infrastructure.cluster.x-k8s.io/v1alpha1`: served for existing manifests, and frozen.
//!
//! These types give the version its schema. [`crate::convert`] translates objects to v1alpha2,
//! where admission checks them.

mod cluster;
mod condition;
mod machine;
mod network;

pub use self::{cluster::*, condition::*, machine::*, network::*};
