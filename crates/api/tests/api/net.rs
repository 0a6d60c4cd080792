use std::net::IpAddr;

use capve_api::{
    net::AddressRange,
    v1alpha2::{Route, RoutingRule},
};
use proptest::prelude::*;

use crate::{seeded, yaml};

#[test]
fn ranges_are_read_as_people_type_them() {
    for (typed, canonical) in [
        (" 10.0.0.5\n", "10.0.0.5"),
        ("10.0.0.5 - 10.0.0.9", "10.0.0.5-10.0.0.9"),
        ("10.0.0.5-10.0.0.5", "10.0.0.5"),
        ("10.0.0.77/28", "10.0.0.64/28"),
        ("2001:DB8:0::/ 64", "2001:db8::/64"),
    ] {
        assert_eq!(
            typed.parse::<AddressRange>().unwrap().to_string(),
            canonical
        );
    }
}

#[test]
fn a_bad_range_is_refused_with_the_cause() {
    for (typed, cause) in [
        ("", r#""" is not an IP address"#),
        ("10.0.0.5-9", r#""9" is not an IP address"#),
        ("10.0.0.9-10.0.0.5", "ends before it starts"),
        ("10.0.0.5-::1", "mixes IPv4 and IPv6"),
        ("10.0.0.0/33", "valid prefix length"),
        (
            "10.0.0.5-10.0.0.9/24",
            r#""10.0.0.9/24" is not an IP address"#,
        ),
    ] {
        let error = typed.parse::<AddressRange>().unwrap_err().to_string();
        assert!(error.contains(cause), "{typed}: {error}");
    }
}

#[test]
fn a_route_takes_its_family_from_is6_or_else_from_via() {
    for (route, wanted) in [
        ("{to: default, via: 10.0.0.1}", Ok("0.0.0.0/0")),
        ("{to: All, via: 'FE80::1'}", Ok("::/0")),
        ("{to: default, via: 'fe80::1', is6: false}", Ok("0.0.0.0/0")),
        ("{to: default, is6: true}", Ok("::/0")),
        ("{to: 10.1.2.3}", Ok("10.1.2.3/32")),
        ("{to: 10.1.2.3/8}", Ok("10.0.0.0/8")),
        ("{to: default}", Err("is6")),
        ("{via: 10.0.0.1}", Err("to")),
        ("{to: default, via: 10.0.0.1/24}", Err("via")),
        ("{to: 10.1.2.3, table: -1}", Err("table")),
    ] {
        let resolved = serde_json::from_value::<Route>(yaml(route))
            .unwrap()
            .resolve();
        let outcome = resolved
            .map(|route| route.to.to_string())
            .map_err(|error| error.path);
        assert_eq!(
            outcome,
            wanted.map(String::from).map_err(String::from),
            "{route}"
        );
    }
}

#[test]
fn a_rule_takes_its_family_from_its_other_address() {
    let resolve = |rule| {
        serde_json::from_value::<RoutingRule>(yaml(rule))
            .unwrap()
            .resolve()
    };
    assert_eq!(
        resolve("{to: all, from: '2001:db8::1'}")
            .unwrap()
            .to
            .unwrap()
            .to_string(),
        "::/0"
    );
    assert_eq!(
        resolve("{to: 10.0.0.0/8, from: all}")
            .unwrap()
            .from
            .unwrap()
            .to_string(),
        "0.0.0.0/0"
    );
    for (rule, path) in [
        ("{to: all, from: all}", "is6"),
        ("{table: 5}", "to"),
        ("{to: '::1', from: 10.0.0.1}", "from"),
    ] {
        assert_eq!(resolve(rule).unwrap_err().path, path, "{rule}");
    }
}

fn three_of_one_family() -> impl Strategy<Value = [IpAddr; 3]> {
    prop_oneof![
        any::<[[u8; 4]; 3]>().prop_map(|octets| octets.map(IpAddr::from)),
        any::<[[u8; 16]; 3]>().prop_map(|octets| octets.map(IpAddr::from)),
    ]
}

/// Pieces of ranges in any order. Random characters would hardly ever make one.
const NEAR_RANGE: &str = "(10\\.0\\.0\\.[0-9]{1,3}|255\\.255\\.255\\.255|(::ffff:|2001:DB8::|::)[0-9a-f]{0,2}\
                          |/[+0]?[0-9]{1,3}|[- /\u{a0}]){1,4}";

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_range_holds_what_lies_between_its_ends(mut addresses in three_of_one_family(), space in "[ \t]{0,2}") {
        addresses.sort();
        let [low, middle, high] = addresses;
        let parse = |first, last| format!("{space}{first}{space}-{space}{last}").to_uppercase().parse::<AddressRange>();
        let range = parse(low, high)?;
        prop_assert!(addresses.iter().all(|address| range.contains(*address)));
        prop_assert_eq!(parse(low, middle)?.contains(high), middle == high);
        prop_assert_eq!(parse(middle, high)?.contains(low), middle == low);
        prop_assert_eq!(range.to_string().parse::<AddressRange>()?, range);
    }

    #[test]
    fn a_block_holds_its_address_and_none_of_the_other_family([address, ..] in three_of_one_family(), prefix in 0..=32) {
        let block: AddressRange = format!("{address}/{prefix}").parse()?;
        prop_assert!(block.contains(address));
        let other = if address.is_ipv6() { "10.0.0.1" } else { "::ffff:10.0.0.1" };
        prop_assert!(!block.contains(other.parse()?));
        prop_assert_eq!(block.to_string().parse::<AddressRange>()?, block);
    }

    #[test]
    fn any_text_gives_a_stable_range_or_a_short_error(text in prop_oneof![8 => NEAR_RANGE, 1 => "[0-9a-fA-F:./ -]{0,20}|\\PC{0,400}"]) {
        match text.parse::<AddressRange>() {
            Ok(range) => {
                prop_assert!(range.contains(range.first()) && range.contains(range.last()));
                prop_assert_eq!(range.to_string().parse::<AddressRange>()?, range);
            }
            Err(error) => prop_assert!(error.to_string().chars().count() < 400),
        }
    }
}
