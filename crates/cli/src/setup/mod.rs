//! `capve setup`: prints the commands that prepare a Proxmox for capve, and changes nothing.

use itertools::Itertools;
use serde_json::json;

use crate::output::progress;
mod grants;
mod login;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use capve_plan::{credentials::Access, privileges::Feature};
use capve_proxmox::{Credentials, PoolId, Trust};
use serde::Serialize;

use self::{
    grants::Grant,
    login::Login,
    survey::{Choices, Survey},
};
use crate::{
    exit::{Exit, Failure, OrExit, Outcome},
    output::{DIM, Output, Render, paint, plain},
    probe,
};

const DEFAULT_POOL: &str = "capve";
/// The variables whose values cannot be read from Proxmox, each with an example.
const NETWORK: [(&str, &str); 6] = [
    ("CONTROL_PLANE_ENDPOINT_IP", "192.0.2.9"),
    ("NODE_IP_RANGES", "[192.0.2.10-192.0.2.50]"),
    ("IP_PREFIX", "24"),
    ("GATEWAY", "192.0.2.1"),
    ("DNS_SERVERS", "[192.0.2.1]"),
    ("VM_SSH_KEYS", "ssh-ed25519 AAAA... you@example.com"),
];
const IMAGE: [(&str, &str); 2] = [
    ("IMAGE_URL", "https://images.example.com/kubernetes.qcow2"),
    ("IMAGE_CHECKSUM", "sha256:..."),
];

/// The arguments of `capve setup`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also allow these features
    #[arg(long, value_enum, value_delimiter = ',', value_name = "FEATURE")]
    with: Vec<OptionalFeature>,

    /// The template to clone [default: the likeliest]
    #[arg(long, value_name = "VMID")]
    template: Option<u32>,

    /// The machines' bridges, their first device's first [default: the template's]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    bridge: Vec<String>,

    /// Storages for disks, besides the template's
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    storage: Vec<String>,

    /// The pool that the token is confined to, and that new VMs join [default: capve]
    #[arg(long, value_name = "NAME")]
    pool: Option<PoolId>,

    /// Let the token reach every VM, as a take-over of VMs in no pool needs
    #[arg(long, conflicts_with = "pool")]
    all_vms: bool,

    /// The token to make
    #[arg(long, default_value = "capve@pve!manager", value_name = "USER@REALM!NAME", value_parser = token_id)]
    token_id: (String, String),

    /// Print only this part, to be saved or piped
    #[arg(long, value_enum, value_name = "PART")]
    only: Option<Part>,

    #[command(flatten)]
    login: Login,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum OptionalFeature {
    /// Build templates from image URLs, and move their clones
    Images,
    /// Spread the clones of a template on local storage
    Moves,
    /// PCI devices, such as GPUs
    Pci,
    /// Proxmox HA
    Ha,
    /// A pool and a token for each cluster
    Identity,
    /// Addresses from DHCP or SLAAC
    Dhcp,
    /// Report a failed cloud-init. This opens every file in the guests
    GuestChecks,
}

impl OptionalFeature {
    fn features(self) -> &'static [Feature] {
        match self {
            Self::Images => &[Feature::Images, Feature::Downloads, Feature::Moves],
            Self::Moves => &[Feature::Moves],
            Self::Pci => &[Feature::Pci],
            Self::Ha => &[Feature::Ha],
            Self::Identity => &[Feature::Identity],
            Self::Dhcp => &[Feature::Dhcp],
            Self::GuestChecks => &[Feature::GuestChecks],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    /// The shell commands for a Proxmox host
    Pveum,
    /// The variables for clusterctl.yaml
    Clusterctl,
}

fn token_id(text: &str) -> Result<(String, String), &'static str> {
    let parts = text
        .split_once('!')
        .filter(|_| !text.starts_with('-') && !text.contains('='));
    let parts = parts.filter(|_| Credentials::token(text, &uuid::Uuid::nil().to_string()).is_ok());
    (parts.map(|(user, name)| (user.trim().into(), name.trim().into())))
        .ok_or("it must look like capve@pve!manager")
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Advice {
    version: String,
    grants: Vec<Grant>,
    /// The `pveum` commands, quoted for a shell.
    commands: Vec<String>,
    variables: BTreeMap<&'static str, String>,
    /// The variables that the operator must fill in, with examples.
    open_variables: BTreeMap<&'static str, &'static str>,
    notes: Vec<String>,
    #[serde(skip)]
    only: Option<Part>,
}

impl Args {
    /// Surveys Proxmox, and prints the commands and the configuration.
    pub async fn run(self, output: Output) -> Outcome {
        let (access, root_ca) = self.login.access()?;
        let progress = progress(format_args!("Looking at {}", access.endpoint));
        let (endpoint, caller) = (&access.endpoint, access.credentials.clone());
        let unusable =
            |error| Failure::new(Exit::Unreachable, probe::unusable(endpoint, &error).message);
        let client = probe::client(endpoint, &access.trust, caller).map_err(unusable)?;
        let survey = Survey::of(&client).await.map_err(unusable)?;
        drop(progress);

        let features = self.with.iter().flat_map(|it| it.features());
        let features: BTreeSet<_> = features.copied().collect();
        let mut choices = survey.choose(self.template, &self.bridge, &self.storage, &features)?;
        // An identity's VMs are in a pool of the cluster's own, which is yet to be made.
        let has_identities = features.contains(&Feature::Identity);
        let default_pool = (!self.all_vms && !has_identities).then(|| DEFAULT_POOL.into());
        let pool = self.pool.as_ref().map(ToString::to_string).or(default_pool);
        let (user, token) = &self.token_id;
        if let Some(pool) = pool.as_ref().filter(|_| has_identities) {
            let note = format!("set pool to {pool} in the ProxmoxSite's access entry");
            choices.notes.push(note);
        }
        if has_identities {
            choices.notes.push("identity lets the token make tokens for any user, so guard it as an administrator's".into());
        }

        let grants = grants::grants(&choices, &features, pool.as_deref(), user);
        let new_pool = pool.as_deref().filter(|pool| !survey.pools.contains(*pool));
        let commands = grants::commands(&grants, (user, token), new_pool);
        let quote = |words: &Vec<String>| shlex::try_join(words.iter().map(String::as_str));
        let commands: Result<_, _> = commands.iter().map(quote).collect();
        let mut open_variables = BTreeMap::from(NETWORK);
        if features.contains(&Feature::Images) {
            open_variables.extend(IMAGE);
        }
        let secret = "the value that the last pveum command prints";
        open_variables.insert("PROXMOX_SECRET", secret);
        output.result(&Advice {
            version: choices.version.to_string(),
            commands: commands.or_exit(Exit::Usage, "cannot write a command")?,
            grants,
            variables: variables(&choices, (&access, root_ca), format!("{user}!{token}")),
            open_variables,
            notes: choices.notes,
            only: self.only,
        })?;
        Ok(Exit::Success)
    }
}

fn variables(
    choices: &Choices,
    (access, root_ca): (&Access, Option<String>),
    token: String,
) -> BTreeMap<&'static str, String> {
    let mut variables = BTreeMap::from([
        ("PROXMOX_URL", access.endpoint.to_string()),
        ("PROXMOX_TOKEN", token),
        ("ALLOWED_NODES", json!(choices.hosts).to_string()),
        ("BRIDGE", choices.bridge.clone()),
    ]);
    variables.extend(match &access.trust {
        Trust::SystemRoots => None,
        Trust::Ca(_) => root_ca.map(|pem| ("PROXMOX_ROOT_CA", pem.trim().replace('\r', ""))),
        Trust::Pinned(pins) => Some(("PROXMOX_FINGERPRINT", pins.iter().join(","))),
        Trust::Insecure => Some(("PROXMOX_INSECURE", "true".into())),
    });
    if let Some(template) = &choices.template {
        variables.insert("PROXMOX_SOURCENODE", template.host.clone());
        variables.insert("TEMPLATE_VMID", template.vmid.to_string());
        if let Some(disk) = &template.boot_disk {
            variables.insert("BOOT_VOLUME_DEVICE", disk.clone());
        }
    }
    variables
}

impl Render for Advice {
    fn text(&self) -> String {
        // Names from Proxmox must not break out of a comment.
        let comment = |text: &str| paint(DIM, format_args!("# {}", plain(text)));
        // A JSON string is a YAML string too, whatever it holds.
        let setting = |name: &str, value: &str| format!("{name}: {}", json!(value));
        let mut lines = Vec::new();
        if self.only != Some(Part::Clusterctl) {
            let version = &self.version;
            let title = format!("Run as root on one host of this Proxmox VE {version}:");
            lines.push(comment(&title));
            lines.extend(self.commands.iter().cloned());
            lines.push(String::new());
        }
        if self.only != Some(Part::Pveum) {
            lines.push(comment("Add to clusterctl.yaml:"));
            for (name, value) in &self.variables {
                lines.push(setting(name, value));
            }
            lines.push(comment("And fill in these:"));
            for (name, value) in &self.open_variables {
                lines.push(comment(&setting(name, value)));
            }
            lines.push(String::new());
        }
        for note in &self.notes {
            lines.push(comment(&format!("Note: {note}")));
        }
        lines.join("\n").trim_end().to_owned() + "\n"
    }
}
