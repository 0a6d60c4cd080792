//! The manual's command lines are all parsed, and those of the main guides are run.

use std::{fs, path::Path};

use anyhow::{Context as _, Result, ensure};
use capve_bed::{
    Bed, Options, Site, Subnet, TOKEN, Tools, binaries, block_on, checks, output, wait::until,
};
use capve_sim::{
    Config,
    config::{ADMIN_PASSWORD, ADMIN_USER},
};
use tokio::process::Command;

use super::{blocks, pages};

/// The `capve` and `clusterctl` commands of a page, each with its words joined by single spaces.
fn commands(page: &str) -> Vec<String> {
    let page = page.replace("\\\n", " ");
    // The test bed's `clusterctl` is a wrapper that passes the bed's own provider entry.
    let scripts = blocks(&page, "sh").filter(|script| !script.contains(". .testbed/env"));
    let prompts = blocks(&page, "console").flat_map(str::lines);
    let prose = page.split("```").step_by(2);
    // A code span without a flag only names a command.
    let spans = prose.flat_map(|text| text.split('`').skip(1).step_by(2));
    (scripts.flat_map(str::lines))
        .chain(prompts.filter_map(|line| line.strip_prefix("$ ")))
        .chain(spans.filter(|span| span.contains(" -")))
        .flat_map(|line| line.split(['|', '&', ';', '>', '(', ')', '#']))
        .map(|command| command.split_whitespace().collect::<Vec<_>>().join(" "))
        .filter(|command| command.starts_with("capve ") || command.starts_with("clusterctl "))
        .collect()
}

fn all_commands() -> Result<Vec<String>> {
    let all: Vec<_> = pages()?.iter().flat_map(|it| commands(&it.1)).collect();
    ensure!(all.len() > 25, "only these commands were found: {all:?}");
    Ok(all)
}

/// Without capve's provider entry, clusterctl takes `proxmox` to mean CAPMOX.
#[test]
fn every_clusterctl_command_uses_capves_provider_entry() -> Result<()> {
    let mut without = all_commands()?;
    without.retain(|it| it.starts_with("clusterctl ") && !it.contains(" --config clusterctl.yaml"));
    let back_to_capmox = "clusterctl init --infrastructure proxmox:v0.9.0 --wait-providers";
    assert_eq!(without, [back_to_capmox]);
    Ok(())
}

/// With `--help` at the end, both programs parse the arguments and do nothing else.
#[test]
fn every_command_is_parsed_by_its_program() -> Result<()> {
    block_on(async {
        let (clusterctl, capve) = (
            Tools::install().await?.clusterctl,
            binaries()?.join("capve"),
        );
        for line in all_commands()? {
            let (name, args) = line.split_once(' ').context("no arguments")?;
            let mut command = Command::new(if name == "capve" { &capve } else { &clusterctl });
            command.env_clear().args(args.split(' ')).arg("--help");
            let help = output(&mut command, None).await.context(line.clone())?;
            // For a subcommand that it lacks, clusterctl shows the parent's help and succeeds.
            // Only `init` both has subcommands and runs without one.
            let is_whole = args.starts_with("init ") || !help.contains("[command]");
            ensure!(is_whole, "{line}: no such subcommand");
        }
        Ok(())
    })
}

/// The bed has built a release already, so its `clusterctl.yaml` stands in for the first step.
#[test]
fn the_guides_make_use_and_delete_a_cluster() -> Result<()> {
    block_on(async {
        let bed = Box::pin(Bed::start("guides", Options::default())).await?;
        let site = Site::start(&bed, Config::typical()).await?;
        let home = tempfile::tempdir()?;
        let shell = Shell::new(&bed, &site, home.path())?;
        let kube = bed.kube().namespace("default");

        shell.run("getting-started", &["2.", "3.", "4."]).await?;
        until("two workers", || checks::running(&kube, &site, 3, 2)).await?;
        shell.run("getting-started", &["5."]).await?;
        until("three workers", || checks::running(&kube, &site, 3, 3)).await?;
        shell.run("troubleshooting", &[""]).await?;
        shell.run("scaling", &["Resizing"]).await?;
        shell.run("operations", &["Backing up"]).await?;
        shell.run("getting-started", &["6."]).await?;
        until("nothing to be left", || checks::nothing_left(&kube, &site)).await
    })
}

/// A reader's shell, in which the guides' example Proxmox and addresses are the bed's.
struct Shell<'a> {
    bed: &'a Bed,
    site: &'a Site,
    home: &'a Path,
    subnet: Subnet,
}

impl<'a> Shell<'a> {
    fn new(bed: &'a Bed, site: &'a Site, home: &'a Path) -> Result<Self> {
        fs::create_dir(home.join(".ssh"))?;
        fs::write(home.join(".ssh/id_ed25519.pub"), "ssh-ed25519 AAAA reader")?;
        fs::write(home.join("pve-root-ca.pem"), site.server.ca_pem())?;
        fs::copy(bed.clusterctl_config(), home.join("clusterctl.yaml"))?;
        std::os::unix::fs::symlink(&bed.tools().kubectl, home.join("kubectl"))?;
        std::os::unix::fs::symlink(&bed.tools().clusterctl, home.join("clusterctl"))?;
        let subnet = bed.subnet()?;
        Ok(Self {
            bed,
            site,
            home,
            subnet,
        })
    }

    /// Runs, as one script, the `sh` blocks of the sections whose headings begin with `headings`.
    async fn run(&self, guide: &str, headings: &[&str]) -> Result<()> {
        let page = fs::read_to_string(xtask::root().join(format!("docs/guides/{guide}.md")))?;
        let sections = page.split("\n## ");
        let script = sections
            .filter(|section| headings.iter().any(|it| section.starts_with(it)))
            .flat_map(|section| blocks(section, "sh"))
            .collect::<String>()
            .replace("https://pve1.example.com:8006", &self.site.server.url())
            .replace(
                "192.0.2.",
                self.subnet.address(0).to_string().trim_end_matches('0'),
            )
            .replace("root@pam", ADMIN_USER)
            .replace("capve@pve!manager", TOKEN)
            .replace("the value that pveum printed", &self.site.secret);
        ensure!(
            !script.is_empty(),
            "{guide} has no commands in {headings:?}"
        );
        ensure!(!script.contains(".example"), "{guide} names another host");

        let (home, programs) = (self.home.display(), binaries()?);
        let path = format!("{home}:{}:/usr/bin:/bin", programs.display());
        let mut command = Command::new("timeout");
        command.args(["900", "bash", "-euxo", "pipefail", "-c", &script]);
        command.env_clear().envs(self.bed.clusterctl_environment());
        command.current_dir(self.home).env("HOME", self.home);
        command
            .env("PATH", path)
            .env("KUBECONFIG", self.bed.kubeconfig());
        command.env("PROXMOX_PASSWORD", ADMIN_PASSWORD);
        output(&mut command, None).await.map(drop)
    }
}
