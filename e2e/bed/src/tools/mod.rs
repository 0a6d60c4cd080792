//! The real programs that the bed runs: from `PATH`, or installed once into a cache.

mod cluster_api;
mod debian;
mod debootstrap;

use std::{
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};

pub use self::{debian::DebianProgram, debootstrap::debootstrap};
use crate::process::{Group, output};

/// The version of the API servers, and the one that workload clusters ask for.
pub const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";
const KUSTOMIZE_VERSION: &str = "5.8.1";

/// Where each program is.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is named after its program")]
pub struct Tools {
    pub etcd: PathBuf,
    pub kube_apiserver: PathBuf,
    pub kube_controller_manager: PathBuf,
    pub kubectl: PathBuf,
    pub kustomize: PathBuf,
    pub clusterctl: PathBuf,
    pub providers: Vec<cluster_api::Provider>,
}

impl Tools {
    /// Finds every program, and installs those that are missing. Safe to run concurrently.
    pub async fn install() -> Result<Self> {
        let cache = Cache::open()?;
        // Go is checked before any download, so that a missing Go is the first and only error.
        let capi = cluster_api::Installer::new(&cache)?;
        let find = async |name: &str| match on_path(name) {
            Some(path) => Ok(path),
            None => kubernetes(&cache).await.map(|bin| bin.join(name)),
        };
        let kube_apiserver = find("kube-apiserver").await?;
        // kubectl is supported within one minor version of its server, and the one on PATH is
        // often older, or a cloud vendor's wrapper.
        let kubectl = match kube_apiserver.with_file_name("kubectl") {
            sibling if sibling.is_file() => sibling,
            _ => find("kubectl").await?,
        };
        let kustomize = find("kustomize").await?;
        let (clusterctl, providers) = capi.install(&kustomize).await?;
        Ok(Self {
            etcd: find("etcd").await?,
            kube_controller_manager: find("kube-controller-manager").await?,
            kube_apiserver,
            kubectl,
            kustomize,
            clusterctl,
            providers,
        })
    }
}

/// Prometheus and promtool, which only the tests of monitoring need.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each field is named after its program")]
pub struct PrometheusTools {
    pub prometheus: PathBuf,
    pub promtool: PathBuf,
}

impl PrometheusTools {
    /// Finds both programs, and installs those that are missing. Safe to run concurrently.
    pub async fn install() -> Result<Self> {
        // conda-forge's package has no promtool.
        let find = |program| DebianProgram::install(program, "prometheus");
        Ok(Self {
            prometheus: find("prometheus").await?.path,
            promtool: find("promtool").await?.path,
        })
    }
}

/// Installs the Kubernetes programs, and returns their directory.
async fn kubernetes(cache: &Cache) -> Result<PathBuf> {
    let name = format!(
        "kubernetes-{KUBERNETES_VERSION}-etcd-{ETCD_VERSION}-kustomize-{KUSTOMIZE_VERSION}"
    );
    let packages = [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD_VERSION}"),
        format!("kustomize={KUSTOMIZE_VERSION}"),
    ];
    let prefix = cache.entry(&name, async |prefix| conda_forge(prefix, &packages).await);
    let prefix = prefix.await.context(
        "cannot install etcd, kube-apiserver, kube-controller-manager, kubectl and kustomize, \
         which are not all on PATH",
    )?;
    Ok(prefix.join("bin"))
}

/// Installs conda-forge's packages, each as `name=version`, in the new folder `prefix`.
pub async fn conda_forge(prefix: &Path, packages: &[String]) -> Result<()> {
    let mut clients = ["micromamba", "mamba", "conda"].into_iter();
    let conda = clients
        .find_map(on_path)
        .context("no client of conda-forge is on PATH: install micromamba, mamba or conda")?;
    eprintln!("Installing {} from conda-forge", packages.join(", "));
    let group = Group::new()?;
    let mut command = group.inheriting(&conda);
    command.args([
        "create",
        "--yes",
        "--quiet",
        "--override-channels",
        "--channel",
        "conda-forge",
    ]);
    command.arg("--prefix").arg(prefix).args(packages);
    output(&mut command, None).await.map(drop)
}

fn on_path(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let found = std::env::split_paths(&path)
        .map(|dir| dir.join(name))
        .find(|file| file.is_file())?;
    std::path::absolute(found).ok()
}

/// The folder in which programs and images are kept between runs.
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// Opens `CAPVE_CACHE`, or else `capve` in the user's cache.
    pub fn open() -> Result<Self> {
        let dir = |name| {
            std::env::var_os(name)
                .filter(|value| value != OsStr::new(""))
                .map(PathBuf::from)
        };
        let root = dir("CAPVE_CACHE")
            .or_else(|| Some(dir("XDG_CACHE_HOME")?.join("capve")))
            .or_else(|| Some(dir("HOME")?.join(".cache/capve")))
            .context("set CAPVE_CACHE to a directory for the test bed's programs")?;
        fs::create_dir_all(&root).with_context(|| {
            format!(
                "cannot create {}; CAPVE_CACHE names another place",
                root.display()
            )
        })?;
        Ok(Self {
            root: std::path::absolute(root)?,
        })
    }

    fn has(&self, name: &str) -> bool {
        self.root.join(name).join(".complete").exists()
    }

    /// The directory `name`, made by `fill` unless an earlier call completed it.
    pub async fn entry(
        &self,
        name: &str,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let dir = self.root.join(name);
        if self.has(name) {
            return Ok(dir);
        }
        let lock = File::create(self.root.join(format!("{name}.lock")))?;
        let _held = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if !self.has(name) {
            if dir.exists() {
                fs::remove_dir_all(&dir)?;
            }
            fill(&dir).await?;
            File::create(dir.join(".complete"))?;
        }
        Ok(dir)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn an_entry_is_filled_once_and_a_broken_attempt_is_discarded() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache {
            root: root.path().to_owned(),
        };
        let broken = cache.entry("tool", async |dir| {
            fs::create_dir_all(dir.join("half"))?;
            anyhow::bail!("interrupted")
        });
        broken.await.unwrap_err();

        let fills = Cell::new(0);
        let fill = async |dir: &Path| {
            fills.set(fills.get() + 1);
            Ok(tokio::fs::create_dir(dir).await?)
        };
        let (first, second) = tokio::join!(cache.entry("tool", fill), cache.entry("tool", fill));
        assert_eq!(fills.get(), 1);
        assert!(!first.unwrap().join("half").exists());
        second.unwrap();
    }
}
