//! The plain translation from v1alpha2 to v1alpha1. Fields without a place are pruned afterwards.

use serde_json::{Value, json};

use super::json::{
    NO_REASON, Object, drop_zeros, object, object_at, objects, put_list, rename, take_list,
};
use crate::Kind;

pub fn translate(kind: Kind, body: &mut Value) {
    if let Some(spec) = object_at(body, kind.spec_pointer()) {
        match kind {
            Kind::Cluster => {}
            Kind::ClusterTemplate => add_clone_spec(spec),
            Kind::Machine | Kind::MachineTemplate => machine_spec(spec),
        }
    }
    if let Some(fields) = object_at(body, "/status") {
        status(fields);
    }
}

/// The patches of ClusterClasses written for v1alpha1 replace these paths, so they must exist.
fn add_clone_spec(spec: &mut Object) {
    let stub = json!({
        "machineSpec": { "controlPlane": { "sourceNode": "pve1", "full": true } },
        "sshAuthorizedKeys": [],
        "virtualIPNetworkInterface": "",
    });
    spec.insert("cloneSpec".to_owned(), stub);
}

fn machine_spec(spec: &mut Object) {
    let Some(network) = object(spec, "network") else {
        return;
    };
    objects(network, "networkDevices").for_each(split_pools);
    let mut devices = take_list(network, "networkDevices");
    if let Some(first) = devices.iter().position(|device| device["name"] == "net0") {
        network.insert("default".to_owned(), devices.remove(first));
    }
    put_list(network, "additionalDevices", devices);
}

/// Splits `ipPoolRef` into IPv4 and IPv6. A reference does not show its pool's family, so position
/// decides, unless the device has opted out of only the cluster's IPv6 pool.
fn split_pools(device: &mut Object) {
    let pools = take_list(device, "ipPoolRef");
    let opts_out = |flag| device.get(flag) == Some(&Value::Bool(false));
    let is_ipv6 = pools.len() == 1 && opts_out("defaultIPv6") && !opts_out("defaultIPv4");
    let keys = ["ipv4PoolRef", "ipv6PoolRef"]
        .into_iter()
        .skip(usize::from(is_ipv6));
    device.extend(keys.map(str::to_owned).zip(pools));
}

fn status(status: &mut Object) {
    let is_ready = status
        .remove("initialization")
        .is_some_and(|done| done["provisioned"] == true);
    status.insert("ready".to_owned(), is_ready.into());
    rename(status, "inClusterIPPoolRef", "inClusterIpPoolRef");

    for condition in objects(status, "conditions") {
        drop_zeros(condition, &["reason", "message"]);
        condition.retain(|key, value| !(key == "reason" && value == NO_REASON));
    }

    let by_device: Object = take_list(status, "ipAddresses")
        .iter()
        .filter_map(|entry| {
            let first = |family: &str| Some((family.to_owned(), entry[family].get(0)?.clone()));
            let addresses: Object = ["ipv4", "ipv6"].into_iter().filter_map(first).collect();
            Some((entry["net"].as_str()?.to_owned(), addresses.into()))
        })
        .collect();
    if !by_device.is_empty() {
        status.insert("ipAddresses".to_owned(), by_device.into());
    }
}
