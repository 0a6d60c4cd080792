//! The management cluster: one node, on which capve and Cluster API run as Pods.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{
    Authority, KUBERNETES_VERSION, Kind, Kube, Tools, Variables, cert_manager_crd, output,
    wait::within,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    Options, checks,
    images::{self, Program},
    node::{Host, Node},
    template::Template,
};

const NAME: &str = "management";
const CAPVE_NAMESPACE: &str = "capmox-system";
const TIMEOUT: Duration = Duration::from_mins(4);

pub struct Management {
    pub kube: Kube,
    /// Signs the webhooks' certificates. The API server finds it among the node's roots.
    ca: Authority,
    clusterctl: PathBuf,
    /// Holds clusterctl's configuration and the kubeconfig.
    home: PathBuf,
    _node: Node,
}

impl Management {
    /// Boots the node, with every provider's image, and runs `kubeadm init` in it.
    pub async fn start(host: &Host<'_>, template: &Template, options: &Options) -> Result<Self> {
        let (tools, ca) = (Tools::install().await?, Authority::generate("webhooks")?);
        let (home, layer) = (host.scratch.join("home"), host.scratch.join(NAME));
        let mut providers = add_upstream_providers(&tools, template, &home, &layer).await?;
        let components = options.provider().join("infrastructure-components.yaml");
        let url = std::path::absolute(components)?;
        providers.push(json!({ "name": "proxmox", "type": "InfrastructureProvider", "url": url }));
        let config = json!({ "providers": providers });
        fs::write(home.join("clusterctl.yaml"), config.to_string())?;
        let image = options
            .release
            .join(format!("capve-{}.oci.tar", xtask::VERSION));
        fs::copy(&image, layer.join(images::FOLDER).join("capve.tar"))
            .with_context(|| format!("cannot read {}: run `make release`", image.display()))?;

        let layers = format!("{}:{}", layer.display(), host.layers);
        let config = json!({
            "write_files": [{ "path": "/etc/ssl/certs/webhooks.pem", "content": ca.pem }],
            // On a small host, the other nodes would starve the managers until their probes fail.
            "bootcmd": ["echo 8192 > /sys/fs/cgroup/cpu/cpu.shares || true"],
            "runcmd": [format!(
                "kubeadm init --kubernetes-version {KUBERNETES_VERSION} --skip-phases addon/coredns \
                 --pod-network-cidr 10.245.0.0/16 && kubectl --kubeconfig /etc/kubernetes/admin.conf \
                 taint node {NAME} node-role.kubernetes.io/control-plane-"
            )],
        });
        let node = Node::boot(&Host { layers, ..*host }, NAME, 2, &config).await?;
        let kubeconfig = node.read("etc/kubernetes/admin.conf")?;
        fs::write(home.join("kubeconfig"), &kubeconfig)?;
        Ok(Self {
            kube: Kube::connect(&kubeconfig).await?,
            ca,
            clusterctl: tools.clusterctl,
            home,
            _node: node,
        })
    }

    /// Runs `clusterctl init`, and waits until every Pod passes its readiness probe.
    pub async fn install(&self, credentials: &Variables) -> Result<()> {
        for kind in ["Issuer", "Certificate"] {
            self.kube.apply(cert_manager_crd(kind)).await?;
        }
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let metadata = json!({ "name": CAPVE_NAMESPACE, "labels": labels });
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
        self.kube.apply(namespace).await?;

        let arguments = "init --infrastructure proxmox --ipam in-cluster";
        self.clusterctl(arguments, credentials).await?;
        within(TIMEOUT, "the providers' Pods", || async {
            self.issue_certificates().await?;
            checks::pods_ready(&self.kube).await
        })
        .await
    }

    /// Stands in for cert-manager.
    async fn issue_certificates(&self) -> Result<()> {
        for request in self
            .kube
            .list(Kind("cert-manager.io/v1", "Certificate"))
            .await?
        {
            let kube = self.kube.namespace(request.text("/metadata/namespace"));
            let name = request.text("/spec/secretName");
            if kube.find(Kind::SECRET, name).await?.is_some() {
                continue;
            }
            let hosts = request.items("/spec/dnsNames").iter();
            let hosts: Vec<_> = hosts.filter_map(Value::as_str).collect();
            let identity = self.ca.issue(name, &hosts)?;
            kube.apply(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": { "name": name },
                "stringData": { "tls.crt": identity.certificate, "tls.key": identity.key },
            }))
            .await?;
        }
        Ok(())
    }

    /// Runs clusterctl with these words as its arguments, and returns what it prints.
    pub async fn clusterctl(&self, arguments: &str, variables: &Variables) -> Result<String> {
        let mut command = Command::new(&self.clusterctl);
        command
            .arg("--config")
            .arg(self.home.join("clusterctl.yaml"));
        command.args(arguments.split_whitespace()).env_clear();
        command
            .env("HOME", &self.home)
            .env("KUBECONFIG", self.home.join("kubeconfig"));
        command.envs([
            ("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"),
            ("GOPROXY", "off"),
        ]);
        output(command.envs(variables), None).await
    }

    /// Fails unless capve's one Pod is ready and has never restarted. Returns its image.
    pub async fn check_manager(&self) -> Result<String> {
        let pods = self.kube.namespace(CAPVE_NAMESPACE).list(Kind::POD).await?;
        let pod = pods.first().context("the manager has no Pod")?;
        pod.require("Ready")?;
        let container = &pod["status"]["containerStatuses"][0];
        ensure!(
            container["restartCount"] == 0,
            "the manager has restarted: {container}"
        );
        Ok(pod.text("/spec/containers/0/image").to_owned())
    }
}

/// Adds the images of Cluster API and the IPAM provider to `layer`, and their releases to `home`.
/// Returns their entries for clusterctl's configuration.
async fn add_upstream_providers(
    tools: &Tools,
    template: &Template,
    home: &Path,
    layer: &Path,
) -> Result<Vec<Value>> {
    let mut entries = Vec::new();
    for provider in &tools.providers {
        let source = provider.source;
        let components = fs::read_to_string(&provider.components)?;
        let mut images = components
            .lines()
            .filter_map(|line| line.split_once(" image: "));
        let image = images.find(|(_, image)| image.contains(source.image));
        let (_, image) = image.with_context(|| format!("{} names no image", source.label))?;
        let manager = [Program::new("", "manager", provider.program.clone())];
        template.images.write(layer, image, &manager).await?;

        let original = provider.components.parent().unwrap_or(home);
        let release = home
            .join(source.label)
            .join(original.file_name().unwrap_or_default());
        fs::create_dir_all(&release)?;
        fs::copy(
            original.join("metadata.yaml"),
            release.join("metadata.yaml"),
        )?;
        let url = release.join("components.yaml");
        // There is no registry to pull from.
        fs::write(
            &url,
            components.replace("PullPolicy: Always", "PullPolicy: Never"),
        )?;
        entries.push(json!({ "name": source.name, "type": source.kind, "url": url }));
    }
    Ok(entries)
}
