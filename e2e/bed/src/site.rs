//! A simulated Proxmox installation, served over HTTPS.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use anyhow::{Context as _, Result, ensure};
use capve_sim::{
    Server, Simulator,
    config::{Acl, Config, TEMPLATE_VMID, Version},
    state::{OPERATOR, Origin, SETUP, Vm, Volume},
};
use serde_json::{Value, json};
use tokio::{sync::Mutex, task::JoinSet};

use crate::{
    bed::{Bed, Variables, variables},
    host::repository,
    net::Subnet,
    tools::KUBERNETES_VERSION,
    workload::Guests,
};

/// The token that has the manual's privileges and no others.
pub const TOKEN: &str = "capve@pve!capve";
const ROLE: &str = "Capve";

/// A Proxmox installation. It, and its workload clusters, run until it is dropped.
pub struct Site {
    /// The simulator, to inspect and to disturb.
    pub sim: Simulator,
    /// The simulator's HTTPS server.
    pub server: Server,
    /// The secret of [`TOKEN`].
    pub secret: String,
    /// The log that explains why a guest did not become a Node.
    pub(crate) guest_log: PathBuf,
    hosts: Vec<String>,
    guests: Option<Arc<Mutex<Guests>>>,
    following: JoinSet<()>,
}

impl Site {
    /// Serves `config` with [`TOKEN`] added, and makes Nodes of the guests that run kubeadm. Their
    /// clusters are stored in `bed`'s etcd, but any bed can manage them.
    pub async fn start(bed: &Bed, config: Config) -> Result<Self> {
        let mut site = Self::without_nodes(config).await?;
        site.guest_log = bed
            .host
            .log(&format!("guests-{}", site.server.address().port()));
        let guests = Guests::new(bed.host.clone(), bed.etcd.url(), site.guest_log.clone());
        Ok(site.followed_by(Arc::new(Mutex::new(guests))))
    }

    /// Starts another installation, whose guests can join the clusters of this one's.
    pub async fn neighbour(&self, config: Config) -> Result<Self> {
        let guests = self.guests.clone().context("the site makes no Nodes")?;
        let mut site = Self::without_nodes(config).await?;
        site.guest_log.clone_from(&self.guest_log);
        Ok(site.followed_by(guests))
    }

    fn followed_by(mut self, guests: Arc<Mutex<Guests>>) -> Self {
        let number = self.server.address().port();
        self.following
            .spawn(Guests::follow(guests.clone(), number, self.sim.clone()));
        self.guests = Some(guests);
        self
    }

    /// As [`Self::start`], but guests do not become Nodes.
    pub async fn without_nodes(config: Config) -> Result<Self> {
        let secret = uuid::Uuid::new_v4().to_string();
        let manual = std::fs::read_to_string(repository().join("docs/reference/credentials.md"))
            .context("cannot read docs/reference/credentials.md")?;
        let privileges = documented_privileges(&manual)?;
        let mut config =
            config
                .with_role(ROLE, &privileges)
                .with_token(TOKEN, &secret, &[("/", ROLE)]);
        config.epoch = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
        if let Some(schemas) = std::env::var_os("PVE_API_SCHEMAS").filter(|dir| !dir.is_empty()) {
            let file = match config.version {
                Version::V8 => "pve-8.4.json",
                Version::V9 => "pve-9.1.json",
            };
            config.schema = Some(Path::new(&schemas).join(file));
        }
        let hosts = config.nodes.iter().map(|node| node.name.clone()).collect();
        let sim = Simulator::new(config)?;
        let server = sim
            .serve(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))
            .await?;
        Ok(Self {
            sim,
            server,
            secret,
            guest_log: PathBuf::new(),
            hosts,
            guests: None,
            following: JoinSet::new(),
        })
    }

    /// The keys of a credentials Secret for [`TOKEN`], with the certificate verified.
    pub fn credentials(&self) -> Value {
        json!({ "url": self.server.url(), "token": TOKEN, "secret": self.secret, "root_ca": self.server.ca_pem() })
    }

    /// The credentials as variables for `clusterctl init`.
    pub fn credential_variables(&self) -> Variables {
        variables([
            ("PROXMOX_URL", self.server.url()),
            ("PROXMOX_TOKEN", TOKEN.into()),
            ("PROXMOX_SECRET", self.secret.clone()),
            ("PROXMOX_ROOT_CA", self.server.ca_pem().into()),
        ])
    }

    /// The credentials, and the default flavor's variables for a cluster in `subnet`.
    pub fn cluster_variables(&self, subnet: Subnet) -> Variables {
        let mut all = variables([
            ("KUBERNETES_VERSION", format!("v{KUBERNETES_VERSION}")),
            ("CONTROL_PLANE_MACHINE_COUNT", "1".into()),
            ("WORKER_MACHINE_COUNT", "1".into()),
            ("CONTROL_PLANE_ENDPOINT_IP", subnet.endpoint().to_string()),
            ("NODE_IP_RANGES", format!("[{}]", subnet.range())),
            ("IP_PREFIX", "24".into()),
            ("GATEWAY", subnet.gateway().to_string()),
            ("DNS_SERVERS", format!("[{}]", subnet.gateway())),
            ("BRIDGE", "vmbr0".into()),
            ("PROXMOX_SOURCENODE", "pve1".into()),
            ("TEMPLATE_VMID", TEMPLATE_VMID.to_string()),
            ("ALLOWED_NODES", format!("[{}]", self.hosts.join(","))),
            ("BOOT_VOLUME_DEVICE", "scsi0".into()),
            ("VM_SSH_KEYS", "ssh-ed25519 AAAA test-bed".into()),
        ]);
        all.extend(self.credential_variables());
        all
    }

    /// The VMs that were made through the API.
    pub fn vms(&self) -> Vec<Vm> {
        self.sim
            .vms()
            .into_iter()
            .filter(|vm| is_from_api(&vm.created))
            .collect()
    }

    /// The VMs that were made through the API, except templates.
    pub fn machine_vms(&self) -> Vec<Vm> {
        let mut vms = self.vms();
        vms.retain(|vm| vm.get("template") != Some("1"));
        vms
    }

    /// The one VM of that name that was made through the API.
    pub fn vm(&self, name: &str) -> Result<Vm> {
        let mut named = self.vms().into_iter().filter(|vm| vm.name() == Some(name));
        let vm = named
            .next()
            .with_context(|| format!("there is no VM named {name}"))?;
        ensure!(
            named.next().is_none(),
            "there is more than one VM named {name}"
        );
        Ok(vm)
    }

    /// The disks and seeds that were made through the API.
    pub fn volumes(&self) -> Vec<Volume> {
        self.sim
            .volumes()
            .into_iter()
            .filter(|volume| is_from_api(&volume.created))
            .collect()
    }

    /// Fails if any request departed from Proxmox's API schema.
    pub fn check_schema(&self) -> Result<()> {
        let violations = self.sim.state().violations;
        ensure!(
            violations.is_empty(),
            "requests departed from the API schema: {violations:#?}"
        );
        Ok(())
    }
}

/// Grants [`TOKEN`] what docs/reference/credentials.md lists for these features, on its paths.
pub fn with_privileges_for(mut config: Config, features: &[&str]) -> Result<Config> {
    let manual = std::fs::read_to_string(repository().join("docs/reference/credentials.md"))
        .context("cannot read docs/reference/credentials.md")?;
    let (user, _) = TOKEN.split_once('!').context("the token has no user")?;
    for (number, feature) in features.iter().enumerate() {
        let start = format!("| {feature} |");
        let row = manual.lines().find_map(|line| line.strip_prefix(&start));
        let cells = row.and_then(|row| row.split_once('|'));
        let (privileges, paths) =
            cells.with_context(|| format!("docs/reference/credentials.md has no row `{start}`"))?;
        let role = format!("{ROLE}Feature{number}");
        config = config.with_role(&role, &code_spans(privileges));
        for path in code_spans(paths) {
            let grants = [user, TOKEN].map(|who| Acl::new(path, who, &role));
            // In Proxmox, a grant hides those on the paths above it.
            let base = [user, TOKEN].map(|who| Acl::new(path, who, ROLE));
            config.acls.extend(grants.into_iter().chain(base));
        }
    }
    Ok(config)
}

fn code_spans(markdown: &str) -> Vec<&str> {
    markdown.split('`').skip(1).step_by(2).collect()
}

fn is_from_api(origin: &Origin) -> bool {
    ![SETUP, OPERATOR].contains(&origin.caller.as_str())
}

/// Reads the role from the manual's own command, so that the two cannot drift apart.
fn documented_privileges(manual: &str) -> Result<Vec<&str>> {
    let command = format!("pveum role add {ROLE} --privs \"");
    let list = manual
        .split_once(&command)
        .and_then(|(_, rest)| rest.split_once('"'));
    let (list, _) = list
        .with_context(|| format!("docs/reference/credentials.md has no line `{command}...\"`"))?;
    Ok(list
        .split([' ', ',', '\n', '\\'])
        .filter(|word| !word.is_empty())
        .collect())
}
