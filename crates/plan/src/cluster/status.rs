//! A ProxmoxCluster's status.

use std::sync::Arc;

use capve_api::v1alpha2::{
    ImageStatus, Initialization, LocalRef, NodeLocation, NodeLocations, ProxmoxCluster,
    ProxmoxClusterSpec, ProxmoxClusterStatus, ProxmoxMachine, ZonePools,
};
use jiff::Timestamp;

use super::phase;
use crate::{
    Cause, Inventory, Key, Reason,
    conditions::{
        Conditions, NETWORKS_SEPARATE, NO_LEFTOVERS, OLD_CLUSTER_READY, PROXMOX_AVAILABLE, READY,
        Truth, VOLUMES_RECORDED,
    },
    domain,
    ipam::{Pool, pools},
    list,
    scheduler::Role,
    teardown::{Leftovers, volumes},
};

/// The outcome of one reconcile of a cluster.
pub struct Report<'a> {
    /// What the cluster waits for, if anything.
    pub waiting: Option<&'a Cause>,
    /// Whether Proxmox answers, with any notes about it; `None` if that is not known yet.
    pub proxmox: Option<Result<String, Cause>>,
    /// How many CSI volumes are recorded, or why the record may be out of date; `None` if that is
    /// not known yet.
    pub volumes: Option<Result<usize, Cause>>,
    /// Whether the pod and service networks are separate from the nodes'; `None` if unchecked.
    pub networks: Option<Result<(), Cause>>,
    /// Whether Cluster API has seen the cluster as provisioned before.
    pub was_provisioned: bool,
    /// Whether the owning Cluster is being deleted.
    pub is_ending: bool,
    /// The cluster's machines.
    pub machines: &'a [Arc<ProxmoxMachine>],
    /// The inventory of the home site, if there is one.
    pub inventory: Option<&'a Inventory>,
    /// The spec [as seen from the home site](crate::tenancy::Tenancy::view).
    pub at_home: &'a ProxmoxClusterSpec,
    /// The state of the cluster's images; `None` if that is not known yet.
    pub images: Option<Vec<ImageStatus>>,
}

/// What the operator should know about a Proxmox that answers.
pub fn proxmox_notes(cluster: &ProxmoxCluster, inventory: &Inventory, is_insecure: bool) -> String {
    let spec = &cluster.spec;
    let in_domains = spec.failure_domains.iter().flat_map(|domain| &domain.nodes);
    let unknown = |field: &str, names: &mut dyn Iterator<Item = &String>| {
        let is_unknown = |name: &&String| inventory.host(name.trim()).is_none();
        let unknown: Vec<_> = names.filter(is_unknown).collect();
        let (names, hosts) = (list(&unknown), list(inventory.hosts()));
        let note = format!("spec.{field} names {names}, but the hosts are {hosts}");
        (!unknown.is_empty()).then_some(note)
    };
    let notes = [
        is_insecure.then(|| "its certificate is not verified, since insecure is set".to_owned()),
        unknown("allowedNodes", &mut spec.allowed_nodes.iter()),
        unknown("maintenanceNodes", &mut spec.maintenance_nodes.iter()),
        unknown("failureDomains", &mut { in_domains }),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The status of a paused cluster, in which only the `Paused` condition changes.
pub fn paused_status(
    cluster: &ProxmoxCluster,
    has_cluster: bool,
    now: Timestamp,
) -> ProxmoxClusterStatus {
    let mut status = cluster.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&status.conditions, cluster.metadata.generation, now);
    conditions.pause(has_cluster);
    status.conditions = conditions.finish();
    status
}

/// The status after a reconcile.
pub fn status(
    cluster: &ProxmoxCluster,
    report: &Report<'_>,
    now: Timestamp,
) -> ProxmoxClusterStatus {
    let stored = cluster.status.clone().unwrap_or_default();
    let mut conditions = Conditions::new(&stored.conditions, cluster.metadata.generation, now);
    conditions.resume();
    conditions.remove(OLD_CLUSTER_READY);
    match &report.proxmox {
        Some(Ok(notes)) => {
            let cause = Cause::new(Reason::Provisioned, notes);
            conditions.set(PROXMOX_AVAILABLE, Truth::True, &cause);
        }
        Some(Err(cause)) => conditions.set(PROXMOX_AVAILABLE, Truth::False, cause),
        None => {}
    }
    match &report.volumes {
        _ if !volumes::is_opted_in(cluster) => conditions.remove(VOLUMES_RECORDED),
        Some(Ok(count)) => {
            let message = format!("volumes to delete with the cluster: {count}");
            let cause = Cause::new(Reason::Recording, message);
            conditions.set(VOLUMES_RECORDED, Truth::True, &cause);
        }
        Some(Err(cause)) => conditions.set(VOLUMES_RECORDED, Truth::False, cause),
        None => {}
    }
    match &report.networks {
        Some(Ok(())) => conditions.remove(NETWORKS_SEPARATE),
        Some(Err(cause)) => conditions.set(NETWORKS_SEPARATE, Truth::False, cause),
        None => {}
    }
    match Leftovers::of(&cluster.metadata).and_then(|left| left.check_empty()) {
        Ok(()) => conditions.remove(NO_LEFTOVERS),
        Err(cause) => conditions.set(NO_LEFTOVERS, Truth::False, &cause),
    }
    match report.waiting {
        // Every start of the manager waits for Proxmox, which says nothing about the cluster.
        Some(cause)
            if cause.reason == Reason::WaitingForProxmox && conditions.get(READY).is_some() => {}
        waiting => conditions.set_ready(waiting),
    }

    let is_provisioned =
        report.waiting.is_none() || report.was_provisioned || cluster.is_provisioned();

    let own_pools = pools(cluster).into_iter().filter(|_| is_provisioned);
    let (in_cluster_ip_pool_ref, in_cluster_zone_ref) = pool_refs(own_pools);
    let has_domains = !cluster.spec.failure_domains.is_empty();
    let spec = if has_domains {
        &cluster.spec
    } else {
        report.at_home
    };
    let ready = conditions.get(READY);
    ProxmoxClusterStatus {
        phase: Some(phase::of(cluster, ready, report.machines, report.is_ending)),
        conditions: conditions.finish(),
        initialization: is_provisioned.then_some(Initialization::PROVISIONED),
        in_cluster_ip_pool_ref,
        in_cluster_zone_ref,
        node_locations: locations(&cluster.spec, report.machines),
        failure_domains: domain::all(spec, report.inventory).unwrap_or(stored.failure_domains),
        images: report.images.clone().unwrap_or(stored.images),
    }
}

/// References to the pools, as one list and by zone.
fn pool_refs<'a>(pools: impl Iterator<Item = Pool<'a>>) -> (Vec<LocalRef>, Vec<ZonePools>) {
    let (mut all, mut zones) = (Vec::new(), Vec::new());
    for pool in pools {
        let known = zones.pop_if(|last: &mut ZonePools| last.zone == pool.zone);
        let mut zone = known.unwrap_or(ZonePools {
            zone: pool.zone.into(),
            ipv4: None,
            ipv6: None,
        });
        let reference = LocalRef { name: pool.name };
        if pool.is_ipv6 {
            zone.ipv6 = Some(reference.clone());
        } else {
            zone.ipv4 = Some(reference.clone());
        }
        zones.push(zone);
        all.push(reference);
    }
    (all, zones)
}

fn locations(
    cluster: &ProxmoxClusterSpec,
    machines: &[Arc<ProxmoxMachine>],
) -> Option<NodeLocations> {
    let location = |machine: &Arc<ProxmoxMachine>| {
        let (name, status) = (Key::of(&machine.metadata).name, machine.status.as_ref()?);
        let spec = domain::spec_in(&machine.spec, cluster, status.failure_domain.as_deref());
        Some(NodeLocation {
            machine: LocalRef { name },
            node: status.proxmox_node.clone()?,
            zone: spec.network.zone.clone(),
        })
    };
    let of_role = |role| {
        let machines = machines.iter().filter(|machine| Role::of(machine) == role);
        machines.filter_map(location).collect::<Vec<_>>()
    };
    let (control_plane, workers) = (of_role(Role::ControlPlane), of_role(Role::Worker));
    (!control_plane.is_empty() || !workers.is_empty()).then_some(NodeLocations {
        control_plane,
        workers,
    })
}
