//! The guest's disk, kernel and initrd.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt as _,
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{Cache, debootstrap};
use sha2::{Digest as _, Sha256};
use tokio::process::Command;

use crate::host::{is_root, run};

const SUITE: &str = "trixie";
const PACKAGES: &str = "systemd-sysv,udev,dbus,systemd-resolved,iproute2,cloud-init,netplan.io,\
    qemu-guest-agent,openssh-server,e2fsprogs,initramfs-tools,linux-image-cloud-amd64";

/// The configuration that kubeadm was given, kept where a reboot does not clear it.
pub const KUBEADM_CONFIG: &str = "/var/lib/kubeadm-config.yaml";
/// A line for each run of kubeadm, with its subcommand.
pub const KUBEADM_RUNS: &str = "/var/log/kubeadm-runs";

/// What is written over Debian's files: path, mode and content.
fn overlay() -> [(&'static str, u32, String); 4] {
    // The guest can reach no cluster, so kubeadm only leaves a record and the bed makes the Node.
    let kubeadm =
        format!("#!/bin/sh -e\necho \"$1\" >> {KUBEADM_RUNS}\ncp \"$3\" {KUBEADM_CONFIG}\n");
    [
        ("usr/local/bin/kubeadm", 0o755, kubeadm),
        // The default list probes the metadata addresses of public clouds.
        (
            "etc/cloud/cloud.cfg.d/90-datasources.cfg",
            0o644,
            "datasource_list: [NoCloud, None]\n".into(),
        ),
        // debootstrap leaves the host's name and a fixed identity.
        ("etc/hostname", 0o644, "template\n".into()),
        ("etc/machine-id", 0o444, String::new()),
    ]
}

/// The commands that prepare the new system.
const PREPARATION: [&str; 3] = [
    "systemctl enable systemd-networkd",
    "systemctl mask apt-daily.timer apt-daily-upgrade.timer",
    "find /etc/ssh /var/cache/apt/archives ( -name ssh_host_* -o -name *.deb ) -delete",
];

/// A folder in the test bed's cache.
pub struct Image(PathBuf);

impl Image {
    /// Builds the image, unless one from the same recipe is cached.
    pub async fn cached() -> Result<Self> {
        let recipe = Sha256::digest(format!("{PACKAGES} {:?} {PREPARATION:?}", overlay()));
        let name = format!("guest-debian-{SUITE}-{}", hex::encode(&recipe[..4]));
        let cache = Cache::open()?;
        let dir = cache.entry(&name, async |dir| Self(dir.into()).build().await);
        dir.await.map(Self)
    }

    pub fn disk(&self) -> PathBuf {
        self.0.join("disk.img")
    }

    pub fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    pub fn initrd(&self) -> PathBuf {
        self.0.join("initrd.img")
    }

    async fn build(&self) -> Result<()> {
        ensure!(
            is_root(),
            "debootstrap needs root: run `guest image` once as root, with the same CAPVE_CACHE"
        );
        eprintln!("Building a Debian {SUITE} image, which takes a few minutes");
        let (started, root) = (Instant::now(), self.0.join("root"));
        fs::create_dir_all(&root)?;
        debootstrap(&root, PACKAGES).await?;
        for (path, mode, content) in overlay() {
            let path = root.join(path);
            fs::write(&path, content)
                .with_context(|| format!("cannot write {}", path.display()))?;
            fs::set_permissions(path, Permissions::from_mode(mode))?;
        }
        for command in PREPARATION {
            run(Command::new("chroot").arg(&root).args(command.split(' '))).await?;
        }
        for (name, copy) in [("vmlinuz", self.kernel()), ("initrd.img", self.initrd())] {
            fs::copy(root.join(name), &copy).with_context(|| format!("Debian has no /{name}"))?;
            fs::set_permissions(copy, Permissions::from_mode(0o644))?;
        }
        let mut mke2fs = Command::new("mke2fs");
        mke2fs.args(["-q", "-t", "ext4", "-d"]).arg(&root);
        run(mke2fs.arg(self.disk()).arg("2G")).await?;
        fs::remove_dir_all(root)?;
        eprintln!("Built the image in {} s", started.elapsed().as_secs());
        Ok(())
    }
}
