//! The privileges that capve's credentials need, for all machines and for each feature.

use std::collections::BTreeSet;

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{Permissions, PoolId, Version};

/// What storing and deleting a seed needs on its storage.
pub const FOR_SEEDS: &[&str] = &["Datastore.AllocateTemplate", "Datastore.Allocate"];
/// What Proxmox's HA manager needs on `/`.
pub(crate) const FOR_HA: &[&str] = &["Sys.Audit", "Sys.Console"];
/// What moving a clone needs on the VM.
pub(crate) const FOR_MOVES: &str = "VM.Migrate";
/// What using a PCI mapping or a custom CPU type needs on it.
pub const FOR_MAPPINGS: &str = "Mapping.Use";

/// The path that guards a custom CPU type on release 9. A built-in type has none.
pub fn cpu_mapping(cpu_type: &str) -> Option<String> {
    let name = cpu_type.strip_prefix("custom-")?;
    Some(format!("/mapping/cpu/{name}"))
}

/// Where a privilege is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// On `/vms`, or the machines' pool.
    Machines,
    /// On the template, or its pool.
    Template,
    /// On the bridges of the machines and of their template.
    Bridges,
    /// On the storage for disks.
    Disks,
    /// On a storage for ISO images.
    Seeds,
    /// On the storage for imports.
    Imports,
    /// On `/pool`, or the pool that a site confines the namespace to.
    Pools,
    /// On the template's CPU type, if that is a custom one.
    CpuType,
    /// On this path and below it.
    Below(&'static str),
    /// On this path alone.
    At(&'static str),
}

/// Privileges, and where they are needed.
pub type Need = (Scope, &'static [&'static str]);

/// The privileges without which no machine can be created and deleted.
pub const REQUIRED: &[Need] = &[
    (Scope::Below("/nodes"), &["Sys.Audit"]),
    (Scope::Template, &["VM.Audit", "VM.Clone"]),
    (
        Scope::Machines,
        &[
            "VM.Allocate",
            "VM.Audit",
            "VM.Config.CDROM",
            "VM.Config.CPU",
            "VM.Config.Disk",
            "VM.Config.HWType",
            "VM.Config.Memory",
            "VM.Config.Network",
            "VM.Config.Options",
            "VM.PowerMgmt",
        ],
    ),
    (Scope::Bridges, &["SDN.Use"]),
    (Scope::Disks, &["Datastore.AllocateSpace"]),
    (Scope::Seeds, FOR_SEEDS),
];

/// The further privileges of the usual role: to remove a template's cloud-init drive from a clone,
/// see which pool a VM is in, list seeds, and read the quorum and the datacenter's range of VMIDs.
pub const ADVISED: &[Need] = &[
    (Scope::At("/"), &["Sys.Audit"]),
    (Scope::Machines, &["Pool.Audit", "VM.Config.Cloudinit"]),
    (Scope::Seeds, &["Datastore.Audit"]),
];

/// What cloning a template with a custom CPU type needs.
pub const FOR_CPU_TYPE: Need = (Scope::CpuType, &[FOR_MAPPINGS]);

/// The names in these needs, sorted.
pub fn names(needs: &[Need]) -> BTreeSet<&'static str> {
    let names = needs.iter().flat_map(|(_, names)| *names);
    names.copied().collect()
}

/// The [`REQUIRED`] privileges that are held on no path at all.
pub fn missing(permissions: &Permissions) -> BTreeSet<&'static str> {
    let mut missing = names(REQUIRED);
    missing.retain(|name| permissions.paths.values().all(|held| !held.contains(*name)));
    missing
}

/// The pool in which the credentials may create VMs, if they may create them nowhere else. A VM
/// whose spec names no pool joins it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HomePool(pub Option<PoolId>);

impl HomePool {
    /// Finds the pool in all of the credentials' privileges.
    pub fn of(permissions: &Permissions) -> Self {
        let may_allocate = |path: &str| permissions.allows(path, "VM.Allocate");
        if may_allocate("/vms") || may_allocate("/pool") {
            return Self(None);
        }
        let paths = permissions.paths.keys().filter(|path| may_allocate(path));
        let mut pools = paths.filter_map(|path| path.strip_prefix("/pool/"));
        let first = pools.next();
        let is_only = |first: &&str| pools.all(|pool| pool.starts_with(&format!("{first}/")));
        Self(first.filter(is_only).and_then(|pool| pool.parse().ok()))
    }
}

/// Something that needs further privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// Templates that are built from disk images.
    Images,
    /// Downloading those images.
    Downloads,
    /// Spreading clones over local storage.
    Moves,
    /// PCI devices.
    Pci,
    /// Proxmox HA.
    Ha,
    /// An identity for each cluster.
    Identity,
    /// Addresses from DHCP or SLAAC.
    Dhcp,
    /// Reading cloud-init's status from the guest.
    GuestChecks,
}

impl Feature {
    /// The privileges that the feature needs besides [`REQUIRED`].
    pub fn needs(self, version: Version) -> &'static [Need] {
        match self {
            Self::Images => &[
                (Scope::Machines, &["VM.Clone"]),
                (Scope::Imports, &["Datastore.Audit"]),
            ],
            Self::Downloads => &[
                (Scope::Below("/nodes"), &["Sys.AccessNetwork"]),
                (Scope::Imports, FOR_SEEDS),
            ],
            Self::Moves => &[(Scope::Machines, &[FOR_MOVES])],
            Self::Pci => &[(Scope::Below("/mapping/pci"), &[FOR_MAPPINGS])],
            Self::Ha => &[(Scope::At("/"), FOR_HA)],
            Self::Identity => &[
                (Scope::Pools, &["Pool.Allocate", "Pool.Audit", "VM.Audit"]),
                (Scope::At("/access/realm/pve"), &["Realm.AllocateUser"]),
                (Scope::At("/access/groups"), &["User.Modify"]),
                (Scope::At("/access"), &["Sys.Modify"]),
            ],
            Self::Dhcp | Self::GuestChecks if version.major < 9 => {
                &[(Scope::Machines, &["VM.Monitor"])]
            }
            Self::Dhcp => &[(Scope::Machines, &["VM.GuestAgent.Audit"])],
            Self::GuestChecks => &[(Scope::Machines, &["VM.GuestAgent.FileRead"])],
        }
    }

    /// The features that a machine requires, each with the field that asks for it. Moves and guest
    /// checks are optional, and the scheduler itself finds an unusable PCI mapping.
    pub fn required_by(
        cluster: &ProxmoxClusterSpec,
        machine: &ProxmoxMachineSpec,
    ) -> Vec<(Self, &'static str)> {
        let image = machine.image.as_ref();
        let mut devices = machine.network.network_devices.iter();
        let is_ha = machine.high_availability.or(cluster.high_availability) == Some(true);
        let is_dynamic = devices.any(|device| device.is_dynamic(false) || device.is_dynamic(true));
        let is_downloaded = image.is_some_and(|image| image.volume.is_none());
        [
            (image.is_some(), Self::Images, "spec.image"),
            (is_downloaded, Self::Downloads, "spec.image.url"),
            (is_ha, Self::Ha, "spec.highAvailability"),
            (cluster.identity.is_some(), Self::Identity, "spec.identity"),
            (is_dynamic, Self::Dhcp, "spec.network"),
        ]
        .into_iter()
        .filter_map(|(is_asked, feature, field)| is_asked.then_some((feature, field)))
        .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> BTreeSet<&str> {
        let is_part = |c: char| c.is_ascii_alphabetic() || c == '.';
        let all = text.split(|c| !is_part(c));
        all.filter(|word| word.trim_matches('.').contains('.') && !word.ends_with('.'))
            .filter(|word| word.starts_with(char::is_uppercase))
            .collect()
    }

    #[test]
    fn the_manuals_role_and_features_are_this_table() {
        let (_, role) = (include_str!("../../../docs/reference/credentials.md")
            .split_once("role add Capve --privs \""))
        .unwrap();
        let role = words(role.split_once('"').unwrap().0);
        assert_eq!(role, &names(REQUIRED) | &names(ADVISED));

        let manual = include_str!("../../../docs/reference/credentials.md");
        for (feature, title) in [
            (Feature::Images, "Building its template"),
            (Feature::Downloads, "Downloading an image"),
            (Feature::Moves, "Moving a clone"),
            (Feature::Pci, "PCI devices"),
            (Feature::Ha, "Proxmox HA"),
            (Feature::Identity, "An identity for each cluster"),
            (Feature::Dhcp, "Addresses from DHCP or SLAAC"),
            (Feature::GuestChecks, "Guest checks, which are optional"),
        ] {
            let start = format!("| {title} |");
            let row = manual.lines().find(|line| line.starts_with(&start));
            let [on_8, on_9] = [8, 9].map(|major| {
                names(feature.needs(Version {
                    major,
                    minor: 0,
                    patch: 0,
                }))
            });
            assert_eq!(
                &words(row.unwrap()) - &role,
                &(&on_8 | &on_9) - &role,
                "{title}"
            );
        }
    }
}
