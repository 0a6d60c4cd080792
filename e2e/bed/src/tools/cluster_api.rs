//! clusterctl and the Cluster API providers, built from the Go modules that `e2e/tools` pins.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use sha2::{Digest as _, Sha256};

use super::{Cache, on_path};
use crate::{
    host::repository,
    process::{Group, output},
};

/// A Go module, and the folder under `e2e/tools` whose `go.mod` pins it.
#[derive(Clone, Copy, Debug)]
struct Module {
    path: &'static str,
    pinned_in: &'static str,
}

const CORE: Module = Module {
    path: "sigs.k8s.io/cluster-api",
    pinned_in: ".",
};
const IPAM: Module = Module {
    path: "sigs.k8s.io/cluster-api-ipam-provider-in-cluster",
    pinned_in: "ipam",
};

/// What a provider is called, and where it is built from.
#[derive(Debug)]
pub struct Source {
    /// The provider's name in clusterctl's configuration.
    pub name: &'static str,
    /// The provider's type in clusterctl's configuration.
    pub kind: &'static str,
    /// The provider's `cluster.x-k8s.io/provider` label.
    pub label: &'static str,
    /// The name of the provider's image, and of its program on `PATH`.
    pub image: &'static str,
    module: Module,
    folder: &'static str,
}

static SOURCES: [Source; 4] = [
    Source {
        name: "cluster-api",
        kind: "CoreProvider",
        label: "cluster-api",
        image: "cluster-api-controller",
        module: CORE,
        folder: "",
    },
    Source {
        name: "kubeadm",
        kind: "BootstrapProvider",
        label: "bootstrap-kubeadm",
        image: "kubeadm-bootstrap-controller",
        module: CORE,
        folder: "/bootstrap/kubeadm",
    },
    Source {
        name: "kubeadm",
        kind: "ControlPlaneProvider",
        label: "control-plane-kubeadm",
        image: "kubeadm-control-plane-controller",
        module: CORE,
        folder: "/controlplane/kubeadm",
    },
    Source {
        name: "in-cluster",
        kind: "IPAMProvider",
        label: "ipam-in-cluster",
        image: "cluster-api-ipam-in-cluster-controller",
        module: IPAM,
        folder: "",
    },
];

/// An installed provider.
#[derive(Clone, Debug)]
pub struct Provider {
    /// Which provider it is.
    pub source: &'static Source,
    /// The provider's manager.
    pub program: PathBuf,
    /// The provider's components, in a local clusterctl repository.
    pub components: PathBuf,
}

impl Module {
    fn dir(self) -> PathBuf {
        repository().join("e2e/tools").join(self.pinned_in)
    }

    fn go_mod(self) -> Result<String> {
        let file = self.dir().join("go.mod");
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
    }

    fn version(self) -> Result<String> {
        let go_mod = self.go_mod()?;
        let version = go_mod.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words
                .next()
                .filter(|path| *path == self.path)
                .and(words.next())
        });
        Ok(version
            .with_context(|| format!("go.mod does not pin {}", self.path))?
            .to_owned())
    }

    /// Names a cache entry, so that any change to the pins builds it anew.
    fn entry(self, name: &str) -> Result<String> {
        let pins = hex::encode(&Sha256::digest(self.go_mod()?)[..4]);
        Ok(format!("{name}-{}-{pins}", self.version()?))
    }

    async fn go(self, args: &[&str]) -> Result<String> {
        let group = Group::new()?;
        let mut command = group.inheriting(Path::new("go"));
        output(
            command
                .current_dir(self.dir())
                .env("GOWORK", "off")
                .args(args),
            None,
        )
        .await
    }
}

pub(super) struct Installer<'a> {
    cache: &'a Cache,
}

impl<'a> Installer<'a> {
    pub(super) fn new(cache: &'a Cache) -> Result<Self> {
        let mut complete = on_path("clusterctl").is_some() || cache.has(&CORE.entry("clusterctl")?);
        for source in &SOURCES {
            complete &= cache.has(&source.module.entry(source.label)?);
            complete &=
                on_path(source.image).is_some() || cache.has(&source.module.entry(source.image)?);
        }
        ensure!(
            complete || on_path("go").is_some(),
            "the test bed builds clusterctl and Cluster API's managers with Go, which is not on \
             PATH: install Go 1.26 or later"
        );
        Ok(Self { cache })
    }

    /// Returns clusterctl and the providers.
    pub(super) async fn install(&self, kustomize: &Path) -> Result<(PathBuf, Vec<Provider>)> {
        let clusterctl = self.program("clusterctl", CORE, "/cmd/clusterctl").await?;
        let mut providers = Vec::new();
        for source in &SOURCES {
            providers.push(Provider {
                source,
                program: self
                    .program(source.image, source.module, source.folder)
                    .await?,
                components: self.components(source, kustomize).await?,
            });
        }
        Ok((clusterctl, providers))
    }

    async fn program(&self, name: &str, module: Module, folder: &str) -> Result<PathBuf> {
        if let Some(path) = on_path(name) {
            return Ok(path);
        }
        let entry = module.entry(name)?;
        let dir = self.cache.entry(&entry, async |dir| {
            eprintln!(
                "Building {name} {} (once; this can take minutes)",
                module.version()?
            );
            let version = CORE.version()?;
            let minor = version.split('.').nth(1).unwrap_or_default();
            let stamps = [
                ("gitVersion", version.as_str()),
                ("gitMajor", "1"),
                ("gitMinor", minor),
            ]
            .map(|(key, value)| format!("-X {}/version.{key}={value}", CORE.path));
            // The build is unoptimised, because compiling takes far longer than the bed's runs.
            module
                .go(&[
                    "build",
                    "-gcflags=all=-N -l",
                    &format!("-ldflags=-s -w {}", stamps.join(" ")),
                    &format!("-o={}", dir.join(name).display()),
                    &format!("{}{folder}", module.path),
                ])
                .await
                .map(drop)
        });
        Ok(dir.await?.join(name))
    }

    /// Renders a provider's release, laid out as a local clusterctl repository.
    async fn components(&self, source: &Source, kustomize: &Path) -> Result<PathBuf> {
        let module = source.module;
        let release = Path::new(source.label).join(module.version()?);
        let entry = module.entry(source.label)?;
        let dir = self.cache.entry(&entry, async |dir| {
            let download = module
                .go(&["mod", "download", "-json", module.path])
                .await?;
            let download: serde_json::Value = serde_json::from_str(&download)?;
            let root = download["Dir"]
                .as_str()
                .context("go did not say where the module is")?;
            let group = Group::new()?;
            let config = format!("{root}{}/config/default", source.folder);
            let components =
                output(group.command(kustomize).args(["build", &config]), None).await?;
            let release = dir.join(&release);
            fs::create_dir_all(&release)?;
            fs::write(release.join("components.yaml"), components)?;
            Ok(fs::write(
                release.join("metadata.yaml"),
                fs::read(format!("{root}/metadata.yaml"))?,
            )?)
        });
        Ok(dir.await?.join(&release).join("components.yaml"))
    }
}
