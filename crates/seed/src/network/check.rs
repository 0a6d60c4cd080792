//! Builds a [`Network`], and refuses one that is unusable. netplan would accept many of those.

use std::collections::{BTreeMap, BTreeSet};

use super::{Network, NetworkError, Nic, Route, Rule, Vrf};

const MAIN_TABLE: u32 = 254;
const MAX_INTERFACE_NAME: usize = 15;
const MAX_DOMAIN: usize = 253;
const MAX_LABEL: usize = 63;

impl Network {
    /// Builds the network. Fails if a guest would reject it, or would be unreachable with it.
    pub fn new(mut nics: Vec<Nic>, mut vrfs: Vec<Vrf>) -> Result<Self, NetworkError> {
        for nic in &mut nics {
            nic.routes.splice(..0, nic.gateway_routes());
            drop_host_bits(&mut nic.routes, &mut nic.rules);
        }
        for vrf in &mut vrfs {
            drop_host_bits(&mut vrf.routes, &mut vrf.rules);
            for route in &mut vrf.routes {
                route.table = Some(vrf.table);
            }
            for rule in &mut vrf.rules {
                rule.table.get_or_insert(vrf.table);
            }
        }
        let network = Self { nics, vrfs };
        check_nics(&network)?;
        check_vrfs(&network)?;
        check_routes(&network)?;
        Ok(network)
    }
}

fn drop_host_bits(routes: &mut [Route], rules: &mut [Rule]) {
    let destinations = routes.iter_mut().map(|route| &mut route.to);
    let matches = rules
        .iter_mut()
        .flat_map(|rule| rule.from.iter_mut().chain(&mut rule.to));
    for prefix in destinations.chain(matches) {
        *prefix = prefix.trunc();
    }
}

fn check_nics(network: &Network) -> Result<(), NetworkError> {
    if network.nics.is_empty() {
        return Err(NetworkError::NoNic);
    }
    let mut names = BTreeSet::new();
    let mut macs = BTreeMap::new();
    for nic in &network.nics {
        if !names.insert(&nic.name) {
            return Err(NetworkError::DuplicateName(nic.name.clone()));
        }
        if let Some(first) = macs.insert(nic.mac, &nic.name) {
            return Err(NetworkError::DuplicateMac {
                first: first.clone(),
                second: nic.name.clone(),
                mac: nic.mac.to_string(),
            });
        }
        if let Some(domain) = nic.search_domains.iter().find(|name| !is_domain(name)) {
            return Err(NetworkError::SearchDomain {
                device: nic.name.clone(),
                domain: domain.clone(),
            });
        }
        check_rules(&nic.name, &nic.rules)?;
    }
    Ok(())
}

fn is_domain(name: &str) -> bool {
    let name = name.strip_suffix('.').unwrap_or(name);
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let is_label =
        |label: &str| (1..=MAX_LABEL).contains(&label.len()) && label.chars().all(allowed);
    name.len() <= MAX_DOMAIN && name.split('.').all(is_label)
}

fn check_vrfs(network: &Network) -> Result<(), NetworkError> {
    let mut names: BTreeSet<String> = network.nics().map(|(id, _)| id).collect();
    let mut owners = BTreeMap::new();
    for vrf in &network.vrfs {
        if !is_interface_name(&vrf.name) {
            return Err(NetworkError::VrfName(vrf.name.clone()));
        }
        if !names.insert(vrf.name.clone()) {
            return Err(NetworkError::DuplicateName(vrf.name.clone()));
        }
        for interface in &vrf.interfaces {
            if !network.nics.iter().any(|nic| nic.name == *interface) {
                return Err(NetworkError::UnknownInterface {
                    vrf: vrf.name.clone(),
                    interface: interface.clone(),
                });
            }
            let first = *owners.entry(interface).or_insert(&vrf.name);
            if *first != vrf.name {
                return Err(NetworkError::SharedInterface {
                    interface: interface.clone(),
                    first: first.clone(),
                    second: vrf.name.clone(),
                });
            }
        }
        check_vrf_rules(vrf)?;
    }
    Ok(())
}

fn is_interface_name(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    (1..=MAX_INTERFACE_NAME).contains(&name.len())
        && name.chars().all(allowed)
        && !matches!(name, "." | "..")
}

fn check_vrf_rules(vrf: &Vrf) -> Result<(), NetworkError> {
    let mut tables = vrf.rules.iter().filter_map(|rule| rule.table);
    if let Some(other) = tables.find(|table| *table != vrf.table) {
        return Err(NetworkError::ForeignTable {
            vrf: vrf.name.clone(),
            table: vrf.table,
            other,
        });
    }
    check_rules(&vrf.name, &vrf.rules)
}

fn check_rules(device: &str, rules: &[Rule]) -> Result<(), NetworkError> {
    for rule in rules {
        match (rule.from, rule.to) {
            (None, None) => return Err(NetworkError::RuleWithoutMatch(device.to_owned())),
            (Some(from), Some(to)) if from.addr().is_ipv6() != to.addr().is_ipv6() => {
                let device = device.to_owned();
                return Err(NetworkError::MixedRule { device, from, to });
            }
            _ if matches!(rule.table, None | Some(0)) => {
                return Err(NetworkError::RuleWithoutTable(device.to_owned()));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Every route with its device's name and its effective table.
fn routes_with_tables(network: &Network) -> impl Iterator<Item = (&str, u32, &Route)> {
    let nics = network.nics.iter().map(|nic| {
        let table = network.vrf_of(nic).map_or(MAIN_TABLE, |vrf| vrf.table);
        (nic.name.as_str(), table, &nic.routes)
    });
    let vrfs = network.vrfs.iter();
    let vrfs = vrfs.map(|vrf| (vrf.name.as_str(), vrf.table, &vrf.routes));
    nics.chain(vrfs).flat_map(|(device, table, routes)| {
        routes
            .iter()
            .map(move |route| (device, route.table.unwrap_or(table), route))
    })
}

fn check_routes(network: &Network) -> Result<(), NetworkError> {
    let mut seen = BTreeMap::new();
    for (device, table, route) in routes_with_tables(network) {
        let to = route.to;
        if let Some(gateway) = route.via
            && gateway.is_ipv6() != to.addr().is_ipv6()
        {
            return Err(NetworkError::MixedRoute {
                device: device.to_owned(),
                network: to,
                gateway,
            });
        }
        let metric = route.metric.unwrap_or(0);
        let second = match route.via {
            Some(via) => format!("{device} (via {via})"),
            None => device.to_owned(),
        };
        match seen.insert((table, to, metric), second.clone()) {
            None => {}
            Some(first) if route.is_default() => {
                return Err(NetworkError::ClashingDefaultRoutes {
                    first,
                    second,
                    table,
                    metric,
                });
            }
            Some(first) => {
                return Err(NetworkError::DuplicateRoute {
                    first,
                    second,
                    to,
                    table,
                    metric,
                });
            }
        }
    }
    let learns_routes = |nic: &Nic| nic.dhcp4 || nic.accepts_advertisements();
    if network.nics.iter().any(learns_routes)
        || routes_with_tables(network).any(|(_, _, route)| route.is_default())
    {
        Ok(())
    } else {
        Err(NetworkError::NoDefaultRoute)
    }
}
