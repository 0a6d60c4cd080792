//! Reads as much of the hosts as one machine's hardware and network call for.

use std::collections::{BTreeMap, BTreeSet};

use capve_proxmox::{Error, NodeName, VmConfig};

use crate::{
    engine::{Pending, query},
    machine::PlanningInput,
    scheduler::{CapabilityQuery, HostFilter, HostInfo, Mappings, Source},
    vm,
};

/// Asks these hosts, and the hosts of the templates, about what clones of the templates need.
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
        input.observations.get(query::Mappings {})?
    } else {
        &NO_MAPPINGS
    };

    let wanted = CapabilityQuery::of(input.spec, sources);
    let readable = hosts
        .iter()
        .filter(|(host, read)| read.is_ok() && names.contains(&host.as_str()));
    let queries = readable.filter_map(|(host, _)| {
        let (host, wanted) = (host.clone(), wanted.clone()?);
        Some(query::Capabilities { host, wanted })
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

/// Proxmox does not list a bridge that is defined in a sourced file. Such a bridge is believed in if
/// the credentials may use it, and the template or a running VM does.
fn unlisted_bridges(
    input: &PlanningInput<'_>,
    sources: &[Source<'_>],
    hosts: &BTreeMap<NodeName, &Result<HostInfo, Error>>,
) -> Result<BTreeSet<String>, Pending> {
    let bridges = |config: &VmConfig| config.nets().into_values().filter_map(|net| net.bridge);
    let mut believed = BTreeSet::new();
    if !hosts.values().any(|read| read.is_ok()) {
        return Ok(believed);
    }
    for bridge in sources
        .iter()
        .flat_map(|source| bridges(&source.desired.config))
    {
        let is_listed = hosts
            .values()
            .copied()
            .flatten()
            .any(|host| host.bridges.contains(&bridge));
        if is_listed || !input.may(&format!("/sdn/zones/localnetwork/{bridge}"), "SDN.Use")? {
            continue;
        }
        let mut inherited = sources.iter().flat_map(|source| bridges(source.config));
        if inherited.any(|known| known == bridge)
            || input
                .observations
                .get(query::BridgesInUse {})?
                .contains(&bridge)
        {
            believed.insert(bridge);
        }
    }
    Ok(believed)
}
