use capve_seed::{MacAddress, Network, NetworkError, Nic, Route, Rule, Vrf};

use crate::fixtures::{address, nic, route, rule_from, uplink, vrf};

fn refusal(nics: Vec<Nic>, vrfs: Vec<Vrf>) -> String {
    Network::new(nics, vrfs).unwrap_err().to_string()
}

fn second_uplink(metric: Option<u32>) -> Nic {
    nic(
        1,
        &[address("198.51.100.10/24", Some("198.51.100.1"), metric)],
    )
}

#[test]
fn clashing_default_routes_name_both_nics_and_gateways() {
    assert_eq!(
        refusal(vec![uplink(), second_uplink(Some(100))], vec![]),
        "the default routes of net0 (via 192.0.2.1) and net1 (via 198.51.100.1) clash: both have \
         metric 100 in table 254; give their pools or routes different metrics"
    );
}

#[test]
fn default_routes_coexist_with_another_metric_table_or_family() {
    let other_table = Nic {
        routes: vec![Route {
            metric: Some(100),
            table: Some(7),
            ..route("0.0.0.0/0", Some("192.0.2.2"))
        }],
        ..nic(1, &[])
    };
    let ipv6 = nic(
        1,
        &[address("2001:db8::10/64", Some("2001:db8::1"), Some(100))],
    );
    for (second, vrfs) in [
        (second_uplink(Some(200)), vec![]),
        (second_uplink(None), vec![]),
        (second_uplink(Some(100)), vec![vrf("blue", &["net1"])]),
        (other_table, vec![]),
        (ipv6, vec![]),
    ] {
        Network::new(vec![uplink(), second], vrfs).unwrap();
    }
}

#[test]
fn two_addresses_of_one_pool_share_their_gateway() {
    let addresses =
        ["192.0.2.10/24", "192.0.2.11/24"].map(|own| address(own, Some("192.0.2.1"), None));
    Network::new(vec![nic(0, &addresses)], vec![]).unwrap();
}

#[test]
fn a_default_route_is_required_but_need_not_come_from_a_gateway() {
    let mut lonely = nic(0, &[address("192.0.2.10/24", None, None)]);
    assert_eq!(Network::new(vec![], vec![]), Err(NetworkError::NoNic));
    assert_eq!(
        Network::new(vec![lonely.clone()], vec![]),
        Err(NetworkError::NoDefaultRoute)
    );
    lonely.routes.push(route("0.0.0.0/0", Some("192.0.2.1")));
    Network::new(vec![lonely], vec![]).unwrap();
}

#[test]
fn a_faulty_nic_is_refused_with_the_cause() {
    let with_routes = |routes| Nic {
        routes,
        ..nic(1, &[])
    };
    let with_rule = |rule| Nic {
        rules: vec![rule],
        ..nic(1, &[])
    };
    let mixed_rule = Rule {
        to: Some("2001:db8::/32".parse().unwrap()),
        ..rule_from("10.0.0.0/8")
    };
    for (second, cause) in [
        (nic(0, &[]), "two devices are named net0"),
        (
            Nic::new("net1", uplink().mac),
            "net0 and net1 both have the MAC address 52:54:00:12:34:00",
        ),
        (
            nic(1, &[address("2001:db8::10/64", Some("192.0.2.1"), None)]),
            "net1: gateway 192.0.2.1 is not of",
        ),
        (
            with_routes(vec![route("10.0.0.0/8", Some("2001:db8::1"))]),
            "net1: gateway 2001:db8::1 is not of",
        ),
        (
            with_routes(vec![route("10.0.0.0/8", None), route("10.9.9.9/8", None)]),
            "both route 10.0.0.0/8",
        ),
        (
            with_rule(Rule {
                table: Some(7),
                ..Rule::default()
            }),
            "net1: a routing policy rule needs from or to",
        ),
        (
            with_rule(rule_from("10.0.0.0/8")),
            "net1: a routing policy rule needs a table",
        ),
        (
            with_rule(Rule {
                table: Some(7),
                ..mixed_rule
            }),
            "net1: a routing policy rule mixes IP families",
        ),
    ] {
        let message = refusal(vec![uplink(), second], vec![]);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_faulty_vrf_is_refused_with_the_cause() {
    let foreign_rule = Rule {
        table: Some(7),
        ..rule_from("10.0.0.0/8")
    };
    let second_default = route("0.0.0.0/0", Some("198.51.100.2"));
    for (vrfs, cause) in [
        (vec![vrf("blue\nKind=bond", &[])], "cannot name a VRF"),
        (vec![vrf("sixteen-letters!", &[])], "cannot name a VRF"),
        (vec![vrf("eth0", &[])], "two devices are named eth0"),
        (vec![vrf("blue", &["net7"])], "VRF blue lists net7"),
        (
            vec![vrf("blue", &["net1"]), vrf("red", &["net1"])],
            "net1 is in two VRFs, blue and red",
        ),
        (
            vec![Vrf {
                rules: vec![foreign_rule],
                ..vrf("blue", &[])
            }],
            "names table 7",
        ),
        (
            vec![Vrf {
                routes: vec![second_default],
                ..vrf("blue", &["net1"])
            }],
            "metric 0 in table 500",
        ),
    ] {
        let message = refusal(vec![uplink(), second_uplink(None)], vrfs);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn mac_addresses_have_six_pairs_of_digits_in_either_case() {
    let mac: MacAddress = "BC:24:11:0a:0B:ff".parse().unwrap();
    assert_eq!(mac.to_string(), "bc:24:11:0a:0b:ff");
    for bad in [
        "",
        "bc:24:11:0a:0b",
        "bc:24:11:0a:0b:ff:00",
        "bc:24:11:0a:0b:+f",
        "bc:24:11:a:b:f",
    ] {
        assert!(bad.parse::<MacAddress>().is_err(), "{bad}");
    }
}
