//! Loopback ports and address ranges.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Context as _, Result};

/// Below the kernel's ephemeral ports, so that no outgoing connection takes a port between our
/// probe and the program's own bind.
const PORTS: std::ops::Range<u32> = 10_000..32_000;

/// A bed holds 127.N.0.0/16 by listening on this port of its first address.
const CLAIM_PORT: u16 = 9128;

/// A free port on 127.0.0.1 that this process has not handed out lately.
pub(crate) fn free_address() -> Result<SocketAddr> {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(PORTS)));
    PORTS
        .map(|_| PORTS.start + NEXT.fetch_add(1, Ordering::Relaxed) % (PORTS.end - PORTS.start))
        .filter_map(|port| u16::try_from(port).ok())
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find(|address| TcpListener::bind(address).is_ok())
        .context("no free port on 127.0.0.1")
}

/// Claims a 127.N.0.0/16 that no other bed has, for as long as the listener is open.
pub(crate) fn claim_network() -> Result<(u8, TcpListener)> {
    (100..=250)
        .find_map(|n| {
            Some((
                n,
                TcpListener::bind((Ipv4Addr::new(127, n, 0, 1), CLAIM_PORT)).ok()?,
            ))
        })
        .context("cannot listen on any of 127.100.0.1 to 127.250.0.1; the test bed needs Linux")
}

/// A client for plain HTTP on loopback.
pub(crate) fn plain_http() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder.timeout(Duration::from_secs(10)).build()?)
}

/// A loopback /24 for one workload cluster.
#[derive(Clone, Copy, Debug)]
pub struct Subnet {
    pub(crate) network: u8,
    pub(crate) index: u8,
}

impl Subnet {
    /// The address that ends in `last`. Those from 200 up are left free for a scenario's own use.
    pub fn address(self, last: u8) -> Ipv4Addr {
        Ipv4Addr::new(127, self.network, self.index, last)
    }

    /// The machines' gateway and name server.
    pub fn gateway(self) -> Ipv4Addr {
        self.address(1)
    }

    /// The control plane endpoint.
    pub fn endpoint(self) -> Ipv4Addr {
        self.address(9)
    }

    /// The machines' addresses, as an IP pool takes them.
    pub fn range(self) -> String {
        format!("{}-{}", self.address(10), self.address(199))
    }
}
