//! systemd-networkd units, for Flatcar.

use super::ini::Ini;
use crate::{Network, Nic, Route, Rule, Vrf};

/// Each unit's file name and contents. The names are CAPMOX's, as users' drop-ins refer to them.
pub(super) fn units(network: &Network) -> Vec<(String, String)> {
    let mut units = Vec::new();
    for (position, (id, nic)) in network.nics().enumerate() {
        let contents = ethernet(network, nic);
        units.push((format!("{position:02}-{id}.network"), contents));
    }
    let nic_count = units.len();
    for (index, vrf) in network.vrfs().iter().enumerate() {
        let position = nic_count + index;
        units.push((format!("{index:02}-vrf{index}.netdev"), vrf_device(vrf)));
        units.push((
            format!("{position:02}-vrf{position}.network"),
            vrf_network(vrf),
        ));
    }
    units
}

fn ethernet(network: &Network, nic: &Nic) -> String {
    let vrf = network.vrf_of(nic);
    let mut unit = Ini::default();
    // A VLAN or bridge on top of the card shares its MAC address, but not its type.
    unit.section("Match")
        .set("MACAddress", nic.mac)
        .set("Type", "ether");
    if let Some(mtu) = nic.mtu {
        unit.section("Link").set("MTUBytes", mtu);
    }
    unit.section("Network")
        .set_each("VRF", vrf.map(|vrf| &vrf.name))
        .set_each("Address", nic.addresses.iter().map(|own| own.address))
        .set_each("DNS", &nic.dns)
        .set_each("Domains", &nic.search_domains);
    add_dynamic(&mut unit, nic, network.learned_metric(nic));
    for route in &nic.routes {
        add_route(&mut unit, route, nic.needs_on_link(route));
    }
    add_rules(&mut unit, &nic.rules);
    unit.text()
}

/// Continues `[Network]`. Default identifiers derive from the machine-id, which clones may share.
fn add_dynamic(unit: &mut Ini, nic: &Nic, metric: usize) {
    let dhcp = match (nic.dhcp4, nic.dhcp6) {
        (true, true) => Some("yes"),
        (true, false) => Some("ipv4"),
        (false, true) => Some("ipv6"),
        (false, false) => None,
    };
    unit.set_each("DHCP", dhcp);
    if nic.accepts_advertisements() {
        unit.set("IPv6AcceptRA", "yes")
            .section("IPv6AcceptRA")
            .set("RouteMetric", metric);
        // An advertisement can start DHCPv6 even where it was not asked for.
        unit.section("DHCPv6").set("DUIDType", "link-layer");
    }
    if nic.dhcp4 {
        unit.section("DHCPv4")
            .set("ClientIdentifier", "mac")
            .set("RouteMetric", metric);
    }
}

fn vrf_device(vrf: &Vrf) -> String {
    Ini::default()
        .section("NetDev")
        .set("Name", &vrf.name)
        .set("Kind", "vrf")
        .section("VRF")
        .set("Table", vrf.table)
        .text()
}

fn vrf_network(vrf: &Vrf) -> String {
    let mut unit = Ini::default();
    unit.section("Match").set("Name", &vrf.name);
    unit.section("Link").set("RequiredForOnline", "no");
    for route in &vrf.routes {
        add_route(&mut unit, route, false);
    }
    add_rules(&mut unit, &vrf.rules);
    unit.text()
}

fn add_route(unit: &mut Ini, route: &Route, on_link: bool) {
    unit.section("Route")
        .set("Destination", route.to)
        .set_each("Gateway", route.via)
        .set_each("GatewayOnLink", on_link.then_some("yes"))
        .set_each("Metric", route.metric)
        .set_each("Table", route.table);
}

fn add_rules(unit: &mut Ini, rules: &[Rule]) {
    for rule in rules {
        unit.section("RoutingPolicyRule")
            .set_each("From", rule.from)
            .set_each("To", rule.to)
            .set_each("Priority", rule.priority)
            .set_each("Table", rule.table);
    }
}
