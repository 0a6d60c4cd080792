//! The part of Cluster API's core and bootstrap controllers that a provider can see.

use capve_sim::Simulator;
use serde_json::{Value, json};

use crate::{
    kubernetes::{Kind, Object, Store, items, text},
    secrets::{bootstrap_data, secret_data},
};

pub(crate) const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub(crate) const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
pub(crate) const CLUSTER_FINALIZER: &str = "cluster.cluster.x-k8s.io";
pub(crate) const MACHINE_FINALIZER: &str = "machine.cluster.x-k8s.io";
const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";

/// Advances each Cluster and Machine by one step. Returns whether a Machine waits for its Node.
pub(super) fn reconcile(store: &mut Store, site: &Simulator) -> bool {
    let mut awaits_nodes = false;
    for cluster in store.list(Kind::Cluster) {
        if cluster["spec"]["paused"] == true {
            continue;
        }
        let mut machines = store.list(Kind::Machine);
        machines.retain(|it| {
            it.sibling(Kind::Cluster, text(&it["spec"]["clusterName"])) == *cluster.key()
        });
        reconcile_cluster(store, &cluster, &machines);
        for machine in &machines {
            awaits_nodes |= reconcile_machine(store, &cluster, machine, site);
        }
    }
    awaits_nodes
}

fn infrastructure(store: &Store, kind: Kind, of: &Object) -> Option<Object> {
    store.get(&of.sibling(kind, text(&of["spec"]["infrastructureRef"]["name"])))
}

fn is_provisioned(object: &Object) -> bool {
    object["status"]["initialization"]["infrastructureProvisioned"] == true
}

fn provisioned() -> Value {
    json!({ "status": { "initialization": { "infrastructureProvisioned": true } } })
}

fn reconcile_cluster(store: &mut Store, cluster: &Object, machines: &[Object]) {
    let infrastructure = infrastructure(store, Kind::ProxmoxCluster, cluster);
    if let Some(infrastructure) = &infrastructure {
        store.adopt(cluster, infrastructure);
        if infrastructure.is_provisioned() && !is_provisioned(cluster) {
            store.merge(cluster.key(), &provisioned());
        }
    }
    if !cluster.is_deleting() {
        return;
    }
    let is_worker = |machine: &&Object| machine["metadata"]["labels"][CONTROL_PLANE].is_null();
    let workers: Vec<&Object> = machines.iter().filter(is_worker).collect();
    let next = if workers.is_empty() {
        machines.iter().collect()
    } else {
        workers
    };
    for machine in next {
        store.discard(machine.key());
    }
    match infrastructure {
        _ if !machines.is_empty() => {}
        Some(infrastructure) => store.discard(infrastructure.key()),
        None => store.release(cluster.key(), CLUSTER_FINALIZER),
    }
}

fn reconcile_machine(
    store: &mut Store,
    cluster: &Object,
    machine: &Object,
    site: &Simulator,
) -> bool {
    store.adopt(cluster, machine);
    let Some(infrastructure) = infrastructure(store, Kind::ProxmoxMachine, machine) else {
        if machine.is_deleting() {
            store.release(machine.key(), MACHINE_FINALIZER);
        }
        return false;
    };
    store.adopt(machine, &infrastructure);
    if machine.is_deleting() {
        let annotations = machine["metadata"]["annotations"].as_object();
        let mut keys = annotations.into_iter().flat_map(serde_json::Map::keys);
        if !keys.any(|key| key.starts_with(PRE_TERMINATE_HOOK)) {
            store.discard(infrastructure.key());
        }
        return false;
    }
    if is_provisioned(cluster) && machine["spec"]["bootstrap"]["dataSecretName"].is_null() {
        supply_bootstrap_data(store, machine);
    }
    let provider_id = &infrastructure["spec"]["providerID"];
    if infrastructure.is_provisioned() && !provider_id.is_null() && !is_provisioned(machine) {
        store.merge(machine.key(), &provisioned());
        store.merge(
            machine.key(),
            &json!({
                "spec": { "providerID": provider_id },
                "status": { "addresses": infrastructure["status"]["addresses"] },
            }),
        );
    }
    is_provisioned(machine) && machine["status"]["nodeRef"].is_null() && !join(store, machine, site)
}

fn supply_bootstrap_data(store: &mut Store, machine: &Object) {
    let secret = json!({
        "metadata": { "ownerReferences": [machine.as_controller()] },
        "type": "cluster.x-k8s.io/secret",
        "data": secret_data(&[("format", "cloud-config"), ("value", &bootstrap_data())]),
    });
    if store
        .ensure(&machine.sibling(Kind::Secret, machine.name()), secret)
        .is_some()
    {
        let named = json!({ "spec": { "bootstrap": { "dataSecretName": machine.name() } } });
        store.merge(machine.key(), &named);
    }
}

/// Gives a Machine its Node, if a guest has come up with its provider ID and its addresses.
fn join(store: &mut Store, machine: &Object, site: &Simulator) -> bool {
    let guests = site.guests();
    let addresses = items(&machine["status"]["addresses"]);
    let node = guests
        .iter()
        .filter_map(|guest| guest.ready())
        .find(|system| {
            let has = |address: &Value| {
                system
                    .addresses
                    .iter()
                    .any(|it| *address == it.addr().to_string())
            };
            machine["spec"]["providerID"] == format!("proxmox://{}", system.instance_id)
                && addresses
                    .iter()
                    .filter(|it| it["type"] == "InternalIP")
                    .all(|it| has(&it["address"]))
        });
    if let Some(node) = node {
        store.merge(
            machine.key(),
            &json!({ "status": { "nodeRef": { "name": node.hostname } } }),
        );
    }
    node.is_some()
}
