//! A typed client for the API of Proxmox VE 8 and 9.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use capve_proxmox::{Client, Credentials, HttpsTransport, Options, Trust};
//!
//! # async fn example(secret: &str) -> Result<(), Box<dyn std::error::Error>> {
//! let transport = HttpsTransport::new(&"pve.example.com".parse()?, &Trust::SystemRoots)?;
//! let credentials = Credentials::token("capve@pve!manager", secret)?;
//! let client = Client::new(Arc::new(transport), credentials, Options::default());
//! for vm in client.cluster_resources().await?.vms {
//!     println!("{} is on {}", vm.vmid, vm.node);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Everything above the [`Transport`] uses tokio's clock and no randomness, so it runs under
//! paused time and replays exactly.

mod api;
mod client;
mod error;
mod model;
mod net;
#[cfg(test)]
mod testing;
mod wire;

pub use api::access::{Permissions, Version};
pub use api::acl::{AclEntry, Grantee};
pub use api::agent::{GuestFile, GuestInterface};
pub use api::cluster::{ClusterMember, ClusterStatus};
pub use api::ha::{HaResource, HaStyle};
pub use api::node::Bridge;
pub use api::pools::Pool;
pub use api::qemu::{CloneRequest, Snapshot, VmStatus};
pub use api::resources::{GuestKind, NodeRow, NodeState, PowerState, Resources, StorageRow, VmRow};
pub use api::storage::{DownloadRequest, Storage, Volume};
pub use api::tasks::{Task, TaskFilter, TaskSource, TaskState};
pub use api::users::{Token, User};
pub use client::{CallReport, Client, Credentials, Observer, Options};
pub use error::{Error, ErrorKind, MissingPrivilege, ParseError};
pub use model::config::{ConfigUpdate, VmConfig};
pub use model::devices::{Drive, NetDevice, Smbios};
pub use model::ids::{MacAddr, NodeName, PoolId, StorageId, Vmid, VolumeId};
pub use model::property::PropertyString;
pub use model::tags::Tags;
pub use model::upid::Upid;
pub use net::endpoint::Endpoint;
pub use net::failover::Failover;
pub use net::https::{HttpsTransport, MAX_REPLY_BYTES};
pub use net::transport::{Transport, TransportError};
pub use net::trust::{CaBundle, Fingerprint, Trust};
