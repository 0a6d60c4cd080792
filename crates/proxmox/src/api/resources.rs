//! The cluster's inventory.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::{Error, NodeName, PoolId, Reader, StorageId, Tags, Vmid, client::Call, wire::Scalar};

/// Every node, and the guests and storages that the caller may audit. Others are silently left
/// out, so a missing row proves nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// VMs, templates and containers, sorted by VMID.
    pub vms: Vec<VmRow>,
    /// The nodes, sorted by name.
    pub nodes: Vec<NodeRow>,
    /// One row for each storage on each node, sorted by node and then storage.
    pub storages: Vec<StorageRow>,
}

/// The kind of a guest. Both kinds share one range of VMIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestKind {
    /// A QEMU virtual machine.
    Vm,
    /// An LXC container.
    Container,
}

/// Whether a guest runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    /// The guest has a process, which may be paused.
    Running,
    /// The guest has no process.
    Stopped,
    /// The guest's node has not reported on it lately, or not yet.
    Unknown,
}

impl PowerState {
    pub(crate) fn from_status(status: Option<&str>) -> Self {
        match status {
            Some("stopped") => Self::Stopped,
            None | Some("unknown") => Self::Unknown,
            // The rest are QEMU's run states, such as `paused` and `io-error`.
            Some(_) => Self::Running,
        }
    }
}

/// A guest in the inventory. Uptime and usage are left out, so that equal rows mean "no change".
///
/// `name`, `power`, `is_template`, `cpus` and `memory_bytes` come from statistics: they lag by
/// seconds, are absent for a new guest, and outlive a dead node by five minutes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmRow {
    /// The guest's id.
    pub vmid: Vmid,
    /// VM or container.
    pub kind: GuestKind,
    /// The node that holds the guest's configuration.
    pub node: NodeName,
    /// The lock on the guest, such as `backup`.
    pub lock: Option<String>,
    /// The guest's tags.
    pub tags: Tags,
    /// The guest's pool, if the caller may audit that.
    pub pool: Option<PoolId>,
    /// The guest's HA state, if it is an HA resource.
    pub ha_state: Option<String>,
    /// The guest's name.
    pub name: Option<String>,
    /// Whether the guest runs.
    pub power: PowerState,
    /// Whether the guest is a template.
    pub is_template: bool,
    /// The guest's number of virtual CPUs.
    pub cpus: Option<u32>,
    /// The guest's configured memory.
    pub memory_bytes: Option<u64>,
}

impl VmRow {
    /// The row of a VM that has no statistics yet.
    pub fn new(vmid: Vmid, node: NodeName) -> Self {
        Self {
            vmid,
            kind: GuestKind::Vm,
            node,
            lock: None,
            tags: Tags::default(),
            pool: None,
            ha_state: None,
            name: None,
            power: PowerState::Unknown,
            is_template: false,
            cpus: None,
            memory_bytes: None,
        }
    }
}

/// Whether a node takes part in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// The node is a member.
    Online,
    /// The node is not a member.
    Offline,
    /// The node has sent no statistics lately.
    Unknown,
}

/// A node in the inventory. The figures need `Sys.Audit` on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRow {
    /// The node's name.
    pub name: NodeName,
    /// Whether the node is online.
    pub state: NodeState,
    /// Whether the node is in HA maintenance mode, in which guests are moved away from it.
    pub is_in_maintenance: bool,
    /// The node's number of logical CPUs.
    pub cpus: Option<u32>,
    /// The node's memory.
    pub memory_bytes: Option<u64>,
    /// The memory in use, by guests and the host.
    pub used_memory_bytes: Option<u64>,
}

/// A storage as one node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageRow {
    /// The storage's name.
    pub id: StorageId,
    /// The node.
    pub node: NodeName,
    /// Whether the node reports that it can use the storage.
    pub is_available: bool,
    /// Whether every node sees the same content.
    pub is_shared: bool,
    /// The content types, such as `images` and `iso`.
    pub content: BTreeSet<String>,
    /// The storage's size.
    pub total_bytes: Option<u64>,
    /// The space in use.
    pub used_bytes: Option<u64>,
}

/// A raw row. It borrows from the reply, which may have thousands and is read every few seconds.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Row<'a> {
    r#type: Scalar<'a>,
    node: Scalar<'a>,
    status: Scalar<'a>,
    vmid: Scalar<'a>,
    name: Scalar<'a>,
    lock: Scalar<'a>,
    tags: Scalar<'a>,
    pool: Scalar<'a>,
    hastate: Scalar<'a>,
    template: Scalar<'a>,
    maxcpu: Scalar<'a>,
    maxmem: Scalar<'a>,
    mem: Scalar<'a>,
    storage: Scalar<'a>,
    shared: Scalar<'a>,
    content: Scalar<'a>,
    maxdisk: Scalar<'a>,
    disk: Scalar<'a>,
}

impl Row<'_> {
    fn guest(&self, kind: GuestKind) -> Option<VmRow> {
        Some(VmRow {
            vmid: self.vmid.vmid()?,
            kind,
            node: self.node.parse()?,
            lock: self.lock.string(),
            tags: Tags::from_list(&self.tags.string().unwrap_or_default()),
            pool: self.pool.parse(),
            ha_state: self.hastate.string(),
            name: self.name.string(),
            power: PowerState::from_status(self.status.text()),
            is_template: self.template.flag(),
            cpus: self.maxcpu.number(),
            memory_bytes: self.maxmem.number(),
        })
    }

    fn host(&self) -> Option<NodeRow> {
        Some(NodeRow {
            name: self.node.parse()?,
            state: match self.status.text() {
                Some("online") => NodeState::Online,
                Some("offline") => NodeState::Offline,
                _ => NodeState::Unknown,
            },
            is_in_maintenance: self.hastate.text() == Some("maintenance"),
            cpus: self.maxcpu.number(),
            memory_bytes: self.maxmem.number(),
            used_memory_bytes: self.mem.number(),
        })
    }

    fn storage(&self) -> Option<StorageRow> {
        Some(StorageRow {
            id: self.storage.parse()?,
            node: self.node.parse()?,
            is_available: self.status.text() == Some("available"),
            is_shared: self.shared.flag(),
            content: self.content.comma_list(),
            total_bytes: self.maxdisk.number(),
            used_bytes: self.disk.number(),
        })
    }
}

impl Reader {
    /// The whole inventory, in one call that the node answers from memory.
    pub async fn cluster_resources(&self) -> Result<Resources, Error> {
        let reply = self.call(Call::get("/cluster/resources", &[])).await?;
        let mut all = Resources::default();
        for row in reply.rows::<Row>()? {
            match row.r#type.text() {
                Some("qemu") => all.vms.extend(row.guest(GuestKind::Vm)),
                Some("lxc") => all.vms.extend(row.guest(GuestKind::Container)),
                Some("node") => all.nodes.extend(row.host()),
                Some("storage") => all.storages.extend(row.storage()),
                _ => {}
            }
        }
        all.vms.shrink_to_fit();
        all.vms.sort_unstable_by_key(|vm| vm.vmid);
        all.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        all.storages
            .sort_by(|a, b| (&a.node, &a.id).cmp(&(&b.node, &b.id)));
        Ok(all)
    }
}
