//! A typed client for the API of Proxmox VE 8 and 9.
//!
//! This crate depends on no other crate of capve, and knows nothing of Kubernetes. Start reading at
//! [`Client`], which sends the calls in `api/` over a [`Transport`] from `net/`.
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
mod parse_error;
#[cfg(test)]
mod testing;
mod wire;

pub use api::{
    access::{Permissions, Version},
    acl::{AclEntry, Grantee},
    agent::{GuestFile, GuestInterface},
    cluster::{ClusterMember, ClusterStatus},
    ha::{HaResource, HaStyle},
    node::Bridge,
    pools::Pool,
    qemu::{CloneRequest, Snapshot, VmStatus},
    resources::{GuestKind, NodeRow, NodeState, PowerState, Resources, StorageRow, VmRow},
    storage::{DownloadRequest, Storage, StorageSettings, Volume},
    tasks::{Task, TaskFilter, TaskSource, TaskState},
    users::{Token, User},
};
pub use client::{CallReport, Client, Credentials, Observer, Options, Reader};
pub use error::{Error, ErrorKind, MissingPrivilege};
pub use model::{
    config::{ConfigUpdate, VmConfig},
    devices::{Drive, NetDevice, Smbios},
    ids::{MacAddr, NodeName, PoolId, StorageId, Vmid, VolumeId},
    property::PropertyString,
    tags::Tags,
    upid::Upid,
};
pub use net::{
    endpoint::Endpoint,
    failover::Failover,
    https::HttpsTransport,
    proxy::Proxy,
    transport::{MAX_REPLY_BYTES, Transport, TransportError},
    trust::{CaBundle, Fingerprint, Trust},
};
pub use parse_error::ParseError;
