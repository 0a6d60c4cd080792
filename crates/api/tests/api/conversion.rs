use capve_api::{convert, keys::annotation};
use serde_json::{Value, json};

use crate::{V1ALPHA1, V1ALPHA2, yaml};

fn object(kind: &str, api_version: &str, body: &str) -> Value {
    let mut object = yaml(body);
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"] = json!({ "name": "a" });
    object
}

fn up(object: Value) -> Value {
    convert(object, V1ALPHA2).unwrap()
}

fn down(object: Value) -> Value {
    convert(object, V1ALPHA1).unwrap()
}

fn rich_machine() -> Value {
    let spec = "
spec:
  numCores: 2
  shutdownTimeoutSeconds: 5
  network:
    zone: east
    networkDevices:
    - name: net1
      defaultIPv4: true
      queues: 4
      ipPoolRef: [{kind: P, name: a}, {kind: P, name: b}, {kind: P, name: c}]
      routes: [{to: default, is6: true}, {to: 10.0.0.0/8}]
    - {name: net0, bridge: vmbr0, linkMtu: 9000, routes: [{to: 10.1.0.0/16}]}";
    object("ProxmoxMachine", V1ALPHA2, spec)
}

#[test]
fn an_old_machine_means_the_same_at_the_new_version() {
    let old = "
spec:
  target: pve2
  allowedNodes: [pve1]
  memoryMiB: 0
  network:
    default: {bridge: vmbr1, ipv6PoolRef: {kind: P, name: six}, dnsServers: [1.1.1.1, 1.1.1.1]}
    additionalDevices:
    - {name: net1, ipv4PoolRef: {kind: P, name: a}, ipv6PoolRef: {kind: P, name: b}, routes: [{to: default, table: 0}]}
status:
  ready: true
  failureReason: Broken
  ipAddresses: {net0: {ipv4: 10.0.0.2}}
  conditions: [{type: Ready, status: 'True', severity: Info}]";
    let new = yaml(
        "
spec:
  allowedNodes: [pve2]
  network:
    networkDevices:
    - {name: net0, bridge: vmbr1, defaultIPv4: true, defaultIPv6: false, ipPoolRef: [{kind: P, name: six}], dnsServers: [1.1.1.1]}
    - {name: net1, ipPoolRef: [{kind: P, name: a}, {kind: P, name: b}], routes: [{to: default}]}
status:
  initialization: {provisioned: true}
  ipAddresses: [{net: net0, ipv4: [10.0.0.2]}]
  conditions: [{type: Ready, status: 'True', reason: APIConversionReason, message: ''}]",
    );
    let converted = up(object("ProxmoxMachine", V1ALPHA1, old));
    assert_eq!(
        (&converted["spec"], &converted["status"]),
        (&new["spec"], &new["status"])
    );
}

#[test]
fn a_machine_without_a_network_gets_one_device_on_vmbr0() {
    assert_eq!(
        up(object("ProxmoxMachine", V1ALPHA1, "spec: {}"))["spec"]["network"]["networkDevices"],
        yaml("[{name: net0, bridge: vmbr0, model: virtio, defaultIPv4: true, defaultIPv6: true}]")
    );
}

#[test]
fn what_both_versions_can_say_needs_no_annotation() {
    let body = "{spec: {network: {default: {bridge: vmbr0}}}, status: {ready: true}}";
    assert_eq!(
        up(object("ProxmoxMachine", V1ALPHA1, body))["metadata"],
        json!({ "name": "a" })
    );
}

#[test]
fn edits_at_v1alpha1_win_and_the_rest_survives() {
    let mut old = down(rich_machine());
    old["spec"].as_object_mut().unwrap().remove("numCores");
    let network = &mut old["spec"]["network"];
    network["default"]["bridge"] = "vmbr7".into();
    network["additionalDevices"][0]["ipv4PoolRef"]["name"] = "z".into();
    network["additionalDevices"][0]["routes"] =
        yaml("[{to: 10.9.0.0/16}, {to: default, metric: 7}]");

    let mut wanted = rich_machine();
    wanted["spec"].as_object_mut().unwrap().remove("numCores");
    let devices = &mut wanted["spec"]["network"]["networkDevices"];
    devices[1]["bridge"] = "vmbr7".into();
    devices[0]["ipPoolRef"][0]["name"] = "z".into();
    devices[0]["routes"] = yaml("[{to: 10.9.0.0/16}, {to: default, metric: 7, is6: true}]");
    assert_eq!(up(old)["spec"], wanted["spec"]);
}

#[test]
fn a_device_replaced_at_v1alpha1_inherits_nothing() {
    let mut old = down(rich_machine());
    old["spec"]["network"]["additionalDevices"] = yaml("[{name: net2}]");
    let devices = &up(old)["spec"]["network"]["networkDevices"];
    assert_eq!(
        *devices,
        json!([rich_machine()["spec"]["network"]["networkDevices"][1], { "name": "net2" }])
    );
}

#[test]
fn an_edit_at_v1alpha2_is_not_hidden_by_an_old_target() {
    let mut new = up(object("ProxmoxMachine", V1ALPHA1, "spec: {target: pve1}"));
    new["spec"]["virtualMachineID"] = 101.into();
    assert_eq!(
        down(new.clone())["spec"],
        yaml("{target: pve1, virtualMachineID: 101}")
    );

    new["spec"]["allowedNodes"] = json!(["pve2"]);
    let old = down(new);
    assert_eq!(
        (&old["spec"]["target"], &old["spec"]["allowedNodes"]),
        (&Value::Null, &json!(["pve2"]))
    );
}

#[test]
fn the_annotation_that_capmox_writes_is_understood_and_a_mangled_one_dropped() {
    let mut old = object("ProxmoxCluster", V1ALPHA1, "spec: {dnsServers: [9.9.9.9]}");
    let zones = yaml("[{zone: east, dnsServers: [1.1.1.1]}]");
    let saved = json!({
        "apiVersion": V1ALPHA2,
        "kind": "ProxmoxCluster",
        "spec": { "dnsServers": ["1.1.1.1"], "zoneConfig": zones, "ipv6Config": null },
    });
    old["metadata"]["annotations"] = json!({ annotation::CONVERSION_DATA: saved.to_string() });
    let new = up(old.clone());
    assert_eq!(
        new["spec"],
        json!({ "dnsServers": ["9.9.9.9"], "zoneConfig": zones })
    );
    assert_eq!(new["metadata"], json!({ "name": "a" }));

    for mangled in ["{", "[]", r#"{"spec": 5}"#] {
        old["metadata"]["annotations"][annotation::CONVERSION_DATA] = mangled.into();
        assert_eq!(
            up(old.clone())["spec"],
            yaml("dnsServers: [9.9.9.9]"),
            "{mangled}"
        );
    }
}

#[test]
fn old_cluster_class_patches_find_their_paths() {
    let old = down(object(
        "ProxmoxClusterTemplate",
        V1ALPHA2,
        "spec: {template: {spec: {}}}",
    ));
    for path in [
        "machineSpec/controlPlane",
        "sshAuthorizedKeys",
        "virtualIPNetworkInterface",
    ] {
        assert!(
            old.pointer(&format!("/spec/template/spec/cloneSpec/{path}"))
                .is_some(),
            "{path}"
        );
    }
}

#[test]
fn an_object_too_large_for_an_annotation_still_converts() {
    let mut machine = rich_machine();
    machine["spec"]["description"] = "x".repeat(300_000).into();
    assert_eq!(down(machine)["metadata"], json!({ "name": "a" }));
}

#[test]
fn other_kinds_and_versions_are_refused() {
    assert!(convert(object("Pod", V1ALPHA1, "{}"), V1ALPHA2).is_err());
    assert!(convert(rich_machine(), "other.example/v1alpha1").is_err());
    assert!(convert(json!([]), V1ALPHA1).is_err());
}
