//! A Cluster API test bed made of plain processes.
//!
//! A [`Bed`] is a management cluster with the real clusterctl, Cluster API managers and IPAM
//! provider, and capve's shipped binary under its shipped RBAC. A [`Site`] is a simulated Proxmox
//! whose guests become the Nodes of workload clusters. A [`Scenario`] is one test on both.
//!
//! Of capve's crates, the bed may depend only on the simulator: it runs the manager as a program
//! and reads objects as JSON, as a user does. Start reading at `scenario/mod.rs` to write a test,
//! or at `bed.rs` to see how a bed starts.

pub mod checks;
pub mod wait;

mod api_server;
mod bed;
mod etcd;
mod host;
mod net;
mod objects;
mod pki;
mod process;
mod prometheus;
mod providers;
mod report;
mod scenario;
mod site;
mod stall;
mod tools;
mod tunnel;
mod workload;

pub use bed::{Bed, Options, Variables, cert_manager_crd, feature_gates, variables};
pub use host::{binaries, log_dir, repository};
pub use net::Subnet;
pub use objects::{Kind, Kube, Object, parse_yaml};
pub use pki::Authority;
pub use process::{last_lines, output, signal};
pub use prometheus::{Monitoring, Prometheus};
pub use providers::{Program, Provider, Replica};
pub use report::{cluster_state, report};
pub use rustix::process::Signal;
pub use scenario::{CLUSTER, CREDENTIALS, Scenario, Setup, block_on};
pub use site::{Site, TOKEN, with_privileges_for};
pub use stall::Stall;
pub use tools::{
    Cache, DebianProgram, KUBERNETES_VERSION, PrometheusTools, Tools, conda_forge, debootstrap,
};
pub use workload::StandInNodes;
