//! One node: Debian with systemd, in namespaces of its own.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail, ensure};
use capve_seed::{Address, Bootstrap, Format, Instance, Network, Nic, Seed};
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::{lan, template::asset};

/// kubeadm's own timeouts are shorter, so only a node that is stuck before kubeadm hits this one.
const BOOT_TIMEOUT: Duration = Duration::from_mins(6);
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What the nodes of a run share.
pub struct Host<'a> {
    pub scratch: &'a Path,
    pub logs: &'a Path,
    /// The template's layers.
    pub layers: String,
}

/// A running node. Dropping it cuts the node's power.
pub struct Node {
    pub name: String,
    pub started: Instant,
    process: Child,
    dir: PathBuf,
    logs: PathBuf,
}

impl Node {
    pub fn start(host: &Host<'_>, name: &str, mac: &str, seed: &[u8]) -> Result<Self> {
        // The node's cgroups take this name, by which the sandbox finds them.
        let run = host.scratch.file_name().unwrap_or_default().display();
        let (dir, logs) = (
            host.scratch.join(format!("{run}-{name}")),
            host.logs.join(name),
        );
        fs::create_dir(&dir)?;
        fs::create_dir(&logs)?;
        let iso = dir.join("seed.iso");
        fs::write(&iso, seed)?;
        let log = File::create(logs.join("start-node.log"))?;
        let mut command = Command::new(asset("start-node"));
        command.arg(&dir).arg(&host.layers).arg(iso);
        command.args([lan::BRIDGE, mac]).arg(&logs);
        command.stdin(Stdio::null()).stdout(log.try_clone()?);
        Ok(Self {
            name: name.to_owned(),
            started: Instant::now(),
            process: command.stderr(log).kill_on_drop(true).spawn()?,
            dir,
            logs,
        })
    }

    /// Starts a node that is no VM, at the LAN's address that ends in `number`, and waits until it
    /// has run `cloud_config`.
    pub async fn boot(
        host: &Host<'_>,
        name: &str,
        number: u8,
        cloud_config: &Value,
    ) -> Result<Self> {
        let address = Address {
            address: format!("192.168.1.{number}/24").parse()?,
            gateway: Some(lan::GATEWAY.parse()?),
            metric: None,
            primary: true,
        };
        let nic = Nic {
            addresses: vec![address],
            ..Nic::new("net0", [2, 0, 0, 0, 0, number].into())
        };
        let mac = nic.mac.to_string();
        let user_data = format!("#cloud-config\n{cloud_config}\n").into_bytes();
        let seed = Seed::render(
            &Instance::new(uuid::Uuid::new_v4(), name),
            &Network::new(vec![nic], Vec::new())?,
            &Bootstrap::new(Format::CloudConfig, user_data)?,
        )?;
        let mut node = Self::start(host, name, &mac, &seed.iso()?)?;
        while !node.has_bootstrapped()? {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(node)
    }

    /// The folder that is the node's /var/lib/containerd.
    pub fn containerd_state(&self) -> PathBuf {
        self.dir.join("containerd")
    }

    /// A file that the node has written, by its path from the root.
    pub fn read(&self, path: &str) -> Result<String> {
        fs::read_to_string(self.dir.join("files").join(path))
            .with_context(|| format!("{} has written no /{path}", self.name))
    }

    /// Whether cloud-init has finished. Fails if it met an error or is stuck, or if the node has died.
    pub fn has_bootstrapped(&mut self) -> Result<bool> {
        if let Some(status) = self.process.try_wait()? {
            let log = self.log_end("start-node.log");
            bail!("{} ended with {status}\n{log}", self.name);
        }
        let Ok(result) = self.read("var/lib/cloud/data/result.json") else {
            let stuck = self.started.elapsed() > BOOT_TIMEOUT;
            ensure!(
                !stuck,
                "{} is still booting\n{}",
                self.name,
                self.last_words()
            );
            return Ok(false);
        };
        let errors = &serde_json::from_str::<Value>(&result)?["v1"]["errors"];
        ensure!(
            errors.as_array().is_some_and(Vec::is_empty),
            "cloud-init failed on {}: {errors}\n{}",
            self.name,
            self.last_words()
        );
        Ok(true)
    }

    /// The end of what cloud-init, kubeadm and the services have logged.
    fn last_words(&self) -> String {
        let logs = ["cloud-init-output.log", "journal.log"];
        logs.map(|file| self.log_end(file)).join("\n")
    }

    fn log_end(&self, file: &str) -> String {
        let path = self.logs.join(file);
        let log = fs::read(&path).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        format!(
            "{} ends:\n{}",
            path.display(),
            capve_bed::last_lines(log.lines(), 20)
        )
    }

    /// Cuts the power, and frees the node's disk space.
    pub async fn destroy(mut self) -> Result<()> {
        self.process.kill().await?;
        // Processes may still be dying and writing. The sandbox removes what this leaves.
        let _ = tokio::fs::remove_dir_all(&self.dir).await;
        Ok(())
    }
}
