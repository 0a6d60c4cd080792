//! Runs the `capve` binary as an operator would, against a simulated Proxmox on loopback.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod addresses;
mod doctor;
mod flavors;
mod frame;
mod limits;
mod manifests;
mod proxy;
mod setup;
mod support;
