//! Conditions as Cluster API's v1beta1 contract shapes them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A condition: one aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The condition's type.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// Error, Warning or Info.
    pub severity: Option<String>,
    /// When status last changed.
    pub last_transition_time: Time,
    /// The cause, as one CamelCase word.
    pub reason: Option<String>,
    /// The cause, as a human-readable message.
    pub message: Option<String>,
}
