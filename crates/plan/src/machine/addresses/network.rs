//! Turns a machine's spec and its addresses into the network that its guest is given.

use capve_api::{net::parse_address, v1alpha2 as api};
use capve_seed::{Address, Network, Nic, Route, Rule, Vrf};
use uuid::Uuid;

use super::slots;
use crate::{Cause, Reason, engine::Pending, ipam::Gateway, machine::PlanningInput, vm};

/// Finds, before anything is made, what [`network`] would refuse later. The gateways stand in for
/// the addresses, since only the routes can clash or be missing.
pub(crate) fn check_ahead(input: &PlanningInput<'_>) -> Result<(), Pending> {
    let slots = slots::slots(input)?;
    let mut addresses = Vec::new();
    for (slot, pool) in slots.iter().zip(slots::pools(input, &slots)?) {
        match pool.gateway {
            Gateway::Unknown => return Ok(()),
            Gateway::None => {}
            Gateway::At(gateway) => {
                let address = Address {
                    address: gateway.into(),
                    gateway: Some(gateway),
                    metric: pool.metric,
                    primary: false,
                };
                addresses.push((slot.device.as_str(), address));
            }
        }
    }
    let cluster = &input.infra()?.spec;
    network(Uuid::nil(), &input.spec.network, cluster, &addresses)?;
    Ok(())
}

/// Builds the guest's network. `addresses` pairs each address with the name of its device.
pub(crate) fn network(
    uuid: Uuid,
    spec: &api::NetworkSpec,
    cluster: &api::ProxmoxClusterSpec,
    addresses: &[(&str, Address)],
) -> Result<Network, Cause> {
    let zone = cluster.zone_config.iter().find(|it| it.zone == spec.zone());
    let zone_servers = zone.map(|zone| &zone.dns_servers[..]).unwrap_or_default();
    let nic = |device: &api::NetworkDevice| {
        let of_device = addresses.iter().filter(|(name, _)| *name == device.name);
        let servers = first_given([&device.dns_servers, zone_servers, &cluster.dns_servers]);
        let servers = servers.iter().map(|text| parse_address(text));
        let domains = first_given([&device.search_domains, &cluster.search_domains]);
        Ok(Nic {
            addresses: of_device.map(|(_, address)| *address).collect(),
            dns: servers.collect::<Result<_, _>>().map_err(invalid)?,
            // In Proxmox, 1 means the bridge's MTU, which the guest learns from its device.
            mtu: device.link_mtu.filter(|&mtu| mtu > 1).map(u32::from),
            dhcp4: device.dhcp4 == Some(true),
            dhcp6: device.dhcp6 == Some(true),
            slaac: device.slaac == Some(true),
            search_domains: domains.iter().map(|domain| domain.trim().into()).collect(),
            routes: routes(&device.routes)?,
            rules: rules(&device.routing_policy)?,
            ..Nic::new(&device.name, vm::mac(uuid, &device.name).0.into())
        })
    };
    let vrf = |vrf: &api::Vrf| {
        Ok(Vrf {
            name: vrf.name.clone(),
            table: vrf.table,
            interfaces: vrf.interfaces.clone(),
            routes: routes(&vrf.routes)?,
            rules: rules(&vrf.routing_policy)?,
        })
    };
    let nics: Result<_, Cause> = spec.network_devices.iter().map(nic).collect();
    let vrfs: Result<_, Cause> = spec.vrfs.iter().map(vrf).collect();
    Network::new(nics?, vrfs?).map_err(invalid)
}

fn first_given<const N: usize>(lists: [&[String]; N]) -> &[String] {
    let given = lists.into_iter().find(|list| !list.is_empty());
    given.unwrap_or_default()
}

fn routes(routes: &[api::Route]) -> Result<Vec<Route>, Cause> {
    let convert = |route: &api::Route| {
        let route = route.resolve().map_err(invalid)?;
        Ok(Route {
            to: route.to,
            via: route.via,
            metric: route.metric,
            table: route.table,
        })
    };
    routes.iter().map(convert).collect()
}

fn rules(rules: &[api::RoutingRule]) -> Result<Vec<Rule>, Cause> {
    let convert = |rule: &api::RoutingRule| {
        let rule = rule.resolve().map_err(invalid)?;
        Ok(Rule {
            from: rule.from,
            to: rule.to,
            priority: rule.priority,
            table: rule.table,
        })
    };
    rules.iter().map(convert).collect()
}

fn invalid(error: impl std::fmt::Display) -> Cause {
    Cause::about(Reason::InvalidNetwork, "spec.network", error)
}
