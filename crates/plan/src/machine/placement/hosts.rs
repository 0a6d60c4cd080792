//! Queries the hosts for what one machine's hardware and network need.

use std::collections::{BTreeMap, BTreeSet};

use capve_proxmox::{Error, NodeName, VmConfig};

use crate::{
    engine::{Pending, query},
    machine::PlanningInput,
    scheduler::{CapabilityQuery, HostFilter, HostInfo, Mappings, Source},
    vm,
};

/// Builds the filter for these hosts, from queries to them and to the hosts of the templates.
pub(crate) fn filter<'a>(
    input: &PlanningInput<'a>,
    sources: &[Source<'_>],
    names: &[&str],
) -> Result<HostFilter<'a>, Pending> {
    static NO_MAPPINGS: Mappings = Mappings::new();
    let of_sources = sources.iter().map(|source| source.host.as_str());
    let hosts = input.hosts(&names.iter().copied().chain(of_sources).collect::<Vec<_>>())?;

    let has_devices = |source: &Source<'_>| !vm::mapped_devices(&source.desired.config).is_empty();
    let mappings = if sources.iter().any(has_devices) {
        input.get(query::Mappings {})?
    } else {
        &NO_MAPPINGS
    };

    let wanted = CapabilityQuery::of(input.spec, sources);
    let queries = hosts.iter().filter_map(|(host, read)| {
        let is_queried = read.is_ok() && names.contains(&host.as_str());
        let (host, wanted) = (host.clone(), wanted.clone()?);
        is_queried.then_some(query::Capabilities { host, wanted })
    });
    let capabilities = input.observations.get_all(queries)?.into_iter();

    Ok(HostFilter {
        tenancy: input.tenancy,
        spec: input.spec,
        cluster: &input.infra()?.spec,
        mappings,
        capabilities: capabilities.map(|(query, has)| (query.host, has)).collect(),
        unlisted_bridges: unlisted_bridges(input, sources, &hosts)?,
        hosts,
    })
}

/// Proxmox does not list a bridge that is defined in a sourced file. Such a bridge is accepted if
/// the credentials may use it, and the template or a running VM uses it.
fn unlisted_bridges(
    input: &PlanningInput<'_>,
    sources: &[Source<'_>],
    hosts: &BTreeMap<NodeName, &Result<HostInfo, Error>>,
) -> Result<BTreeSet<String>, Pending> {
    let bridges = |config: &VmConfig| config.nets().into_values().filter_map(|net| net.bridge);
    let mut accepted = BTreeSet::new();
    if !hosts.values().any(|read| read.is_ok()) {
        return Ok(accepted);
    }
    let desired = sources.iter().map(|source| &source.desired.config);
    for bridge in desired.flat_map(bridges) {
        let mut readable = hosts.values().copied().flatten();
        let is_listed = readable.any(|host| host.bridges.contains(&bridge));
        if is_listed || !input.may(&format!("/sdn/zones/localnetwork/{bridge}"), "SDN.Use")? {
            continue;
        }
        let mut inherited = sources.iter().flat_map(|source| bridges(source.config));
        if inherited.any(|known| known == bridge)
            || input.get(query::BridgesInUse {})?.contains(&bridge)
        {
            accepted.insert(bridge);
        }
    }
    Ok(accepted)
}
