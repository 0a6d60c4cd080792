//! The privileges and built-in roles of each version.

use crate::config::Version;

/// The weakest built-in role of its group that has a privilege.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Audit,
    User,
    Admin,
    Root,
}
use Level::{Admin, Audit, Root, User};

const PRIVILEGES: [(&str, Level); 48] = [
    ("VM.Audit", Audit),
    ("VM.GuestAgent.Audit", Audit),
    ("VM.Backup", User),
    ("VM.Config.CDROM", User),
    ("VM.Config.Cloudinit", User),
    ("VM.Console", User),
    ("VM.GuestAgent.FileRead", User),
    ("VM.GuestAgent.FileSystemMgmt", User),
    ("VM.GuestAgent.FileWrite", User),
    ("VM.PowerMgmt", User),
    ("VM.Allocate", Admin),
    ("VM.Clone", Admin),
    ("VM.Config.CPU", Admin),
    ("VM.Config.Disk", Admin),
    ("VM.Config.HWType", Admin),
    ("VM.Config.Memory", Admin),
    ("VM.Config.Network", Admin),
    ("VM.Config.Options", Admin),
    ("VM.GuestAgent.Unrestricted", Admin),
    ("VM.Migrate", Admin),
    ("VM.Monitor", Admin),
    ("VM.Replicate", Admin),
    ("VM.Snapshot", Admin),
    ("VM.Snapshot.Rollback", Admin),
    ("Datastore.Audit", Audit),
    ("Datastore.AllocateSpace", User),
    ("Datastore.Allocate", Admin),
    ("Datastore.AllocateTemplate", Admin),
    ("SDN.Audit", Audit),
    ("SDN.Use", User),
    ("SDN.Allocate", Admin),
    ("Pool.Audit", Audit),
    ("Pool.Allocate", Admin),
    ("Mapping.Audit", Audit),
    ("Mapping.Use", User),
    ("Mapping.Modify", Admin),
    ("Sys.Audit", Audit),
    ("Sys.Console", Admin),
    ("Sys.Syslog", Admin),
    ("Sys.AccessNetwork", Root),
    ("Sys.Incoming", Root),
    ("Sys.Modify", Root),
    ("Sys.PowerMgmt", Root),
    ("Group.Allocate", Admin),
    ("Realm.AllocateUser", Admin),
    ("User.Modify", Admin),
    ("Realm.Allocate", Root),
    ("Permissions.Modify", Root),
];

pub const BUILT_IN: [&str; 17] = [
    "Administrator",
    "NoAccess",
    "PVEAdmin",
    "PVEAuditor",
    "PVEVMAdmin",
    "PVEVMUser",
    "PVETemplateUser",
    "PVEDatastoreAdmin",
    "PVEDatastoreUser",
    "PVESDNAdmin",
    "PVESDNUser",
    "PVEPoolAdmin",
    "PVEPoolUser",
    "PVEMappingAdmin",
    "PVEMappingUser",
    "PVESysAdmin",
    "PVEUserAdmin",
];

/// A set of privileges, one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Privileges(u64);

impl Privileges {
    pub fn parse(version: Version, names: &[String]) -> Result<Self, String> {
        let known = Self::all(version);
        match names.iter().find(|name| !known.has(name)) {
            Some(name) => Err(format!("invalid privilege '{name}'")),
            None => Ok(Self::select(version, |name, _| {
                names.iter().any(|wanted| wanted == name)
            })),
        }
    }

    pub fn all(version: Version) -> Self {
        Self::select(version, |_, _| true)
    }

    pub fn built_in(version: Version, role: &str) -> Option<Self> {
        let group = |prefixes: &[&str], top: Level| {
            Self::select(version, |name, level| {
                level <= top && prefixes.iter().any(|prefix| name.starts_with(prefix))
            })
        };
        Some(match role {
            "Administrator" => Self::all(version),
            "NoAccess" => Self::default(),
            "PVEAdmin" => group(&[""], Admin),
            "PVEAuditor" => group(&[""], Audit),
            "PVEVMAdmin" => group(&["VM."], Admin),
            "PVEVMUser" => group(&["VM."], User),
            "PVETemplateUser" => group(&["VM.Audit", "VM.Clone"], Admin),
            "PVEDatastoreAdmin" => group(&["Datastore."], Admin),
            "PVEDatastoreUser" => group(&["Datastore."], User),
            "PVESDNAdmin" => group(&["SDN."], Admin),
            "PVESDNUser" => group(&["SDN."], User),
            "PVEPoolAdmin" => group(&["Pool."], Admin),
            "PVEPoolUser" => group(&["Pool."], User),
            "PVEMappingAdmin" => group(&["Mapping."], Admin),
            "PVEMappingUser" => group(&["Mapping."], User),
            "PVESysAdmin" => group(&["Sys."], Admin),
            "PVEUserAdmin" => group(&["Group.", "Realm.", "User."], Admin),
            _ => return None,
        })
    }

    fn select(version: Version, wanted: impl Fn(&str, Level) -> bool) -> Self {
        let exists = |name: &str| match version {
            Version::V8 => !name.starts_with("VM.GuestAgent.") && name != "VM.Replicate",
            Version::V9 => name != "VM.Monitor",
        };
        let chosen = PRIVILEGES.iter().enumerate();
        let chosen = chosen.filter(|(_, (name, level))| exists(name) && wanted(name, *level));
        Self(chosen.fold(0, |bits, (bit, _)| bits | 1 << bit))
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let held = PRIVILEGES
            .iter()
            .enumerate()
            .filter(move |(bit, _)| self.0 >> bit & 1 == 1);
        held.map(|(_, (name, _))| *name)
    }

    pub fn has(self, name: &str) -> bool {
        self.names().any(|held| held == name)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
