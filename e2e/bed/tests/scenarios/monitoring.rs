//! What an operator sees: metrics, alerts, the dashboard, traces and events.

mod alerts;
mod dashboard;
mod events;
mod traces;

use serde_json::{Value, json};

/// The spec of a machine that can never be made.
fn on_a_missing_bridge() -> Value {
    json!({ "network": { "networkDevices": [{ "name": "net0", "bridge": "vmbr77" }] } })
}
