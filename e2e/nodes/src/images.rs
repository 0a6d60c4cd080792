//! Container images made from plain programs, as archives that a node imports when it boots.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use capve_bed::output;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use crate::template::Packages;

/// Where a node looks for archives.
pub const FOLDER: &str = "var/lib/images";

/// kube-proxy runs these, and they are all one program.
const IPTABLES: &str = "usr/sbin/xtables-nft-multi";
const IPTABLES_NAMES: &str =
    "iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore";
const IPTABLES_EXTENSIONS: &str = "usr/lib/x86_64-linux-gnu/xtables";

/// A file of the host, and its path in an image.
pub struct Program {
    path: PathBuf,
    source: PathBuf,
}

impl Program {
    pub fn new(folder: &str, name: &str, source: PathBuf) -> Self {
        Self {
            path: Path::new(folder).join(name),
            source,
        }
    }
}

/// Writes images on one base layer, which has BusyBox, iptables and the C library.
pub struct Images {
    work: TempDir,
    base_digest: String,
}

impl Images {
    pub async fn new(packages: &Packages) -> Result<Self> {
        let mut ldd = packages.command("ldd");
        ldd.args(["/usr/bin/busybox", "/usr/bin/etcd", IPTABLES]);
        let listing = output(&mut ldd, None).await?;
        let libraries = (listing.split_whitespace())
            .filter(|word| word.contains(".so"))
            .filter_map(|word| word.strip_prefix('/'));
        let root = tempfile::tempdir()?;
        let mut copy = Command::new("cp");
        copy.current_dir(&packages.debian);
        copy.args(["-rL", "--parents", "--target-directory"])
            .arg(root.path());
        copy.args([
            "usr/bin/busybox",
            IPTABLES,
            IPTABLES_EXTENSIONS,
            "etc/protocols",
        ]);
        // Older programs ask for libpthread, and the extensions for libm.
        copy.args(["libpthread.so.0", "libm.so.6"].map(|it| format!("lib/x86_64-linux-gnu/{it}")));
        output(copy.args(libraries), None).await?;

        fs::create_dir(root.path().join("bin"))?;
        let applets = output(packages.command("busybox").arg("--list"), None).await?;
        for applet in applets.lines() {
            symlink("/usr/bin/busybox", root.path().join("bin").join(applet))?;
        }
        for name in IPTABLES_NAMES.split(' ') {
            symlink(
                format!("/{IPTABLES}"),
                root.path().join("usr/sbin").join(name),
            )?;
        }
        let work = tempfile::tempdir()?;
        Ok(Self {
            base_digest: pack(root.path(), &work.path().join("base.tar")).await?,
            work,
        })
    }

    /// Adds the image `name` to a layer of a node's root file system. It starts the first program.
    pub async fn write(&self, layer: &Path, name: &str, programs: &[Program]) -> Result<()> {
        let (work, root) = (self.work.path(), tempfile::tempdir()?);
        for Program { path, source } in programs {
            let copy = root.path().join(path);
            fs::create_dir_all(copy.parent().unwrap_or(root.path()))?;
            fs::copy(source, copy).with_context(|| format!("cannot copy {}", source.display()))?;
        }
        let digest = pack(root.path(), &work.join("programs.tar")).await?;
        let entrypoint = programs.first().map(|it| Path::new("/").join(&it.path));
        // Go's garbage collector would otherwise use much of a small host's CPU.
        let environment = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin", "GOGC=200"];
        let config = json!({
            "os": "linux",
            "architecture": "amd64",
            "rootfs": { "type": "layers", "diff_ids": [self.base_digest, digest] },
            "config": { "Entrypoint": [entrypoint], "Env": environment },
        });
        let manifest = json!([
            { "Config": "config.json", "RepoTags": [name], "Layers": ["base.tar", "programs.tar"] },
        ]);
        fs::write(work.join("config.json"), config.to_string())?;
        fs::write(work.join("manifest.json"), manifest.to_string())?;

        let folder = layer.join(FOLDER);
        fs::create_dir_all(&folder)?;
        let file = format!("{}.tar", name.replace(['/', ':'], "_"));
        archive(work, &folder.join(file)).await
    }
}

async fn archive(folder: &Path, file: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    // Containers that do not run as root must be able to read all of it.
    tar.args(["--create", "--mode=a+rX", "--file"]).arg(file);
    output(tar.arg("-C").arg(folder).arg("."), None)
        .await
        .map(drop)
}

/// Writes a layer and returns its digest. Unoptimised, our own SHA-256 would take a minute.
async fn pack(folder: &Path, file: &Path) -> Result<String> {
    archive(folder, file).await?;
    let line = output(Command::new("sha256sum").arg(file), None).await?;
    Ok(format!(
        "sha256:{}",
        line.split(' ').next().unwrap_or_default()
    ))
}
