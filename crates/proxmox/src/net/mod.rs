//! The connection to a Proxmox server: its URL, certificate checks, proxies and failover.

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
