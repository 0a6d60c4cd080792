//! Programs on the host.

use std::process::Stdio;

use anyhow::{Context as _, Result, ensure};
use tokio::process::Command;

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Runs a command to its end and returns its output. A failure carries the end of what it printed.
pub async fn run(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = output
        .await
        .with_context(|| format!("cannot start {name}"))?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    let last: Vec<_> = out.lines().chain(errors.lines()).collect();
    ensure!(
        output.status.success(),
        "{name} ended with {}:\n{}",
        output.status,
        last[last.len().saturating_sub(15)..].join("\n")
    );
    Ok(out.into_owned())
}
