use std::{fs, os::unix::fs::PermissionsExt};

use capve_seed::{Bootstrap, Error, Format, Seed, VendorData, VendorDataError};
use serde_json::{Value, json};

use crate::{
    first_boot::first_boot,
    fixtures::{KUBEADM, TALOS, file, instance, simple_network},
    ignition::{assert_valid, bare, contents, only},
    tools::{SYSTEMD_ANALYZE, printed},
};

/// Holds what would end a part, or mean something to MIME, a URL, Jinja or systemd.
const AWKWARD_SCRIPT: &str =
    "#!/bin/sh\n--capve-part--\nMIME-Version: 1.0\n\necho 'é' %n %41 $HOME {{ x }} \\\n";

fn bootstrap(format: Format, data: &[u8], additions: &[&str]) -> Bootstrap {
    let additions = additions
        .iter()
        .map(|text| VendorData::parse(text.as_bytes()).unwrap());
    Bootstrap::new(format, data.to_vec())
        .unwrap()
        .with_vendor_data(additions.collect())
}

fn render(bootstrap: &Bootstrap) -> Result<Seed, Error> {
    Seed::render(&instance(), &simple_network(), bootstrap)
}

fn with_kubeadm(additions: &[&str]) -> Seed {
    render(&bootstrap(Format::CloudConfig, KUBEADM, additions)).unwrap()
}

fn with_ignition(version: &str, additions: &[&str]) -> Value {
    let config = bare(version).to_string();
    let seed = render(&bootstrap(Format::Ignition, config.as_bytes(), additions)).unwrap();
    serde_json::from_slice(file(&seed, "user-data")).unwrap()
}

fn own_script() -> String {
    String::from_utf8(file(&with_kubeadm(&[]), "vendor-data").to_vec()).unwrap()
}

#[test]
fn lists_add_up_and_the_most_specific_value_wins() {
    let cluster = "#cloud-config\nruncmd: [cluster]\nwrite_files: [{path: /cluster}]\n\
                   timezone: UTC\nlocale: C\nntp: {enabled: false, servers: [cluster]}\n";
    let machine = "#cloud-config\nruncmd: [machine]\nwrite_files: [{path: /machine}]\n\
                   timezone: Asia/Tokyo\nusers: [{name: guest}]\n";
    let seed = with_kubeadm(&[cluster, machine]);
    assert_eq!(file(&seed, "user-data"), KUBEADM);
    let boot = first_boot(&seed);
    for (key, expected) in [
        (
            "runcmd",
            json!(["cluster", "machine", "kubeadm join worker-1"]),
        ),
        (
            "write_files",
            json!([{ "path": "/cluster" }, { "path": "/machine" }, { "path": "/kubeadm" }]),
        ),
        ("users", json!([{ "name": "guest" }, { "name": "admin" }])),
        (
            "ntp",
            json!({ "enabled": true, "servers": ["cluster", "kubeadm"] }),
        ),
        ("timezone", json!("Asia/Tokyo")),
        ("locale", json!("C")),
    ] {
        assert_eq!(boot.config[key], expected, "{key}");
    }
    assert_eq!(boot.scripts, [own_script()]);
}

#[test]
fn templates_are_rendered_and_merge_like_the_rest() {
    let config = "## template: jinja\n#cloud-config\nruncmd:\n{% for n in [1, 2] %}\n\
                  - {{ ds.meta_data.local_hostname }} {{ n }}\n{% endfor %}\n";
    let script = "## template: jinja\n#!/bin/sh\necho {{ ds.meta_data.hostname }}\n";
    let boot = first_boot(&with_kubeadm(&[config, config, script]));
    let twice = ["worker-1 1", "worker-1 2"].repeat(2);
    assert_eq!(
        boot.config["runcmd"],
        json!([twice, vec!["kubeadm join worker-1"]].concat())
    );
    assert_eq!(boot.scripts[1], "#!/bin/sh\necho worker-1\n");
}

#[test]
fn scripts_arrive_unchanged_and_in_order_after_our_own() {
    let second = "#!/bin/bash\nlast line left open";
    let boot = first_boot(&with_kubeadm(&[AWKWARD_SCRIPT, second]));
    assert_eq!(boot.scripts, [&own_script(), AWKWARD_SCRIPT, second]);
    assert_eq!(boot.config["runcmd"], json!(["kubeadm join worker-1"]));
}

#[test]
fn what_could_not_take_effect_is_refused_without_being_quoted() {
    let cases: [(&[u8], &str); 13] = [
        (b"", "must begin with"),
        (b"\n#!/bin/sh hunter2", "must begin with"),
        (b"#cloud-config-archive\n- hunter2", "must begin with"),
        (b"## template: jinja\nruncmd: [hunter2]", "must begin with"),
        (b"#!/bin/sh\nhunter2 \xff", "not UTF-8"),
        (
            b"#cloud-config\na: b\nc: hunter2: d\n",
            "not valid YAML (line 3,",
        ),
        (
            b"#cloud-config\nhunter2: a\nhunter2: b\n",
            "not valid YAML (line 3,",
        ),
        (b"#cloud-config\n# hunter2\n", "empty, or not a mapping"),
        (b"#cloud-config\nruncmd: hunter2\n", "runcmd is not a list"),
        (
            b"#cloud-config\nwrite_files:\n",
            "write_files is not a list",
        ),
        (
            b"#cloud-config\n{network: hunter2}\n",
            "may not set network",
        ),
        (
            b"#cloud-config\nmanual_cache_clean: false\n",
            "may not set manual_cache_clean",
        ),
        (
            b"## template: jinja\n#cloud-config\nmerge_how: {{ hunter2 }}\n",
            "may not set merge_how",
        ),
    ];
    for (data, cause) in cases {
        let error = VendorData::parse(data).unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(
            shown.contains(cause) && !shown.contains("hunter2"),
            "{cause}: {shown}"
        );
    }
}

#[test]
fn ordinary_cloud_configs_are_accepted() {
    for text in [
        "#cloud-config\n---\nwrite_files:\n- path: /a\n  permissions: 0644\n  content: !!binary |\n    /w==\n",
        "#cloud-config\r\nruncmd: [\r\n  a,\r\n]\r\n",
        "#cloud-config\nruncmd: [\na,\nb\n]\n",
        "#cloud-config\nrsyslog: {1: a, true: b}\n",
        "#cloud-config\nbootcmd: &both [a]\nruncmd: *both\n",
        "## template: jinja\n#cloud-config\nlxd:\n  network: {{ a }}\n",
    ] {
        assert_eq!(VendorData::parse(text.as_bytes()).err(), None, "{text}");
    }
}

#[test]
fn oversized_vendor_data_is_refused() {
    let mut script = b"#!/bin/sh\n".to_vec();
    script.resize(VendorData::MAX_BYTES, b'#');
    VendorData::parse(&script).unwrap();
    script.push(b'#');
    assert_eq!(
        VendorData::parse(&script).unwrap_err(),
        VendorDataError::Oversized(script.len()).into()
    );
}

#[test]
fn debug_output_hides_the_vendor_data() {
    let bootstrap = bootstrap(Format::CloudConfig, KUBEADM, &["#!/bin/hunter2"]);
    assert!(!format!("{bootstrap:?}").contains("hunter2"));
}

#[test]
fn vendor_data_is_refused_for_a_guest_that_cannot_use_it() {
    let ignition = bare("3.3.0").to_string();
    let ignition = (
        Format::Ignition,
        ignition.as_bytes(),
        VendorDataError::OnIgnition,
    );
    let talos = (Format::CloudConfig, TALOS, VendorDataError::OnTalos);
    for ((format, data, cause), addition) in [
        (&ignition, "#cloud-config\nruncmd: [a]\n"),
        (&ignition, "## template: jinja\n#!/bin/sh\n"),
        (&talos, "#cloud-config\nruncmd: [a]\n"),
        (&talos, "#!/bin/sh\n"),
    ] {
        let bootstrap = bootstrap(*format, data, &["#!/bin/sh\n", addition]);
        assert_eq!(bootstrap.check(), Err(cause.clone().into()));
        assert_eq!(render(&bootstrap).err(), Some(cause.clone().into()));
    }
}

#[test]
fn ignition_runs_each_script_once_and_in_order_before_kubeadm() {
    for (version, enable) in [
        ("2.0.0", "enable"),
        ("2.3.0", "enabled"),
        ("3.3.0", "enabled"),
    ] {
        let config = with_ignition(version, &[AWKWARD_SCRIPT, "#!/bin/sh\r\ntrue\r\n"]);
        assert_eq!(contents(&config, "/etc/capve/vendor-00"), AWKWARD_SCRIPT);
        assert_eq!(
            contents(&config, "/etc/capve/vendor-01"),
            "#!/bin/sh\ntrue\n"
        );
        let script = only(&config["storage"]["files"], "path", "/etc/capve/vendor-01");
        assert_eq!(script["mode"], 0o700);
        let unit = only(
            &config["systemd"]["units"],
            "name",
            "capve-vendor-01.service",
        );
        assert_eq!(unit[enable], true);
        for line in [
            "ExecStart=/usr/bin/env /etc/capve/vendor-01",
            "ExecStartPre=/usr/bin/touch /etc/capve/vendor-01.started",
            "ConditionPathExists=!/etc/capve/vendor-01.started",
            "After=capve-vendor-00.service",
            "Before=kubeadm.service",
            "WantedBy=multi-user.target",
        ] {
            let mut lines = unit["contents"].as_str().unwrap().lines();
            assert!(lines.any(|each| each == line), "{line}");
        }
    }
}

#[test]
fn ignition_and_systemd_accept_the_units() {
    let config = with_ignition("3.3.0", &[AWKWARD_SCRIPT, "#!/bin/sh\n"]);
    assert_valid(&config);
    let mut analyze = SYSTEMD_ANALYZE.command();
    analyze.arg("verify");
    let directory = tempfile::tempdir().unwrap();
    for name in ["capve-vendor-00.service", "capve-vendor-01.service"] {
        let path = directory.path().join(name);
        let unit = only(&config["systemd"]["units"], "name", name);
        fs::write(&path, unit["contents"].as_str().unwrap()).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        analyze.arg(path);
    }
    // It also remarks on this machine's own units.
    let remarks = printed(&mut analyze);
    assert!(!remarks.contains("capve-vendor"), "{remarks}");
}
