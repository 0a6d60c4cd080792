//! The custom resources of capve, their validation and conversion, and small views of the
//! Cluster API kinds that the controllers read.
//!
//! This crate depends on no other crate of capve, and does no I/O. Start reading at [`v1alpha2`],
//! which has the stored types, and then [`validate`].

pub mod capi;
mod convert;
mod crd;
mod field_error;
mod key;
pub mod keys;
mod kind;
pub mod net;
mod schema;
mod v1alpha1;
pub mod v1alpha2;
pub mod validate;

pub use self::{
    convert::{ConversionError, convert},
    crd::{crds, platform_crds},
    key::Key,
    kind::Kind,
};

/// The API group of capve's kinds.
pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";
