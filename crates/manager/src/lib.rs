//! The capve controller manager.

pub mod app;
pub mod controllers;
mod diagnostics;
mod election;
mod flags;
mod kube_client;
mod logging;
mod migration;
#[cfg(test)]
mod mock_api;
mod otlp;
mod serve;
mod webhooks;

pub use kube_client::choose_proxy;
