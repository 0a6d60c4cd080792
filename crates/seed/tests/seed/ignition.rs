use std::{fs::File, process::Command};

use capve_seed::{Bootstrap, Format, Instance, Seed};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::{
    fixtures::{UUID, file, full_network, instance, on_disk, seed, simple_network},
    tools::{IGNITION_VALIDATE, NMCLI, printed},
};

pub const PROFILES: &str = "/etc/NetworkManager/system-connections";

fn extended(config: &Value) -> Value {
    let seed = seed(
        &full_network(),
        Format::Ignition,
        config.to_string().as_bytes(),
    );
    serde_json::from_slice(file(&seed, "user-data")).unwrap()
}

pub fn bare(version: &str) -> Value {
    json!({ "ignition": { "version": version } })
}

/// A config that already has something at each place where the seed adds something.
fn crowded() -> Value {
    json!({
        "ignition": { "version": "3.3.0" },
        "passwd": { "users": [{ "name": "core" }] },
        "storage": {
            "files": [
                { "path": "/etc/hostname", "contents": { "source": "data:,other" } },
                { "path": "/etc/kubeadm.yml", "contents": { "source": "data:,token" } },
            ],
            "links": [{ "path": "/etc/proxmox-env", "target": "/dev/null" }],
        },
        "systemd": { "units": [{
            "name": "systemd-resolved.service",
            "dropins": [{ "name": "debug.conf", "contents": "[Service]\n" }],
        }] },
    })
}

pub fn only<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found: Vec<_> = list
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry[key] == value)
        .collect();
    assert_eq!(found.len(), 1, "{value} in {list}");
    found[0]
}

pub fn contents(config: &Value, path: &str) -> String {
    let source = only(&config["storage"]["files"], "path", path)["contents"]["source"].as_str();
    let encoded = source.unwrap().strip_prefix("data:,").unwrap();
    percent_decode_str(encoded)
        .decode_utf8()
        .unwrap()
        .into_owned()
}

pub fn assert_valid(config: &Value) {
    let mut validate = IGNITION_VALIDATE.command();
    let file = on_disk(config.to_string().as_bytes());
    assert_eq!(printed(validate.arg(file.path())), "");
}

/// The profile as NetworkManager writes it back.
pub fn read_by_network_manager(profile: &str) -> String {
    let mut nmcli = NMCLI.command();
    let profile = on_disk(profile.as_bytes());
    nmcli.args([
        "--offline",
        "connection",
        "modify",
        "connection.autoconnect",
        "yes",
    ]);
    printed(nmcli.stdin(File::open(profile.path()).unwrap()))
}

#[test]
fn the_environment_file_keeps_text_as_text() {
    let site = "a b'\"$HOME `echo`\nPATH=\\";
    let placed = Instance {
        proxmox_node: Some("pve2".to_owned()),
        failure_domain: Some("rack-1".to_owned()),
        site: Some(site.to_owned()),
        control_plane_endpoint: Some(("2001:db8::1".to_owned(), 6443)),
        ..instance()
    };
    let bootstrap = Bootstrap::new(Format::Ignition, bare("3.3.0").to_string().into()).unwrap();
    let seed = Seed::render(&placed, &simple_network(), &bootstrap).unwrap();
    let config = serde_json::from_slice(file(&seed, "user-data")).unwrap();
    let names = [
        "PROXMOX_NODE",
        "FAILURE_DOMAIN",
        "SITE",
        "CONTROL_PLANE_HOST",
        "CONTROL_PLANE_PORT",
    ];
    let script = format!(
        "{}printf %s \"{}\"",
        contents(&config, "/etc/proxmox-env"),
        names.map(|name| format!("$COREOS_CUSTOM_{name}")).join("|")
    );
    assert_eq!(
        printed(Command::new("sh").args(["-c", &script])),
        format!("pve2|rack-1|{site}|2001:db8::1|6443")
    );
}

#[test]
fn every_version_keeps_its_number_and_learns_who_the_machine_is() {
    for version in ["2.0.0", "2.3.0", "3.0.0", "3.5.0"] {
        let config = extended(&bare(version));
        assert_eq!(config["ignition"]["version"], version);
        assert_eq!(contents(&config, "/etc/hostname"), "worker-1");
        assert_eq!(
            contents(&config, "/etc/proxmox-env"),
            format!(
                "COREOS_CUSTOM_HOSTNAME=worker-1\nCOREOS_CUSTOM_INSTANCE_ID={UUID}\n\
                 COREOS_CUSTOM_PROVIDER_ID=proxmox://{UUID}\n\
                 COREOS_CUSTOM_PRIVATE_IPV4=192.0.2.10/24\nCOREOS_CUSTOM_PRIVATE_IPV6=2001:db8::10/64\n\
                 COREOS_CUSTOM_FAILURE_DOMAIN=\nCOREOS_CUSTOM_SITE=\n\
                 COREOS_CUSTOM_CONTROL_PLANE_HOST=\nCOREOS_CUSTOM_CONTROL_PLANE_PORT=\n"
            )
        );
    }
}

#[test]
fn version_2_gets_only_the_keys_of_its_spec() {
    for (version, enable) in [("2.0.0", "enable"), ("2.3.0", "enabled")] {
        let config = extended(&bare(version));
        assert_eq!(
            config["systemd"]["units"],
            json!([{ "name": "systemd-resolved.service", enable: true }])
        );
        assert_eq!(config["storage"]["files"].as_array().unwrap().len(), 2);
        assert_eq!(
            config["storage"]["files"][0],
            json!({
                "filesystem": "root", "path": "/etc/hostname", "mode": 0o644,
                "contents": { "source": "data:,worker-1" },
            })
        );
    }
}

#[test]
fn both_versions_get_the_same_networkd_units() {
    let (old, new) = (extended(&bare("2.3.0")), extended(&bare("3.3.0")));
    let expected = [
        (
            "00-eth0.network",
            "[Match] MACAddress=52:54:00:12:34:00 Type=ether [Link] MTUBytes=9000 \
             [Network] Address=192.0.2.10/24 Address=2001:db8::10/64 DNS=192.0.2.53 DNS=2001:db8::53 \
             [Route] Destination=0.0.0.0/0 Gateway=192.0.2.1 Metric=100 \
             [Route] Destination=::/0 Gateway=fe80::1 Metric=100 \
             [Route] Destination=10.0.0.0/8 Gateway=192.0.2.2 Metric=5 Table=100 \
             [Route] Destination=172.16.0.0/12 \
             [RoutingPolicyRule] From=192.0.2.10/32 Priority=10 Table=100",
        ),
        (
            "01-eth1.network",
            "[Match] MACAddress=52:54:00:12:34:01 Type=ether [Network] Address=198.51.100.7/32 \
             [Route] Destination=0.0.0.0/0 Gateway=198.51.100.254 GatewayOnLink=yes Metric=200",
        ),
        (
            "02-eth2.network",
            "[Match] MACAddress=52:54:00:12:34:02 Type=ether [Network] VRF=vrf-ext Address=203.0.113.10/25",
        ),
        (
            "00-vrf0.netdev",
            "[NetDev] Name=vrf-ext Kind=vrf [VRF] Table=500",
        ),
        (
            "04-vrf4.network",
            "[Match] Name=vrf-ext [Link] RequiredForOnline=no \
             [Route] Destination=0.0.0.0/0 Gateway=203.0.113.1 Table=500 \
             [RoutingPolicyRule] From=203.0.113.128/25 Table=500 \
             [RoutingPolicyRule] From=2001:db8:2::/112 Table=500",
        ),
    ];
    for (name, lines) in expected {
        let unit = contents(&new, &format!("/etc/systemd/network/{name}"));
        assert_eq!(
            only(&old["networkd"]["units"], "name", name)["contents"],
            unit
        );
        let written: Vec<_> = unit.lines().filter(|line| !line.is_empty()).collect();
        assert_eq!(written, lines.split(' ').collect::<Vec<_>>());
    }
    assert!(new.get("networkd").is_none());
}

#[test]
fn what_the_config_held_is_kept_and_nothing_is_listed_twice() {
    let config = extended(&crowded());
    assert_eq!(config["passwd"], crowded()["passwd"]);
    assert_eq!(contents(&config, "/etc/kubeadm.yml"), "token");
    assert_eq!(contents(&config, "/etc/hostname"), "worker-1");
    let resolver = only(
        &config["systemd"]["units"],
        "name",
        "systemd-resolved.service",
    );
    assert_eq!(resolver["enabled"], true);
    assert_eq!(resolver["dropins"][0]["name"], "debug.conf");
}

#[test]
fn a_masked_resolver_is_not_enabled() {
    let mut config = bare("3.3.0");
    config["systemd"] = json!({ "units": [{ "name": "systemd-resolved.service", "mask": true }] });
    assert_eq!(extended(&config)["systemd"], config["systemd"]);
}

#[test]
fn a_broken_config_is_refused_without_being_quoted() {
    for (data, cause) in [
        (
            "#cloud-config\ntoken: hunter2",
            "not valid JSON (line 1, column 1)",
        ),
        (r#""hunter2""#, "neither 2.x nor 3.x"),
        (
            r#"{"ignition":{"version":"hunter2"}}"#,
            "neither 2.x nor 3.x",
        ),
        (
            r#"{"ignition":{"version":"3.3.0"},"storage":"hunter2"}"#,
            "storage.files is not a list",
        ),
        (
            r#"{"ignition":{"version":"2.3.0"},"systemd":{"units":"hunter2"}}"#,
            "systemd.units is not a list",
        ),
    ] {
        let bootstrap = Bootstrap::new(Format::Ignition, data.into()).unwrap();
        let error = Seed::render(&instance(), &simple_network(), &bootstrap).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains(cause) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}

#[test]
fn ignition_validates_version_3_without_a_warning() {
    for config in [bare("3.0.0"), bare("3.3.0"), crowded()] {
        assert_valid(&extended(&config));
    }
}

#[test]
fn network_manager_reads_each_profile_and_keeps_its_settings() {
    let config = extended(&bare("3.3.0"));
    let expected: [(&str, &[&str]); 5] = [
        (
            "eth0",
            &[
                "mtu=9000",
                "dns=192.0.2.53;",
                "dns=2001:db8::53;",
                "::/0,fe80::1,100",
                "10.0.0.0/8,192.0.2.2,5",
                "_options=table=100",
                "=172.16.0.0/12",
                "routing-rule1=priority 10 from 192.0.2.10 table 100",
            ],
        ),
        (
            "eth1",
            &[
                "address1=198.51.100.7/32",
                "0.0.0.0/0,198.51.100.254,200",
                "onlink=true",
            ],
        ),
        (
            "eth2",
            &[
                "=vrf-ext",
                "-type=vrf",
                "0.0.0.0/0,203.0.113.1",
                "from 2001:db8:2::/112 table 500",
            ],
        ),
        (
            "eth3",
            &["mac-address=52:54:00:12:34:03", "method=disabled"],
        ),
        ("vrf-ext", &["interface-name=vrf-ext", "table=500"]),
    ];
    for (id, settings) in expected {
        let path = format!("{PROFILES}/capve-{id}.nmconnection");
        assert_eq!(
            only(&config["storage"]["files"], "path", &path)["mode"],
            0o600
        );
        let understood = read_by_network_manager(&contents(&config, &path));
        for setting in settings {
            assert!(
                understood.contains(setting),
                "{id} lacks {setting}:\n{understood}"
            );
        }
    }
}
