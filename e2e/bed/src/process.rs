//! Child processes that cannot outlive the bed.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::AsyncWriteExt as _,
    process::{Child, Command},
};

/// A script that cleans up when its input ends, which happens however the parent dies.
const WATCHDOG: &str =
    r#"read -r _; kill -s KILL -- "-$1"; rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }"#;

/// A process group and a scratch directory, which both end with this value or with this process.
pub(crate) struct Group {
    /// The group's leader, which keeps the group alive while it has no other member.
    leader: std::process::Child,
    watchdog: std::process::Child,
    scratch: PathBuf,
}

impl Group {
    pub(crate) fn new() -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("capve-").tempdir()?.keep();
        let detached = |command: &mut std::process::Command| {
            // Both shells run outside the terminal's group, so Ctrl-C does not kill them first.
            command.process_group(0).stdin(Stdio::piped());
            command.stdout(Stdio::null()).stderr(Stdio::null());
            command.spawn().context("cannot start sh")
        };
        let shell = || std::process::Command::new("sh");
        let leader = detached(shell().args(["-c", "read -r _"]))?;
        let watchdog = detached(
            shell()
                .args(["-c", WATCHDOG, "bed-watchdog", &leader.id().to_string()])
                .arg(&scratch),
        )?;
        Ok(Self {
            leader,
            watchdog,
            scratch,
        })
    }

    pub(crate) fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// A command that runs in the group, with the caller's environment.
    pub(crate) fn inheriting(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.process_group(self.leader.id().cast_signed());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// A command that runs in the group and sees none of the user's credentials or proxies.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = self.inheriting(program);
        command.env_clear().env("HOME", &self.scratch);
        // Go's garbage collector would otherwise use much of a small machine's CPU.
        command.env("GOGC", "200");
        command
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // `wait` closes the child's input first, which is the watchdog's signal.
        let _ = self.watchdog.wait();
        let _ = self.leader.wait();
    }
}

/// A running program whose output goes to a log file. Dropping it kills the program.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot start {}", name_of(command)))?;
        Ok(Self { child, log })
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub(crate) async fn exit(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait().await?)
    }

    /// Runs `work`, but fails with the end of the log if the program exits first.
    pub(crate) async fn alive_during<T>(
        &mut self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let result = tokio::select! {
            result = work => result,
            status = self.child.wait() => Err(anyhow::anyhow!("the program ended with {}", status?)),
        };
        result.with_context(|| format!("{} ends:\n{}", self.log.display(), tail(&self.log, 15)))
    }

    /// Sends SIGTERM, and SIGKILL once `grace` has passed.
    pub(crate) async fn stop(&mut self, grace: Duration) -> Result<ExitStatus> {
        if let Some(pid) = self.pid() {
            signal(pid, Signal::TERM)?;
        }
        if tokio::time::timeout(grace, self.child.wait())
            .await
            .is_err()
        {
            self.child.kill().await?;
        }
        self.exit().await
    }
}

/// Sends a signal to one process.
pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    let target = Pid::from_raw(pid.cast_signed()).context("0 is not a process id")?;
    kill_process(target, signal).with_context(|| format!("cannot signal process {pid}"))
}

/// Runs a command to its end and returns its output. A failure carries its error output.
pub async fn output(command: &mut Command, input: Option<&str>) -> Result<String> {
    let name = name_of(command);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {name}"))?;
    let Some(mut stdin) = child.stdin.take() else {
        bail!("{name} has no input pipe")
    };
    // A program that stops reading says why in its exit status.
    let feed = async move {
        stdin
            .write_all(input.unwrap_or_default().as_bytes())
            .await
            .ok()
    };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    let output = output?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{name} ended with {}:\n{stdout}{stderr}",
        output.status
    );
    Ok(stdout)
}

fn name_of(command: &Command) -> String {
    Path::new(command.as_std().get_program())
        .display()
        .to_string()
}

pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

fn tail(log: &Path, count: usize) -> String {
    last_lines(read_log(log).lines(), count)
}

/// Joins the last `count` lines.
pub fn last_lines<'a>(lines: impl Iterator<Item = &'a str>, count: usize) -> String {
    let lines: Vec<_> = lines.collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_end_of_a_group_kills_its_members_and_removes_its_files() {
        let group = Group::new().unwrap();
        let scratch = group.scratch().to_owned();
        let mut sleeper = group
            .inheriting(Path::new("sleep"))
            .arg("600")
            .spawn()
            .unwrap();
        drop(group);
        assert!(!sleeper.wait().await.unwrap().success());
        assert!(!scratch.exists());
    }

    #[tokio::test]
    async fn a_failed_command_reports_what_it_printed() {
        let group = Group::new().unwrap();
        let mut command = group.inheriting(Path::new("sh"));
        let error = output(command.args(["-c", "cat >&2; exit 3"]), Some("the cause")).await;
        assert!(error.unwrap_err().to_string().contains("the cause"));
    }
}
