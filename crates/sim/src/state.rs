//! The simulator's own record, for checkers. Times count from the simulator's start.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    config::{Image, Kind},
    faults::Rule,
    guests::Guest,
    seconds,
};

/// The caller of what the [`Config`](crate::Config) put in place.
pub const SETUP: &str = "setup";
/// The caller of an [`Action`](crate::faults::Action).
pub const OPERATOR: &str = "operator";

/// Everything but the journal, at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    /// The time of this snapshot.
    #[serde(with = "seconds")]
    pub now: Duration,
    /// Whether the cluster has quorum.
    pub quorate: bool,
    /// The hosts.
    pub nodes: Vec<Node>,
    /// The VMs, templates and containers that exist, by VMID.
    pub vms: Vec<Vm>,
    /// The VMs that no longer exist, in the order of their removal.
    pub ended: Vec<Vm>,
    /// The disks, ISO images and files to import.
    pub volumes: Vec<Volume>,
    /// The files that refused uploads left on the hosts that received them. No call removes them.
    pub refused_uploads: Vec<RefusedUpload>,
    /// The pools, each with its maker.
    pub pools: BTreeMap<String, Origin>,
    /// The users, each with its maker.
    pub users: BTreeMap<String, Origin>,
    /// The tokens by full id, each with its maker.
    pub tokens: BTreeMap<String, Origin>,
    /// The roles that are not built in, each with its maker.
    pub roles: BTreeMap<String, Origin>,
    /// The ACL entries as `<role> for <user or token> on <path>`, each with its maker.
    pub acls: BTreeMap<String, Origin>,
    /// The HA groups of version 8, or the node-affinity rules of 9, by name.
    pub ha_confinements: BTreeMap<String, HaConfinement>,
    /// The images that URLs serve.
    pub images: Vec<Image>,
    /// Every task, oldest first.
    pub tasks: Vec<Task>,
    /// The guests of the running VMs.
    pub guests: Vec<Guest>,
    /// The calls so far.
    pub calls: Vec<CallCount>,
    /// The fault rules in force.
    pub rules: Vec<Rule>,
    /// How often each kind of fault and action has happened.
    pub fired: BTreeMap<String, u64>,
    /// The distinct ways in which requests departed from the API schema.
    pub violations: Vec<String>,
}

impl State {
    /// One line for each thing that a client could leave behind, move or replace. Equal sets mean
    /// that the installation is as it was found, apart from configs and power states.
    pub fn holdings(&self) -> BTreeSet<String> {
        let mut lines = BTreeSet::new();
        for vm in &self.vms {
            let Vm {
                vmid,
                serial,
                kind,
                node,
                ..
            } = vm;
            lines.insert(format!("{kind:?} {vmid} (serial {serial}) on {node}"));
            lines.extend(vm.ha.as_ref().map(|_| format!("HA resource {vmid}")));
        }
        lines.extend(self.volumes.iter().map(|volume| {
            let node = volume.node.as_deref().unwrap_or("every host");
            format!("volume {} on {node}", volume.volid)
        }));
        for (kind, all) in [
            ("pool", &self.pools),
            ("user", &self.users),
            ("token", &self.tokens),
            ("role", &self.roles),
            ("ACL entry", &self.acls),
        ] {
            lines.extend(all.keys().map(|name| format!("{kind} {name}")));
        }
        lines.extend(self.ha_confinements.iter().map(|(name, it)| {
            format!(
                "HA group or rule {name} of {:?} on {:?}",
                it.resources, it.nodes
            )
        }));
        lines
    }
}

/// An HA group or a node-affinity rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HaConfinement {
    /// The group or rule's hosts, each with its priority.
    pub nodes: BTreeMap<String, u32>,
    /// Whether the group or rule's VMs may run nowhere else: `restricted` or `strict`.
    pub strict: bool,
    /// A rule's VMs. A group has none: see [`Vm::ha_group`].
    pub resources: BTreeSet<u32>,
    /// The group or rule's notes.
    pub comment: Option<String>,
    /// Who made the group or rule.
    pub created: Origin,
}

/// Who did something, and through which call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// A user's or token's full id, [`SETUP`] or [`OPERATOR`].
    pub caller: String,
    /// Method and route, as in `POST /nodes/{node}/qemu/{vmid}/clone`, or the action's name.
    pub call: String,
    /// When the call was served. Its task may have acted later.
    #[serde(with = "seconds")]
    pub at: Duration,
}

/// A host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// The host's name.
    pub name: String,
    /// Whether the host can be reached.
    pub online: bool,
    /// Whether the HA manager has the host in maintenance.
    pub maintenance: bool,
    /// The host's memory.
    pub memory_mib: u64,
}

/// One incarnation of a VMID.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vm {
    /// A number that no other incarnation has.
    pub serial: u64,
    /// The VM's id.
    pub vmid: u32,
    /// The VM's host.
    pub node: String,
    /// Whether this is a VM, a template or a container.
    pub kind: Kind,
    /// The VM's config, without pending changes.
    pub config: BTreeMap<String, String>,
    /// The changes that wait until the VM is stopped or started; `None` removes the key.
    pub pending: BTreeMap<String, Option<String>>,
    /// Whether the VM runs.
    pub running: bool,
    /// The VM's pool.
    pub pool: Option<String>,
    /// The state that HA is asked to keep the VM in, if it is under HA.
    pub ha: Option<String>,
    /// The VM's HA group, on version 8.
    pub ha_group: Option<String>,
    /// The notes of the VM's HA resource.
    pub ha_comment: Option<String>,
    /// Who made the VM.
    pub created: Origin,
    /// The parameters of the call that made it, which a clone's placeholder does not show.
    pub created_with: BTreeMap<String, String>,
    /// How often the VM was started.
    pub starts: u32,
    /// Who removed the VM; here `at` is when it vanished.
    pub ended: Option<Origin>,
}

impl Vm {
    /// A config key's value.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    /// The VM's name, which a placeholder lacks.
    pub fn name(&self) -> Option<&str> {
        self.get(if self.kind == Kind::Container {
            "hostname"
        } else {
            "name"
        })
    }

    /// The UUID in `smbios1`.
    pub fn uuid(&self) -> Option<&str> {
        self.get("smbios1")?
            .split(',')
            .find_map(|part| part.strip_prefix("uuid="))
    }

    /// The processors that the VM's sockets can hold.
    pub fn max_cpus(&self) -> u64 {
        let sockets = self.number("sockets").or(self.number("smp")).unwrap_or(1);
        self.number("cores").unwrap_or(1).saturating_mul(sockets)
    }

    /// The processors that its guest gets.
    pub fn cpus(&self) -> u64 {
        self.number("vcpus").unwrap_or_else(|| self.max_cpus())
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    /// The VM's memory.
    pub fn memory_mib(&self) -> u64 {
        let memory = self
            .get("memory")
            .map(|value| value.trim_start_matches("current="));
        memory.and_then(|mib| mib.parse().ok()).unwrap_or(512)
    }
}

/// A disk or a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    /// The volume's id: `ceph:vm-100-disk-0` or `isos:iso/seed.iso`.
    pub volid: String,
    /// The volume's host, unless the storage is shared.
    pub node: Option<String>,
    /// `images`, `iso`, `vztmpl` or `import`.
    pub content: String,
    /// The volume's size in bytes so far.
    pub size: u64,
    /// The VMID in the volume's name.
    pub owner: Option<u32>,
    /// Who made the volume.
    pub created: Origin,
}

/// The temporary file of an upload that was refused before its task began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusedUpload {
    /// The host that received the upload.
    pub node: String,
    /// The name that the file was to have.
    pub filename: String,
    /// The file's size in bytes.
    pub size: usize,
    /// Who sent the upload.
    pub created: Origin,
}

/// A task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The task's UPID.
    pub upid: String,
    /// The host that runs the task.
    pub node: String,
    /// The task's type, such as `qmclone`.
    pub kind: String,
    /// The id in the task's UPID: for a clone, the source.
    pub id: String,
    /// Who started the task, and when.
    pub origin: Origin,
    /// How the task ended.
    pub end: Option<TaskEnd>,
}

/// The end of a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskEnd {
    /// When the task ended.
    #[serde(with = "seconds")]
    pub at: Duration,
    /// `OK`, `WARNINGS: <n>`, or the error.
    pub status: String,
}

/// How often one caller made one call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallCount {
    /// The full id that the caller claimed; empty if none.
    pub caller: String,
    /// The HTTP method.
    pub method: String,
    /// The route, as in `/nodes/{node}/tasks`; `unknown` for those that do not exist.
    pub route: String,
    /// How many calls arrived.
    pub count: u64,
}

/// One entry of the journal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// When the change took effect.
    #[serde(with = "seconds")]
    pub at: Duration,
    /// Who caused the change.
    pub origin: Origin,
    /// What changed.
    pub target: Target,
    /// The kind of change.
    pub effect: Effect,
    /// The keys set, the new host or size, and the like.
    pub detail: String,
}

/// What a change was made to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Target {
    /// An incarnation of a VMID, and the caller that made it.
    Vm {
        vmid: u32,
        serial: u64,
        creator: String,
    },
    /// A volume, and the caller that made it.
    Volume { volid: String, creator: String },
    /// A pool, and the caller that made it.
    Pool { name: String, creator: String },
    /// An HA group or rule, and the caller that made it.
    HaConfinement { name: String, creator: String },
    /// A user, token, role or ACL entry, named as in [`State::holdings`], and the caller that made it.
    Access { name: String, creator: String },
    /// Hosts, quorum, credentials and the like.
    Site,
}

/// The kind of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The target was created.
    Created,
    /// The target's config, size, content, pool or HA state changed.
    Changed,
    /// The target moved to another host.
    Moved,
    /// The target started running.
    Started,
    /// The target stopped running.
    Stopped,
    /// The target was removed.
    Removed,
    /// The VM's guest finished booting, or failed to. The origin is that of the start.
    Booted,
}
