//! `infrastructure.cluster.x-k8s.io/v1alpha1`: served for existing manifests, and frozen.
//!
//! These types only give the version its schema, and are never serialized. [`crate::convert()`]
//! translates objects to v1alpha2 as JSON, and admission checks them there.

mod cluster;
mod condition;
mod machine;
mod network;

pub use self::{cluster::*, condition::*, machine::*, network::*};
