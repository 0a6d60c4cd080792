//! The one description of a guest's network, from which every format is rendered.

mod check;
mod error;
mod mac;
mod routing;

use std::net::IpAddr;

pub use error::NetworkError;
use ipnet::IpNet;
pub use mac::MacAddress;
pub use routing::{Route, Rule};

/// Above the 1024 that an IPv6 route has by default, so that static routes win.
const FIRST_LEARNED_METRIC: usize = 2048;

/// A static address, as an IPAM provider hands it out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Address {
    /// The address with its prefix length.
    pub address: IpNet,
    /// The gateway of a default route. It may lie outside the subnet.
    pub gateway: Option<IpAddr>,
    /// The metric of that route.
    pub metric: Option<u32>,
    /// Whether the address comes from the cluster's own pool, and so is the Node's address.
    pub primary: bool,
}

/// A network card, which the guest finds by its MAC address.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Nic {
    /// The card's name in Proxmox, such as `net0`.
    pub name: String,
    /// The card's MAC address.
    pub mac: MacAddress,
    /// The card's static addresses, if any.
    pub addresses: Vec<Address>,
    /// Asks for an IPv4 address by DHCP, besides any static one.
    pub dhcp4: bool,
    /// Asks for an IPv6 address by DHCPv6.
    pub dhcp6: bool,
    /// Makes an IPv6 address from router advertisements.
    pub slaac: bool,
    /// Name servers.
    pub dns: Vec<IpAddr>,
    /// DNS search domains.
    pub search_domains: Vec<String>,
    /// The MTU inside the guest.
    pub mtu: Option<u32>,
    /// Routes besides those that gateways make.
    pub routes: Vec<Route>,
    /// Routing policy.
    pub rules: Vec<Rule>,
}

impl Nic {
    /// A card with nothing configured.
    pub fn new(name: impl Into<String>, mac: MacAddress) -> Self {
        Self {
            name: name.into(),
            mac,
            ..Self::default()
        }
    }

    /// DHCPv6 needs router advertisements too, as it carries no routes.
    pub(crate) fn accepts_advertisements(&self) -> bool {
        self.slaac || self.dhcp6
    }

    /// Whether the kernel must be told that the route's next hop is on this link.
    pub(crate) fn needs_on_link(&self, route: &Route) -> bool {
        route.via.is_some_and(|via| {
            let link_local = matches!(via, IpAddr::V6(via) if via.is_unicast_link_local());
            !link_local && !self.addresses.iter().any(|own| own.address.contains(&via))
        })
    }

    /// The default routes of the card's gateways. Addresses from one pool share one route.
    fn gateway_routes(&self) -> Vec<Route> {
        let mut routes = Vec::new();
        for address in &self.addresses {
            let route = Route {
                to: routing::default_destination(address.address.addr().is_ipv6()),
                via: address.gateway,
                metric: address.metric,
                table: None,
            };
            if route.via.is_some() && !routes.contains(&route) {
                routes.push(route);
            }
        }
        routes
    }
}

/// A virtual routing and forwarding device: NICs with a routing table of their own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Vrf {
    /// The device's name in the guest.
    pub name: String,
    /// The VRF's routing table.
    pub table: u32,
    /// The [`Nic::name`] of each member.
    pub interfaces: Vec<String>,
    /// Routes, which always go into the VRF's table.
    pub routes: Vec<Route>,
    /// Rules that lead into the VRF's table.
    pub rules: Vec<Rule>,
}

/// A network that has passed its checks.
///
/// In a `Network`, a NIC's routes begin with those of its gateways, destinations have no host bits,
/// and every route and rule of a VRF names its table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    nics: Vec<Nic>,
    vrfs: Vec<Vrf>,
}

impl Network {
    /// Each NIC with the id that its configuration has in the guest.
    pub fn nics(&self) -> impl Iterator<Item = (String, &Nic)> {
        let with_id = |(position, nic)| (format!("eth{position}"), nic);
        self.nics.iter().enumerate().map(with_id)
    }

    /// The metric of a NIC's routes from DHCP or SLAAC. An earlier NIC wins over a later one.
    pub(crate) fn learned_metric(&self, nic: &Nic) -> usize {
        let earlier = self.nics.iter().take_while(|other| other.mac != nic.mac);
        FIRST_LEARNED_METRIC + earlier.count()
    }

    /// The Node's address in a family, if it has a static one.
    pub(crate) fn primary_address(&self, in_family: fn(&IpAddr) -> bool) -> Option<IpNet> {
        let mut addresses = self.nics().flat_map(|(_, nic)| &nic.addresses);
        let found = addresses.find(|own| own.primary && in_family(&own.address.addr()));
        found.map(|own| own.address)
    }

    pub(crate) fn vrfs(&self) -> &[Vrf] {
        &self.vrfs
    }

    pub(crate) fn vrf_of(&self, nic: &Nic) -> Option<&Vrf> {
        self.vrfs
            .iter()
            .find(|vrf| vrf.interfaces.contains(&nic.name))
    }
}
