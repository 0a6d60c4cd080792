//! Reads as much of the hosts as one machine's hardware and network call for.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::ProxmoxClusterSpec;
use capve_proxmox::{Error, NodeName, VmConfig};

use super::{Facts, Flow, Question, facts::ask};
use crate::placement::{self, Capabilities, CapabilityQuery, HostFacts, Mappings, Source, Survey};

/// What was read of the hosts for one spec.
pub(super) struct Equipment<'a> {
    hosts: &'a BTreeMap<NodeName, Result<HostFacts, Error>>,
    mappings: &'a Mappings,
    capabilities: &'a BTreeMap<NodeName, Capabilities>,
    unlisted_bridges: BTreeSet<String>,
}

impl<'a> Equipment<'a> {
    /// Asks these hosts, and those of the templates, for what clones of the templates need.
    pub(super) fn read(facts: &Facts<'a>, sources: &[Source<'_>], names: &[&str]) -> Flow<Self> {
        static NO_MAPPINGS: Mappings = Mappings::new();
        static NO_CAPABILITIES: BTreeMap<NodeName, Capabilities> = BTreeMap::new();
        let of_sources = sources.iter().map(|source| source.host.as_str());
        let hosts = facts.hosts(&names.iter().copied().chain(of_sources).collect::<Vec<_>>())?;
        let has_devices =
            |source: &Source<'_>| !placement::mapped_devices(&source.desired).is_empty();
        let mappings = if sources.iter().any(has_devices) {
            ask(facts.answers.mappings.as_ref(), || Question::Mappings)?
        } else {
            &NO_MAPPINGS
        };
        let mut capabilities = &NO_CAPABILITIES;
        if let Some(query) = CapabilityQuery::of(facts.spec, sources) {
            capabilities = facts
                .answers
                .capabilities
                .get(&query)
                .unwrap_or(capabilities);
            let unknown: Vec<_> = (hosts.iter())
                .filter(|(host, read)| {
                    read.is_ok()
                        && names.contains(&host.as_str())
                        && !capabilities.contains_key(host)
                })
                .map(|(host, _)| host.clone())
                .collect();
            if !unknown.is_empty() {
                return Err(Question::Capabilities(query, unknown).into());
            }
        }
        Ok(Self {
            hosts,
            mappings,
            capabilities,
            unlisted_bridges: unlisted_bridges(facts, sources, hosts)?,
        })
    }

    pub(super) fn survey<'b>(
        &'b self,
        facts: &Facts<'b>,
        cluster: &'b ProxmoxClusterSpec,
    ) -> Survey<'b> {
        Survey {
            tenancy: facts.tenancy,
            spec: facts.spec,
            cluster,
            hosts: self.hosts,
            mappings: self.mappings,
            capabilities: self.capabilities,
            unlisted_bridges: &self.unlisted_bridges,
        }
    }
}

/// Proxmox does not list a bridge that is defined in a sourced file. Such a bridge is believed in if
/// the credentials may use it, and the template or a running VM does.
fn unlisted_bridges(
    facts: &Facts<'_>,
    sources: &[Source<'_>],
    hosts: &BTreeMap<NodeName, Result<HostFacts, Error>>,
) -> Flow<BTreeSet<String>> {
    let bridges = |config: &VmConfig| config.nets().into_values().filter_map(|net| net.bridge);
    let mut believed = BTreeSet::new();
    if !hosts.values().any(Result::is_ok) {
        return Ok(believed);
    }
    for bridge in sources.iter().flat_map(|source| bridges(&source.desired)) {
        let is_listed = hosts
            .values()
            .flatten()
            .any(|host| host.bridges.contains(&bridge));
        if is_listed || !facts.may(&format!("/sdn/zones/localnetwork/{bridge}"), "SDN.Use")? {
            continue;
        }
        let mut inherited = sources.iter().flat_map(|source| bridges(source.config));
        if inherited.any(|known| known == bridge)
            || ask(facts.answers.bridges_in_use.as_ref(), || {
                Question::BridgesInUse
            })?
            .contains(&bridge)
        {
            believed.insert(bridge);
        }
    }
    Ok(believed)
}
