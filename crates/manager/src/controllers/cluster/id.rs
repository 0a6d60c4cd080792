//! Gives a cluster the id that goes into its marks and seeds.

use capve_api::v1alpha2::{ProxmoxCluster, ProxmoxMachine};
use capve_backend::{ReconcileError, proxmox::Connection};
use capve_plan::{
    Key, annotation, cluster,
    mark::{ClusterId, Marking},
    ownership::Occupant,
    record,
    record::Record,
};
use capve_proxmox::Vmid;

use crate::controllers::scope::ClusterScope;

/// All of a cluster's VMs have the same id in their marks, so a few are enough to find it.
const MARKS_TO_READ: usize = 3;

/// The annotations in which a ProxmoxCluster stores state that belongs to its id.
const STORED: [&str; 7] = [
    annotation::ADMITTED,
    annotation::CLEANED,
    annotation::CLUSTER_ID,
    annotation::CSI_VOLUMES,
    annotation::IDENTITY,
    annotation::IMAGES,
    annotation::LEFTOVERS,
];

/// Removes the state that a copied ProxmoxCluster has from its original, before any of it is used.
pub(super) async fn forget_copied(scope: &mut ClusterScope<'_>) -> Result<(), ReconcileError> {
    if cluster::id_of(&scope.infra).is_some_and(|id| is_taken(scope, id)) {
        scope
            .edit(|edit| {
                STORED
                    .iter()
                    .fold(edit, |edit, key| edit.annotation(key, None))
            })
            .await?;
        let note = "this is a copy of another ProxmoxCluster, and gets an id of its own";
        scope.publish("Copied", note);
    }
    Ok(())
}

/// Whether another ProxmoxCluster had this id first.
fn is_taken(scope: &ClusterScope<'_>, id: ClusterId) -> bool {
    let caches = &scope.backend.caches;
    // A restore resets creation timestamps, but a record still names the machine that made it.
    let has_made_vms = |infra: &ProxmoxCluster| {
        let machines = caches
            .cluster_key(infra)
            .map(|key| caches.machines_of(&key));
        machines.iter().flatten().any(|machine| {
            let key = Some(Key::of(&machine.metadata));
            record_of(machine).is_some_and(|it| it.cluster == id && it.machine == key)
        })
    };
    // Timestamps have whole seconds, so a tie goes to the cluster that is already provisioned.
    let seniority = |infra: &ProxmoxCluster| {
        let created = infra.metadata.creation_timestamp.clone();
        let age = (created, !infra.is_provisioned(), Key::of(&infra.metadata));
        (cluster::id_of(infra) != Some(id), !has_made_vms(infra), age)
    };
    let mut all = caches.infras.all().into_iter();
    all.any(|other| {
        cluster::id_of(&other) == Some(id)
            && Key::of(&other.metadata) != *scope.key
            && seniority(&other) < seniority(&scope.infra)
    })
}

/// Fails while Proxmox cannot be used. So a cluster without an id has never made anything there,
/// and can be deleted with credentials that never worked.
pub(super) async fn reconcile(scope: &mut ClusterScope<'_>) -> Result<(), ReconcileError> {
    let connection = scope.site.connection()?;
    connection.inventory()?;
    if cluster::id_of(&scope.infra).is_none() {
        let fresh = || {
            let (high, low) = scope.backend.entropy.uuid().as_u64_pair();
            ClusterId(high ^ low)
        };
        let recovered = recover_id(scope, &connection).await;
        let recovered = recovered.filter(|&id| !is_taken(scope, id));
        let id = recovered.unwrap_or_else(fresh).to_string();
        scope.annotate(annotation::CLUSTER_ID, Some(&id)).await?;
    }
    Ok(())
}

/// Recovers the cluster's id from its machines' records, or else from their VMs' marks.
async fn recover_id(scope: &ClusterScope<'_>, connection: &Connection) -> Option<ClusterId> {
    let machines = scope.machines();
    let mut ids = machines
        .iter()
        .filter_map(|it| Some(record_of(it)?.cluster));
    if let Some(id) = ids.find(|&id| id != ClusterId::UNMANAGED) {
        return Some(id);
    }
    let inventory = connection.inventory().ok()?;
    let vms = machines.iter().filter_map(|machine| {
        let row = inventory.vm(Vmid::try_from(machine.spec.virtual_machine_id?).ok()?)?;
        Some((row, record::uuid_of(machine.spec.provider_id.as_deref()?)?))
    });
    for (row, uuid) in vms.take(MARKS_TO_READ).collect::<Vec<_>>() {
        if let Ok(Occupant::Vm(_, config)) = connection.occupant(row.vmid, Some(&row.node)).await
            && let Marking::Mark(mark) = Marking::of(config.description())
            && mark.uuid == uuid
            && mark.cluster != ClusterId::UNMANAGED
        {
            return Some(mark.cluster);
        }
    }
    None
}

fn record_of(machine: &ProxmoxMachine) -> Option<Record> {
    Record::of(&machine.metadata).ok().flatten()
}
