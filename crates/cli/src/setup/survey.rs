//! Reads what a Proxmox has, and chooses the template, bridges and storages for the machines.

use std::collections::{BTreeMap, BTreeSet};

use capve_backend::proxmox::reads;
use capve_plan::{
    list,
    privileges::{self, Feature},
    scheduler::HostInfo,
};
use capve_proxmox::{
    Bridge, Client, Error, GuestKind, NodeName, NodeState, Storage, Version, VmConfig, VmRow,
};
use futures::future::try_join_all;

use crate::exit::{Exit, Failure};

/// Words in a template's name or tags that suggest it was made for Kubernetes.
const KUBERNETES_WORDS: [&str; 4] = ["kube", "k8s", "capi", "talos"];

/// The hosts, templates and pools of one Proxmox.
pub struct Survey {
    version: Version,
    /// The bridges and storages of each online host.
    hosts: BTreeMap<NodeName, (Vec<Bridge>, Vec<Storage>)>,
    templates: Vec<(VmRow, VmConfig)>,
    pub pools: BTreeSet<String>,
}

/// The template to clone.
pub struct Template {
    pub vmid: u32,
    pub host: String,
    pub boot_disk: Option<String>,
}

pub struct Choices {
    pub version: Version,
    pub template: Option<Template>,
    /// The machines' bridge.
    pub bridge: String,
    /// The hosts that have that bridge.
    pub hosts: Vec<String>,
    pub bridge_paths: BTreeSet<String>,
    /// The path of the template's custom CPU type.
    pub cpu_mapping: Option<String>,
    pub disk_storages: BTreeSet<String>,
    pub seed_storages: BTreeSet<String>,
    pub import_storages: BTreeSet<String>,
    /// Notes on the alternatives, and on anything that is missing.
    pub notes: Vec<String>,
}

impl Survey {
    pub async fn of(client: &Client) -> Result<Self, Error> {
        let version = client.version().await?;
        let (resources, pools) = futures::try_join!(client.cluster_resources(), client.pools())?;
        let nodes = resources.nodes.iter();
        let online = nodes.filter(|it| it.state == NodeState::Online);
        let hosts = try_join_all(online.map(async |row| {
            let host = &row.name;
            let found = futures::try_join!(client.bridges(host), reads::storages(client, host))?;
            Ok::<_, Error>((host.clone(), found))
        }));
        let mut hosts: BTreeMap<_, _> = hosts.await?.into_iter().collect();
        let is_usable = |row: &VmRow| {
            row.is_template && row.kind == GuestKind::Vm && hosts.contains_key(&row.node)
        };
        let read = async |row: VmRow| {
            let config = client.vm_config(&row.node, row.vmid).await?;
            Ok::<_, Error>((row, config))
        };
        let templates = try_join_all(resources.vms.into_iter().filter(is_usable).map(read)).await?;

        // Proxmox lists no bridge that is defined in a sourced file, but a template may use one.
        for name in templates.iter().flat_map(|(_, config)| bridges_of(config)) {
            let mut listed = hosts.values().flat_map(|(bridges, _)| bridges);
            if listed.all(|bridge| bridge.name != name) {
                for (bridges, _) in hosts.values_mut() {
                    bridges.push(Bridge {
                        name: name.clone(),
                        ..Bridge::default()
                    });
                }
            }
        }
        Ok(Self {
            version,
            templates,
            hosts,
            pools: pools.iter().map(ToString::to_string).collect(),
        })
    }

    pub fn choose(
        &self,
        vmid: Option<u32>,
        bridges: &[String],
        storages: &[String],
        features: &BTreeSet<Feature>,
    ) -> Result<Choices, Failure> {
        let mut notes = Vec::new();
        let has_images = features.contains(&Feature::Images);
        let template = self.template(vmid, has_images, &mut notes)?;
        let config = template.map(|(_, config)| config);
        let inherited: Vec<_> = config.into_iter().flat_map(bridges_of).collect();
        let bridges = self.bridges(bridges, &inherited, &mut notes)?;
        let bridge = bridges.first().cloned().unwrap_or_default();
        let has_bridge = |bridges: &[Bridge]| bridges.iter().any(|it| it.name == bridge);
        let hosts = (self.hosts.iter()).filter(|(_, (bridges, _))| has_bridge(bridges));
        let hosts: Vec<_> = hosts.map(|(name, _)| name.to_string()).collect();

        let drives = config.iter().flat_map(|it| it.drives().into_values());
        let in_use = drives
            .filter(|it| !it.is_cdrom || it.is_cloud_init())
            .filter_map(|it| it.volume);
        let mut disk_storages: BTreeSet<_> = in_use.map(|it| it.storage().to_string()).collect();
        let for_disks = || self.storages_for("images");
        let all: BTreeSet<_> = for_disks().map(|it| it.id.to_string()).collect();
        if let Some(unknown) = storages.iter().find(|id| !all.contains(*id)) {
            let all = list(&all);
            let message = format!("--storage: {unknown} holds no disk images; these do: {all}");
            return Err(Failure::usage(message));
        }
        let is_local =
            for_disks().any(|it| !it.is_shared && disk_storages.contains(it.id.as_str()));
        if is_local && hosts.len() > 1 && !features.contains(&Feature::Moves) {
            notes.push("the template is on local storage, so it serves only its own host; see --with moves".into());
        }
        disk_storages.extend(storages.iter().cloned());
        if storages.is_empty() && (has_images || template.is_none()) {
            disk_storages.extend(self.preferred("images", &hosts, &mut notes));
        }

        let used_bridges = bridges.iter().chain(&inherited);
        Ok(Choices {
            version: self.version,
            template: template.map(|(row, config)| Template {
                vmid: row.vmid.get(),
                host: row.node.to_string(),
                boot_disk: boot_disk(config),
            }),
            bridge_paths: used_bridges.map(|it| self.path_of(it)).collect(),
            cpu_mapping: config
                .filter(|_| self.version.major >= 9)
                .and_then(|config| privileges::cpu_mapping(&config.cpu_type()?)),
            disk_storages,
            seed_storages: self.preferred("iso", &hosts, &mut notes),
            import_storages: if has_images {
                self.preferred("import", &hosts, &mut notes)
            } else {
                BTreeSet::new()
            },
            bridge,
            hosts,
            notes,
        })
    }

    /// The requested template, or else the highest VMID, preferring those named for Kubernetes.
    fn template(
        &self,
        requested: Option<u32>,
        has_images: bool,
        notes: &mut Vec<String>,
    ) -> Result<Option<&(VmRow, VmConfig)>, Failure> {
        let describe = |(row, _): &(VmRow, VmConfig)| {
            let name = row.name.as_deref().unwrap_or("no name");
            format!("{} ({name})", row.vmid)
        };
        let all = list(self.templates.iter().map(describe));
        if let Some(vmid) = requested {
            let mut templates = self.templates.iter();
            let found = templates.find(|(row, _)| row.vmid.get() == vmid);
            let message = format!("--template: there is no template {vmid}; there are {all}");
            return found.map(Some).ok_or_else(|| Failure::usage(message));
        }
        let best = self.templates.iter().max_by_key(|(row, _)| {
            let words =
                format!("{} {}", row.name.as_deref().unwrap_or_default(), row.tags).to_lowercase();
            let is_for_kubernetes = KUBERNETES_WORDS.iter().any(|it| words.contains(it));
            (is_for_kubernetes, row.vmid)
        });
        match self.templates.len() {
            _ if has_images => return Ok(None),
            0 => {
                let message = "Proxmox has no VM template that this user may see; make one, or use --with images";
                return Err(Failure::new(Exit::Problems, message));
            }
            1 => {}
            _ => notes.push(format!(
                "choose another template with --template; there are {all}"
            )),
        }
        Ok(best)
    }

    /// The requested bridges, or else the template's, or else the one that most hosts have.
    fn bridges(
        &self,
        requested: &[String],
        inherited: &[String],
        notes: &mut Vec<String>,
    ) -> Result<Vec<String>, Failure> {
        let mut hosts_with = BTreeMap::<&String, usize>::new();
        for bridge in self.hosts.values().flat_map(|(bridges, _)| bridges) {
            *hosts_with.entry(&bridge.name).or_default() += 1;
        }
        let all = list(hosts_with.keys());
        if let Some(unknown) = requested.iter().find(|name| !hosts_with.contains_key(name)) {
            let message = format!("--bridge: no host has {unknown}; there are {all}");
            return Err(Failure::usage(message));
        }
        if !requested.is_empty() {
            return Ok(requested.into());
        }
        if hosts_with.len() > 1 {
            notes.push(format!(
                "choose other or further bridges with --bridge; there are {all}"
            ));
        }
        let bridges = hosts_with.into_iter().rev();
        let best = bridges.max_by_key(|&(name, count)| (inherited.first() == Some(name), count));
        let message = "no host has a bridge that this user may see";
        let (name, _) = best.ok_or_else(|| Failure::new(Exit::Problems, message))?;
        Ok(vec![name.clone()])
    }

    /// The ACL path of a bridge. A vnet's own path contains its zone, which hosts do not report.
    fn path_of(&self, name: &str) -> String {
        let mut all = self.hosts.values().flat_map(|(bridges, _)| bridges);
        if all.any(|it| it.name == name && it.kind == "vnet") {
            "/sdn/zones".into()
        } else {
            format!("/sdn/zones/localnetwork/{name}")
        }
    }

    fn storages_for(&self, content: &str) -> impl Iterator<Item = &Storage> {
        let all = self.hosts.values().flat_map(|(_, storages)| storages);
        all.filter(move |it| it.is_available && it.content.contains(content))
    }

    /// The storage that the manager would choose on each of these hosts.
    fn preferred(
        &self,
        content: &'static str,
        hosts: &[String],
        notes: &mut Vec<String>,
    ) -> BTreeSet<String> {
        let mut chosen = BTreeSet::new();
        let chosen_hosts =
            (self.hosts.iter()).filter(|(name, _)| hosts.contains(&name.to_string()));
        for (host, (_, storages)) in chosen_hosts {
            let info = HostInfo {
                storages: storages.clone(),
                ..Default::default()
            };
            match info.storage_for(host, content, "", None) {
                Ok(storage) => chosen.extend([storage.id.to_string()]),
                Err(cause) => notes.push(format!("{}. Then run this again", cause.message)),
            }
        }
        chosen
    }
}

fn boot_disk(config: &VmConfig) -> Option<String> {
    let mut disks = config.drives();
    let others = ["efidisk", "tpm", "unused"];
    let is_other = |key: &str| others.iter().any(|it| key.starts_with(it));
    disks.retain(|key, drive| !drive.is_cdrom && !drive.is_cloud_init() && !is_other(key));
    let mut boot_order = config.boot_order().into_iter();
    let first = boot_order.find(|key| disks.contains_key(key));
    first.or(disks.into_keys().next())
}

fn bridges_of(config: &VmConfig) -> impl Iterator<Item = String> {
    config.nets().into_values().filter_map(|it| it.bridge)
}
