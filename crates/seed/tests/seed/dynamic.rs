//! DHCP, SLAAC and search domains in each format.

use capve_seed::{Format, Network, NetworkError, Nic};
use serde_json::{Value, json};

use crate::{
    cloud_init::assert_netplan_generates,
    fixtures::{CLOUD_CONFIG, file, nic, seed, uplink, yaml},
    ignition::{PROFILES, assert_valid, bare, contents, read_by_network_manager},
};

/// Static with SLAAC, DHCP alone, both kinds of DHCP, and DHCPv6 alone.
fn mixed() -> Network {
    let search_domains = vec!["lab.example".to_owned(), "no".to_owned()];
    let nics = vec![
        Nic {
            slaac: true,
            search_domains: search_domains.clone(),
            ..uplink()
        },
        Nic {
            dhcp4: true,
            dns: vec!["192.0.2.53".parse().unwrap()],
            search_domains,
            ..nic(1, &[])
        },
        Nic {
            dhcp4: true,
            dhcp6: true,
            mtu: Some(1400),
            ..nic(2, &[])
        },
        Nic {
            dhcp6: true,
            ..nic(3, &[])
        },
    ];
    Network::new(nics, vec![]).unwrap()
}

fn with_ignition() -> Value {
    let seed = seed(
        &mixed(),
        Format::Ignition,
        bare("3.3.0").to_string().as_bytes(),
    );
    serde_json::from_slice(file(&seed, "user-data")).unwrap()
}

#[test]
fn a_nic_that_learns_its_routes_needs_no_address_or_gateway() {
    let idle = || nic(0, &[]);
    for dynamic in [
        Nic {
            dhcp4: true,
            ..idle()
        },
        Nic {
            dhcp6: true,
            ..idle()
        },
        Nic {
            slaac: true,
            ..idle()
        },
    ] {
        Network::new(vec![dynamic, nic(1, &[])], vec![]).unwrap();
    }
    assert_eq!(
        Network::new(vec![idle()], vec![]),
        Err(NetworkError::NoDefaultRoute)
    );
}

#[test]
fn a_search_domain_must_be_a_domain() {
    let with = |domain: &str| {
        Network::new(
            vec![Nic {
                search_domains: vec![domain.to_owned()],
                ..uplink()
            }],
            vec![],
        )
    };
    with("_a.b-c.example.").unwrap();
    for bad in [
        "",
        ".",
        "a..b",
        "a b",
        "a;b",
        "a\nDHCP=yes",
        &"a".repeat(64),
        &"a.".repeat(128),
    ] {
        let (device, domain) = ("net0".to_owned(), bad.to_owned());
        assert_eq!(
            with(bad),
            Err(NetworkError::SearchDomain { device, domain })
        );
    }
}

#[test]
fn network_config_has_the_keys_that_talos_reads() {
    let config = yaml(
        &seed(&mixed(), Format::CloudConfig, CLOUD_CONFIG),
        "network-config",
    );
    let switches = ["eth0", "eth1", "eth2", "eth3"].map(|id| {
        let ethernet = &config["network"]["ethernets"][id];
        json!([ethernet["dhcp4"], ethernet["dhcp6"]])
    });
    assert_eq!(
        json!(switches),
        json!([[false, false], [true, false], [true, true], [false, true]])
    );
}

#[test]
fn netplan_turns_dhcp_and_slaac_into_the_intended_units() {
    assert_netplan_generates(
        &mixed(),
        &[
            (
                "eth0.network",
                &[
                    "Address=192.0.2.10/24",
                    "IPv6AcceptRA=yes",
                    "Domains=lab.example no",
                ],
            ),
            (
                "eth1.network",
                &["DHCP=ipv4", "ClientIdentifier=mac", "RouteMetric=2049"],
            ),
            (
                "eth2.network",
                &[
                    "DHCP=yes",
                    "ClientIdentifier=mac",
                    "RouteMetric=2050",
                    "UseMTU=false",
                ],
            ),
            ("eth3.network", &["DHCP=ipv6", "IPv6AcceptRA=yes"]),
        ],
    );
}

#[test]
fn flatcar_gets_dhcp_and_slaac_as_networkd_units() {
    let config = with_ignition();
    assert_valid(&config);
    let expected = [
        "Address=192.0.2.10/24 Domains=lab.example Domains=no IPv6AcceptRA=yes \
         [IPv6AcceptRA] RouteMetric=2048 [DHCPv6] DUIDType=link-layer \
         [Route] Destination=0.0.0.0/0 Gateway=192.0.2.1 Metric=100",
        "DNS=192.0.2.53 Domains=lab.example Domains=no DHCP=ipv4 \
         [DHCPv4] ClientIdentifier=mac RouteMetric=2049",
        "DHCP=yes IPv6AcceptRA=yes [IPv6AcceptRA] RouteMetric=2050 [DHCPv6] DUIDType=link-layer \
         [DHCPv4] ClientIdentifier=mac RouteMetric=2050",
        "DHCP=ipv6 IPv6AcceptRA=yes [IPv6AcceptRA] RouteMetric=2051 [DHCPv6] DUIDType=link-layer",
    ];
    for (index, lines) in expected.into_iter().enumerate() {
        let unit = contents(
            &config,
            &format!("/etc/systemd/network/0{index}-eth{index}.network"),
        );
        let written = unit.split_once("[Network]").unwrap().1.split_whitespace();
        assert_eq!(written.collect::<Vec<_>>().join(" "), lines);
    }
}

#[test]
fn network_manager_keeps_dynamic_settings_in_the_right_family() {
    let config = with_ignition();
    let ipv6 = "method=auto addr-gen-mode=eui64 dhcp-duid=ll dhcp-iaid=mac";
    for (id, expected) in [
        ("eth0", ["method=manual dns-search=lab.example;no;", ipv6]),
        (
            "eth1",
            [
                "method=auto dhcp-client-id=mac may-fail=false dhcp-timeout=2147483647 route-metric=2049 \
             dns=192.0.2.53; dns-search=lab.example;no;",
                "method=link-local",
            ],
        ),
        ("eth2", ["method=auto route-metric=2050"; 2]),
        ("eth3", ["method=disabled", ipv6]),
    ] {
        let profile = contents(&config, &format!("{PROFILES}/capve-{id}.nmconnection"));
        let understood = read_by_network_manager(&profile);
        let families = <[&str; 2]>::from(understood.split_once("[ipv6]").unwrap());
        for (family, settings) in families.into_iter().zip(expected) {
            for setting in settings.split(' ') {
                assert!(
                    family.lines().any(|line| line == setting),
                    "{id} lacks {setting}:\n{understood}"
                );
            }
        }
    }
}
