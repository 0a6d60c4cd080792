//! A ProxmoxCluster's status.

use std::sync::Arc;

use capve_api::v1alpha2::{
    ImageStatus, Initialization, LocalRef, NodeLocation, NodeLocations, ProxmoxCluster,
    ProxmoxClusterStatus, ProxmoxMachine, ZonePools,
};
use jiff::Timestamp;

use crate::{
    Cause, Inventory, Key, Reason,
    conditions::{
        Conditions, NETWORKS_SEPARATE, NO_LEFTOVERS, OLD_CLUSTER_READY, PROXMOX_AVAILABLE, READY,
        Truth, VOLUMES_RECORDED,
    },
    ipam::pools,
    list,
    scheduler::Role,
    teardown::{Leftovers, volumes},
};

/// How a pass over a cluster went.
pub struct Report<'a> {
    /// What it waits for, if anything.
    pub waiting: Option<&'a Cause>,
    /// Whether its Proxmox answers, with anything worth knowing about it; `None` if it is too early
    /// to say.
    pub proxmox: Option<Result<String, Cause>>,
    /// How many CSI volumes are proven to be its own, or why that may be out of date; `None` if it
    /// is too early to say.
    pub volumes: Option<Result<usize, Cause>>,
    /// Whether its pod and service networks are apart from its nodes'; `None` if that was not checked.
    pub networks: Option<Result<(), Cause>>,
    /// Whether Cluster API has taken it for provisioned before.
    pub was_provisioned: bool,
    /// Whether its Cluster is being deleted.
    pub is_ending: bool,
    /// Its machines.
    pub machines: &'a [Arc<ProxmoxMachine>],
    /// Its Proxmox's inventory, if there is one.
    pub inventory: Option<&'a Inventory>,
    /// Its spec [as seen from its own site](crate::tenancy::Tenancy::view).
    pub at_home: &'a capve_api::v1alpha2::ProxmoxClusterSpec,
    /// The state of its images; `None` if it is too early to say.
    pub images: Option<Vec<ImageStatus>>,
}

/// What a person should know of a Proxmox that answers.
pub fn proxmox_notes(cluster: &ProxmoxCluster, inventory: &Inventory, is_insecure: bool) -> String {
    let spec = &cluster.spec;
    let in_domains = spec.failure_domains.iter().flat_map(|domain| &domain.nodes);
    let unknown = |field: &str, names: &mut dyn Iterator<Item = &String>| {
        let names: Vec<_> = names
            .filter(|name| inventory.host(name.trim()).is_none())
            .collect();
        (!names.is_empty()).then(|| {
            format!(
                "spec.{field} names {}, but the hosts are {}",
                list(names),
                list(inventory.hosts())
            )
        })
    };
    let notes = [
        is_insecure.then(|| "its certificate is not verified, since insecure is set".to_owned()),
        unknown("allowedNodes", &mut spec.allowed_nodes.iter()),
        unknown("maintenanceNodes", &mut spec.maintenance_nodes.iter()),
        unknown("failureDomains", &mut { in_domains }),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The status of a paused cluster: as it was, but for saying so.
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

/// The status after a pass.
pub fn status(
    cluster: &ProxmoxCluster,
    report: &Report<'_>,
    now: Timestamp,
) -> ProxmoxClusterStatus {
    let stored = cluster
        .status
        .as_ref()
        .map(|status| &status.conditions[..])
        .unwrap_or_default();
    let mut conditions = Conditions::new(stored, cluster.metadata.generation, now);
    conditions.resume();
    conditions.remove(OLD_CLUSTER_READY);
    match &report.proxmox {
        Some(Ok(notes)) => conditions.set(
            PROXMOX_AVAILABLE,
            Truth::True,
            &Cause::new(Reason::Provisioned, notes),
        ),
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
        // Every start of the manager begins so, and says nothing about the cluster.
        Some(cause)
            if cause.reason == Reason::WaitingForProxmox && conditions.get(READY).is_some() => {}
        Some(cause) => conditions.set(READY, Truth::False, cause),
        None => conditions.set_true(READY, Reason::Ready),
    }
    let is_provisioned =
        report.waiting.is_none() || report.was_provisioned || cluster.is_provisioned();

    let (mut pool_refs, mut zones) = (Vec::new(), Vec::<ZonePools>::new());
    for pool in pools(cluster).into_iter().filter(|_| is_provisioned) {
        if zones.last().is_none_or(|last| last.zone != pool.zone) {
            zones.push(ZonePools {
                zone: pool.zone.into(),
                ipv4: None,
                ipv6: None,
            });
        }
        let reference = LocalRef { name: pool.name };
        if let Some(zone) = zones.last_mut() {
            *(if pool.is_ipv6 {
                &mut zone.ipv6
            } else {
                &mut zone.ipv4
            }) = Some(reference.clone());
        }
        pool_refs.push(reference);
    }
    ProxmoxClusterStatus {
        phase: Some(super::phase::of(
            cluster,
            conditions.get(READY),
            report.machines,
            report.is_ending,
        )),
        conditions: conditions.finish(),
        initialization: is_provisioned.then_some(Initialization::PROVISIONED),
        in_cluster_ip_pool_ref: pool_refs,
        in_cluster_zone_ref: zones,
        node_locations: locations(&cluster.spec, report.machines),
        failure_domains: crate::domain::all(
            if cluster.spec.failure_domains.is_empty() {
                report.at_home
            } else {
                &cluster.spec
            },
            report.inventory,
        )
        .or_else(|| Some(cluster.status.as_ref()?.failure_domains.clone()))
        .unwrap_or_default(),
        images: (report.images.clone())
            .or_else(|| Some(cluster.status.as_ref()?.images.clone()))
            .unwrap_or_default(),
    }
}

fn locations(
    cluster: &capve_api::v1alpha2::ProxmoxClusterSpec,
    machines: &[Arc<ProxmoxMachine>],
) -> Option<NodeLocations> {
    let of_role = |role| {
        let machines = machines.iter().filter(|machine| Role::of(machine) == role);
        let location = |machine: &Arc<ProxmoxMachine>| {
            Some(NodeLocation {
                machine: LocalRef {
                    name: Key::of(&machine.metadata).name,
                },
                node: machine.status.as_ref()?.proxmox_node.clone()?,
                zone: crate::domain::spec_in(
                    &machine.spec,
                    cluster,
                    machine.status.as_ref()?.failure_domain.as_deref(),
                )
                .network
                .zone
                .clone(),
            })
        };
        machines.filter_map(location).collect::<Vec<_>>()
    };
    let (control_plane, workers) = (of_role(Role::ControlPlane), of_role(Role::Worker));
    (!control_plane.is_empty() || !workers.is_empty()).then_some(NodeLocations {
        control_plane,
        workers,
    })
}
