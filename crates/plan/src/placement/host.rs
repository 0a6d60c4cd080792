//! Whether a host has what a machine needs, memory aside.

use std::collections::{BTreeMap, BTreeSet};

use capve_api::v1alpha2::{ProxmoxClusterSpec, ProxmoxMachineSpec};
use capve_proxmox::{Error, NodeName, NodeState, Storage, StorageId};

use super::Source;
use crate::{Inventory, Reason, Why, list};

/// Room for the largest seed.
const SEED_BYTES: u64 = 4 << 20;

/// What was read of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostFacts {
    /// The bridges and vnets that the credentials may use.
    pub bridges: Vec<String>,
    /// The storages that they may see.
    pub storages: Vec<Storage>,
    /// The storages to which they may upload an ISO, and from which they may delete it.
    pub seed_rights: BTreeSet<StorageId>,
}

/// An allowed host: fit, with the storage for the seed, or why it is not.
pub type Candidate = Result<(NodeName, Storage), Why>;

/// The names of the hosts that the machine may go to, and the field that says so.
pub(crate) fn allowed_hosts<'a>(
    machine: &'a ProxmoxMachineSpec,
    cluster: &'a ProxmoxClusterSpec,
    source: &'a NodeName,
) -> (&'static str, Vec<&'a str>) {
    let names = |list: &'a [String]| list.iter().map(|name| name.trim()).collect();
    match (&machine.allowed_nodes[..], &cluster.allowed_nodes[..]) {
        ([], []) => ("spec.sourceNode", vec![source.as_str()]),
        ([], hosts) => ("the ProxmoxCluster's spec.allowedNodes", names(hosts)),
        (hosts, _) => ("spec.allowedNodes", names(hosts)),
    }
}

/// Judges each allowed host.
pub(crate) fn survey(
    spec: &ProxmoxMachineSpec,
    (field, allowed): &(&str, Vec<&str>),
    source: &Source<'_>,
    inventory: &Inventory,
    facts: &BTreeMap<NodeName, Result<HostFacts, Error>>,
) -> Vec<Candidate> {
    let at_source = facts
        .get(&source.host)
        .and_then(|facts| facts.as_ref().ok());
    let judge = |name: &&str| {
        let row = inventory.host(name).ok_or_else(|| {
            let hosts = list(inventory.hosts());
            let message = format!("{field}: host {name} does not exist; there are {hosts}");
            Why::new(Reason::HostNotFound, message)
        })?;
        let host = &row.name;
        let read = facts.get(host).filter(|_| row.state == NodeState::Online);
        let facts = read
            .ok_or_else(|| Why::new(Reason::HostOffline, format!("host {host} is offline")))?
            .as_ref()
            .map_err(|error| Why::call_failed(format_args!("look at host {host}"), error))?;
        check_bridges(spec, source, host, facts)?;
        check_disks(spec, source, at_source, host, facts)?;
        Ok((host.clone(), seed_storage(host, facts)?.clone()))
    };
    allowed.iter().map(judge).collect()
}

fn check_bridges(
    spec: &ProxmoxMachineSpec,
    source: &Source<'_>,
    host: &NodeName,
    facts: &HostFacts,
) -> Result<(), Why> {
    let inherited = source.config.nets();
    for (index, device) in spec.network.network_devices.iter().enumerate() {
        let field = format!("spec.network.networkDevices[{index}].bridge");
        let of_template = || {
            let number = device.name.strip_prefix("net")?.parse().ok()?;
            inherited.get(&number)?.bridge.as_deref()
        };
        let message = match device.bridge.as_deref().map(str::trim).or_else(of_template) {
            Some(bridge) if facts.bridges.iter().any(|known| known == bridge) => continue,
            Some(bridge) if facts.bridges.is_empty() => {
                format!("{field}: bridge {bridge} is not on {host}, or lacks SDN.Use")
            }
            Some(bridge) => {
                let known = list(&facts.bridges);
                format!("{field}: bridge {bridge} is not on {host}; it has {known}")
            }
            None => format!("{field} is needed: the template has no {}", device.name),
        };
        return Err(Why::new(Reason::BridgeNotFound, message));
    }
    Ok(())
}

/// Proxmox clones to another host than the template's only from and to shared storage.
fn check_disks(
    spec: &ProxmoxMachineSpec,
    source: &Source<'_>,
    at_source: Option<&HostFacts>,
    host: &NodeName,
    facts: &HostFacts,
) -> Result<(), Why> {
    let unfit = |message| Err(Why::new(Reason::StorageNotFound, message));
    let (template, elsewhere) = (source.vmid, *host != source.host);
    let local_only = format!(
        "so template {template} can only be cloned on {}",
        source.host
    );
    if let Some(name) = spec
        .storage
        .as_deref()
        .map(str::trim)
        .filter(|name| !name.is_empty())
    {
        let usable = || holding(facts, "images");
        match usable().find(|storage| storage.id.as_str() == name) {
            Some(storage) if elsewhere && !storage.is_shared => {
                return unfit(format!("spec.storage: {name} is not shared, {local_only}"));
            }
            Some(_) => {}
            None => {
                let known = list(usable().map(|storage| &storage.id));
                return unfit(format!(
                    "spec.storage: storage {name} is not on {host} or cannot hold disks; it has {known}"
                ));
            }
        }
    }
    let volumes = source.config.drives().into_iter();
    let in_use = volumes.filter(|(key, _)| elsewhere && !key.starts_with("unused"));
    for volume in in_use.filter_map(|(_, drive)| drive.volume) {
        let id = volume.storage();
        let mut storages = at_source.iter().flat_map(|facts| &facts.storages);
        if storages.any(|storage| storage.id == id && !storage.is_shared) {
            return unfit(format!("{volume} is on local storage, {local_only}"));
        }
    }
    Ok(())
}

/// The storage for seeds on a host: a shared one if there is one, since a local ISO keeps a VM from
/// migrating, and then the first by name.
pub(crate) fn seed_storage<'a>(host: &NodeName, facts: &'a HostFacts) -> Result<&'a Storage, Why> {
    let names = || list(holding(facts, "iso").map(|storage| &storage.id));
    let permitted =
        || holding(facts, "iso").filter(|storage| facts.seed_rights.contains(&storage.id));
    let roomy = permitted().filter(|storage| {
        storage
            .available_bytes
            .is_none_or(|free| free >= SEED_BYTES)
    });
    if let Some(storage) = roomy.min_by_key(|storage| (!storage.is_shared, &storage.id)) {
        return Ok(storage);
    }
    Err(if permitted().next().is_some() {
        let message = format!(
            "no storage for ISO images on {host} has room for the seed: {}",
            names()
        );
        Why::new(Reason::StorageFull, message)
    } else if holding(facts, "iso").next().is_some() {
        let message = format!(
            "the seed needs Datastore.AllocateTemplate and Datastore.Allocate on a storage for ISO \
             images; {host} has {}",
            names()
        );
        Why::new(Reason::MissingPrivilege, message)
    } else {
        let message = format!(
            "the seed needs a storage on {host} with the content type iso; enable that on a \
             directory, NFS or CephFS storage that the credentials may see. It has {}",
            list(facts.storages.iter().map(|storage| &storage.id))
        );
        Why::new(Reason::StorageNotFound, message)
    })
}

fn holding<'a>(facts: &'a HostFacts, content: &'static str) -> impl Iterator<Item = &'a Storage> {
    let storages = facts.storages.iter();
    storages.filter(move |storage| storage.is_available && storage.content.contains(content))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{host, storage};

    fn chosen(storages: Vec<Storage>, rights: &[&str]) -> Result<String, Reason> {
        let facts = HostFacts {
            storages,
            seed_rights: rights.iter().map(|id| id.parse().unwrap()).collect(),
            ..HostFacts::default()
        };
        seed_storage(&host("pve1"), &facts)
            .map(|storage| storage.id.to_string())
            .map_err(|why| why.reason)
    }

    #[test]
    fn the_seeds_storage_is_a_stable_choice_among_those_permitted() {
        let local = |id| storage(id, "iso", false);
        let all = ["aa", "bb", "nfs"];
        assert_eq!(
            chosen(vec![local("bb"), local("aa")], &all),
            Ok("aa".into())
        );
        assert_eq!(
            chosen(vec![local("aa"), local("bb")], &["bb"]),
            Ok("bb".into())
        );
        let shared = storage("nfs", "iso", true);
        assert_eq!(chosen(vec![local("aa"), shared], &all), Ok("nfs".into()));
    }

    #[test]
    fn each_lack_of_a_seed_storage_has_its_own_reason() {
        let full = Storage {
            available_bytes: Some(0),
            ..storage("aa", "iso", false)
        };
        assert_eq!(
            chosen(vec![full.clone()], &["aa"]),
            Err(Reason::StorageFull)
        );
        assert_eq!(chosen(vec![full], &[]), Err(Reason::MissingPrivilege));
        let disks = storage("aa", "images", false);
        assert_eq!(chosen(vec![disks], &["aa"]), Err(Reason::StorageNotFound));
    }
}
