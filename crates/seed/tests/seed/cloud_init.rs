use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use capve_seed::{Bootstrap, Error, Format, Instance, Network, Seed};
use serde_json::json;

use crate::{
    first_boot::first_boot,
    fixtures::{
        CLOUD_CONFIG, UUID, address, file, full_network, instance, nic, on_disk, seed,
        simple_network, yaml,
    },
    tools::{CLOUD_INIT, NETPLAN_GENERATE, printed, run},
};

fn cloud_config(network: &Network) -> Seed {
    seed(network, Format::CloudConfig, CLOUD_CONFIG)
}

fn seed_of(instance: &Instance) -> Result<Seed, Error> {
    let bootstrap = Bootstrap::new(Format::CloudConfig, CLOUD_CONFIG.to_vec())?;
    Seed::render(instance, &simple_network(), &bootstrap)
}

#[test]
fn bootstrap_data_is_passed_on_untouched() {
    let talos = b"version: v1alpha1\nmachine:\n  type: worker\n".as_slice();
    for data in [CLOUD_CONFIG, talos, b"\x1f\x8b\x08\x00\xff\r\n"] {
        assert_eq!(
            file(
                &seed(&simple_network(), Format::CloudConfig, data),
                "user-data"
            ),
            data
        );
    }
}

#[test]
fn unusable_bootstrap_data_is_refused() {
    let of_length = |length| Bootstrap::new(Format::CloudConfig, vec![b'x'; length]).err();
    let limit = Bootstrap::MAX_BYTES;
    assert_eq!(of_length(0), Some(Error::EmptyBootstrap));
    assert_eq!(of_length(limit), None);
    assert_eq!(
        of_length(limit + 1),
        Some(Error::OversizedBootstrap(limit + 1))
    );
    assert_eq!("ignition\n".parse(), Ok(Format::Ignition));
    assert_eq!("".parse(), Ok(Format::CloudConfig));
    assert_eq!("sysprep".parse::<Format>(), Err(Error::UnknownFormat));
}

#[test]
fn debug_output_hides_the_bootstrap_data() {
    let bootstrap = Bootstrap::new(Format::CloudConfig, CLOUD_CONFIG.to_vec()).unwrap();
    let shown = format!("{bootstrap:?} {:?}", cloud_config(&simple_network()));
    let as_numbers = format!("{:?}", b"hunter2").replace(['[', ']'], "");
    assert!(
        !shown.contains("hunter2") && !shown.contains(&as_numbers),
        "{shown}"
    );
}

#[test]
fn meta_data_omits_or_empties_what_is_not_set_and_keeps_text_as_text() {
    let mut expected = json!({
        "instance-id": UUID, "hostname": "worker-1", "local-hostname": "worker-1",
        "failure_domain": "", "site": "", "control_plane_host": "", "control_plane_port": "",
        "ipv4_address": "", "ipv6_address": "",
    });
    assert_eq!(yaml(&seed_of(&instance()).unwrap(), "meta-data"), expected);

    let full = Instance {
        provider_id: Some(format!("proxmox://{UUID}")),
        kubernetes_version: Some("1.30".to_owned()),
        proxmox_node: Some("no".to_owned()),
        zone: Some("a: 'b'\n# c".to_owned()),
        ..instance()
    };
    expected["provider-id"] = json!(full.provider_id);
    expected["kubernetes-version"] = json!("1.30");
    expected["proxmox_node"] = json!("no");
    expected["zone"] = json!(full.zone);
    assert_eq!(yaml(&seed_of(&full).unwrap(), "meta-data"), expected);
}

#[test]
fn meta_data_names_the_nodes_own_address_in_each_family() {
    let meta_data = yaml(&cloud_config(&full_network()), "meta-data");
    assert_eq!(meta_data["ipv4_address"], "192.0.2.10");
    assert_eq!(meta_data["ipv6_address"], "2001:db8::10");
}

#[test]
fn templates_can_use_the_cluster_keys_whether_or_not_they_are_set() {
    let template = b"## template: jinja
#cloud-config
{% set m = ds.meta_data %}
runcmd: ['{{ m.failure_domain }}|{{ m.site }}|{{ m.control_plane_host }}|{{ m.control_plane_port }}']
";
    let placed = Instance {
        failure_domain: Some("010".to_owned()),
        site: Some("no".to_owned()),
        control_plane_endpoint: Some(("2001:db8::1".to_owned(), 6443)),
        ..instance()
    };
    let bootstrap = Bootstrap::new(Format::CloudConfig, template.to_vec()).unwrap();
    for (instance, rendered) in [(instance(), "|||"), (placed, "010|no|2001:db8::1|6443")] {
        let seed = Seed::render(&instance, &simple_network(), &bootstrap).unwrap();
        let boot = first_boot(&seed);
        assert_eq!(boot.config["runcmd"], json!([rendered]));
    }
}

#[test]
fn a_name_that_is_no_hostname_is_refused() {
    for name in ["", "a b", "a\nPATH=/tmp"] {
        let instance = Instance {
            hostname: name.to_owned(),
            ..instance()
        };
        assert_eq!(
            seed_of(&instance).err(),
            Some(Error::Hostname(name.to_owned()))
        );
    }
}

#[test]
fn network_config_holds_the_whole_model() {
    let expected = json!({ "network": {
        "version": 2,
        "renderer": "networkd",
        "ethernets": {
            "eth0": {
                "match": { "macaddress": "52:54:00:12:34:00" }, "dhcp4": false, "dhcp6": false,
                "addresses": ["192.0.2.10/24", "2001:db8::10/64"],
                "nameservers": { "addresses": ["192.0.2.53", "2001:db8::53"] },
                "mtu": 9000,
                "routes": [
                    { "to": "0.0.0.0/0", "via": "192.0.2.1", "metric": 100 },
                    { "to": "::/0", "via": "fe80::1", "metric": 100 },
                    { "to": "10.0.0.0/8", "via": "192.0.2.2", "metric": 5, "table": 100 },
                    { "to": "172.16.0.0/12", "scope": "link" },
                ],
                "routing-policy": [{ "from": "192.0.2.10/32", "priority": 10, "table": 100 }],
            },
            "eth1": {
                "match": { "macaddress": "52:54:00:12:34:01" }, "dhcp4": false, "dhcp6": false,
                "addresses": ["198.51.100.7/32"],
                "routes": [{ "to": "0.0.0.0/0", "via": "198.51.100.254", "metric": 200, "on-link": true }],
            },
            "eth2": {
                "match": { "macaddress": "52:54:00:12:34:02" }, "dhcp4": false, "dhcp6": false,
                "addresses": ["203.0.113.10/25"],
            },
            "eth3": { "match": { "macaddress": "52:54:00:12:34:03" }, "dhcp4": false, "dhcp6": false },
        },
        "vrfs": { "vrf-ext": {
            "table": 500,
            "optional": true,
            "interfaces": ["eth2"],
            "routes": [{ "to": "0.0.0.0/0", "via": "203.0.113.1", "table": 500 }],
            "routing-policy": [
                { "from": "203.0.113.128/25", "table": 500 },
                { "from": "2001:db8:2::/112", "table": 500 },
            ],
        } },
    } });
    assert_eq!(
        yaml(&cloud_config(&full_network()), "network-config"),
        expected
    );
}

#[test]
fn mac_addresses_are_quoted() {
    let text = String::from_utf8(file(&cloud_config(&simple_network()), "network-config").to_vec());
    assert!(
        text.unwrap()
            .replace('"', "'")
            .contains("macaddress: '52:54:00:12:34:00'")
    );
}

#[test]
fn an_ipv6_only_guest_gets_nothing_of_ipv4() {
    let only = nic(0, &[address("2001:db8::10/64", Some("2001:db8::1"), None)]);
    let config = yaml(
        &cloud_config(&Network::new(vec![only], vec![]).unwrap()),
        "network-config",
    );
    let ethernet = &config["network"]["ethernets"]["eth0"];
    assert_eq!(
        ethernet["routes"],
        json!([{ "to": "::/0", "via": "2001:db8::1" }])
    );
    assert_eq!(ethernet["addresses"], json!(["2001:db8::10/64"]));
    assert_eq!(ethernet["dhcp4"], false);
}

#[test]
fn netplan_turns_the_network_config_into_the_intended_units() {
    assert_netplan_generates(
        &full_network(),
        &[
            (
                "eth0.network",
                &[
                    "Address=2001:db8::10/64",
                    "Gateway=fe80::1",
                    "MTUBytes=9000",
                    "Priority=10",
                ],
            ),
            (
                "eth1.network",
                &["Gateway=198.51.100.254", "GatewayOnLink=true", "Metric=200"],
            ),
            ("eth2.network", &["VRF=vrf-ext"]),
            ("vrf-ext.netdev", &["Kind=vrf", "Table=500"]),
            (
                "vrf-ext.network",
                &["From=2001:db8:2::/112", "Gateway=203.0.113.1"],
            ),
        ],
    );
}

/// Each of netplan's units must have these lines.
pub fn assert_netplan_generates(network: &Network, units: &[(&str, &[&str])]) {
    let mut generate = NETPLAN_GENERATE.command();
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("etc/netplan/50-cloud-init.yaml");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let write = |config: &str| {
        fs::write(&path, config).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    };
    // With no PATH it cannot ask this machine's udev to reload.
    generate
        .env("PATH", root.path())
        .arg("--root-dir")
        .arg(root.path());

    // A netplan that is too old for a guest with a VRF still judges all but that one key.
    write("network: {version: 2, vrfs: {probe: {table: 1, optional: true}}}");
    let complaint = String::from_utf8(generate.output().unwrap().stderr).unwrap();
    let is_old = complaint.contains("unknown key 'optional'");
    let seed = cloud_config(network);
    let lines = str::from_utf8(file(&seed, "network-config"))
        .unwrap()
        .lines();
    let known = lines.filter(|line| !(is_old && line.contains("optional")));
    write(&known.collect::<Vec<_>>().join("\n"));
    run(&mut generate);

    for (unit, lines) in units {
        let path = root
            .path()
            .join(format!("run/systemd/network/10-netplan-{unit}"));
        let text = fs::read_to_string(path).unwrap();
        for line in *lines {
            assert!(
                text.lines().any(|each| each == *line),
                "{unit} lacks {line}:\n{text}"
            );
        }
    }
}

#[test]
fn vendor_data_writes_a_setting_that_outlives_the_seed() {
    let root = tempfile::tempdir().unwrap();
    let script =
        String::from_utf8(file(&cloud_config(&simple_network()), "vendor-data").to_vec()).unwrap();
    assert!(script.starts_with("#!/bin/sh\n"));
    let confined = script.replace(" /etc/", " ./etc/");
    run(Command::new("sh")
        .current_dir(root.path())
        .args(["-ec", &confined]));

    let mut written = fs::read_dir(root.path().join("etc/cloud/cloud.cfg.d")).unwrap();
    let path = written.next().unwrap().unwrap().path();
    assert_eq!(path.extension().unwrap(), "cfg");
    assert_eq!(
        fs::read_to_string(path).unwrap(),
        "manual_cache_clean: true\n"
    );
}

#[test]
fn cloud_init_accepts_the_cloud_configs() {
    let ignition = seed(
        &simple_network(),
        Format::Ignition,
        br#"{"ignition":{"version":"3.3.0"}}"#,
    );
    for (seed, name) in [
        (cloud_config(&simple_network()), "user-data"),
        (ignition, "vendor-data"),
    ] {
        // The script's first line names an interpreter that the system may lack.
        let program = CLOUD_INIT.install();
        let mut cloud_init = program.python();
        cloud_init.arg(&program.path);
        let config = on_disk(file(&seed, name));
        let verdict = printed(
            cloud_init
                .args(["schema", "--config-file"])
                .arg(config.path()),
        );
        assert!(verdict.contains("Valid"), "{name}: {verdict}");
    }
}
