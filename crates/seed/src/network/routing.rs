use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// A static route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// The destination; a prefix length of 0 makes a default route.
    pub to: IpNet,
    /// The next hop; without one, the destination is on the link.
    pub via: Option<IpAddr>,
    /// The metric. The lowest wins.
    pub metric: Option<u32>,
    /// The routing table. The default is that of the device's VRF, or else the main table.
    pub table: Option<u32>,
}

impl Route {
    pub(crate) fn is_default(&self) -> bool {
        self.to.prefix_len() == 0
    }
}

/// A routing policy rule: which table to use for which packets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rule {
    /// Matches the source.
    pub from: Option<IpNet>,
    /// Matches the destination.
    pub to: Option<IpNet>,
    /// The priority. The lowest is tried first.
    pub priority: Option<u32>,
    /// The table to use. It is required on a NIC, and on a VRF it is the VRF's.
    pub table: Option<u32>,
}

/// `0.0.0.0/0` or `::/0`.
pub(super) fn default_destination(is6: bool) -> IpNet {
    if is6 {
        Ipv6Net::default().into()
    } else {
        Ipv4Net::default().into()
    }
}
