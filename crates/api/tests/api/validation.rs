use capve_api::{
    v1alpha2::{NetworkSpec, ProxmoxMachineStatus},
    validate::{self, FieldError},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::yaml;

const CLUSTER: &str = "
controlPlaneEndpoint: {host: 10.0.0.9, port: 6443}
ipv4Config: {addresses: [10.0.0.10 - 10.0.0.20], prefix: 24, gateway: 10.0.0.1}
dnsServers: [10.0.0.1]";
const MACHINE: &str =
    "{sourceNode: pve1, templateID: 100, network: {networkDevices: [{bridge: vmbr0}]}}";

/// The paths of the mistakes in `base` once `changes` have replaced its top-level fields.
fn paths<Spec: DeserializeOwned>(
    check: fn(&Spec) -> Vec<FieldError>,
    base: &str,
    changes: &str,
) -> String {
    let (mut spec, Value::Object(changes)) = (yaml(base), yaml(changes)) else {
        panic!("{changes}")
    };
    spec.as_object_mut().unwrap().extend(changes);
    let errors = check(&serde_json::from_value(spec).unwrap());
    errors
        .iter()
        .map(|error| error.path.strip_prefix("spec.").unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_mistake_in_a_cluster_is_reported_at_its_field() {
    for (changes, wanted) in [
        ("{}", ""),
        ("controlPlaneEndpoint: null", ""),
        ("controlPlaneEndpoint: {host: api.example., port: 443}", ""),
        (
            "controlPlaneEndpoint: {host: 'https://api', port: 443}",
            "controlPlaneEndpoint.host",
        ),
        (
            "controlPlaneEndpoint: {host: 10.0.0.256, port: 443}",
            "controlPlaneEndpoint.host",
        ),
        (
            "controlPlaneEndpoint: {host: api}",
            "controlPlaneEndpoint.port",
        ),
        (
            "controlPlaneEndpoint: {host: 10.0.0.20, port: 443}",
            "ipv4Config.addresses[0]",
        ),
        (
            "{controlPlaneEndpoint: {host: 10.0.0.20}, externalManagedControlPlane: true}",
            "",
        ),
        ("ipv4Config: null", "ipv4Config"),
        (
            "ipv4Config: {addresses: [x, '::1'], prefix: 64, gateway: '::2'}",
            "ipv4Config.addresses[0] ipv4Config.addresses[1] ipv4Config.prefix ipv4Config.gateway",
        ),
        (
            "ipv6Config: {addresses: ['2001:DB8::/120'], prefix: 64, gateway: 'FE80::1'}",
            "",
        ),
        (
            "zoneConfig: [{zone: b, dnsServers: [dns], ipv4Config: {addresses: [10.0.0.0/28], prefix: 24}}]",
            "zoneConfig[0].ipv4Config.addresses[0] zoneConfig[0].dnsServers[0]",
        ),
        ("credentialsRef: {namespace: a}", "credentialsRef.name"),
    ] {
        assert_eq!(
            paths(validate::cluster_spec, CLUSTER, changes),
            wanted,
            "{changes}"
        );
    }
}

#[test]
fn each_mistake_in_a_machine_is_reported_at_its_field() {
    for (changes, wanted) in [
        ("{}", ""),
        (
            "templateSelector: {matchTags: [a]}",
            "sourceNode templateID",
        ),
        (
            "{templateSelector: {matchTags: [a]}, sourceNode: null, templateID: null}",
            "",
        ),
        ("sourceNode: null", "sourceNode"),
        ("templateID: -1", "templateID"),
        ("{full: false, format: raw, storage: a}", "format storage"),
        ("vmIDRange: {start: 200, end: 100}", "vmIDRange.end"),
        ("disks: {bootVolume: {disk: scsi0, sizeGb: 9}}", ""),
        (
            "disks: {bootVolume: {disk: /dev/sda, sizeGb: 9}}",
            "disks.bootVolume.disk",
        ),
    ] {
        assert_eq!(
            paths(validate::machine_spec, MACHINE, changes),
            wanted,
            "{changes}"
        );
    }
    let identity = "providerID: 'proxmox://1'";
    assert_eq!(
        paths(validate::machine_template_spec, MACHINE, identity),
        "template.spec.providerID"
    );
}

#[test]
fn each_mistake_in_a_network_is_reported_at_its_field() {
    let route = "{to: default, via: 10.0.0.1}";
    let two_routes = format!("[{{routes: [{route}]}}, {{name: net1, routes: [{route}]}}]");
    for (devices, vrfs, wanted) in [
        ("[]", "[]", "networkDevices"),
        ("[{name: net1}, {name: net0, mtu: 1}]", "[]", ""),
        (
            "[{name: net0}, {name: net2}]",
            "[]",
            "networkDevices[1].name",
        ),
        (
            "[{defaultIPv6: true}, {name: net1, defaultIPv6: true}]",
            "[]",
            "networkDevices[1].defaultIPv6",
        ),
        (
            "[{mtu: 1279, linkMtu: 1}]",
            "[]",
            "networkDevices[0].mtu networkDevices[0].linkMtu",
        ),
        (
            "[{ipPoolRef: [{apiGroup: ipam.example, kind: OtherPool, name: a}]}]",
            "[]",
            "",
        ),
        (
            "[{routingPolicy: [{from: 10.0.0.1}]}]",
            "[]",
            "networkDevices[0].routingPolicy[0].table",
        ),
        (
            "[{routes: [{to: default}]}]",
            "[]",
            "networkDevices[0].routes[0].is6",
        ),
        (&two_routes, "[]", "networkDevices[1].routes[0]"),
        (
            &two_routes,
            "[{name: red, table: 5, interfaces: [net1]}]",
            "",
        ),
        (
            "[{}]",
            "[{name: a b, table: 5, interfaces: [net1]}]",
            "vrfs[0].name vrfs[0].interfaces[0]",
        ),
        (
            "[{}]",
            "[{name: red, table: 5, interfaces: [net0]}, {name: blue, table: 6, interfaces: [net0]}]",
            "vrfs[1].interfaces[0]",
        ),
        (
            "[{}]",
            "[{name: red, table: 5, routingPolicy: [{to: 10.0.0.1}, {to: 10.0.0.2, table: 6}]}]",
            "vrfs[0].routingPolicy[1].table",
        ),
    ] {
        let changes = format!("network: {{networkDevices: {devices}, vrfs: {vrfs}}}");
        assert_eq!(
            paths(validate::machine_spec, MACHINE, &changes).replace("network.", ""),
            wanted,
            "{changes}"
        );
    }
}

#[test]
fn the_first_device_becomes_the_default_of_each_family_that_has_none() {
    for (devices, wanted) in [
        ("[{}]", (Some(true), Some(true))),
        ("[{}, {name: net1, defaultIPv4: true}]", (None, Some(true))),
        ("[{defaultIPv4: false}]", (Some(true), Some(true))),
        (
            "[{defaultIPv4: false, ipPoolRef: [{kind: Pool, name: a}]}]",
            (Some(false), Some(true)),
        ),
    ] {
        let mut network: NetworkSpec =
            serde_json::from_value(json!({ "networkDevices": yaml(devices) })).unwrap();
        network.apply_defaults();
        let first = &network.network_devices[0];
        assert_eq!(
            (first.default_ipv4, first.default_ipv6),
            wanted,
            "{devices}"
        );
    }
}

#[test]
fn a_sparse_status_is_read_and_an_empty_one_writes_nothing() {
    let stored = yaml(
        "conditions: [{type: Ready, status: 'True', lastTransitionTime: '2026-01-01T00:00:00Z'}]",
    );
    let status: ProxmoxMachineStatus = serde_json::from_value(stored).unwrap();
    assert_eq!(status.conditions[0].reason, "");
    assert_eq!(json!(ProxmoxMachineStatus::default()), json!({}));
}
