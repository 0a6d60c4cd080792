use proptest::prelude::*;

use crate::{Endpoint, Fingerprint, Trust, testing::seeded};

#[test]
fn urls_are_taken_as_people_type_them() {
    for (typed, meant) in [
        ("pve1", "https://pve1:8006"),
        ("pve1:443", "https://pve1:443"),
        ("https://pve1", "https://pve1:443"),
        ("HTTPS://PVE1.Example:8006//", "https://pve1.example:8006"),
        ("https://pve1:8006/api2/json/\n", "https://pve1:8006"),
        (
            "https://pve1:8006/#v1:0:=user%2Froot@pam:4::",
            "https://pve1:8006",
        ),
        ("https://pve1:8006/?console=kvm", "https://pve1:8006"),
        ("https://proxy/pve/api2/json", "https://proxy:443/pve"),
        ("2001:DB8::1", "https://[2001:db8::1]:8006"),
        ("[2001:db8::1]", "https://[2001:db8::1]:8006"),
        ("[2001:db8::1]:443/", "https://[2001:db8::1]:443"),
    ] {
        assert_eq!(typed.parse::<Endpoint>().unwrap().to_string(), meant);
    }
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_not_quoted() {
    for (typed, cause) in [
        (" \n", "names no host"),
        ("https:///api2/json", "names no host"),
        ("http://pve1:8006", "only over https"),
        ("https:/pve1", "must look like"),
        ("https//pve1", "must look like"),
        ("pve1:80060", "invalid port"),
        ("pve1:0", "port is 0"),
        ("https://pve1\nhttps://pve2", "line break"),
        ("https://root:hunter2@pve1", "credentials separately"),
        ("root:hunter2/x@pve1", "credentials separately"),
        ("https://root:hunter2#x@pve1", "invalid port"),
    ] {
        let error = typed.parse::<Endpoint>().unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn bad_trust_is_refused_with_its_cause() {
    let pem = |label, body| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    for (outcome, cause) in [
        (Trust::pinned("\n"), "it is empty"),
        (Trust::pinned(&"ab".repeat(20)), "SHA-1"),
        (Trust::pinned(&"ab".repeat(31)), "62 hex digits"),
        (Trust::pinned(&"xy".repeat(32)), "in hex digits"),
        (
            Trust::ca(&pem("PRIVATE KEY", "AAAA")),
            "no line -----BEGIN CERTIFICATE",
        ),
        (Trust::ca(&pem("CERTIFICATE", "AAAA")), "not an X.509"),
        (Trust::ca("-----BEGIN CERTIFICATE-----\nAAAA"), "cut short"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_surrounds_host_and_port_makes_no_difference(
        host in "[a-w][a-z0-9]{0,6}(\\.[a-z]{2,4})?|192\\.0\\.2\\.[1-9]|\\[2001:db8::[1-9a-f]\\]",
        port in prop_oneof![Just(443_u16), 1_u16..],
        before in " ?(https://)?",
        after in "(/api2/json)?/?(#v1:0:[0-9:=@]{0,9})?(\r?\n)?",
    ) {
        let endpoint: Endpoint = format!("{before}{host}:{port}{after}").parse()?;
        prop_assert_eq!(endpoint.to_string(), format!("https://{host}:{port}"));
    }

    #[test]
    fn an_accepted_url_prints_as_one_that_means_the_same(
        typed in "(https://)?(pve|api2|::1|443|%2e|[\\[\\]:/.?#@\\\\]|\\PC){0,6}",
    ) {
        if let Ok(endpoint) = typed.parse::<Endpoint>() {
            prop_assert_eq!(endpoint.to_string().parse::<Endpoint>()?, endpoint);
        }
    }

    #[test]
    fn a_fingerprint_is_read_in_any_spelling(
        hash in any::<[u8; 32]>(),
        label in "(sha256 Fingerprint=|SHA256:)?",
        separator in "[: ]?",
        is_lower_case in any::<bool>(),
    ) {
        let digits = Fingerprint(hash).to_string().replace(':', &separator);
        let digits = if is_lower_case { digits.to_lowercase() } else { digits };
        let trust = Trust::pinned(&format!("{label}{digits}\n"))?;
        prop_assert_eq!(trust, Trust::Pinned([Fingerprint(hash)].into()));
    }
}
