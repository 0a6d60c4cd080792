//! A bed that outlasts the command that started it.

use std::{
    fs::{self, File, TryLockError},
    os::{
        fd::AsFd as _,
        unix::fs::{PermissionsExt as _, symlink},
    },
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context as _, Result, bail, ensure};
use capve_bed::{
    Bed, Options, Signal, Site, Tools, binaries, feature_gates, repository, variables, wait::until,
};
use capve_sim::{
    Config,
    config::{ADMIN_SECRET, ADMIN_TOKEN},
};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    signal::unix::{SignalKind, signal},
};

fn state(file: &str) -> PathBuf {
    repository().join(".testbed").join(file)
}

/// The server holds a lock on its pid file, so a stale pid is never signalled.
fn server_pid() -> Result<Option<u32>> {
    let Ok(file) = File::open(state("pid")) else {
        return Ok(None);
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::WouldBlock) => Ok(Some(fs::read_to_string(state("pid"))?.parse()?)),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

pub async fn up() -> Result<()> {
    if server_pid()?.is_none() {
        start_server().await?;
    }
    println!(
        "The test bed is up. To use it:\n\n    . {}",
        state("env").display()
    );
    println!("    clusterctl generate cluster NAME | kubectl apply -f -\n\n`make down` stops it.");
    Ok(())
}

async fn start_server() -> Result<()> {
    Tools::install().await?;
    eprintln!("Starting the test bed");
    remove_state()?;
    fs::create_dir_all(state("bin"))?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command
        .arg("serve")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(File::create(state("log"))?);
    let mut server = command.spawn()?;
    let mut lifeline = server
        .stdin
        .take()
        .context("the server has no input pipe")?;
    while !state("env").exists() {
        if server.try_wait()?.is_some() {
            bail!(
                "the test bed did not start:\n{}",
                fs::read_to_string(state("log"))?
            );
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    Ok(lifeline.write_all(b"\n").await?)
}

pub async fn down() -> Result<()> {
    let Some(pid) = server_pid()? else {
        println!("No test bed is up.");
        return remove_state();
    };
    capve_bed::signal(pid, Signal::TERM)?;
    until("the test bed to stop", || async {
        ensure!(server_pid()?.is_none(), "process {pid} is still running");
        Ok(())
    })
    .await?;
    println!("The test bed is down.");
    remove_state()
}

fn remove_state() -> Result<()> {
    if state("").exists() {
        fs::remove_dir_all(state(""))?;
    }
    Ok(())
}

pub async fn serve() -> Result<()> {
    rustix::process::setsid()?;
    let pid_file = File::options()
        .create(true)
        .append(true)
        .open(state("pid"))?;
    pid_file.try_lock().context("a test bed is up already")?;
    fs::write(state("pid"), std::process::id().to_string())?;
    // The lock must last until the bed's processes are gone, which is when this one ends.
    std::mem::forget(pid_file);
    let mut terminate = signal(SignalKind::terminate())?;

    let stand = async {
        let bed = Bed::start("up", Options::default()).await?;
        let site = Site::start(&bed, Config::typical()).await?;
        let mut settings = site.credential_variables();
        settings.extend(feature_gates());
        bed.install(&settings).await?;
        write_env(&bed, &site)?;
        std::future::pending().await
    };
    // `up` sends a byte when it has seen the bed ready. If `up` dies first, the bed exits.
    let abandoned = async {
        let input = std::io::stdin().as_fd().try_clone_to_owned()?;
        let mut lifeline = tokio::net::unix::pipe::Receiver::from_owned_fd(input)?;
        lifeline.read_u8().await.context("`up` was interrupted")?;
        std::future::pending().await
    };
    tokio::select! {
        failure = stand => failure,
        failure = abandoned => failure,
        _ = terminate.recv() => Ok(()),
    }
}

fn write_env(bed: &Bed, site: &Site) -> Result<()> {
    symlink(bed.logs(), state("logs"))?;
    symlink(&bed.tools().kubectl, state("bin/kubectl"))?;
    // A link works as soon as its program is built.
    for name in ["capve", "kubectl-capve"] {
        symlink(binaries()?.join(name), state("bin").join(name))?;
    }
    let quote_path = |path: &Path| quote(&path.to_string_lossy());
    let offline = bed
        .clusterctl_environment()
        .map(|(name, value)| format!("{name}={}", quote(value)));
    let [clusterctl, config] = [&bed.tools().clusterctl, bed.clusterctl_config()].map(quote_path);
    let wrapper = format!(
        "#!/bin/sh\n{} exec {clusterctl} --config {config} \"$@\"\n",
        offline.join(" ")
    );
    fs::write(state("bin/clusterctl"), wrapper)?;
    fs::set_permissions(state("bin/clusterctl"), fs::Permissions::from_mode(0o755))?;
    fs::write(state("proxmox-ca.pem"), site.server.ca_pem())?;

    let mut all = site.cluster_variables(bed.subnet()?);
    all.extend(variables([
        (
            "KUBECONFIG",
            bed.kubeconfig().to_string_lossy().into_owned(),
        ),
        ("PROXMOX_ADMIN_TOKEN", ADMIN_TOKEN.into()),
        ("PROXMOX_ADMIN_SECRET", ADMIN_SECRET.into()),
    ]));
    let mut lines = vec![format!(
        "export PATH={}:\"$PATH\"\n",
        quote_path(&state("bin"))
    )];
    lines.extend(
        all.iter()
            .map(|(name, value)| format!("export {name}={}\n", quote(value))),
    );
    // `up` treats the file's presence as readiness.
    fs::write(state("env.new"), lines.concat())?;
    Ok(fs::rename(state("env.new"), state("env"))?)
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
