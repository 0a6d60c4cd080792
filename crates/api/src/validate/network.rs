//! Checks of a machine's network.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::Report;
use crate::{
    net::excerpt,
    v1alpha2::{NetworkDevice, NetworkSpec, Route, RoutingRule, Vrf},
};

/// Below this, Linux turns IPv6 off on a link.
const MIN_MTU: u16 = 1280;
const MAIN_TABLE: u32 = 254;
/// The kernel's limit on the name of a network interface.
const MAX_INTERFACE_NAME: usize = 15;

/// The table, destination and metric of each route so far. The kernel needs these to be unique.
type RouteKeys = BTreeSet<(u32, IpNet, u32)>;

pub fn check(network: &NetworkSpec, report: &mut Report<'_>) {
    let devices = &network.network_devices;
    if devices.is_empty() {
        report
            .field("networkDevices")
            .error("needs at least one device");
    }
    check_names(devices, report);
    check_one_default(devices, "defaultIPv4", |device| device.default_ipv4, report);
    check_one_default(devices, "defaultIPv6", |device| device.default_ipv6, report);

    let mut routes = RouteKeys::new();
    let mut vrf_of_device = BTreeMap::new();
    let names = devices.iter().map(|device| device.name.as_str()).collect();
    for (index, vrf) in network.vrfs.iter().enumerate() {
        let mut report = report.item("vrfs", index);
        check_vrf(vrf, &names, &mut vrf_of_device, &mut report);
        check_routes(&vrf.routes, vrf.table, &mut routes, &mut report);
        check_rules(&vrf.routing_policy, Some(vrf.table), &mut report);
    }
    for (index, device) in devices.iter().enumerate() {
        let mut report = report.item("networkDevices", index);
        let table = vrf_of_device
            .get(device.name.as_str())
            .map_or(MAIN_TABLE, |vrf| vrf.table);
        check_device(device, &mut report);
        check_routes(&device.routes, table, &mut routes, &mut report);
        check_rules(&device.routing_policy, None, &mut report);
    }
}

fn check_names(devices: &[NetworkDevice], report: &mut Report<'_>) {
    let mut unused: BTreeSet<_> = (0..devices.len())
        .map(|number| format!("net{number}"))
        .collect();
    for (index, device) in devices.iter().enumerate() {
        if !unused.remove(&device.name) {
            report.item("networkDevices", index).field("name").error(format_args!(
                "{:?} is out of sequence: devices are named from net0 upwards, without gaps or repeats",
                excerpt(&device.name)
            ));
        }
    }
}

fn check_one_default(
    devices: &[NetworkDevice],
    field: &str,
    flag: fn(&NetworkDevice) -> Option<bool>,
    report: &mut Report<'_>,
) {
    let mut flagged = devices
        .iter()
        .enumerate()
        .filter(|(_, device)| flag(device) == Some(true));
    let Some((_, first)) = flagged.next() else {
        return;
    };
    for (index, _) in flagged {
        report
            .item("networkDevices", index)
            .field(field)
            .error(format_args!(
                "only one device may have it, and {} does",
                excerpt(&first.name)
            ));
    }
}

fn check_device(device: &NetworkDevice, report: &mut Report<'_>) {
    if let Some(mtu) = device.mtu.filter(|&mtu| mtu != 1 && mtu < MIN_MTU) {
        report.field("mtu").error(format_args!(
            "{mtu} is below {MIN_MTU}, and is not 1 for the bridge's MTU"
        ));
    }
    if let Some(mtu) = device.link_mtu.filter(|&mtu| mtu < MIN_MTU) {
        report
            .field("linkMtu")
            .error(format_args!("{mtu} is below {MIN_MTU}"));
    }
    for (index, pool) in device.ip_pool_ref.iter().enumerate() {
        report.item("ipPoolRef", index).pool_ref(pool);
    }
    super::guest::check_search_domains(&device.search_domains, report);
    report.dns_servers(&device.dns_servers);
}

fn check_vrf<'a>(
    vrf: &'a Vrf,
    device_names: &BTreeSet<&str>,
    vrf_of_device: &mut BTreeMap<&'a str, &'a Vrf>,
    report: &mut Report<'_>,
) {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
    if vrf.name.len() > MAX_INTERFACE_NAME || !vrf.name.bytes().all(is_allowed) {
        report.field("name").error(format_args!(
            "{:?} is not an interface name: at most {MAX_INTERFACE_NAME} ASCII characters, without space, /, : or %",
            excerpt(&vrf.name)
        ));
    }
    for (index, name) in vrf.interfaces.iter().enumerate() {
        let mut report = report.item("interfaces", index);
        if !device_names.contains(name.as_str()) {
            report.error(format_args!("{:?} is not in networkDevices", excerpt(name)));
        } else if let Some(other) = vrf_of_device.insert(name, vrf) {
            report.error(format_args!(
                "{name} is already in the VRF {}",
                excerpt(&other.name)
            ));
        }
    }
}

fn check_routes(routes: &[Route], own_table: u32, seen: &mut RouteKeys, report: &mut Report<'_>) {
    for (index, route) in routes.iter().enumerate() {
        let mut report = report.item("routes", index);
        let Some(route) = report.resolved(route.resolve()) else {
            continue;
        };
        let (table, metric) = (route.table.unwrap_or(own_table), route.metric.unwrap_or(0));
        if !seen.insert((table, route.to, metric)) {
            report.error(format_args!(
                "table {table} already has a route to {} with metric {metric}",
                route.to
            ));
        }
    }
}

fn check_rules(rules: &[RoutingRule], vrf_table: Option<u32>, report: &mut Report<'_>) {
    for (index, rule) in rules.iter().enumerate() {
        let mut report = report.item("routingPolicy", index);
        let Some(rule) = report.resolved(rule.resolve()) else {
            continue;
        };
        match (rule.table, vrf_table) {
            (None, None) => report.field("table").error("is required outside a VRF"),
            (Some(table), Some(own)) if table != own => {
                report
                    .field("table")
                    .error(format_args!("{table} is not the VRF's table, {own}"));
            }
            _ => {}
        }
    }
}
