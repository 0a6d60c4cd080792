//! How a run's Proxmox site and managers are set up.

use std::ops::RangeInclusive;

use capve_manager::controllers::Settings;
use capve_sim::{
    Config,
    config::{
        IMAGE_STORAGE, ISO_STORAGE, Kind, LOCAL_DISKS, TEMPLATE_POOL, Timing, VM_POOL, Version,
        VmSpec,
    },
};

use super::equipment;
use crate::secrets::TOKEN_SECRET;

/// The token of the manager under test.
pub const HOME_TOKEN: &str = "capve@pve!home";
/// The token of the other management cluster's manager.
pub(super) const NEIGHBOUR_TOKEN: &str = "neighbour@pve!capve";
/// The hosts.
pub const HOSTS: [&str; 3] = ["pve1", "pve2", "pve3"];
/// A `vmIDRange` so small that machines and foreign VMs collide, yet large enough for all.
pub(crate) const TIGHT_RANGE: RangeInclusive<u32> = 200..=215;

/// A manager's privileges on its VMs. The guest agent's privilege depends on the version.
pub(crate) const VM_PRIVILEGES: [&str; 11] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
];
/// A manager's privileges on templates, hosts, storages and bridges.
pub(crate) const SITE_PRIVILEGES: [&str; 7] = [
    "Datastore.Allocate",
    "Datastore.AllocateSpace",
    "Datastore.AllocateTemplate",
    "Datastore.Audit",
    "SDN.Use",
    "Sys.Audit",
    "VM.Clone",
];

/// How far the managers' tokens reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The tokens may act on every VM.
    Site,
    /// The tokens see and change only the VMs of one pool.
    Pool,
    /// The tokens have only what the layout's site grants them.
    Granted,
}

/// The choices that stay fixed during a run.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The seed of all random choices.
    pub seed: u64,
    /// The site, without the managers' tokens.
    pub site: Config,
    /// How far the tokens reach.
    pub reach: Reach,
    /// The `vmIDRange` of every machine.
    pub vmids: Option<RangeInclusive<u32>>,
    /// The managers' flags.
    pub settings: Settings,
    /// Whether the site is [equipped](Self::equipped).
    pub is_equipped: bool,
    /// Whether the tokens may [make identities](Self::with_identities).
    pub has_identities: bool,
}

impl Default for Layout {
    /// Three hosts on Proxmox VE 9 with realistic timing, and bystanders that look like machines.
    fn default() -> Self {
        let mut site = Config {
            timing: Timing::realistic(),
            ..Config::typical()
        };
        let bystander = |vmid, host, name| VmSpec {
            running: true,
            pool: Some(VM_POOL.into()),
            tags: vec!["capi".into(), "capve".into(), "ubuntu".into()],
            ..VmSpec::new(vmid, host, name)
        };
        site.vms.extend([
            bystander(100, "pve1", "alpha-0").with("scsi0", "ceph:10"),
            VmSpec {
                running: false,
                ..bystander(101, "pve2", "alpha-1").with("scsi0", "ceph:10")
            },
            VmSpec {
                kind: Kind::Container,
                ..bystander(*TIGHT_RANGE.start(), "pve3", "alpha-2")
            },
        ]);
        Self {
            seed: 0,
            site,
            reach: Reach::Site,
            vmids: None,
            settings: Settings::default(),
            is_equipped: false,
            has_identities: false,
        }
    }
}

impl Layout {
    /// Leaves the site no shared storage for ISO images, only each host's own.
    #[must_use]
    pub fn with_local_isos(mut self) -> Self {
        self.site
            .storages
            .retain(|storage| storage.name != ISO_STORAGE);
        self
    }

    pub(super) fn site_with_tokens(&self) -> Config {
        let agent = match self.site.version {
            Version::V8 => ["VM.Monitor"; 2],
            Version::V9 => ["VM.GuestAgent.FileRead", "VM.GuestAgent.Audit"],
        };
        let mut on_vms = [&VM_PRIVILEGES[..], &agent[..1]].concat();
        if self.is_equipped {
            on_vms.extend(equipment::ON_VMS.iter().chain(&agent[1..]));
        }
        let site = Config {
            seed: self.seed,
            minted_suffix: crate::secrets::MARKER.into(),
            ..self.site.clone()
        }
        .with_role("Machines", &on_vms)
        .with_role("Site", &SITE_PRIVILEGES)
        .with_role("Hosts", &["Sys.Audit"])
        .with_role("Equipment", &equipment::ON_SITE)
        .with_role("Identities", &super::platform::FOR_IDENTITIES)
        .with_role("Disks", &["Datastore.AllocateSpace"]);
        let mut grants =
            Vec::from_iter(self.has_identities.then(|| ("/".to_owned(), "Identities")));
        if self.is_equipped {
            grants.push(("/".to_owned(), "Equipment"));
            grants.extend(
                (self.reach == Reach::Pool).then(|| (format!("/storage/{LOCAL_DISKS}"), "Disks")),
            );
        }
        if self.reach == Reach::Site {
            grants.extend([("/".to_owned(), "Machines"), ("/".to_owned(), "Site")]);
        } else {
            grants.extend([
                ("/".to_owned(), "Hosts"),
                (format!("/pool/{VM_POOL}"), "Machines"),
                (format!("/pool/{TEMPLATE_POOL}"), "PVETemplateUser"),
                ("/sdn/zones/localnetwork".to_owned(), "PVESDNUser"),
                (format!("/storage/{IMAGE_STORAGE}"), "Disks"),
            ]);
            let holds_isos = site
                .storages
                .iter()
                .filter(|it| it.content.iter().any(|it| it == "iso"));
            grants.extend(
                holds_isos.map(|it| (format!("/storage/{}", it.name), "PVEDatastoreAdmin")),
            );
        }
        if self.reach == Reach::Granted {
            grants.clear();
        }
        let grants: Vec<(&str, &str)> = grants
            .iter()
            .map(|(path, role)| (path.as_str(), *role))
            .collect();
        site.with_token(HOME_TOKEN, TOKEN_SECRET, &grants)
            .with_token(NEIGHBOUR_TOKEN, TOKEN_SECRET, &grants)
    }
}
