use std::net::IpAddr;

use ipnet::IpNet;

/// Why a network cannot work. Devices are named as in the machine's spec.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message documents its variant and fields")]
pub enum NetworkError {
    #[error("{0:?} is not a MAC address")]
    Mac(String),
    #[error("the machine has no network device")]
    NoNic,
    #[error(
        "there is no default route: give a pool a gateway, add a route to \"default\", or use DHCP"
    )]
    NoDefaultRoute,
    #[error("{device}: {domain:?} is not a DNS search domain")]
    SearchDomain { device: String, domain: String },
    #[error("two devices are named {0}")]
    DuplicateName(String),
    #[error("{first} and {second} both have the MAC address {mac}")]
    DuplicateMac {
        first: String,
        second: String,
        mac: String,
    },
    #[error("{device}: gateway {gateway} is not of the same IP family as {network}")]
    MixedRoute {
        device: String,
        network: IpNet,
        gateway: IpAddr,
    },
    #[error("{device}: a routing policy rule mixes IP families: from {from} to {to}")]
    MixedRule {
        device: String,
        from: IpNet,
        to: IpNet,
    },
    #[error(
        "the default routes of {first} and {second} clash: both have metric {metric} in table \
         {table}; give their pools or routes different metrics"
    )]
    ClashingDefaultRoutes {
        first: String,
        second: String,
        table: u32,
        metric: u32,
    },
    #[error("{first} and {second} both route {to} with metric {metric} in table {table}")]
    DuplicateRoute {
        first: String,
        second: String,
        to: IpNet,
        table: u32,
        metric: u32,
    },
    #[error("{0}: a routing policy rule needs from or to")]
    RuleWithoutMatch(String),
    #[error("{0}: a routing policy rule needs a table")]
    RuleWithoutTable(String),
    #[error("{0:?} cannot name a VRF: use 1 to 15 letters, digits, hyphens, underscores or dots")]
    VrfName(String),
    #[error("VRF {vrf} lists {interface}, which is not a network device of the machine")]
    UnknownInterface { vrf: String, interface: String },
    #[error("{interface} is in two VRFs, {first} and {second}")]
    SharedInterface {
        interface: String,
        first: String,
        second: String,
    },
    #[error("VRF {vrf} has table {table}, but one of its rules names table {other}")]
    ForeignTable { vrf: String, table: u32, other: u32 },
}
