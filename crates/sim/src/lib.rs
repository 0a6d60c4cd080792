//! A Proxmox VE simulator.
//!
//! A [`Simulator`] is one installation. Clients reach it in process through
//! [`Simulator::handle`], or over HTTPS through [`Simulator::serve`]. Tests disturb it with
//! [`faults`] and judge the outcome from its [`state`] and its [`guests`].
//!
//! All that takes time is an event on tokio's clock and all chance comes from
//! [`Config::seed`], so under paused time a run is instant and replays exactly.
//!
//! The simulator depends on no other capve crate, so that it cannot share a bug with the client
//! that it tests. Start reading at `simulator.rs`. `api/routes.rs` then lists every call with its
//! handler, and `world/` holds the state that the handlers change.

pub mod config;
pub mod faults;
pub mod guests;
pub mod state;

mod access;
mod api;
mod control;
mod error;
mod seconds;
mod server;
mod simulator;
mod wire;
mod world;

pub use config::Config;
pub use error::Error;
pub use server::Server;
pub use simulator::{ConnectionDropped, Simulator};
