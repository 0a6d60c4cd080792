//! Addresses to listen on, written as for Go's `net.Listen`.

use std::{
    fmt, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use tokio::net::TcpListener;

/// A port, on one host name or address or on all interfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    host: Option<String>,
    port: u16,
}

impl BindAddress {
    /// `port` on `host`, or on all interfaces.
    pub fn new(host: Option<IpAddr>, port: u16) -> Self {
        Self {
            host: host.map(|host| host.to_string()),
            port,
        }
    }

    pub(super) async fn bind(&self) -> io::Result<TcpListener> {
        match &self.host {
            Some(host) => TcpListener::bind((host.as_str(), self.port)).await,
            // The IPv6 socket takes IPv4 too, but not every kernel has IPv6.
            None => match TcpListener::bind((Ipv6Addr::UNSPECIFIED, self.port)).await {
                Err(_) => TcpListener::bind((Ipv4Addr::UNSPECIFIED, self.port)).await,
                bound => bound,
            },
        }
    }
}

impl fmt::Display for BindAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_deref().unwrap_or_default() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

/// `host:port`, `:port`, or `0` for no server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptionalAddress(pub Option<BindAddress>);

impl FromStr for OptionalAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected :PORT, HOST:PORT, [IPV6]:PORT, or 0 to turn it off";
        if matches!(text, "" | "0") {
            return Ok(Self(None));
        }
        let (host, port) = text.rsplit_once(':').ok_or(EXPECTED)?;
        let host = match host.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            Some(ipv6) => ipv6,
            None if host.contains(':') => return Err(EXPECTED),
            None => host,
        };
        let host = (!host.is_empty()).then(|| host.to_owned());
        let port = port.parse().map_err(|_| EXPECTED)?;
        Ok(Self(Some(BindAddress { host, port })))
    }
}
