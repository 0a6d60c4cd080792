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

/// The paths of the errors in `base` once `changes` have replaced its top-level fields.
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
fn a_site_replaces_credentials_and_has_its_own_hosts() {
    let domains = |list: &str| format!("{{siteRef: {{name: east}}, failureDomains: [{list}]}}");
    for (changes, wanted) in [
        ("siteRef: {name: east}".into(), ""),
        ("siteRef: {name: ''}".into(), "siteRef.name"),
        (
            "{siteRef: {name: east}, credentialsRef: {name: own}}".into(),
            "siteRef",
        ),
        (
            domains("{name: a, siteRef: {name: east}}, {name: b, siteRef: {name: west}}"),
            "",
        ),
        (
            domains("{name: a, siteRef: {name: ''}}"),
            "failureDomains[0].siteRef.name",
        ),
        (domains("{name: a}"), "failureDomains[0].nodes"),
        (
            domains("{name: a, nodes: [pve1]}, {name: b, siteRef: {name: east}}"),
            "failureDomains[1].nodes",
        ),
        (
            domains("{name: a, nodes: [pve1]}, {name: b, nodes: [pve1], siteRef: {name: west}}"),
            "",
        ),
        (
            domains("{name: a, nodes: [pve1]}, {name: b, nodes: [pve1], siteRef: {name: east}}"),
            "failureDomains[1].nodes[0]",
        ),
    ] {
        assert_eq!(
            paths(validate::cluster_spec, CLUSTER, &changes),
            wanted,
            "{changes}"
        );
    }
}

#[test]
fn each_error_in_a_cluster_is_reported_at_its_field() {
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
        ("{ipv4Config: null, dnsServers: []}", ""),
        ("dnsServers: []", "dnsServers"),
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

fn check_clusters(cases: &[(&str, &str)]) {
    for (changes, wanted) in cases {
        let found = paths(validate::cluster_spec, CLUSTER, changes);
        assert_eq!(found, *wanted, "{changes}");
    }
}

fn check_machines(cases: &[(&str, &str)]) {
    for (changes, wanted) in cases {
        let found = paths(validate::machine_spec, MACHINE, changes);
        assert_eq!(found, *wanted, "{changes}");
    }
}

#[test]
fn an_existing_pool_stands_alone_and_a_claimed_endpoint_may_lie_in_its_pool() {
    check_clusters(&[
        ("{ipv4Config: null, ipv4PoolRef: {kind: P, name: a}}", ""),
        ("ipv6PoolRef: {kind: P, name: a}", ""),
        ("ipv4PoolRef: {kind: P, name: a}", "ipv4PoolRef"),
        (
            "ipv6PoolRef: {kind: '', name: ''}",
            "ipv6PoolRef.kind ipv6PoolRef.name",
        ),
        (
            "{ipv4Config: null, ipv4PoolRef: {kind: P, name: a}, dnsServers: []}",
            "dnsServers",
        ),
        (
            "zoneConfig: [{zone: b, dnsServers: ['::1'], ipv6PoolRef: {kind: P, name: a}, \
             ipv6Config: {addresses: ['2001:db8::2'], prefix: 64}}]",
            "zoneConfig[0].ipv6PoolRef",
        ),
        (
            "{controlPlaneEndpoint: {host: 10.0.0.10, port: 443}, \
             controlPlaneEndpointPoolRef: {kind: P, name: a}}",
            "",
        ),
        (
            "controlPlaneEndpointPoolRef: {kind: P, name: ''}",
            "controlPlaneEndpointPoolRef.name",
        ),
        (
            "{controlPlaneEndpointPoolRef: {kind: P, name: a}, externalManagedControlPlane: true}",
            "controlPlaneEndpointPoolRef",
        ),
    ]);
}

#[test]
fn each_error_in_a_failure_domain_is_reported_at_its_field() {
    check_clusters(&[
        ("failureDomainPerNode: true", ""),
        (
            "{failureDomainPerNode: true, failureDomains: [{name: a, nodes: [pve1]}]}",
            "failureDomainPerNode",
        ),
        (
            "failureDomains: [{name: a, nodes: [pve1]}, {name: b, nodes: [pve2, ' pve1']}]",
            "failureDomains[1].nodes[1]",
        ),
    ]);
    for (fields, wanted) in [
        ("zone: default", ""),
        ("zone: east", ""),
        ("zone: west", "failureDomains[0].zone"),
        ("template: {sourceNode: pve1, templateID: 100}", ""),
        ("template: {templateSelector: {matchTags: [a]}}", ""),
        ("template: {}", "failureDomains[0].template"),
        ("template: {templateID: 100}", "failureDomains[0].template"),
        (
            "template: {sourceNode: pve1, templateSelector: {matchTags: [a]}}",
            "failureDomains[0].template",
        ),
    ] {
        let changes = format!(
            "{{zoneConfig: [{{zone: east, dnsServers: [10.0.0.1]}}], \
             failureDomains: [{{name: a, nodes: [pve1], {fields}}}]}}"
        );
        check_clusters(&[(&changes, wanted)]);
    }
}

#[test]
fn keys_vendor_data_and_search_domains_are_checked_on_clusters_and_machines() {
    let shared = [
        (
            r#"sshAuthorizedKeys: ["ssh-ed25519 AAAA a\n", "no-pty sk-ssh-ed25519@openssh.com AAAA"]"#,
            "",
        ),
        (
            r#"sshAuthorizedKeys: [AAAA, ssh-rsa, "ssh-rsa AAAA\nssh-rsa AAAA"]"#,
            "sshAuthorizedKeys[0] sshAuthorizedKeys[1] sshAuthorizedKeys[2]",
        ),
        ("vendorDataRef: {name: a, key: b}", ""),
        ("vendorDataRef: {name: ' '}", "vendorDataRef.name"),
    ];
    check_clusters(&shared);
    check_machines(&shared);
    check_clusters(&[("searchDomains: [example.com, a b]", "searchDomains[1]")]);
    check_machines(&[(
        "network: {networkDevices: [{searchDomains: [10.0.0.1, lan]}]}",
        "network.networkDevices[0].searchDomains[0]",
    )]);
}

#[test]
fn each_error_in_an_image_is_reported_at_its_field() {
    for (image, wanted) in [
        ("{url: 'https://h/a.img', checksum: HEX}", ""),
        ("{url: 'http://h/a.img', checksum: 'SHA512:HEXHEX'}", ""),
        ("{volume: 'local:import/a.qcow2', storage: b}", ""),
        ("{}", "url"),
        ("{url: 'https://h/a', volume: 'a:b'}", "url"),
        ("{url: 'ftp://h/a', checksum: HEX}", "url"),
        ("{url: 'https://', checksum: HEX}", "url"),
        ("{url: 'https://h/a b', checksum: HEX}", "url"),
        ("{url: 'https://h/a'}", "checksum"),
        ("{url: 'https://h/a', checksum: HEXa}", "checksum"),
        ("{url: 'https://h/a', checksum: 'sha512:HEX'}", "checksum"),
        ("{url: 'https://h/a', checksum: WORDS}", "checksum"),
        ("{volume: a.qcow2}", "volume"),
        ("{volume: 'a:b,ssd=1'}", "volume"),
        (
            "{volume: 'a:b', checksum: HEX, format: raw, downloadStorage: c}",
            "checksum format downloadStorage",
        ),
    ] {
        let image = (image.replace("HEX", &"aB".repeat(32))).replace("WORDS", &"no".repeat(32));
        let changes = format!("{{sourceNode: null, templateID: null, image: {image}}}");
        let found = paths(validate::machine_spec, MACHINE, &changes);
        assert_eq!(found.replace("image.", ""), wanted, "{image}");
    }
    check_machines(&[
        ("image: {volume: 'a:b'}", "sourceNode templateID"),
        (
            "{image: {volume: 'a:b'}, sourceNode: null, templateID: null, snapName: a, \
             templateSelector: {matchTags: [a]}}",
            "templateSelector snapName",
        ),
    ]);
}

#[test]
fn no_message_quotes_what_may_be_secret() {
    let spec = yaml(
        "{image: {url: 'ftp://ada:hunter2@h/a'}, sshAuthorizedKeys: [hunter2], \
         network: {networkDevices: [{}]}}",
    );
    let errors = validate::machine_spec(&serde_json::from_value(spec).unwrap());
    assert_eq!(errors.len(), 3);
    assert!(!format!("{errors:?}").contains("hunter2"));
}

#[test]
fn each_error_in_a_disk_is_reported_at_its_field() {
    for (volume, wanted) in [
        ("disk: scsi30, iothread: true, ssd: true", ""),
        ("disk: virtio15, iothread: true", ""),
        ("disk: scsi0", "disk"),
        ("disk: scsi31", "disk"),
        ("disk: scsi01", "disk"),
        ("disk: ide4", "disk"),
        ("disk: sata5, iothread: false, ssd: true", "iothread"),
        ("disk: virtio0, ssd: true", "ssd"),
    ] {
        let changes = format!(
            "disks: {{bootVolume: {{disk: scsi0, sizeGb: 9}}, dataVolumes: [{{sizeGb: 1, {volume}}}]}}"
        );
        let found = paths(validate::machine_spec, MACHINE, &changes);
        assert_eq!(
            found.replace("disks.dataVolumes[0].", ""),
            wanted,
            "{volume}"
        );
    }
    check_machines(&[(
        "disks: {bootVolume: {disk: ide0, sizeGb: 9, iothread: true}}",
        "disks.bootVolume.iothread",
    )]);
}

#[test]
fn ballooning_and_hot_plug_must_fit_the_memory() {
    check_machines(&[
        ("{memoryMiB: 2048, balloonMiB: 2048}", ""),
        ("{memoryMiB: 0, balloonMiB: 2048}", ""),
        ("{memoryMiB: 2040, balloonMiB: 2048}", "balloonMiB"),
        ("{memoryHotplug: true, memoryMiB: 1536}", ""),
        ("{memoryHotplug: false, memoryMiB: 520, numa: false}", ""),
        ("{memoryHotplug: true, memoryMiB: 512}", "memoryMiB"),
        ("{memoryHotplug: true, memoryMiB: 1032}", "memoryMiB"),
        ("{memoryHotplug: true, numa: false}", "numa"),
    ]);
}

#[test]
fn each_error_in_a_machine_is_reported_at_its_field() {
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
fn each_error_in_a_network_is_reported_at_its_field() {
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

#[test]
fn a_message_never_grows_with_the_value_that_it_quotes() {
    let long = "é".repeat(100_000);
    let domain = json!({ "name": long, "nodes": ["pve1", "pve1"], "zone": long });
    let spec = serde_json::from_value(json!({ "failureDomains": [domain] })).unwrap();
    let errors = validate::cluster_spec(&spec);
    assert_eq!(errors.len(), 2);
    assert!(errors.iter().all(|error| error.message.len() < 1100));
}
