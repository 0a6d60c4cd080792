//! The controller manager: controllers, webhooks, metrics and flags.
//!
//! `capve-plan` decides, `capve-backend` reads and changes Proxmox, and this crate connects the two
//! to Kubernetes with the parts of `capve-runtime`. Only tests depend on it. Start reading at
//! [`controllers::run`], and then at `controllers::machine`.

pub mod app;
mod auth;
pub mod controllers;
mod diagnostics;
mod flags;
mod kube_client;
mod logging;
mod migration;
#[cfg(test)]
#[path = "../../runtime/src/mock_api.rs"]
mod mock_api;
mod otlp;
mod serve;
mod webhooks;
