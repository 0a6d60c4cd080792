//! The nodes' network: a bridge in the run's network namespace, which is their gateway.

use std::{fs, net::SocketAddr};

use anyhow::{Result, ensure};
use capve_bed::output;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::template::Packages;

pub const BRIDGE: &str = "vmbr0";
pub const GATEWAY: &str = "192.168.1.1";
pub const IPV6_GATEWAY: &str = "fd00:1::1";
pub const ENDPOINT: &str = "192.168.1.9";
pub const NODES: &str = "192.168.1.10-192.168.1.50";
pub const IPV6_NODES: &str = "fd00:1::10-fd00:1::50";
pub const PROXMOX: &str = "192.168.1.1:8006";

pub struct Lan<'a> {
    packages: &'a Packages,
    _proxy: JoinSet<Result<()>>,
}

impl<'a> Lan<'a> {
    /// Makes the bridge. [`PROXMOX`] leads to `simulator`, which listens only on loopback.
    pub async fn create(packages: &'a Packages, simulator: SocketAddr) -> Result<Self> {
        // A bridge without an address of its own takes a port's, and loses it with that port.
        let bridge = format!("link add {BRIDGE} address 02:00:00:00:00:01 up type bridge");
        for command in [
            bridge,
            format!("address add {GATEWAY}/24 dev {BRIDGE}"),
            format!("address add {IPV6_GATEWAY}/64 dev {BRIDGE} nodad"),
        ] {
            ip(packages, &command).await?;
        }
        // These settings affect only the run's network namespace.
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")?;
        let mut proxy = JoinSet::new();
        proxy.spawn(forward(TcpListener::bind(PROXMOX).await?, simulator));
        Ok(Self {
            packages,
            _proxy: proxy,
        })
    }

    /// Sends a range of Pods' addresses to the Node that has it.
    pub async fn route(&self, range: &str, node: &str) -> Result<()> {
        let command = format!("route replace {range} via {node}");
        ip(self.packages, &command).await.map(drop)
    }
}

/// Fails if any NIC is up, as none is in a new network namespace. Then brings loopback up.
pub async fn require_isolation(packages: &Packages) -> Result<()> {
    let links = ip(packages, "-oneline link show up").await?;
    ensure!(
        links.is_empty(),
        "this is no new network namespace: {links}"
    );
    ip(packages, "link set lo up").await.map(drop)
}

async fn ip(packages: &Packages, arguments: &str) -> Result<String> {
    output(packages.command("ip").args(arguments.split(' ')), None).await
}

async fn forward(listener: TcpListener, target: SocketAddr) -> Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
        });
    }
}
