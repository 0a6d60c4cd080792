//! Asks `capve setup` what the manager's token needs, and applies that.

use std::process::Stdio;

use anyhow::{Context as _, Result, bail, ensure};
use capve_bed::{Variables, binaries};
use capve_proxmox::{AclEntry, Grantee};
use secrecy::ExposeSecret as _;
use serde::Deserialize;
use tokio::{io::AsyncWriteExt as _, process::Command};
use uuid::Uuid;

use crate::{admin::Admin, reservation::Reservation, settings::Settings};

/// What `capve setup` prints.
#[derive(Deserialize)]
pub struct Advice {
    pub commands: Vec<String>,
    pub variables: Variables,
}

impl Advice {
    pub async fn ask(admin: &Admin, settings: &Settings, run: &Reservation) -> Result<Self> {
        let features = [
            Some("moves"),
            settings.image_url.as_ref().map(|_| "images"),
            settings.ha.then_some("ha"),
        ];
        let mut args = vec![
            "setup".into(),
            "--output=json".into(),
            format!("--template={}", settings.template),
            format!("--pool={}", run.pool),
            format!("--token-id={}!manager", run.user()),
        ];
        args.extend(features.iter().flatten().map(|it| format!("--with={it}")));
        args.extend(settings.storage.iter().map(|it| format!("--storage={it}")));
        args.extend(settings.bridge.iter().map(|it| format!("--bridge={it}")));
        let login = admin.variables_for(admin.client.user(), &admin.secret);
        Ok(serde_json::from_str(&capve(&args, &login, "").await?)?)
    }

    pub fn variable(&self, name: &str) -> Result<&str> {
        let value = self.variables.get(name).map(String::as_str);
        value.with_context(|| format!("capve setup found no {name}"))
    }

    /// Gives the commands to `shell` as they are, and returns the token's secret.
    pub async fn run_in(&self, shell: &str) -> Result<String> {
        let script = format!("set -e\n{}\n", self.commands.join("\n"));
        // The shell shares the terminal, for ssh's prompts, and must outlive a Ctrl-C there.
        let shell = format!("trap '' INT HUP; {shell}");
        let (is_ok, out, err) = run(Command::new("sh").args(["-c", &shell]), &script).await?;
        // The shell's output may hold the secret, so an error quotes only its error output.
        ensure!(is_ok, "CAPVE_E2E_SHELL failed: {err}");
        let secret = out
            .split_whitespace()
            .rfind(|it| it.parse::<Uuid>().is_ok());
        Ok(secret.context("pveum printed no secret")?.to_owned())
    }

    /// Makes the API call that each command stands for, and returns the token's secret.
    pub async fn run_through(&self, admin: &Admin) -> Result<String> {
        let client = &admin.client;
        let mut secret = None;
        for command in &self.commands {
            let words = shlex::split(command).unwrap_or_default();
            let words: Vec<_> = words.iter().skip(1).map(String::as_str).collect();
            match words[..] {
                ["user", "add", user] => client.create_user(user, "").await?,
                ["role", "add", role, "--privs", names] => {
                    let names = names.split(' ').map(String::from).collect();
                    client.create_role(role, &names).await?;
                }
                [
                    "acl",
                    "modify",
                    path,
                    "--users",
                    user,
                    "--roles",
                    role,
                    ref rest @ ..,
                ] if rest.is_empty() || rest == ["--propagate", "0"] => {
                    let entry = AclEntry {
                        path: path.into(),
                        grantee: Grantee::User(user.into()),
                        role: role.into(),
                        propagates: rest.is_empty(),
                    };
                    client.grant(&entry).await?;
                }
                ["user", "token", "add", user, name, "--privsep", "0"] => {
                    secret = Some(client.create_token(user, name, "").await?);
                }
                _ => bail!("no API call is known for `{command}`"),
            }
        }
        let secret = secret.context("no command makes a token")?;
        Ok(secret.expose_secret().to_owned())
    }
}

/// Runs `capve` with no other variables than these, and returns what it prints.
pub async fn capve(args: &[String], variables: &Variables, input: &str) -> Result<String> {
    let mut command = Command::new(binaries()?.join("capve"));
    command.args(args).env_clear().envs(variables);
    let (is_ok, out, err) = run(&mut command, input).await?;
    ensure!(is_ok, "{out}{err}");
    Ok(out)
}

/// Whether the command succeeded, its output and its error output.
async fn run(command: &mut Command, input: &str) -> Result<(bool, String, String)> {
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.stdin(Stdio::piped()).kill_on_drop(true).spawn();
    let mut child = child.with_context(|| {
        let program = command.as_std().get_program();
        format!("cannot start {}", program.display())
    })?;
    let mut stdin = child.stdin.take().context("it has no input")?;
    // A program that stops reading says why in its exit status.
    let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    Ok((output.status.success(), out, err))
}
