//! Running programs in the guest, through its agent.

use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use capve_bed::wait::until;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::channel::Channel;

/// A request that meets a reboot is lost, so it is repeated after this long.
const RETRY: Duration = Duration::from_secs(10);

pub struct Agent(pub Channel);

/// How a program ended.
pub struct Exit {
    pub code: Option<i64>,
    pub output: String,
    pub errors: String,
}

impl Agent {
    pub async fn exit_of(&self, command: &[&str], input: &str) -> Result<Exit> {
        let process = self.spawn(command, input).await?;
        let status = until(&format!("`{}` to end", command.join(" ")), || async {
            let status = self.0.call("guest-exec-status", process.clone()).await?;
            ensure!(status["exited"] == true, "it is still running");
            Ok(status)
        })
        .await?;
        let text = |key: &str| -> Result<String> {
            let bytes = STANDARD.decode(status[key].as_str().unwrap_or_default())?;
            Ok(String::from_utf8_lossy(&bytes).trim_end().into())
        };
        Ok(Exit {
            code: status["exitcode"].as_i64(),
            output: text("out-data")?,
            errors: text("err-data")?,
        })
    }

    /// The output of a command that must succeed. It is split at spaces, and runs without a shell.
    pub async fn run(&self, command: &str) -> Result<String> {
        let words: Vec<_> = command.split(' ').collect();
        let Exit {
            code,
            output,
            errors,
        } = self.exit_of(&words, "").await?;
        ensure!(code == Some(0), "`{command}` failed: {output}\n{errors}");
        Ok(output)
    }

    pub async fn json<T: DeserializeOwned>(&self, command: &str) -> Result<T> {
        serde_json::from_str(&self.run(command).await?)
            .with_context(|| format!("cannot read the output of `{command}`"))
    }

    pub async fn read(&self, path: &str) -> Result<String> {
        self.run(&format!("cat {path}")).await
    }

    /// Waits until the guest has finished its first boot, successfully or not.
    pub async fn booted(&self) -> Result<()> {
        self.booted_since("").await
    }

    /// Reboots the guest from inside, and waits as [`Self::booted`] does.
    pub async fn reboot(&self) -> Result<()> {
        let before = self.boot_id().await?;
        // The agent may be stopped before it can reply.
        let _ = tokio::time::timeout(RETRY, self.spawn(&["systemctl", "reboot"], "")).await;
        self.booted_since(&before).await
    }

    async fn booted_since(&self, earlier: &str) -> Result<()> {
        until("the guest's agent to answer", || async {
            let boot = tokio::time::timeout(RETRY, self.boot_id()).await??;
            ensure!(boot != earlier, "the guest has not rebooted");
            Ok(())
        })
        .await?;
        let wait = ["systemctl", "is-system-running", "--wait"];
        self.exit_of(&wait, "").await.map(drop)
    }

    async fn boot_id(&self) -> Result<String> {
        self.read("/proc/sys/kernel/random/boot_id").await
    }

    /// Starts a program in the guest, and returns `{"pid": ...}`.
    async fn spawn(&self, command: &[&str], input: &str) -> Result<Value> {
        let (program, arguments) = command.split_first().context("the command is empty")?;
        let mut request = json!({ "path": program, "arg": arguments, "capture-output": true });
        if !input.is_empty() {
            request["input-data"] = STANDARD.encode(input).into();
        }
        self.0.call("guest-exec", request).await
    }
}
