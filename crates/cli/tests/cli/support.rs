//! A simulated Proxmox, and runs of the binary.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use capve_bed::Site;
use capve_sim::Config;
use serde_json::Value;
use tokio::runtime::Runtime;

pub const CLUSTER: &str = include_str!("cluster.yaml");

/// A site whose token has the manual's role. It serves until it is dropped.
pub struct Proxmox {
    pub site: Site,
    _runtime: Runtime,
}

impl Proxmox {
    pub fn new(config: Config) -> Self {
        let runtime = Runtime::new().unwrap();
        Self {
            site: runtime.block_on(Site::without_nodes(config)).unwrap(),
            _runtime: runtime,
        }
    }

    pub fn typical() -> Self {
        Self::new(Config::typical())
    }

    /// The command, with the site's credentials in its environment.
    pub fn capve(&self, arguments: &[&str]) -> Command {
        let mut command = capve(arguments);
        command.envs(self.site.credential_variables());
        command
    }

    pub fn doctor(&self, manifest: impl AsRef<[u8]>) -> Ran {
        run(
            &mut self.capve(&["doctor", "-f", "-", "-o", "json"]),
            manifest,
        )
    }
}

/// The command, with an empty environment and so no kubeconfig.
pub fn capve(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_capve"));
    command
        .env_clear()
        .env("HOME", "/nonexistent")
        .args(arguments);
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_ref())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    /// One field of each entry in a list of the JSON.
    pub fn each(&self, list: &str, field: &str) -> Vec<String> {
        let entries = self.json()[list].as_array().unwrap().clone();
        let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
        entries.iter().map(|entry| text(&entry[field])).collect()
    }

    /// The reason of each warning, except the one that the site's token always causes by having
    /// its role on `/`.
    pub fn warnings(&self) -> Vec<String> {
        let mut reasons = self.each("warnings", "reason");
        reasons.retain(|reason| reason != "ExcessPrivileges");
        reasons
    }

    /// The reason and line of each problem.
    pub fn problems(&self) -> Vec<String> {
        let pairs = self
            .each("problems", "reason")
            .into_iter()
            .zip(self.each("problems", "line"));
        pairs
            .map(|(reason, line)| format!("{reason} {line}"))
            .collect()
    }

    #[track_caller]
    pub fn says(&self, code: i32, words: &[&str]) {
        let is_said = |word: &&str| self.out.contains(word) || self.err.contains(word);
        let Self { out, err, .. } = self;
        assert!(
            self.code == code && words.iter().all(is_said),
            "expected {code} and {words:?}, got {}:\n{out}{err}",
            self.code
        );
    }
}

/// `text` with each of these parts replaced.
pub fn edited(text: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(text.into(), |text: String, (old, new)| {
        assert!(text.contains(old), "there is no {old}");
        text.replacen(old, new, 1)
    })
}

/// A reason with the line of `text` that holds `part`, as [`Ran::problems`] gives it.
pub fn at(reason: &str, text: &str, part: &str) -> String {
    let index = text.lines().position(|line| line.contains(part)).unwrap();
    format!("{reason} {}", index + 1)
}
