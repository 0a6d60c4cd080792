//! Types that several kinds share.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::schema::atomic_map;

/// The zone of a cluster's top-level pools, and of a machine that names none.
pub const DEFAULT_ZONE: &str = "default";

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = atomic_map)]
pub struct LocalRef {
    /// The object's name.
    #[serde(default)]
    pub name: String,
}

/// One value of a Secret in the same namespace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = atomic_map)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key, if not "value".
    #[schemars(length(min = 1, max = 253))]
    pub key: Option<String>,
}

impl SecretKeyRef {
    /// The key, or its default.
    pub fn key(&self) -> &str {
        self.key.as_deref().unwrap_or("value")
    }
}

/// How far the first provisioning has come.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Initialization {
    /// True once provisioning has finished. It stays true; later trouble shows in conditions.
    pub provisioned: Option<bool>,
}

impl Initialization {
    /// Provisioning has finished.
    pub const PROVISIONED: Self = Self {
        provisioned: Some(true),
    };
}
