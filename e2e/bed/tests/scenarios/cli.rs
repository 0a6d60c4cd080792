//! The `capve` binary, run against the bed as the operator would run it.

mod doctor;
mod orphans;
mod seed;
mod status;

use std::process::Stdio;

use anyhow::{Result, ensure};
use capve_bed::{Scenario, binaries};
use serde_json::Value;
use tokio::process::Command;

/// How a run ended.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.out).map_err(|error| anyhow::anyhow!("{error}: {self:?}"))
    }

    fn says(&self, code: i32, words: &[&str]) -> Result<()> {
        let is_said = |word: &&str| self.out.contains(word) || self.err.contains(word);
        ensure!(
            self.code == Some(code) && words.iter().all(is_said),
            "expected exit code {code} and {words:?}, but got {:?}:\n{}{}",
            self.code,
            self.out,
            self.err
        );
        Ok(())
    }
}

fn command(s: &Scenario<'_>, args: &[&str]) -> Result<Command> {
    let mut command = Command::new(binaries()?.join("capve"));
    command.env_clear().env("KUBECONFIG", s.bed.kubeconfig());
    command.args(args).args(["-n", &s.namespace]);
    command.stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

/// Fails if the token's secret or an escape sequence comes out.
async fn capve(s: &Scenario<'_>, args: &[&str]) -> Result<Ran> {
    let output = command(s, args)?.output().await?;
    let (out, err) = (
        String::from_utf8(output.stdout)?,
        String::from_utf8(output.stderr)?,
    );
    for text in [&out, &err] {
        assert!(
            !text.contains(&s.site.secret) && !text.contains('\x1b'),
            "{text}"
        );
    }
    Ok(Ran {
        code: output.status.code(),
        out,
        err,
    })
}
