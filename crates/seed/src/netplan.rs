//! `network-config` in netplan's version 2 format, which cloud-init and Talos both read.

use serde_json::{Map, Value, json};

use crate::{Network, Nic, Route, Rule, Vrf};

pub(crate) fn document(network: &Network) -> Value {
    let ethernets = network.nics().map(|(id, nic)| (id, ethernet(network, nic)));
    let vrfs = network.vrfs().iter();
    let vrfs = vrfs.map(|device| (device.name.clone(), vrf(network, device)));
    without_blanks(json!({
        "network": {
            "version": 2,
            "renderer": "networkd",
            "ethernets": ethernets.collect::<Map<_, _>>(),
            "vrfs": vrfs.collect::<Map<_, _>>(),
        }
    }))
}

fn ethernet(network: &Network, nic: &Nic) -> Value {
    // netplan wants the same overrides for both families.
    let overrides = json!({
        "route-metric": network.learned_metric(nic),
        "use-mtu": nic.mtu.map(|_| false),
    });
    let routes = nic.routes.iter();
    json!({
        "match": { "macaddress": nic.mac.to_string() },
        "dhcp4": nic.dhcp4,
        "dhcp6": nic.dhcp6,
        // The default derives from the machine-id, which clones may share.
        "dhcp-identifier": nic.dhcp4.then_some("mac"),
        "dhcp4-overrides": nic.dhcp4.then_some(&overrides),
        "dhcp6-overrides": nic.dhcp6.then_some(&overrides),
        // By default a guest that forwards packets, as a Node does, ignores router advertisements.
        "accept-ra": nic.accepts_advertisements().then_some(true),
        "addresses": nic.addresses.iter().map(|own| json!(own.address)).collect::<Value>(),
        "nameservers": { "addresses": nic.dns, "search": nic.search_domains },
        "mtu": nic.mtu,
        "routes": routes.map(|each| route(each, nic.needs_on_link(each))).collect::<Value>(),
        "routing-policy": nic.rules.iter().map(rule).collect::<Value>(),
    })
}

fn vrf(network: &Network, vrf: &Vrf) -> Value {
    let members = network
        .nics()
        .filter(|(_, nic)| vrf.interfaces.contains(&nic.name));
    json!({
        "table": vrf.table,
        // Otherwise each boot waits two minutes for an address that a VRF device never gets.
        // netplan takes the key here from 0.107.1 on.
        "optional": true,
        "interfaces": members.map(|(id, _)| id).collect::<Value>(),
        "routes": vrf.routes.iter().map(|each| route(each, false)).collect::<Value>(),
        "routing-policy": vrf.rules.iter().map(rule).collect::<Value>(),
    })
}

fn route(route: &Route, on_link: bool) -> Value {
    json!({
        "to": route.to,
        "via": route.via,
        "on-link": on_link.then_some(true),
        "scope": route.via.is_none().then_some("link"),
        "metric": route.metric,
        "table": route.table,
    })
}

fn rule(rule: &Rule) -> Value {
    json!({ "from": rule.from, "to": rule.to, "priority": rule.priority, "table": rule.table })
}

/// Drops keys whose value is null or empty.
fn without_blanks(value: Value) -> Value {
    let is_blank = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    };
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, value)| (key, without_blanks(value)))
            .filter(|(_, value)| !is_blank(value))
            .collect(),
        other => other,
    }
}
