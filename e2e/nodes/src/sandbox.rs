//! The namespaces that hold a whole run, and the clearing up after it.

use std::{
    os::unix::process::CommandExt as _,
    path::PathBuf,
    process::{Child, Stdio},
};

use anyhow::{Context as _, Result, ensure};
use tokio::process::Command;

/// A cleanup script that runs when its input ends, which happens however the parent dies.
/// Processes, mounts and NICs end with their namespaces, which leaves files and cgroups. A cgroup
/// is busy until its last process has gone.
const WATCHDOG: &str = r#"read -r _
for _ in $(seq 60); do
    find /sys/fs/cgroup -depth -type d -path "*/${1##*/}-*" -delete && break
    sleep 1
done
rm -rf -- "$1""#;

/// A scratch folder, which ends with this value or with this process. So does every cgroup whose
/// name starts with the folder's.
pub struct Sandbox {
    scratch: PathBuf,
    watchdog: Child,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        // The nodes write gigabytes, and /tmp is often in memory.
        let scratch = tempfile::Builder::new()
            .prefix("capve-nodes-")
            .tempdir_in("/var/tmp")?
            .keep();
        let mut watchdog = std::process::Command::new("sh");
        watchdog.args(["-c", WATCHDOG, "watchdog"]).arg(&scratch);
        // The watchdog runs outside the terminal's group, so that Ctrl-C does not reach it.
        watchdog.process_group(0).stdin(Stdio::piped());
        let watchdog = watchdog.stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            scratch,
            watchdog: watchdog.spawn().context("cannot start sh")?,
        })
    }

    /// Runs this program again, as the first process of a PID namespace, in a network namespace
    /// that has no way out.
    pub async fn rerun_inside(self) -> Result<()> {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig=KILL", "unshare", "--net", "--pid"]);
        command.args(["--mount-proc", "--fork", "--kill-child"]);
        command.arg(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1));
        let status = command.arg("--scratch").arg(&self.scratch).status().await;
        let status = status.context("cannot start setpriv, which is part of util-linux")?;
        ensure!(status.success(), "the run ended with {status}");
        Ok(())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the child's input first, which is the watchdog's signal.
        let _ = self.watchdog.wait();
    }
}
