//! What can go wrong: [`Rule`]s that disturb calls, and an operator's [`Action`]s.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    config::{Acl, Image, Network, TagPolicy, VmSpec},
    guests::Behaviour,
    seconds,
};

/// A fault, and the calls that it strikes. Every filter that is set must match. A call suffers
/// one fault at most, and so does its task: that of the oldest rule that fires.
/// Calls under `/sim/` are never struck.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// What happens.
    pub fault: Fault,
    /// The HTTP method.
    pub method: Option<String>,
    /// The route as Proxmox's schema writes it: `/nodes/{node}/qemu/{vmid}/clone`.
    pub route: Option<String>,
    /// The full id of the user or token.
    pub caller: Option<String>,
    /// The VMID in the path, or a clone's `newid`.
    pub vmid: Option<u32>,
    /// How many matching calls pass before the rule may fire.
    #[serde(default)]
    pub skip: u64,
    /// How often the rule fires at most.
    pub count: Option<u64>,
    /// The chance that the rule fires on a call; certain if unset.
    pub probability: Option<f64>,
}

impl Rule {
    /// A rule that strikes every call.
    pub fn new(fault: Fault) -> Self {
        Self {
            fault,
            method: None,
            route: None,
            caller: None,
            vmid: None,
            skip: 0,
            count: None,
            probability: None,
        }
    }

    /// Strikes only calls with this method and route.
    #[must_use]
    pub fn on(self, method: &str, route: &str) -> Self {
        Self {
            method: Some(method.into()),
            route: Some(route.into()),
            ..self
        }
    }

    /// Strikes only calls by this user or token.
    #[must_use]
    pub fn by(self, caller: &str) -> Self {
        Self {
            caller: Some(caller.into()),
            ..self
        }
    }

    /// Strikes only the `n`th matching call, counted from 1.
    #[must_use]
    pub fn nth(self, n: u64) -> Self {
        Self {
            skip: n.saturating_sub(1),
            count: Some(1),
            ..self
        }
    }

    /// Fires at most `count` times.
    #[must_use]
    pub fn times(self, count: u64) -> Self {
        Self {
            count: Some(count),
            ..self
        }
    }

    /// Fires with this probability.
    #[must_use]
    pub fn chance(self, probability: f64) -> Self {
        Self {
            probability: Some(probability),
            ..self
        }
    }
}

/// What happens to a call. The task faults match only calls that start a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Fault {
    /// The call has no effect and gets an error.
    FailBefore {
        /// The HTTP status, such as 500 or 595.
        status: u16,
    },
    /// The call takes effect, but gets an error.
    FailAfter {
        /// The HTTP status, such as 500 or 596 to 599.
        status: u16,
    },
    /// The caller gets no reply for a time, and then 596.
    Hang {
        /// How long the call hangs.
        #[serde(with = "seconds")]
        duration: Duration,
        /// Whether the call takes effect, which it does at once.
        takes_effect: bool,
    },
    /// The call is held up on its way, and is served even if its caller has given up by then.
    Delay {
        /// How long the call is delayed.
        #[serde(with = "seconds")]
        duration: Duration,
    },
    /// The connection closes with no reply.
    Drop {
        /// Whether the call takes effect.
        takes_effect: bool,
    },
    /// The call takes effect, and is answered with 200 and this body.
    Garble {
        /// The body.
        body: String,
    },
    /// The task fails midway and cleans up after itself.
    TaskFails,
    /// The task's worker is killed midway. A clone leaves its VM locked.
    TaskKilled,
    /// The task succeeds with `WARNINGS: 1`.
    TaskWarns,
    /// The task takes longer.
    TaskSlow {
        /// The extra time that the task takes.
        #[serde(with = "seconds")]
        duration: Duration,
    },
    /// The task times out waiting for its first lock.
    LockTimeout,
    /// A destroy task cannot free the disks, which leak. It ends `OK` on 8, and in warnings on 9.
    DisksLeak,
    /// QEMU cannot get a starting VM's memory, which only the task's log says.
    QemuExits,
    /// The clean-up of an earlier stop finds the VM started, and holds its file lock for three
    /// times as long as others wait for it.
    LateCleanup,
    /// Another client creates a VM at a clone's or create's new VMID, just before the call.
    VmidTaken,
    /// Like `VmidTaken`, but between a clone's reply and its first step.
    VmidTakenInTask,
    /// An operator acts just before the call is served.
    Before {
        /// What the operator does.
        action: Action,
    },
    /// An operator acts just after the call is served.
    After {
        /// What the operator does.
        action: Action,
    },
}

/// Something that an operator, another tool or bad luck does, at once and without the API.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
#[expect(missing_docs, reason = "each variant's text covers its fields")]
pub enum Action {
    /// Creates a VM, template or container.
    Create { vm: VmSpec },
    /// Creates `count` running VMs of 512 MiB at the free ids from `first_vmid`, over all hosts.
    CreateMany { first_vmid: u32, count: u32 },
    /// Makes a stopped full clone, with the same name, description and tags but a new UUID. With
    /// `keep_uuid` it is what restoring a backup to another id gives.
    Copy {
        vmid: u32,
        new_vmid: u32,
        #[serde(default)]
        keep_uuid: bool,
    },
    /// Moves a VM and its local disks. Refused while it is locked or has a local ISO.
    Migrate { vmid: u32, target: String },
    /// Starts a VM.
    Start { vmid: u32 },
    /// Stops a VM.
    Stop { vmid: u32 },
    /// Pauses a running VM.
    Pause { vmid: u32 },
    /// Reboots a guest from within. With `reboot: 0` its VM stops instead.
    Reboot { vmid: u32 },
    /// Renames a VM.
    Rename { vmid: u32, name: String },
    /// Sets a config key unchecked, or removes it.
    SetConfig {
        vmid: u32,
        key: String,
        value: Option<String>,
    },
    /// Sets or clears the protection flag.
    Protect { vmid: u32, on: bool },
    /// Sets the config lock, for example to `backup`.
    Lock { vmid: u32, lock: String },
    /// Runs `qm unlock`.
    Unlock { vmid: u32 },
    /// Puts a VM under HA, as started if it runs or is starting; or takes it out.
    Ha { vmid: u32, on: bool },
    /// Stops and destroys a VM, with every disk named for it. Refused while a task works on it.
    Delete { vmid: u32 },
    /// Makes the volume `<storage>:vm-9999-<name>` as the CSI plugin does, and attaches it.
    AttachCsiVolume {
        vmid: u32,
        storage: String,
        name: String,
    },
    /// Moves a VM's disk to another storage, and deletes the old volume.
    MoveDisk {
        vmid: u32,
        key: String,
        storage: String,
    },
    /// Puts a file at `<storage>:iso/<name>`.
    PutIso {
        node: String,
        storage: String,
        name: String,
        content: Vec<u8>,
    },
    /// Puts an image at `<storage>:import/<name>`, as if downloaded.
    PutImage {
        node: String,
        storage: String,
        name: String,
        #[serde(default)]
        image: Image,
    },
    /// Puts a disk of 4 MiB that no config names at `volid`, such as `ceph:vm-100-cloudinit`.
    PutDisk { node: String, volid: String },
    /// Makes a URL serve an image, in place of what it served.
    ServeImage { image: Image },
    /// Makes a URL serve nothing.
    WithdrawImage { url: String },
    /// Replaces a bridge's DHCP servers and router. Running guests follow at once.
    SetNetwork { bridge: String, network: Network },
    /// Gives a running guest other DHCP addresses.
    Renumber { vmid: u32 },
    /// Puts a host in HA maintenance, which moves its HA VMs away, or takes it out.
    Maintenance { node: String, on: bool },
    /// Removes a volume, from every host that has one of that id.
    DeleteVolume { volid: String },
    /// Sets how a VM's guest behaves, or with no `vmid` the default.
    SetGuest {
        vmid: Option<u32>,
        behaviour: Behaviour,
    },
    /// Cuts a host's power: its tasks are killed and its VMs stop.
    HostDown { node: String },
    /// Cuts a host off: its tasks and VMs go on, out of reach.
    HostUnreachable { node: String },
    /// Cuts a host off from the others only. It has no quorum, but answers the requests that
    /// arrive at it, from the list of guests as it was.
    HostIsolated { node: String },
    /// Brings a host back. After a power cut, its `onboot` and HA VMs start.
    HostUp { node: String },
    /// Cuts a host's power, and brings it back after a time.
    HostReboot {
        node: String,
        #[serde(with = "seconds")]
        duration: Duration,
    },
    /// Takes quorum away, or gives it back.
    Quorum { on: bool },
    /// Leaves a storage no free space, or gives it back.
    FillStorage { storage: String, on: bool },
    /// Takes a storage down on one host, or with no `node` on all; or brings it back.
    StorageDown {
        storage: String,
        node: Option<String>,
        on: bool,
    },
    /// Makes each probe of a storage take this long.
    SlowStorage {
        storage: String,
        #[serde(with = "seconds")]
        duration: Duration,
    },
    /// Replaces the datacenter's rules for tags.
    SetTagPolicy { policy: TagPolicy },
    /// Upgrades from version 8 to 9. Each HA group in use becomes the rule `ha-group-<name>`.
    Upgrade,
    /// Like `Upgrade`, but HA groups stay in force, and rules are refused, until an `Upgrade`.
    UpgradeKeepingHaGroups,
    /// Makes a user or token fail authentication, as if removed.
    Revoke { who: String },
    /// Makes a user or token fail authentication, as expired.
    Expire { who: String },
    /// Invalidates every ticket issued so far.
    ExpireTickets,
    /// Takes privileges from a user or token, on every path.
    Restrict {
        who: String,
        privileges: Vec<String>,
    },
    /// Undoes `Revoke`, `Expire` and `Restrict`.
    Restore { who: String },
    /// Gives a token a new secret, or a user a new password.
    SetSecret { who: String, secret: String },
    /// Adds an entry to the access control list, or removes it.
    Grant { acl: Acl, on: bool },
    /// Freezes the guests' rows of `/cluster/resources` as they are, or lets them move again.
    StaleRows { on: bool },
    /// Leaves a VM out of `/cluster/resources`, or shows it again.
    HideRow { vmid: u32, on: bool },
    /// Ends every rule and maintenance, and brings back hosts, quorum, storages, credentials and rows.
    /// What was done to VMs stays, locks and protection included.
    HealAll,
}

impl Fault {
    /// The name under which this kind is counted.
    pub fn name(&self) -> String {
        kind_of(self)
    }
}

impl Action {
    /// The name under which this kind is counted.
    pub fn name(&self) -> String {
        kind_of(self)
    }
}

fn kind_of(tagged: &impl Serialize) -> String {
    let value = serde_json::to_value(tagged).unwrap_or_default();
    value["kind"].as_str().unwrap_or_default().to_owned()
}
