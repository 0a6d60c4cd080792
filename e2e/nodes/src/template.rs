//! The root file system that every node starts from.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Cache, KUBERNETES_VERSION, conda_forge, debootstrap, output};
use serde_json::json;
use tokio::process::Command;

use crate::{
    Options,
    images::{self, Images, Program},
    node::{Host, Node},
};

/// The cache entry's name, which must change whenever the packages do.
const DEBIAN_ENTRY: &str = "nodes-debian-trixie-1";
const DEBIAN_PACKAGES: &str = "systemd-sysv,udev,dbus,systemd-resolved,iproute2,cloud-init,\
    netplan.io,openssh-server,containerd,runc,containernetworking-plugins,etcd-server,iptables,\
    libarchive-tools,busybox";
const COREDNS_VERSION: &str = "1.8.4";

/// Debian's own etcd would take the ports of kubeadm's.
const MASKED_UNITS: [&str; 4] = [
    "etcd.service",
    "getty.target",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
];

/// An image with BusyBox, for Pods that the checks run.
pub const TOOLBOX_IMAGE: &str = "capve.invalid/toolbox:1";

/// A file of this package, such as a script.
pub fn asset(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// What comes from package registries, and is kept in the test bed's cache.
pub struct Packages {
    /// Debian's root file system.
    pub debian: PathBuf,
    /// The folder of conda-forge's programs.
    conda: PathBuf,
}

impl Packages {
    pub async fn install() -> Result<Self> {
        let cache = Cache::open()?;
        let debian = cache.entry(DEBIAN_ENTRY, async |root| {
            eprintln!("Installing Debian for the nodes (once; this takes minutes)");
            debootstrap(root, DEBIAN_PACKAGES).await
        });
        let debian = debian.await?;
        let name = format!("nodes-kubernetes-{KUBERNETES_VERSION}-coredns-{COREDNS_VERSION}");
        let packages = [
            format!("kubernetes-node={KUBERNETES_VERSION}"),
            format!("kubernetes-server={KUBERNETES_VERSION}"),
            format!("kubernetes-client={KUBERNETES_VERSION}"),
            format!("coredns={COREDNS_VERSION}"),
        ];
        let conda = cache.entry(&name, async |prefix| conda_forge(prefix, &packages).await);
        Ok(Self {
            debian,
            conda: conda.await?.join("bin"),
        })
    }

    /// A command that runs one of Debian's programs, which the host then need not have.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("chroot");
        command.arg(&self.debian).args(["/usr/bin/env", "-i"]);
        command.args(["PATH=/usr/sbin:/usr/bin", program]);
        command
    }
}

/// Debian, and a layer with the nodes' settings, Kubernetes and its container images.
pub struct Template {
    pub packages: Packages,
    pub images: Images,
    top: PathBuf,
}

impl Template {
    /// Writes the top layer to `top`, which must not exist.
    pub async fn build(top: &Path, options: &Options) -> Result<Self> {
        ensure!(!top.exists(), "{} exists already", top.display());
        let (top, packages) = (std::path::absolute(top)?, Packages::install().await?);
        let mut copy = Command::new("cp");
        output(copy.arg("-r").arg(asset("template")).arg(&top), None).await?;
        for unit in MASKED_UNITS {
            symlink("/dev/null", top.join("etc/systemd/system").join(unit))?;
        }
        for name in ["kubeadm", "kubelet", "kubectl"] {
            fs::copy(
                packages.conda.join(name),
                top.join("usr/local/bin").join(name),
            )?;
        }
        let template = Self {
            images: Images::new(&packages).await?,
            packages,
            top,
        };
        template.add_images(options).await?;
        Ok(template)
    }

    /// The layers as an overlay's `lowerdir` takes them.
    pub fn layers(&self) -> Result<String> {
        let layers = [&self.top, &self.packages.debian].map(|it| it.display().to_string());
        ensure!(
            !layers.iter().any(|path| path.contains([':', ','])),
            "a colon or a comma in a path cannot be mounted: {layers:?}"
        );
        Ok(layers.join(":"))
    }

    /// Boots a node to import the images, and keeps the result in place of their archives. This
    /// saves each later node some ten seconds and a gigabyte.
    pub async fn import_images(&self, host: &Host<'_>) -> Result<()> {
        let stop =
            json!({ "runcmd": ["systemctl is-active containerd && systemctl stop containerd"] });
        let node = Node::boot(host, "importer", 3, &stop).await?;
        let mut link = Command::new("cp");
        link.arg("-al").arg(node.containerd_state());
        output(link.arg(self.top.join("imported")), None).await?;
        for archive in fs::read_dir(self.top.join(images::FOLDER))? {
            fs::remove_file(archive?.path())?;
        }
        node.destroy().await
    }

    /// Writes the images that kubeadm and the flavors name, from the packages' programs.
    async fn add_images(&self, options: &Options) -> Result<()> {
        let Packages { debian, conda } = &self.packages;
        let mut kubeadm = Command::new(conda.join("kubeadm"));
        kubeadm.args(["config", "images", "list"]);
        kubeadm.args(["--kubernetes-version", KUBERNETES_VERSION]);
        for image in output(&mut kubeadm, None).await?.lines() {
            let name = image.rsplit(['/', ':']).nth(1).unwrap_or_default();
            let script = asset("containers").join(name);
            let mut programs = Vec::new();
            if script.exists() {
                programs.push(Program::new("usr/local/bin", name, script));
            }
            match name {
                "pause" => {}
                "etcd" => programs.push(Program::new("usr/bin", name, debian.join("usr/bin/etcd"))),
                _ => programs.push(Program::new("usr/bin", name, conda.join(name))),
            }
            self.images.write(&self.top, image, &programs).await?;
        }

        let kube_vip = match &options.kube_vip {
            Some(real) => vec![Program::new("", "kube-vip", real.clone())],
            None => vec![
                Program::new("", "kube-vip", asset("containers/kube-vip")),
                Program::new("usr/bin", "kubectl", conda.join("kubectl")),
            ],
        };
        let image = kube_vip_image(options)?;
        self.images.write(&self.top, &image, &kube_vip).await?;
        let pause = [Program::new("", "pause", asset("containers/pause"))];
        self.images.write(&self.top, TOOLBOX_IMAGE, &pause).await
    }
}

/// The image that the release's default flavor names.
fn kube_vip_image(options: &Options) -> Result<String> {
    let path = options.provider().join("cluster-template.yaml");
    let flavor = fs::read_to_string(&path)
        .with_context(|| format!("cannot read {}: run `make release`", path.display()))?;
    let default = flavor.split_once("${KUBE_VIP_IMAGE:=");
    let image = default.and_then(|(_, rest)| rest.split_once('}'));
    Ok(image.context("the flavor names no kube-vip")?.0.to_owned())
}
