//! NetworkManager keyfiles, for Fedora CoreOS.

use std::net::IpAddr;

use ipnet::IpNet;

use super::ini::Ini;
use crate::{Network, Nic, Route, Rule, Vrf};

/// NetworkManager needs a priority on every rule. This one comes just before the main table's,
/// which is where the kernel would put a first rule that has none.
const DEFAULT_RULE_PRIORITY: u32 = 32765;

/// The default identifiers derive from the machine-id, which clones may share. The boot waits for a
/// lease, and the largest timeout means no timeout.
const DYNAMIC_IPV4: &[(&str, &str)] = &[
    ("dhcp-client-id", "mac"),
    ("dhcp-timeout", "2147483647"),
    ("may-fail", "false"),
];
const DYNAMIC_IPV6: &[(&str, &str)] = &[
    ("addr-gen-mode", "eui64"),
    ("dhcp-duid", "ll"),
    ("dhcp-iaid", "mac"),
];

/// Each profile's file name and contents.
pub(super) fn profiles(network: &Network) -> Vec<(String, String)> {
    let nics = network.nics().map(|(id, nic)| {
        let contents = ethernet(network, &id, nic);
        (id, contents)
    });
    let vrfs = network.vrfs().iter();
    nics.chain(vrfs.map(|device| (device.name.clone(), vrf(network, device))))
        .map(|(id, contents)| (format!("capve-{id}.nmconnection"), contents))
        .collect()
}

fn ethernet(network: &Network, id: &str, nic: &Nic) -> String {
    let vrf = network.vrf_of(nic);
    let mut file = Ini::default();
    file.section("connection")
        .set("id", id)
        .set("type", "ethernet")
        .set_each("master", vrf.map(|vrf| &vrf.name))
        .set_each("slave-type", vrf.map(|_| "vrf"))
        .section("ethernet")
        .set("mac-address", nic.mac)
        .set_each("mtu", nic.mtu);
    let mut settings = Settings {
        nic: Some(nic),
        learned_metric: network.learned_metric(nic),
        routes: nic.routes.clone(),
        rules: nic.rules.clone(),
    };
    if let Some(vrf) = vrf {
        settings.add_vrf_routing(network, vrf);
    }
    settings.add_to(&mut file);
    file.text()
}

fn vrf(network: &Network, vrf: &Vrf) -> String {
    let mut file = Ini::default();
    file.section("connection")
        .set("id", &vrf.name)
        .set("type", "vrf")
        .set("interface-name", &vrf.name)
        .section("vrf")
        .set("table", vrf.table);
    let mut settings = Settings::default();
    settings.add_vrf_routing(network, vrf);
    settings.add_to(&mut file);
    file.text()
}

/// What a profile divides between its `[ipv4]` and `[ipv6]` sections.
#[derive(Default)]
struct Settings<'a> {
    /// The NIC, or `None` in the profile of a VRF.
    nic: Option<&'a Nic>,
    learned_metric: usize,
    routes: Vec<Route>,
    rules: Vec<Rule>,
}

impl Settings<'_> {
    /// NetworkManager can refuse routing on a device with no address, such as a VRF. So each of a
    /// VRF's routes and rules goes to the member that reaches its next hop, or else to the first.
    fn add_vrf_routing(&mut self, network: &Network, vrf: &Vrf) {
        let members = || {
            let nics = network.nics().map(|(_, nic)| nic);
            nics.filter(|nic| vrf.interfaces.contains(&nic.name))
        };
        let first = members().next();
        let carrier = |route| members().find(|nic| !nic.needs_on_link(route)).or(first);
        let own = self.nic;
        self.routes
            .extend(vrf.routes.iter().filter(|route| carrier(route) == own));
        if first == own {
            self.rules.extend(&vrf.rules);
        }
    }

    fn add_to(&self, file: &mut Ini) {
        self.add_family(
            file.section("ipv4"),
            IpAddr::is_ipv4,
            ["disabled", "manual"],
            self.nic
                .is_some_and(|nic| nic.dhcp4)
                .then_some(DYNAMIC_IPV4),
        );
        self.add_family(
            file.section("ipv6"),
            IpAddr::is_ipv6,
            ["link-local"; 2],
            self.nic
                .is_some_and(Nic::accepts_advertisements)
                .then_some(DYNAMIC_IPV6),
        );
    }

    /// Writes one family's section. `idle` and `routing_only` are its methods if it has no address,
    /// without and with routing. `dynamic` holds the settings for DHCP or SLAAC.
    fn add_family(
        &self,
        file: &mut Ini,
        in_family: fn(&IpAddr) -> bool,
        [idle, routing_only]: [&str; 2],
        dynamic: Option<&[(&str, &str)]>,
    ) {
        let covers = |prefix: &IpNet| in_family(&prefix.addr());
        let addresses = self.nic.iter().flat_map(|nic| &nic.addresses);
        let addresses: Vec<_> = addresses.map(|own| own.address).filter(covers).collect();
        let routes: Vec<_> = self
            .routes
            .iter()
            .filter(|route| covers(&route.to))
            .collect();
        let rules = self.rules.iter();
        let rules: Vec<_> = rules
            .filter(|rule| rule.from.iter().chain(&rule.to).any(covers))
            .collect();
        let method = match (addresses.is_empty(), routes.is_empty() && rules.is_empty()) {
            _ if dynamic.is_some() => "auto",
            (false, _) => "manual",
            (true, true) => idle,
            (true, false) => routing_only,
        };
        file.set("method", method);
        for (key, value) in dynamic.unwrap_or_default() {
            file.set(key, value);
        }
        file.set_each("route-metric", dynamic.map(|_| self.learned_metric));
        // The other methods refuse DNS settings, whose servers could not be reached anyway.
        let resolving = self
            .nic
            .filter(|_| dynamic.is_some() || !addresses.is_empty());
        let dns = resolving.iter().flat_map(|nic| &nic.dns);
        let dns = dns.filter(|server| in_family(server));
        let dns: Vec<_> = dns.map(IpAddr::to_string).collect();
        file.set_each("dns", (!dns.is_empty()).then(|| dns.join(";")));
        let search = resolving.map(|nic| nic.search_domains.join(";"));
        file.set_each("dns-search", search.filter(|list| !list.is_empty()));
        for (number, address) in (1..).zip(addresses) {
            file.set(&format!("address{number}"), address);
        }
        for (number, route) in (1..).zip(routes) {
            let on_link = self.nic.is_some_and(|nic| nic.needs_on_link(route));
            file.set(&format!("route{number}"), route_value(route))
                .set_each(
                    &format!("route{number}_options"),
                    route_options(route, on_link),
                );
        }
        for (number, rule) in (1..).zip(rules) {
            file.set(&format!("routing-rule{number}"), rule_value(rule));
        }
    }
}

fn route_value(route: &Route) -> String {
    // The unspecified address stands for no next hop.
    let via = route.via.unwrap_or_else(|| match route.to {
        IpNet::V4(_) => IpAddr::from([0_u8; 4]),
        IpNet::V6(_) => IpAddr::from([0_u8; 16]),
    });
    match route.metric {
        Some(metric) => format!("{},{via},{metric}", route.to),
        None => format!("{},{via}", route.to),
    }
}

fn route_options(route: &Route, on_link: bool) -> Option<String> {
    let options = [
        on_link.then(|| "onlink=true".to_owned()),
        route.table.map(|table| format!("table={table}")),
    ];
    let options: Vec<_> = options.into_iter().flatten().collect();
    (!options.is_empty()).then(|| options.join(","))
}

fn rule_value(rule: &Rule) -> String {
    let priority = rule.priority.unwrap_or(DEFAULT_RULE_PRIORITY);
    let words = [
        Some(format!("priority {priority}")),
        rule.from.map(|from| format!("from {from}")),
        rule.to.map(|to| format!("to {to}")),
        rule.table.map(|table| format!("table {table}")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
