//! Turns a machine's spec and its addresses into the network that its guest is given.

use std::net::IpAddr;

use capve_api::{net::parse_address, v1alpha2 as api};
use capve_proxmox::MacAddr;
use capve_seed::{Address, Network, Nic, Route, Rule, Vrf};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Facts, Flow, Gateway, leases};
use crate::{Reason, Why};

/// A device's MAC address. It follows from the UUID, so the seed can be written before the VM exists.
pub(super) fn mac(uuid: Uuid, device: &str) -> MacAddr {
    let hash = Sha256::new()
        .chain_update(uuid)
        .chain_update(device)
        .finalize();
    // 02: locally administered and unicast.
    MacAddr([0x02, hash[0], hash[1], hash[2], hash[3], hash[4]])
}

/// Finds before anything is made what [`network`] would refuse once the addresses are there. The
/// gateways stand in for them, since only the routes can clash or be missing.
pub(super) fn check_ahead(facts: &Facts<'_>) -> Flow {
    let slots = leases::slots(facts)?;
    let mut addresses = Vec::new();
    for (slot, pool) in slots.iter().zip(leases::pools(facts, &slots)?) {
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
        &facts.spec.network,
        &facts.infra()?.spec,
        &addresses,
    )?;
    Ok(())
}

/// `addresses` pairs each address with the name of its device.
pub(super) fn network(
    uuid: Uuid,
    spec: &api::NetworkSpec,
    cluster: &api::ProxmoxClusterSpec,
    addresses: &[(&str, Address)],
) -> Result<Network, Why> {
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
            ..Nic::new(&device.name, mac(uuid, &device.name).0.into())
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
        .collect::<Result<_, Why>>()?;
    let vrfs = spec.vrfs.iter().map(vrf).collect::<Result<_, Why>>()?;
    Network::new(nics, vrfs).map_err(invalid)
}

fn first_given<const N: usize>(lists: [&[String]; N]) -> &[String] {
    lists
        .into_iter()
        .find(|list| !list.is_empty())
        .unwrap_or_default()
}

fn name_servers(servers: &[String]) -> Result<Vec<IpAddr>, Why> {
    servers
        .iter()
        .map(|text| parse_address(text).map_err(invalid))
        .collect()
}

fn routes(routes: &[api::Route]) -> Result<Vec<Route>, Why> {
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

fn rules(rules: &[api::RoutingRule]) -> Result<Vec<Rule>, Why> {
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

fn invalid(error: impl std::fmt::Display) -> Why {
    Why::new(Reason::InvalidNetwork, format!("spec.network: {error}"))
}
