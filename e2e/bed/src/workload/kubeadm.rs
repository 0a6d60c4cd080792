//! What kubeadm would make of the files that a guest's seed wrote.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::{Context as _, Result, ensure};
use capve_sim::guests::{Format, System};
use serde_json::{Value, json};

use crate::{
    objects::{Object, parse_yaml},
    pki::Authority,
};

/// Where the kubeadm bootstrap provider writes its configuration.
const CONFIG_FILES: [&str; 3] = [
    "/run/kubeadm/kubeadm.yaml",
    "/run/kubeadm/kubeadm-join-config.yaml",
    "/etc/kubeadm.yml",
];
pub(super) const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

pub(super) enum Command {
    /// `kubeadm init`, with its ClusterConfiguration.
    Init(Object),
    /// `kubeadm join`, with its bootstrap token.
    Join { token: String },
}

pub(super) struct Kubeadm {
    pub(super) command: Command,
    /// The control plane's `host:port`.
    pub(super) endpoint: String,
    pub(super) is_control_plane: bool,
    pub(super) node_name: String,
    pub(super) provider_id: String,
    pub(super) addresses: Vec<IpAddr>,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) taints: Value,
    files: BTreeMap<String, String>,
}

impl Kubeadm {
    /// Reads kubeadm's configuration, or returns `None` for a guest that does not run kubeadm.
    pub(super) fn read(system: &System) -> Result<Option<Self>> {
        let Some(text) = CONFIG_FILES.iter().find_map(|path| system.files.get(*path)) else {
            return Ok(None);
        };
        let documents = parse_yaml(&substitute(text, system))?;
        let document = |kind: &str| {
            documents
                .iter()
                .find(|it| it["kind"] == kind)
                .cloned()
                .map(Object)
        };
        let (config, command, endpoint) = if let Some(join) = document("JoinConfiguration") {
            let token = join.text("/discovery/bootstrapToken/token").to_owned();
            let endpoint = join
                .text("/discovery/bootstrapToken/apiServerEndpoint")
                .to_owned();
            (join, Command::Join { token }, endpoint)
        } else {
            let cluster =
                document("ClusterConfiguration").context("there is no ClusterConfiguration")?;
            let endpoint = cluster.text("/controlPlaneEndpoint").to_owned();
            (
                document("InitConfiguration").unwrap_or(Object(Value::Null)),
                Command::Init(cluster),
                endpoint,
            )
        };
        ensure!(!system.addresses.is_empty(), "the guest has no address");

        let is_control_plane =
            matches!(command, Command::Init(_)) || config.get("controlPlane").is_some();
        let registration = &config["nodeRegistration"];
        let labels = kubelet_flag(registration, "node-labels")
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        let labels = labels.chain(is_control_plane.then_some((CONTROL_PLANE_ROLE, "")));
        let taints = match &registration["taints"] {
            Value::Null if is_control_plane => {
                json!([{ "key": CONTROL_PLANE_ROLE, "effect": "NoSchedule" }])
            }
            taints => taints.clone(),
        };
        Ok(Some(Self {
            command,
            endpoint,
            is_control_plane,
            node_name: registration["name"]
                .as_str()
                .unwrap_or(&system.hostname)
                .to_lowercase(),
            // kubeadm hands the flags to systemd, which drops quotes. CAPMOX's flavors have some.
            provider_id: kubelet_flag(registration, "provider-id").replace('\'', ""),
            addresses: system.addresses.iter().map(ipnet::IpNet::addr).collect(),
            labels: labels
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            taints,
            files: system.files.clone(),
        }))
    }

    /// A control plane node's copy of a CA: `ca` or `etcd/ca`.
    pub(super) fn authority(&self, name: &str) -> Result<Authority> {
        let file = |extension: &str| {
            let path = format!("/etc/kubernetes/pki/{name}.{extension}");
            self.files
                .get(&path)
                .with_context(|| format!("the guest has no {path}"))
        };
        Authority::load(file("crt")?, file("key")?)
    }
}

/// Ignition has no templates, so its flavors pass kubeadm's file through `envsubst`.
fn substitute(text: &str, system: &System) -> String {
    let environment = system
        .files
        .get("/etc/proxmox-env")
        .filter(|_| system.format == Format::Ignition);
    let variables = environment
        .into_iter()
        .flat_map(|file| file.lines())
        .filter_map(|line| line.split_once('='));
    variables.fold(text.to_owned(), |text, (name, value)| {
        text.replace(&format!("${{{name}}}"), value.trim_matches(['"', '\'']))
    })
}

/// The flags are a list since kubeadm's v1beta4, and a map before.
fn kubelet_flag<'a>(registration: &'a Value, name: &str) -> &'a str {
    let value = match &registration["kubeletExtraArgs"] {
        Value::Array(flags) => flags
            .iter()
            .rfind(|flag| flag["name"] == name)
            .map(|flag| &flag["value"]),
        flags => flags.get(name),
    };
    value.and_then(Value::as_str).unwrap_or_default()
}
