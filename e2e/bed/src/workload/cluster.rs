//! One workload cluster: an API server, and an etcd member for each control plane node.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;
use tokio::task::JoinSet;

use super::{
    kubeadm::{Command, Kubeadm},
    node, port_forward,
};
use crate::{
    api_server::{ApiServer, Settings},
    etcd::Etcd,
    host::Host,
    net::free_address,
    objects::{Kind, Kube, Object, parse_yaml},
    tunnel,
};

const COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub(super) struct Cluster {
    /// One API server that stands in for those of all control plane nodes. It uses the bed's etcd,
    /// so that the members below can come and go without stalling it.
    api_server: ApiServer,
    kube: Kube,
    /// The etcd members, by node name.
    members: BTreeMap<String, Etcd>,
    pods: port_forward::Pods,
    _kubelets: JoinSet<()>,
}

impl Cluster {
    /// Does the part of `kubeadm init` that is not about the node itself.
    pub(super) async fn init(
        host: &Host,
        etcd_url: &str,
        guest: &Kubeadm,
        config: &Object,
    ) -> Result<Self> {
        let endpoint = &guest.endpoint;
        let (public_host, _) = endpoint
            .rsplit_once(':')
            .context("the control plane endpoint has no port")?;
        let address = match endpoint.parse::<SocketAddr>() {
            Ok(address) if address.ip().is_loopback() => address,
            _ => free_address()?,
        };
        host.routes.lock().insert(endpoint.clone(), address);
        let ca = guest.authority("ca")?;
        let settings = Settings {
            name: &guest.node_name,
            address,
            public_host: public_host.trim_matches(['[', ']']),
            ca: &ca,
            etcd_url,
            extra_args: &["--watch-cache=false"],
        };
        let api_server = ApiServer::new(host, settings).await?;
        let pods = port_forward::Pods::default();
        let (tls, known) = (
            ca.issue("kubelet", &["localhost"])?.acceptor()?,
            pods.clone(),
        );
        let mut kubelets = JoinSet::new();
        kubelets.spawn(tunnel::serve(&api_server.tunnel(), move |stream| {
            port_forward::serve(stream, tls.clone(), known.clone())
        })?);
        api_server.start(host).await?;

        let kube = api_server.admin.namespace("kube-system");
        kube.apply(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "name": "kubeadm-config" },
            "data": { "ClusterConfiguration": config.to_string() },
        }))
        .await?;
        Ok(Self {
            api_server,
            kube,
            members: BTreeMap::new(),
            pods,
            _kubelets: kubelets,
        })
    }

    /// Checks the token that a guest joins with.
    pub(super) async fn admit(&self, guest: &Kubeadm) -> Result<()> {
        if let Command::Join { token } = &guest.command {
            let id = token.split('.').next().unwrap_or_default();
            let known = self
                .kube
                .find(Kind::SECRET, &format!("bootstrap-token-{id}"))
                .await?;
            ensure!(
                known.is_some(),
                "the cluster does not know the guest's bootstrap token"
            );
        }
        Ok(())
    }

    /// Starts what a node runs, at its first boot or a later one.
    pub(super) async fn boot(&mut self, host: &Host, guest: &Kubeadm) -> Result<()> {
        let name = &guest.node_name;
        if guest.is_control_plane {
            self.api_server.start(host).await?;
            self.pods
                .lock()
                .insert(format!("kube-apiserver-{name}"), self.api_server.address);
        }
        let stored = self.kube.get(Kind::CONFIG_MAP, "kubeadm-config").await?;
        let config = parse_yaml(stored.text("/data/ClusterConfiguration"))?
            .pop()
            .map(Object);
        let config = config.context("kubeadm-config is empty")?;
        let components = match (guest.is_control_plane, config.pointer("/etcd/external")) {
            (false, _) => &[],
            (true, Some(_)) => &COMPONENTS[1..],
            (true, None) => {
                self.start_member(host, guest).await?;
                &COMPONENTS[..]
            }
        };
        node::register(
            &self.kube,
            guest,
            components,
            config.text("/kubernetesVersion"),
        )
        .await
    }

    async fn start_member(&mut self, host: &Host, guest: &Kubeadm) -> Result<()> {
        let name = &guest.node_name;
        if !self.members.contains_key(name) {
            let mut member = Etcd::new(host, name, &guest.authority("etcd/ca")?)?;
            if matches!(guest.command, Command::Join { .. }) {
                self.add(&mut member).await?;
            }
            self.pods
                .lock()
                .insert(format!("etcd-{name}"), member.secure);
            self.members.insert(name.clone(), member);
        }
        match self.members.get_mut(name) {
            Some(member) if !member.is_running() => member.start(host),
            _ => Ok(()),
        }
    }

    async fn add(&self, member: &mut Etcd) -> Result<()> {
        let mut failures = Vec::new();
        for other in self.members.values().filter(|other| other.is_running()) {
            match member.join(other).await {
                Ok(()) => return Ok(()),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        bail!("no etcd member accepts a new one: {failures:?}")
    }

    /// Stops what a node ran. The API server stops with the last control plane node.
    pub(super) async fn halt(&mut self, name: &str, has_control_plane: bool) -> Result<()> {
        if let Some(member) = self.members.get_mut(name) {
            member.stop();
        }
        if has_control_plane {
            node::mark_unreachable(&self.kube, name).await
        } else {
            self.api_server.stop().await
        }
    }
}
