//! A Debian root file system, for real guests and nodes.

use std::path::Path;

use anyhow::{Context as _, Result};
use tokio::process::Command;

use super::DebianProgram;
use crate::process::output;

/// Installs a minimal Debian 13 for amd64 in `root`, with `packages`, which are joined by commas.
/// Needs root.
pub async fn debootstrap(root: &Path, packages: &str) -> Result<()> {
    let program = DebianProgram::install("debootstrap", "debootstrap").await?;
    // A separate mount namespace keeps debootstrap's mounts from outliving an interrupted build.
    let mut command = Command::new("unshare");
    command.kill_on_drop(true).arg("--mount").arg(&program.path);
    // An unpacked debootstrap would look for its scripts among the system's.
    let scripts = program.path.with_file_name("../share/debootstrap");
    command.envs(scripts.is_dir().then_some(("DEBOOTSTRAP_DIR", &scripts)));
    command.args(["--force-check-gpg", "--arch=amd64", "--variant=minbase"]);
    command.arg(format!("--include={packages}")).arg("trixie");
    output(command.arg(root).args(mirror().await), None)
        .await
        .map(drop)
        .context(
            "cannot install Debian: that needs the package debian-archive-keyring, and a mirror, \
             which CAPVE_DEBIAN_MIRROR can name",
        )
}

/// `CAPVE_DEBIAN_MIRROR`, or else the host's own. With neither, debootstrap has a default.
async fn mirror() -> Option<String> {
    let named = std::env::var("CAPVE_DEBIAN_MIRROR").ok();
    if let Some(mirror) = named.filter(|it| !it.is_empty()) {
        return Some(mirror);
    }
    let mut apt = Command::new("apt-get");
    apt.args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]);
    let sources = output(&mut apt, None).await.ok()?;
    let mirror = sources.lines().find(|uri| uri.starts_with("http"));
    mirror.map(|uri| uri.trim_end_matches('/').into())
}
