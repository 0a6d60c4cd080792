use std::time::Duration;

use clap::Arg;
use secrecy::ExposeSecret;

use super::*;
use crate::controllers::{OrphanPolicy, Settings};

fn try_parse(line: &str) -> Result<Flags, clap::Error> {
    Flags::parse_go_style(["/manager"].into_iter().chain(line.split_whitespace()))
}

fn parse(line: &str) -> Flags {
    try_parse(line).unwrap()
}

fn credentials(line: &str, environment: &[(&str, &str)]) -> Vec<String> {
    let variable = |name: &str| {
        environment
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| (*value).to_owned())
    };
    let settings = parse(line).settings(variable);
    settings
        .credentials
        .values
        .iter()
        .map(|(key, value)| format!("{key}={}", value.expose_secret()))
        .collect()
}

#[test]
fn the_defaults_are_the_controllers_own() {
    assert_eq!(
        format!("{:?}", parse("").settings(|_| None)),
        format!("{:?}", Settings::default())
    );
}

#[test]
fn the_arguments_of_a_capmox_deployment_are_accepted_without_remark() {
    let flags = parse(
        "--leader-elect --feature-gates=ClusterTopology=false --diagnostics-address=:8443 \
         --insecure-diagnostics=false --v=0",
    );
    assert!(
        flags.election.leader_elect
            && flags.serving.enable_webhooks
            && !flags.serving.insecure_diagnostics
    );
    assert_eq!(flags.notices(), [""; 0]);
}

#[test]
fn each_controller_flag_reaches_its_setting() {
    let settings = parse(
        "--namespace a --watch-filter=b --sync-period=1m --proxmoxcluster-concurrency=2 \
         --proxmoxmachine-concurrency=3 --proxmox-concurrency=4 --clones-per-node=5 --clones-per-storage=6 \
         --inventory-interval=7s --orphan-policy=delete --orphan-grace-period=0 --strict-tenancy",
    )
    .settings(|_| None);
    assert_eq!(
        (
            settings.namespace.as_deref(),
            settings.watch_filter.as_deref()
        ),
        (Some("a"), Some("b"))
    );
    let limits = [
        settings.cluster_concurrency,
        settings.machine_concurrency,
        settings.proxmox_concurrency,
        settings.clones_per_node,
        settings.clones_per_storage,
    ];
    assert_eq!(limits.map(usize::from), [2, 3, 4, 5, 6]);
    let times = [
        settings.sync_period,
        settings.inventory_interval,
        settings.orphan_grace_period,
    ];
    assert_eq!(times.map(|time| time.as_secs()), [60, 7, 0]);
    assert_eq!(settings.orphan_policy, OrphanPolicy::Delete);
    assert!(
        settings.credentials.is_strict
            && !parse("--strict-tenancy=false")
                .settings(|_| None)
                .credentials
                .is_strict
    );
    assert_eq!(parse("--namespace=").settings(|_| None).namespace, None);
}

#[test]
fn go_spellings_work_and_the_last_value_wins() {
    for line in ["-v 3", "-v=3", "-v3", "--v 3", "--v=1 -v=3"] {
        assert_eq!(parse(line).logging.v, 3, "{line}");
    }
    for (line, wanted) in [
        ("-leader-elect", true),
        ("--leader_elect=T", true),
        ("--leader-elect --leader-elect=0", false),
    ] {
        assert_eq!(parse(line).election.leader_elect, wanted, "{line}");
    }
    assert_eq!(
        parse("--health-probe-bind-address=:1 -health-addr=0")
            .serving
            .health_probe_bind_address
            .0,
        None
    );
    assert_eq!(
        try_parse("-help").unwrap_err().kind(),
        ErrorKind::DisplayHelp
    );
}

#[test]
fn flags_without_an_effect_say_so() {
    let notices = parse(
        "--feature-gates=MachinePool=true,ClusterTopology= \
         --tls-cipher-suites=TLS_AES_128_GCM_SHA256,TLS_RSA_WITH_RC4_128_SHA",
    )
    .notices();
    let subjects = ["MachinePool", "TLS_RSA_WITH_RC4_128_SHA"];
    assert_eq!(notices.len(), subjects.len(), "{notices:?}");
    assert!(
        notices
            .iter()
            .zip(subjects)
            .all(|(notice, subject)| notice.contains(subject)),
        "{notices:?}"
    );
}

#[test]
fn a_bad_value_is_refused_with_its_flag() {
    for line in [
        "--sync-period=10",
        "--inventory-interval=0s",
        "--clones-per-node=0",
        "--kube-api-qps=0",
        "--kube-api-qps=NaN",
        "--leader-elect=maybe",
        "--leader-elect-renew-deadline=15s --leader-elect",
        "--feature-gates=ClusterTopology",
        "--tls-min-version=1.2",
        "--tls-cipher-suites=ROT13",
        "--diagnostics-address=8443",
        "--no-such-flag=1",
    ] {
        let error = try_parse(line).unwrap_err().to_string();
        assert!(
            error.contains(line.split('=').next().unwrap()),
            "{line}: {error}"
        );
    }
}

#[test]
fn durations_are_read_as_go_reads_them() {
    for (text, millis) in [
        ("0", 0),
        ("250ms", 250),
        ("1.5s", 1500),
        (".5m", 30_000),
        ("1h30m1s", 5_401_000),
        ("2000µs", 2),
    ] {
        assert_eq!(
            go::duration(text),
            Ok(Duration::from_millis(millis)),
            "{text}"
        );
    }
    for text in [
        "",
        "5",
        "s",
        "1d",
        "-1s",
        "1s2",
        "1..2s",
        "1 s",
        "99999999999999999999999h",
    ] {
        assert!(go::duration(text).is_err(), "{text}");
    }
}

#[test]
fn credentials_pass_unchecked_and_an_empty_variable_is_unset() {
    let environment = [
        ("PROXMOX_URL", "not a url"),
        ("PROXMOX_SECRET", "s\n"),
        ("PROXMOX_TOKEN", ""),
        ("PROXMOX_INSECURE", " "),
    ];
    assert_eq!(
        credentials("--proxmox-root-cert-file=", &environment),
        ["secret=s\n", "url=not a url"]
    );
}

#[test]
fn flags_override_or_add_to_the_environment() {
    assert_eq!(credentials("--proxmox-insecure", &[]), ["insecure=true"]);
    assert_eq!(
        credentials("--proxmox-insecure=false", &[("PROXMOX_INSECURE", "true")]),
        ["insecure=false"]
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "A").unwrap();
    let line = format!("--proxmox-root-cert-file={}", file.path().display());
    assert_eq!(
        credentials(&line, &[("PROXMOX_ROOT_CA", "B")]),
        ["root_ca=A\nB"]
    );
    drop(file);
    assert_eq!(
        credentials(&line, &[("PROXMOX_ROOT_CA", "B")]),
        ["root_ca=B"]
    );
}

#[test]
fn every_flag_is_in_the_manual() {
    let manual = include_str!("../../../../docs/reference/flags.md");
    for flag in Flags::go_style_command()
        .get_arguments()
        .filter_map(Arg::get_long)
    {
        assert!(manual.contains(&format!("`--{flag}`")), "{flag}");
    }
}
