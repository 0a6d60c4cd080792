//! The way to a Proxmox server: where it is, why to believe it, and the connection.

pub mod endpoint;
pub mod failover;
pub mod https;
#[cfg(test)]
mod loopback_tests;
mod p521_exchange;
pub mod proxy;
mod signature;
#[cfg(test)]
mod tests;
pub mod transport;
pub mod trust;
mod verifier;
