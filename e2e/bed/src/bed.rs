//! A management cluster.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    api_server::{ApiServer, Settings},
    etcd::Etcd,
    host::{Host, binaries},
    net::{Subnet, free_address},
    objects::{Kind, Kube},
    pki::Authority,
    process::{Process, output},
    providers::{self, PROXMOX, Program, Provider},
    tools::Tools,
    wait::until,
};

/// The image in the release that the bed installs. It names no registry, and is never pulled.
const IMAGE: &str = "capve.invalid/manager:test-bed";

/// The variables that clusterctl puts into components and templates.
pub type Variables = BTreeMap<String, String>;

/// Builds [`Variables`] from pairs.
pub fn variables<const N: usize>(pairs: [(&str, String); N]) -> Variables {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// The variables that turn on what some flavors need: ClusterClasses and Ignition.
pub fn feature_gates() -> Variables {
    variables(
        ["CLUSTER_TOPOLOGY", "EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION"]
            .map(|gate| (gate, "true".into())),
    )
}

/// How a bed differs from the usual one.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// capve's manager. The default is `CAPVE_MANAGER`, or else the one that Cargo built.
    pub manager: Option<PathBuf>,
    /// Extra programs, each with a substring of its image's name. They take precedence over the
    /// bed's own programs.
    pub images: Vec<(String, Program)>,
    /// Installs the CRDs of Cluster API and the IPAM provider, but runs neither their managers
    /// and webhooks nor a garbage collector: the caller plays them.
    pub manager_only: bool,
}

/// etcd, an API server and the installed providers. Dropping the bed and its sites ends them all.
pub struct Bed {
    _tasks: JoinSet<()>,
    controller_manager: Mutex<Option<Process>>,
    api_server: Arc<ApiServer>,
    kubelet: Arc<providers::Context>,
    clusterctl_config: PathBuf,
    releases: PathBuf,
    manager_only: bool,
    pub(crate) etcd: Etcd,
    pub(crate) host: Arc<Host>,
}

impl Bed {
    /// Starts an empty management cluster. `name` names its folder of logs.
    pub async fn start(name: &str, options: Options) -> Result<Self> {
        let manager = match options
            .manager
            .or_else(|| std::env::var_os("CAPVE_MANAGER").map(PathBuf::from))
        {
            Some(path) => std::path::absolute(path)?,
            None => binaries()?.join("manager"),
        };
        ensure!(
            manager.is_file(),
            "{} is missing: run `cargo build --workspace`",
            manager.display()
        );
        let host = Arc::new(Host::new(name).await?);
        let mut images = options.images;
        images.push((IMAGE.into(), Program::capve(manager)));
        if !options.manager_only {
            images.extend(host.tools.providers.iter().map(|it| {
                (
                    it.source.image.into(),
                    Program::upstream(it.program.clone(), it.source.label),
                )
            }));
        }

        let ca = Authority::generate("test bed")?;
        let mut etcd = Etcd::new(&host, "management", &ca)?;
        etcd.start(&host)?;
        etcd.ready().await?;
        let settings = Settings {
            name: "management",
            address: free_address()?,
            public_host: "localhost",
            ca: &ca,
            etcd_url: &etcd.url(),
            extra_args: &["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"],
        };
        let api_server = Arc::new(ApiServer::new(&host, settings).await?);
        let mut tasks = JoinSet::new();
        api_server.start(&host).await?;
        let kubelet =
            providers::Context::start(host.clone(), api_server.clone(), ca, images, &mut tasks)?;
        for kind in ["Issuer", "Certificate"] {
            api_server.admin.apply(cert_manager_crd(kind)).await?;
        }

        let dir = host.dir()?;
        let components = xtask::write_release(&dir, IMAGE)?;
        let upstream = host
            .tools
            .providers
            .iter()
            .map(|it| (it.source.name, it.source.kind, &it.components));
        let providers: Vec<_> = upstream
            .chain([("proxmox", "InfrastructureProvider", &components)])
            .map(|(name, kind, url)| json!({ "name": name, "type": kind, "url": url }))
            .collect();
        let clusterctl_config = dir.join("clusterctl.yaml");
        fs::write(
            &clusterctl_config,
            json!({ "providers": providers }).to_string(),
        )?;

        let bed = Self {
            _tasks: tasks,
            controller_manager: Mutex::new(None),
            api_server,
            kubelet,
            clusterctl_config,
            releases: dir.join(PROXMOX),
            manager_only: options.manager_only,
            etcd,
            host,
        };
        bed.restart_controller_manager()?;
        Ok(bed)
    }

    /// Runs `clusterctl init` for capve and the IPAM provider, and waits until all are ready.
    pub async fn install(&self, variables: &Variables) -> Result<()> {
        self.install_infrastructure("proxmox", variables).await
    }

    /// As [`Self::install`], for a version in [`Self::releases`] such as `proxmox:v0.9.0`.
    pub async fn install_infrastructure(
        &self,
        infrastructure: &str,
        variables: &Variables,
    ) -> Result<()> {
        self.clusterctl(
            &[
                "init",
                "--infrastructure",
                infrastructure,
                "--ipam",
                "in-cluster",
            ],
            variables,
        )
        .await?;
        if self.manager_only {
            self.remove_upstream_webhooks().await?;
            return self.manager().ready().await;
        }
        for provider in &self.host.tools.providers {
            self.provider(provider.source.label).ready().await?;
        }
        self.manager().ready().await?;
        // The garbage collector looks for new kinds at its start, and then only twice a minute.
        self.restart_controller_manager()
    }

    async fn remove_upstream_webhooks(&self) -> Result<()> {
        let kube = self.kube();
        let upstream = format!("cluster.x-k8s.io/provider,cluster.x-k8s.io/provider!={PROXMOX}");
        for kind in [
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
        ] {
            let kind = Kind("admissionregistration.k8s.io/v1", kind);
            for webhooks in kube.select(kind, &upstream).await? {
                kube.delete(kind, webhooks.name()).await?;
            }
        }
        for crd in kube.select(Kind::CRD, &upstream).await? {
            let conversion = json!({ "strategy": "None", "webhook": null });
            kube.patch(
                Kind::CRD,
                crd.name(),
                json!({ "spec": { "conversion": conversion } }),
            )
            .await?;
        }
        Ok(())
    }

    fn restart_controller_manager(&self) -> Result<()> {
        if self.manager_only {
            return Ok(());
        }
        let mut command = self.host.command(&self.host.tools.kube_controller_manager);
        command.arg("--kubeconfig").arg(self.kubeconfig()).args([
            "--controllers=garbagecollector,namespace,serviceaccount,clusterrole-aggregation",
            "--leader-elect=false",
            "--use-service-account-credentials",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
        *self.controller_manager.lock() =
            Some(self.host.spawn("kube-controller-manager", &mut command)?);
        Ok(())
    }

    /// Runs clusterctl against this bed, and returns what it prints.
    pub async fn clusterctl(&self, args: &[&str], variables: &Variables) -> Result<String> {
        let mut command = self.host.command(&self.host.tools.clusterctl);
        command
            .arg("--config")
            .arg(&self.clusterctl_config)
            .args(args);
        command
            .envs(self.clusterctl_environment())
            .env("KUBECONFIG", self.kubeconfig());
        output(command.envs(variables), None).await
    }

    /// The environment variables that keep clusterctl off the network.
    pub fn clusterctl_environment(&self) -> [(&str, &str); 3] {
        [
            ("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"),
            ("GOPROXY", "off"),
            ("HTTPS_PROXY", &self.host.proxy_url),
        ]
    }

    /// Runs kubectl against this bed, and returns what it prints.
    pub async fn kubectl(&self, args: &[&str], input: Option<&str>) -> Result<String> {
        let mut command = self.host.command(&self.host.tools.kubectl);
        output(
            command.env("KUBECONFIG", self.kubeconfig()).args(args),
            input,
        )
        .await
    }

    /// An administrator's client, across all namespaces.
    pub fn kube(&self) -> &Kube {
        &self.api_server.admin
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.api_server.admin_kubeconfig()
    }

    /// The file for clusterctl's `--config`.
    pub fn clusterctl_config(&self) -> &Path {
        &self.clusterctl_config
    }

    /// The `proxmox` provider's repository, with a folder for each version.
    pub fn releases(&self) -> &Path {
        &self.releases
    }

    /// The folder with every process's log. It outlasts the bed.
    pub fn logs(&self) -> &Path {
        &self.host.logs
    }

    /// The programs that the bed runs.
    pub fn tools(&self) -> &Tools {
        &self.host.tools
    }

    /// Loopback addresses that nothing else in this or any other bed uses.
    pub fn subnet(&self) -> Result<Subnet> {
        self.host.subnet()
    }

    /// The `proxmox` provider.
    pub fn manager(&self) -> Provider {
        self.provider(PROXMOX)
    }

    /// The provider with this `cluster.x-k8s.io/provider` label, such as `cluster-api`.
    pub fn provider(&self, label: &str) -> Provider {
        Provider::new(self.kubelet.clone(), label)
    }

    /// Kills the API server. All else keeps running.
    pub async fn stop_api_server(&self) -> Result<()> {
        self.api_server.stop().await
    }

    /// Restarts the API server, if it is down, and waits until it serves the providers' kinds.
    pub async fn start_api_server(&self) -> Result<()> {
        self.api_server.start(&self.host).await?;
        until("custom resources to be served", || {
            self.kube().list(Kind::PROXMOX_CLUSTER)
        })
        .await
        .map(drop)
    }
}

/// The bed issues webhook certificates itself. These empty CRDs make clusterctl believe that
/// cert-manager is installed.
pub fn cert_manager_crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    json!({
        "apiVersion": Kind::CRD.0,
        "kind": Kind::CRD.1,
        "metadata": { "name": format!("{plural}.cert-manager.io") },
        "spec": {
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
        },
    })
}
