//! Renders the seed: the small ISO from which a new guest learns its name, its network and how to
//! join its cluster.
//!
//! This crate depends on no other crate of capve, and does no I/O. Start reading at
//! [`Seed::render`], which turns an [`Instance`], a [`Network`] and a [`Bootstrap`] into files.
//!
//! ```
//! use capve_seed::{Address, Bootstrap, Format, Instance, Network, Nic, Seed};
//!
//! let nic = Nic {
//!     addresses: vec![Address {
//!         address: "192.0.2.10/24".parse()?,
//!         gateway: Some("192.0.2.1".parse()?),
//!         metric: None,
//!         primary: true,
//!     }],
//!     ..Nic::new("net0", "02:00:00:00:00:01".parse()?)
//! };
//! let seed = Seed::render(
//!     &Instance::new(uuid::Uuid::nil(), "worker-1"),
//!     &Network::new(vec![nic], Vec::new())?,
//!     &Bootstrap::new(Format::CloudConfig, b"#cloud-config\n".to_vec())?,
//! )?;
//! assert_eq!(seed.iso()?.len() % 2048, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bootstrap;
mod cloud_init;
mod error;
mod ignition;
mod instance;
mod iso;
mod mime;
mod netplan;
mod network;
mod seed;
mod ssh;
mod vendor;

pub use bootstrap::{Bootstrap, Format};
pub use error::{Error, VendorDataError};
pub use instance::Instance;
pub use network::{Address, MacAddress, Network, NetworkError, Nic, Route, Rule, Vrf};
pub use seed::Seed;
pub use vendor::VendorData;
