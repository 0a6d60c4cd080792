//! Proxmox's values as plain data, with their parsers.

pub mod config;
pub mod devices;
pub mod ids;
#[cfg(test)]
mod properties;
pub mod property;
pub mod tags;
#[cfg(test)]
mod tests;
pub mod upid;
