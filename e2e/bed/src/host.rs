//! What all parts of one bed share: its programs, process group, directories and addresses.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use tokio::{net::TcpListener, process::Command, task::JoinSet};

use crate::{
    net::{self, Subnet},
    process::{Group, Process},
    tools::Tools,
    tunnel,
};

const LOG_LIFETIME: Duration = Duration::from_hours(24);

type Routes = Arc<Mutex<BTreeMap<String, SocketAddr>>>;

pub(crate) struct Host {
    pub(crate) tools: Tools,
    pub(crate) logs: PathBuf,
    /// The value of `HTTPS_PROXY`. Go bypasses the proxy for loopback, and the proxy dials only
    /// loopback, so an address in a manifest is never reached.
    pub(crate) proxy_url: String,
    /// Where the proxy sends each `host:port`.
    pub(crate) routes: Routes,
    network: u8,
    subnets: AtomicU32,
    dirs: AtomicU32,
    _proxy: JoinSet<()>,
    group: Group,
}

impl Host {
    pub(crate) async fn new(name: &str) -> Result<Self> {
        crate::pki::install_crypto();
        let tools = Tools::install().await?;
        let (network, listener) = net::claim_network()?;
        listener.set_nonblocking(true)?;
        let proxy_url = format!("http://{}", listener.local_addr()?);
        let routes = Routes::default();
        let mut proxy = JoinSet::new();
        proxy.spawn(serve_proxy(
            TcpListener::from_std(listener)?,
            routes.clone(),
        ));
        Ok(Self {
            tools,
            logs: log_dir(name)?,
            proxy_url,
            routes,
            network,
            subnets: AtomicU32::new(1),
            dirs: AtomicU32::new(0),
            _proxy: proxy,
            group: Group::new()?,
        })
    }

    pub(crate) fn command(&self, program: &Path) -> Command {
        self.group.command(program)
    }

    pub(crate) fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    pub(crate) fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        Process::spawn(command, self.log(name))
    }

    /// A new directory that is removed with the bed. Its path is short enough for a Unix socket.
    pub(crate) fn dir(&self) -> Result<PathBuf> {
        let dir = self
            .group
            .scratch()
            .join(self.dirs.fetch_add(1, Ordering::Relaxed).to_string());
        fs::create_dir(&dir)?;
        Ok(dir)
    }

    pub(crate) fn subnet(&self) -> Result<Subnet> {
        let index = u8::try_from(self.subnets.fetch_add(1, Ordering::Relaxed));
        Ok(Subnet {
            network: self.network,
            index: index.context("this bed's subnets are used up")?,
        })
    }
}

async fn serve_proxy(listener: TcpListener, routes: Routes) {
    let mut connections = JoinSet::new();
    while let Ok((mut stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let routes = routes.clone();
        connections.spawn(async move {
            let target = tunnel::read_target(&mut stream).await?;
            let backend = routes.lock().get(&target).copied();
            tunnel::forward(stream, backend).await
        });
    }
}

/// The root of the source tree.
pub fn repository() -> &'static Path {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.ancestors().nth(2).unwrap_or(manifest)
}

/// Where Cargo put the workspace's binaries: beside this one, or above a test's `deps`.
pub fn binaries() -> Result<PathBuf> {
    let exe = std::env::current_exe()?;
    let dir = exe.ancestors().skip(1).find(|dir| !dir.ends_with("deps"));
    Ok(dir.context("this program has no directory")?.to_owned())
}

/// A new folder for logs. The logs outlive their bed, so that a failure can be studied. A later bed
/// removes old logs.
pub fn log_dir(name: &str) -> Result<PathBuf> {
    let all = repository().join("target/bed-logs");
    fs::create_dir_all(&all)?;
    for entry in fs::read_dir(&all)?.flatten() {
        let age = entry
            .metadata()
            .and_then(|meta| meta.modified())
            .ok()
            .and_then(|at| at.elapsed().ok());
        if age.is_some_and(|age| age > LOG_LIFETIME) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(tempfile::Builder::new()
        .prefix(&format!("{name}-"))
        .tempdir_in(all)?
        .keep())
}
