use std::io::Write;

use capve_seed::{Address, Bootstrap, Format, Instance, Network, Nic, Route, Rule, Seed, Vrf};
use serde_json::Value;
use tempfile::NamedTempFile;

pub const UUID: &str = "6f1c2a9e-3b7d-4c58-9a10-5e2f8d4b7c31";
pub const CLOUD_CONFIG: &[u8] = b"#cloud-config\nruncmd: [kubeadm join --token hunter2]\n";
/// Has the keys of kubeadm's, with a `users` list that omits the image's default user.
pub const KUBEADM: &[u8] = b"## template: jinja
#cloud-config
write_files: [{path: /kubeadm}]
runcmd: ['kubeadm join {{ ds.meta_data.local_hostname }}']
ntp: {enabled: true, servers: [kubeadm]}
users: [{name: admin}]
";
pub const TALOS: &[u8] = b"apiVersion: v1alpha1
kind: HostnameConfig
---
version: v1alpha1 # The schema.
machine:
  type: worker
";

pub fn instance() -> Instance {
    Instance::new(UUID.parse().unwrap(), "worker-1")
}

/// Its MAC address has only decimal digits, which YAML 1.1 reads as a number unless quoted.
pub fn nic(index: u8, addresses: &[Address]) -> Nic {
    Nic {
        addresses: addresses.to_vec(),
        ..Nic::new(
            format!("net{index}"),
            [0x52, 0x54, 0, 0x12, 0x34, index].into(),
        )
    }
}

pub fn address(address: &str, gateway: Option<&str>, metric: Option<u32>) -> Address {
    Address {
        address: address.parse().unwrap(),
        gateway: gateway.map(|gateway| gateway.parse().unwrap()),
        metric,
        primary: false,
    }
}

pub fn route(to: &str, via: Option<&str>) -> Route {
    Route {
        to: to.parse().unwrap(),
        via: via.map(|via| via.parse().unwrap()),
        metric: None,
        table: None,
    }
}

pub fn rule_from(from: &str) -> Rule {
    Rule {
        from: Some(from.parse().unwrap()),
        ..Rule::default()
    }
}

pub fn vrf(name: &str, interfaces: &[&str]) -> Vrf {
    Vrf {
        name: name.to_owned(),
        table: 500,
        interfaces: interfaces.iter().map(ToString::to_string).collect(),
        routes: Vec::new(),
        rules: Vec::new(),
    }
}

pub fn uplink() -> Nic {
    nic(0, &[address("192.0.2.10/24", Some("192.0.2.1"), Some(100))])
}

pub fn simple_network() -> Network {
    Network::new(vec![uplink()], Vec::new()).unwrap()
}

/// Uses every feature of the model.
pub fn full_network() -> Network {
    let primary = |address| Address {
        primary: true,
        ..address
    };
    let first = Nic {
        dns: vec![
            "192.0.2.53".parse().unwrap(),
            "2001:db8::53".parse().unwrap(),
        ],
        mtu: Some(9000),
        routes: vec![
            Route {
                metric: Some(5),
                table: Some(100),
                ..route("10.1.2.3/8", Some("192.0.2.2"))
            },
            route("172.16.0.0/12", None),
        ],
        rules: vec![Rule {
            priority: Some(10),
            table: Some(100),
            ..rule_from("192.0.2.10/32")
        }],
        ..nic(
            0,
            &[
                primary(address("192.0.2.10/24", Some("192.0.2.1"), Some(100))),
                primary(address("2001:db8::10/64", Some("fe80::1"), Some(100))),
            ],
        )
    };
    let off_subnet = nic(
        1,
        &[address(
            "198.51.100.7/32",
            Some("198.51.100.254"),
            Some(200),
        )],
    );
    let member = nic(2, &[address("203.0.113.10/25", None, None)]);
    let external = Vrf {
        routes: vec![route("0.0.0.0/0", Some("203.0.113.1"))],
        rules: vec![rule_from("203.0.113.128/25"), rule_from("2001:db8:2::/112")],
        ..vrf("vrf-ext", &["net2"])
    };
    Network::new(vec![first, off_subnet, member, nic(3, &[])], vec![external]).unwrap()
}

pub fn seed(network: &Network, format: Format, data: &[u8]) -> Seed {
    let bootstrap = Bootstrap::new(format, data.to_vec()).unwrap();
    Seed::render(&instance(), network, &bootstrap).unwrap()
}

pub fn file<'a>(seed: &'a Seed, name: &str) -> &'a [u8] {
    seed.files().find(|(each, _)| *each == name).unwrap().1
}

pub fn yaml(seed: &Seed, name: &str) -> Value {
    serde_saphyr::from_slice(file(seed, name)).unwrap()
}

pub fn on_disk(contents: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents).unwrap();
    file
}
