//! Routes and policy rules, and how they are read from a machine's spec.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::NetworkError;

/// A static route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    /// The destination; a prefix length of 0 makes a default route.
    pub to: IpNet,
    /// The next hop; without one, the destination is on the link.
    pub via: Option<IpAddr>,
    /// The lowest wins.
    pub metric: Option<u32>,
    /// Without one, the table of the device's VRF, or else the main table.
    pub table: Option<u32>,
}

impl Route {
    /// A route with no metric or table. `to` is a CIDR, an address, or `default` or `all`, whose
    /// family comes from `is6` or else from `via`.
    pub fn parse(to: &str, via: Option<&str>, is6: Option<bool>) -> Result<Self, NetworkError> {
        let via = given(via)
            .map(|text| {
                text.parse::<IpAddr>()
                    .map_err(|_| NetworkError::unreadable(text, "an IP address"))
            })
            .transpose()?;
        Ok(Self {
            to: Target::parse(to)?.resolve(is6.or(via.map(|via| via.is_ipv6())))?,
            via,
            metric: None,
            table: None,
        })
    }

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
    /// The lowest is tried first.
    pub priority: Option<u32>,
    /// Required on a NIC; on a VRF it is the VRF's.
    pub table: Option<u32>,
}

impl Rule {
    /// A rule with no priority or table. Each end is a CIDR, an address, or `default` or `all`,
    /// whose family comes from `is6` or else from the other end.
    pub fn parse(
        from: Option<&str>,
        to: Option<&str>,
        is6: Option<bool>,
    ) -> Result<Self, NetworkError> {
        let from = given(from).map(Target::parse).transpose()?;
        let to = given(to).map(Target::parse).transpose()?;
        let is6 = is6.or([from, to].into_iter().flatten().find_map(Target::is6));
        Ok(Self {
            from: from.map(|target| target.resolve(is6)).transpose()?,
            to: to.map(|target| target.resolve(is6)).transpose()?,
            ..Self::default()
        })
    }
}

/// `0.0.0.0/0` or `::/0`.
pub(super) fn everywhere(is6: bool) -> IpNet {
    if is6 {
        Ipv6Net::default().into()
    } else {
        Ipv4Net::default().into()
    }
}

fn given(text: Option<&str>) -> Option<&str> {
    text.map(str::trim).filter(|text| !text.is_empty())
}

#[derive(Clone, Copy)]
enum Target {
    Everywhere,
    Prefix(IpNet),
}

impl Target {
    fn parse(text: &str) -> Result<Self, NetworkError> {
        match text.trim() {
            "default" | "all" => Ok(Self::Everywhere),
            text => text
                .parse()
                .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
                .map(Self::Prefix)
                .map_err(|_| NetworkError::unreadable(text, "a CIDR, an address or \"default\"")),
        }
    }

    fn is6(self) -> Option<bool> {
        match self {
            Self::Everywhere => None,
            Self::Prefix(prefix) => Some(prefix.addr().is_ipv6()),
        }
    }

    fn resolve(self, is6: Option<bool>) -> Result<IpNet, NetworkError> {
        match self {
            Self::Everywhere => is6.map(everywhere).ok_or(NetworkError::UnknownFamily),
            Self::Prefix(prefix) => Ok(prefix),
        }
    }
}
