//! What an installation consists of when the simulator starts.

mod timing;
mod typical;

use std::{collections::BTreeMap, path::PathBuf};

use ipnet::{Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};
pub use timing::Timing;
pub use typical::*;

use crate::guests::Behaviour;

/// One Proxmox VE installation. The default is the three-host site of [`Config::typical`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The cluster's name. With `seed`, it identifies the installation.
    pub name: String,
    /// The Proxmox VE release to behave as.
    pub version: Version,
    /// The seed of all random choices: jitter, MAC addresses, UUIDs and random faults.
    pub seed: u64,
    /// The Unix time at which the simulated clock starts.
    pub epoch: u64,
    /// How long things take.
    #[serde(deserialize_with = "timing::profile_or_custom")]
    pub timing: Timing,
    /// A Proxmox API schema to check every request against.
    pub schema: Option<PathBuf>,
    /// The hosts. Requests arrive at the first, unless they are sent to another.
    pub nodes: Vec<Node>,
    /// The storages.
    pub storages: Vec<Storage>,
    /// The images that URLs serve. The simulator never dials a URL.
    pub images: Vec<Image>,
    /// The DHCP servers and routers, by bridge or vnet.
    pub networks: BTreeMap<String, Network>,
    /// The custom CPU models, without the `custom-` that a VM's config puts before them.
    pub cpu_models: Vec<String>,
    /// The PCI mappings that are mediated: how many instances of each type one card gives.
    pub mediated: BTreeMap<String, BTreeMap<String, u8>>,
    /// Which tags a caller without `Sys.Modify` on `/` may add and remove.
    pub tag_policy: TagPolicy,
    /// The datacenter's range for the next VMID, if one is set. Its end is not part of it.
    pub next_ids: Option<std::ops::Range<u32>>,
    /// The resource pools.
    pub pools: Vec<String>,
    /// The templates, VMs and containers that exist from the start.
    pub vms: Vec<VmSpec>,
    /// The users and their tokens.
    pub users: Vec<User>,
    /// Custom roles and their privileges. The built-in roles always exist.
    pub roles: BTreeMap<String, Vec<String>>,
    /// The access control list.
    pub acls: Vec<Acl>,
    /// The suffix of each token value made through the API, so that a test can find a leak.
    pub minted_suffix: String,
    /// How a guest behaves unless its VM or template says otherwise.
    pub guest: Behaviour,
}

/// A Proxmox VE release, written `8` or `9`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub enum Version {
    /// Proxmox VE 8.4.
    V8,
    /// Proxmox VE 9.
    V9,
}

impl TryFrom<u8> for Version {
    type Error = String;

    fn try_from(major: u8) -> Result<Self, String> {
        match major {
            8 => Ok(Self::V8),
            9 => Ok(Self::V9),
            _ => Err(format!("version {major} is neither 8 nor 9")),
        }
    }
}

impl From<Version> for u8 {
    fn from(version: Version) -> Self {
        match version {
            Version::V8 => 8,
            Version::V9 => 9,
        }
    }
}

/// A host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// The host's name.
    pub name: String,
    /// The host's memory.
    pub memory_mib: u64,
    /// The host's logical processors. No VM with more can start on it.
    pub cores: u32,
    /// The host's Linux bridges.
    pub bridges: Vec<String>,
    /// Bridges that work but that the API does not list, as when a sourced file defines them.
    pub unlisted_bridges: Vec<String>,
    /// The MTU of the host's bridges, vnets and port `eno1`, where that is not 1500. The first
    /// bridge has that port, and takes its MTU unless it has its own.
    pub mtu: BTreeMap<String, u32>,
    /// The host's SDN vnets, each with its zone.
    pub vnets: BTreeMap<String, String>,
    /// The architecture of the host's processors, and of its VMs unless they set `arch`.
    pub arch: Arch,
    /// How many devices the host has of each PCI resource mapping.
    pub pci: BTreeMap<String, u8>,
}

/// The datacenter options `user-tag-access` and `registered-tags`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TagPolicy {
    /// Which tags are allowed.
    pub user_allow: UserAllow,
    /// The tags that are allowed unless `user_allow` is `none`.
    pub user_allow_list: Vec<String>,
    /// The tags that are never allowed.
    pub registered: Vec<String>,
}

/// Which tags an ordinary caller may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UserAllow {
    /// No tags.
    None,
    /// The tags on the list.
    List,
    /// The tags on the list, and those of the guests that the caller may audit.
    Existing,
    /// Any tag.
    #[default]
    Free,
}

/// A processor architecture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arch {
    /// 64-bit x86.
    #[default]
    #[serde(rename = "x86_64")]
    X86_64,
    /// 64-bit ARM, whose VMs have no IDE bus.
    #[serde(rename = "aarch64")]
    Aarch64,
}

/// A disk image on the web.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Image {
    /// Where the image is.
    pub url: String,
    /// The checksum in hex. Its length gives the algorithm, and a check by any other fails.
    pub checksum: String,
    /// What the file really is: `qcow2`, `raw`, `vmdk`, or something that QEMU cannot read.
    pub format: String,
    /// The size of the file.
    pub file_mib: u32,
    /// The size of the disk in it.
    pub virtual_mib: u32,
}

/// What answers the guests on a bridge. Each subnet's router is its first address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The subnet whose upper half a DHCP server leases.
    pub dhcp4: Option<Ipv4Net>,
    /// The subnet for DHCPv6, whose addresses have the prefix length 128.
    pub dhcp6: Option<Ipv6Net>,
    /// The /64 that a router advertises.
    pub slaac: Option<Ipv6Net>,
}

/// A storage.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    /// The storage's id.
    pub name: String,
    /// The storage's plugin: `dir`, `nfs`, `cifs` and `cephfs` hold files; `rbd`, `lvmthin`,
    /// `zfspool` and `lvm` hold block devices, and `lvm` has no linked clones.
    #[serde(rename = "type")]
    pub kind: String,
    /// The content types: `images`, `iso`, `rootdir`, `vztmpl`, `import`, `snippets`, `backup`.
    pub content: Vec<String>,
    /// Whether all hosts see the same volumes. If not, each has a storage of the storage's own.
    #[serde(default)]
    pub shared: bool,
    /// The storage's capacity.
    pub size_gib: u64,
    /// The hosts that have the storage; all if empty.
    #[serde(default)]
    pub nodes: Vec<String>,
    /// Whether a `zfspool` makes thin disks. Without it, as on `lvm`, a disk takes its whole size.
    #[serde(default)]
    pub sparse: bool,
    /// Whether the storage is defined but switched off.
    #[serde(default)]
    pub disabled: bool,
}

/// A VM, template or container that is put in place without an API call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VmSpec {
    /// The VM's id.
    pub vmid: u32,
    /// The VM's host; the first if empty.
    pub node: String,
    /// The VM's name.
    pub name: String,
    /// Whether this is a VM, a template or a container.
    pub kind: Kind,
    /// Whether the VM runs.
    pub running: bool,
    /// The VM's pool.
    pub pool: Option<String>,
    /// The VM's tags.
    pub tags: Vec<String>,
    /// The names of the VM's snapshots.
    pub snapshots: Vec<String>,
    /// Further config keys as the API takes them: `scsi0: ceph:10` makes a 10 GiB disk. A CD
    /// drive may name an ISO that does not exist.
    pub config: BTreeMap<String, String>,
    /// How the VM's guest, and that of each clone, behaves.
    pub guest: Option<Behaviour>,
}

/// What a VMID stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A QEMU virtual machine.
    #[default]
    Vm,
    /// A QEMU template.
    Template,
    /// An LXC container.
    Container,
}

/// A user.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// The user's id, `name@realm`.
    pub id: String,
    /// The user's password, if it may log in.
    pub password: Option<String>,
    /// The user's API tokens.
    pub tokens: Vec<Token>,
}

/// An API token.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    /// The part of the token's id after `!`.
    pub name: String,
    /// The token's secret.
    pub secret: String,
    /// Whether the token is limited to what both its own ACL entries and its user's allow.
    #[serde(default = "yes")]
    pub privsep: bool,
}

/// An entry of the access control list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    /// Where the entry applies, such as `/pool/capi`.
    pub path: String,
    /// A user's or a token's full id.
    pub who: String,
    /// The role granted.
    pub role: String,
    /// Whether the entry reaches the paths below.
    #[serde(default = "yes")]
    pub propagate: bool,
}

impl Acl {
    /// An entry that propagates.
    pub fn new(path: &str, who: &str, role: &str) -> Self {
        Self {
            path: path.into(),
            who: who.into(),
            role: role.into(),
            propagate: true,
        }
    }
}

fn yes() -> bool {
    true
}
