//! Turns a machine's spec and its addresses into the network that its guest is given.

use std::net::IpAddr;

use capve_api::{net::parse_address, v1alpha2 as api};
use capve_seed::{Address, Network, Nic, Route, Rule, Vrf};
use sha2::Digest;
use uuid::Uuid;

use super::slots;
use crate::{Cause, Reason, engine::Pending, ipam::Gateway, machine::PlanningInput, vm};

/// Finds before anything is made what [`network`] would refuse once the addresses are there. The
/// gateways stand in for them, since only the routes can clash or be missing.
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
    network(
        Uuid::nil(),
        &input.spec.network,
        &input.infra()?.spec,
        &addresses,
    )?;
    Ok(())
}

/// `addresses` pairs each address with the name of its device.
pub(crate) fn network(
    uuid: Uuid,
    spec: &api::NetworkSpec,
    cluster: &api::ProxmoxClusterSpec,
    addresses: &[(&str, Address)],
) -> Result<Network, Cause> {
    let zone = cluster
        .zone_config
        .iter()
        .find(|zone| zone.zone == spec.zone());
    let zone_servers = zone.map(|zone| &zone.dns_servers[..]).unwrap_or_default();
    let nic = |device: &api::NetworkDevice| {
        let of_device = addresses.iter().filter(|(name, _)| *name == device.name);
        Ok(Nic {
            addresses: of_device.map(|(_, address)| *address).collect(),
            dns: name_servers(first_given([
                &device.dns_servers,
                zone_servers,
                &cluster.dns_servers,
            ]))?,
            // 1 is Proxmox's word for "as the bridge has", which the guest learns from its card.
            mtu: device.link_mtu.filter(|&mtu| mtu > 1).map(u32::from),
            dhcp4: device.dhcp4 == Some(true),
            dhcp6: device.dhcp6 == Some(true),
            slaac: device.slaac == Some(true),
            search_domains: (first_given([&device.search_domains, &cluster.search_domains]).iter())
                .map(|domain| domain.trim().into())
                .collect(),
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
    let nics = spec
        .network_devices
        .iter()
        .map(nic)
        .collect::<Result<_, Cause>>()?;
    let vrfs = spec.vrfs.iter().map(vrf).collect::<Result<_, Cause>>()?;
    Network::new(nics, vrfs).map_err(invalid)
}

fn first_given<const N: usize>(lists: [&[String]; N]) -> &[String] {
    lists
        .into_iter()
        .find(|list| !list.is_empty())
        .unwrap_or_default()
}

fn name_servers(servers: &[String]) -> Result<Vec<IpAddr>, Cause> {
    servers
        .iter()
        .map(|text| parse_address(text).map_err(invalid))
        .collect()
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
