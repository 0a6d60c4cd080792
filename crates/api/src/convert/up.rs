//! The plain translation from v1alpha1 to v1alpha2. Fields without a place are pruned afterwards.

use serde_json::{Value, json};

use super::json::{
    NO_REASON, Object, deduplicate, drop_zeros, object, object_at, object_entry, objects, put_list,
    rename, take_list,
};
use crate::Kind;

pub fn translate(kind: Kind, body: &mut Value) {
    if let Some(spec) = object_at(body, kind.spec_pointer()) {
        match kind {
            Kind::Cluster | Kind::ClusterTemplate => cluster_spec(spec),
            Kind::Machine | Kind::MachineTemplate => machine_spec(spec),
        }
    }
    if let Some(fields) = object_at(body, "/status") {
        status(fields);
    }
}

fn cluster_spec(spec: &mut Object) {
    deduplicate(spec, "allowedNodes");
    deduplicate(spec, "dnsServers");
    for key in ["ipv4Config", "ipv6Config"] {
        if let Some(pool) = object(spec, key) {
            deduplicate(pool, "addresses");
            drop_zeros(pool, &["gateway"]);
        }
    }
    if let Some(endpoint) = object(spec, "controlPlaneEndpoint") {
        drop_zeros(endpoint, &["host", "port"]);
        if endpoint.is_empty() {
            spec.remove("controlPlaneEndpoint");
        }
    }
}

fn machine_spec(spec: &mut Object) {
    drop_zeros(
        spec,
        &[
            "numSockets",
            "numCores",
            "memoryMiB",
            "sourceNode",
            "providerID",
            "target",
        ],
    );
    if let Some(target) = spec.remove("target") {
        spec.insert("allowedNodes".to_owned(), json!([target]));
    }
    deduplicate(spec, "allowedNodes");

    let Some(network) = object_entry(spec, "network") else {
        return;
    };
    let mut first = network
        .remove("default")
        .unwrap_or_else(|| json!({ "bridge": "vmbr0", "model": "virtio" }));
    if let Some(first) = first.as_object_mut() {
        first.insert("name".to_owned(), "net0".into());
        // A pool named here stands in for the cluster's.
        for (flag, pool) in [
            ("defaultIPv4", "ipv4PoolRef"),
            ("defaultIPv6", "ipv6PoolRef"),
        ] {
            let uses_cluster_pool = !first.contains_key(pool);
            first.insert(flag.to_owned(), uses_cluster_pool.into());
        }
    }
    let mut devices = take_list(network, "additionalDevices");
    devices.insert(0, first);
    put_list(network, "networkDevices", devices);
    objects(network, "networkDevices").for_each(device);
    objects(network, "vrfs").for_each(routing);
}

fn device(device: &mut Object) {
    let pools = ["ipv4PoolRef", "ipv6PoolRef"]
        .into_iter()
        .filter_map(|key| device.remove(key))
        .collect();
    put_list(device, "ipPoolRef", pools);
    // A pool has one family, but a manifest can list it under both after `down` guessed wrongly.
    deduplicate(device, "ipPoolRef");
    deduplicate(device, "dnsServers");
    routing(device);
}

fn routing(device: &mut Object) {
    for list in ["routes", "routingPolicy"] {
        for entry in objects(device, list) {
            drop_zeros(entry, &["metric", "table", "priority"]);
        }
    }
}

fn status(status: &mut Object) {
    if status.remove("ready") == Some(true.into()) {
        status.insert("initialization".to_owned(), json!({ "provisioned": true }));
    }
    rename(status, "inClusterIpPoolRef", "inClusterIPPoolRef");

    for condition in objects(status, "conditions") {
        drop_zeros(condition, &["reason"]);
        condition.entry("reason").or_insert(NO_REASON.into());
        condition.entry("message").or_insert("".into());
    }

    if let Some(Value::Object(by_device)) = status.remove("ipAddresses") {
        let entries = by_device.into_iter().map(|(net, addresses)| {
            let mut entry = json!({ "net": net });
            for family in ["ipv4", "ipv6"] {
                if let Some(address) = addresses[family].as_str().filter(|text| !text.is_empty()) {
                    entry[family] = json!([address]);
                }
            }
            entry
        });
        put_list(status, "ipAddresses", entries.collect());
    }
}
