use std::collections::BTreeMap;

use super::{
    Acl, Arch, Config, Image, Kind, Network, Node, Storage, TagPolicy, Timing, Token, User,
    Version, VmSpec,
};
use crate::guests::Behaviour;

/// The typical site's token with every privilege.
pub const ADMIN_TOKEN: &str = "admin@pve!admin";
/// The secret of [`ADMIN_TOKEN`].
pub const ADMIN_SECRET: &str = "00000000-0000-4000-8000-00000000ad01";
/// The user that owns [`ADMIN_TOKEN`].
pub const ADMIN_USER: &str = "admin@pve";
/// The password of [`ADMIN_USER`].
pub const ADMIN_PASSWORD: &str = "simulated";
/// The typical site's template: on `pve1`, with the tags `capi` and `ubuntu`, the snapshot
/// `base`, 2 cores, 2 GiB, a 10 GiB `scsi0` on [`IMAGE_STORAGE`] and `net0` on `vmbr0`.
pub const TEMPLATE_VMID: u32 = 9000;
/// The pool that holds the template.
pub const TEMPLATE_POOL: &str = "templates";
/// An empty pool for new VMs.
pub const VM_POOL: &str = "capi";
/// The shared storage for disks. Each host also has `local-lvm`.
pub const IMAGE_STORAGE: &str = "ceph";
/// The shared storage for ISO images. Each host also has `local`.
pub const ISO_STORAGE: &str = "isos";
/// Each host's own storage for files.
pub const LOCAL_FILES: &str = "local";
/// Each host's own storage for disks.
pub const LOCAL_DISKS: &str = "local-lvm";
/// The URL of [`Image::default`], which the typical site can download.
pub const IMAGE_URL: &str = "https://images.example/node.qcow2";
/// The SHA-256 of what [`IMAGE_URL`] serves.
pub const IMAGE_SHA256: &str = "1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace1ace";

impl Config {
    /// A site of three hosts, `pve1` to `pve3`, on version 9 and the `fast` profile. The constants
    /// of this module name what it has.
    pub fn typical() -> Self {
        Self {
            name: "sim".into(),
            version: Version::V9,
            seed: 0,
            epoch: 1_800_000_000,
            timing: Timing::fast(),
            schema: None,
            nodes: Vec::new(),
            storages: vec![
                Storage::new(IMAGE_STORAGE, "rbd", &["images", "rootdir"], 1 << 20).shared(),
                Storage::new(ISO_STORAGE, "nfs", &["iso"], 1024).shared(),
                Storage::new(LOCAL_FILES, "dir", &["iso", "vztmpl", "backup"], 100),
                Storage::new(LOCAL_DISKS, "lvmthin", &["images", "rootdir"], 4096),
            ],
            images: vec![Image::default()],
            networks: BTreeMap::new(),
            cpu_models: Vec::new(),
            mediated: BTreeMap::new(),
            tag_policy: TagPolicy::default(),
            next_ids: None,
            pools: vec![TEMPLATE_POOL.into(), VM_POOL.into()],
            vms: vec![VmSpec {
                pool: Some(TEMPLATE_POOL.into()),
                tags: vec!["capi".into(), "ubuntu".into()],
                snapshots: vec!["base".into()],
                ..VmSpec::template(TEMPLATE_VMID, "pve1", IMAGE_STORAGE)
            }],
            users: vec![User {
                id: ADMIN_USER.into(),
                password: Some(ADMIN_PASSWORD.into()),
                tokens: vec![Token {
                    name: "admin".into(),
                    secret: ADMIN_SECRET.into(),
                    privsep: false,
                }],
            }],
            roles: BTreeMap::new(),
            minted_suffix: String::new(),
            acls: vec![Acl::new("/", ADMIN_USER, "Administrator")],
            guest: Behaviour::Ok,
        }
        .with_nodes(3)
    }

    /// The typical site without its template and its shared storages. [`LOCAL_FILES`] also holds
    /// `import` content.
    pub fn local_only() -> Self {
        let mut config = Self::typical().with_import(LOCAL_FILES);
        config.vms.clear();
        config.storages.retain(|storage| !storage.shared);
        config
    }

    /// Lets a storage hold `import` content.
    #[must_use]
    pub fn with_import(mut self, storage: &str) -> Self {
        for known in &mut self.storages {
            if known.name == storage && !known.holds("import") {
                known.content.push("import".into());
            }
        }
        self
    }

    /// Makes a URL serve an image.
    #[must_use]
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// Gives a host `devices` of a PCI resource mapping.
    #[must_use]
    pub fn with_pci(mut self, node: &str, mapping: &str, devices: u8) -> Self {
        for host in self.nodes.iter_mut().filter(|host| host.name == node) {
            host.pci.insert(mapping.into(), devices);
        }
        self
    }

    /// Makes a PCI mapping mediated: each of its cards gives `instances` of the type `kind`.
    #[must_use]
    pub fn with_mdev(mut self, mapping: &str, kind: &str, instances: u8) -> Self {
        let kinds = self.mediated.entry(mapping.into()).or_default();
        kinds.insert(kind.into(), instances);
        self
    }

    /// Adds a storage.
    #[must_use]
    pub fn with_storage(mut self, storage: Storage) -> Self {
        self.storages.push(storage);
        self
    }

    /// Gives every host an SDN vnet.
    #[must_use]
    pub fn with_vnet(mut self, vnet: &str, zone: &str) -> Self {
        for host in &mut self.nodes {
            host.vnets.insert(vnet.into(), zone.into());
        }
        self
    }

    /// Puts a DHCP server or a router on a bridge or vnet.
    #[must_use]
    pub fn with_network(mut self, bridge: &str, network: Network) -> Self {
        self.networks.insert(bridge.into(), network);
        self
    }

    /// Replaces the hosts with `pve1` to `pve<count>`.
    #[must_use]
    pub fn with_nodes(mut self, count: usize) -> Self {
        let node = |number| Node {
            name: format!("pve{number}"),
            ..Node::default()
        };
        self.nodes = (1..=count).map(node).collect();
        self
    }

    /// Adds the privilege-separated token `user@realm!name`, and grants both it and its user each
    /// `(path, role)`.
    #[must_use]
    pub fn with_token(mut self, id: &str, secret: &str, grants: &[(&str, &str)]) -> Self {
        let (user, name) = id.split_once('!').unwrap_or((id, ""));
        let token = Token {
            name: name.into(),
            secret: secret.into(),
            privsep: true,
        };
        match self.users.iter_mut().find(|known| known.id == user) {
            Some(known) => known.tokens.push(token),
            None => self.users.push(User {
                id: user.into(),
                password: None,
                tokens: vec![token],
            }),
        }
        for (path, role) in grants {
            self.acls
                .extend([Acl::new(path, user, role), Acl::new(path, id, role)]);
        }
        self
    }

    /// Adds a custom role.
    #[must_use]
    pub fn with_role(mut self, name: &str, privileges: &[&str]) -> Self {
        self.roles.insert(
            name.into(),
            privileges.iter().map(|&name| name.into()).collect(),
        );
        self
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::typical()
    }
}

/// 256 GiB, 64 cores, `vmbr0` and `vmbr1`.
impl Default for Node {
    fn default() -> Self {
        Self {
            name: String::new(),
            memory_mib: 256 * 1024,
            cores: 64,
            bridges: vec!["vmbr0".into(), "vmbr1".into()],
            unlisted_bridges: Vec::new(),
            mtu: BTreeMap::new(),
            vnets: BTreeMap::new(),
            arch: Arch::X86_64,
            pci: BTreeMap::new(),
        }
    }
}

/// A qcow2 file of 600 MiB with a disk of 3.5 GiB, at [`IMAGE_URL`].
impl Default for Image {
    fn default() -> Self {
        Self {
            url: IMAGE_URL.into(),
            checksum: IMAGE_SHA256.into(),
            format: "qcow2".into(),
            file_mib: 600,
            virtual_mib: 3584,
        }
    }
}

impl Image {
    /// An image like the default one.
    pub fn new(url: &str, checksum: &str) -> Self {
        Self {
            url: url.into(),
            checksum: checksum.into(),
            ..Self::default()
        }
    }
}

impl Storage {
    /// A storage that each host has for itself.
    pub fn new(name: &str, kind: &str, content: &[&str], size_gib: u64) -> Self {
        Self {
            name: name.into(),
            kind: kind.into(),
            content: content.iter().map(|&content| content.into()).collect(),
            shared: false,
            size_gib,
            nodes: Vec::new(),
            sparse: false,
            disabled: false,
        }
    }

    /// Makes the storage one storage that all hosts see.
    #[must_use]
    pub fn shared(self) -> Self {
        Self {
            shared: true,
            ..self
        }
    }
}

impl VmSpec {
    /// A stopped VM with no devices.
    pub fn new(vmid: u32, node: &str, name: &str) -> Self {
        Self {
            vmid,
            node: node.into(),
            name: name.into(),
            ..Self::default()
        }
    }

    /// A template like the typical site's, with its disk on `storage`.
    pub fn template(vmid: u32, node: &str, storage: &str) -> Self {
        Self {
            kind: Kind::Template,
            ..Self::new(vmid, node, &format!("template-{vmid}"))
        }
        .with("agent", "1")
        .with("boot", "order=scsi0")
        .with("cores", "2")
        .with("memory", "2048")
        .with("net0", "virtio,bridge=vmbr0")
        .with("ostype", "l26")
        .with("scsi0", &format!("{storage}:10"))
        .with("scsihw", "virtio-scsi-pci")
        .with("sockets", "1")
    }

    /// Sets a config key.
    #[must_use]
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.config.insert(key.into(), value.into());
        self
    }
}
