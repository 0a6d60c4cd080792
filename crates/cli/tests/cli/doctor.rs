//! What `capve doctor` finds.

use capve_bed::TOKEN;
use capve_sim::{Config, faults::Action};
use serde_json::json;

use crate::support::*;

#[test]
fn five_different_errors_are_named_in_one_run_and_nothing_is_changed() {
    let proxmox = Proxmox::typical();
    let manifest = edited(
        CLUSTER,
        &[
            ("192.0.2.10-192.0.2.50", "192.0.2.10-192.0.3.50"),
            ("templateID: 9000", "templateID: 9001"),
            ("storage: ceph", "storage: cehp"),
            ("numCores", "numCroes"),
            ("bridge: vmbr0", "bridge: vmbr7"),
        ],
    );
    let ran = proxmox.doctor(&manifest);
    let expected = [
        ("OutsideSubnet", "addresses"),
        ("TemplateNotFound", "templateID"),
        ("StorageNotFound", "cehp"),
        ("UnknownField", "numCroes"),
        ("BridgeNotFound", "vmbr7"),
    ];
    assert_eq!(
        ran.problems(),
        expected.map(|(reason, part)| at(reason, &manifest, part))
    );
    assert!(
        ran.each("problems", "fix")
            .iter()
            .all(|fix| !fix.is_empty())
    );
    let text = run(&mut proxmox.capve(&["doctor", "-f", "-"]), &manifest);
    text.says(
        1,
        &[
            "there are 9000 on pve1",
            "it has vmbr0, vmbr1",
            "fix: write numCores",
            "5 problems",
        ],
    );
    assert!(
        !text.out.contains('\x1b') && text.err.is_empty(),
        "{text:?}"
    );

    proxmox.doctor(CLUSTER).says(0, &[]);
    let calls = proxmox.site.sim.calls();
    assert!(
        !calls.is_empty() && calls.iter().all(|call| call.method == "GET"),
        "{calls:?}"
    );
    proxmox.site.check_schema().unwrap();
}

#[test]
fn a_sound_cluster_is_spread_over_the_hosts_and_the_fingerprint_is_shown() {
    let proxmox = Proxmox::typical();
    let ran = proxmox.doctor(CLUSTER);
    ran.says(0, &[]);
    assert_eq!(
        ran.each("placements", "host"),
        ["pve1", "pve2", "pve3", "pve1", "pve2"]
    );
    assert_eq!(
        ran.each("endpoints", "fingerprint"),
        [proxmox.site.server.fingerprint()]
    );
    assert_eq!(ran.each("warnings", "reason"), ["ExcessPrivileges"]);
    for list in ["unchecked", "switchChanges"] {
        assert_eq!(ran.json()[list], json!([]));
    }
}

#[test]
fn each_error_alone_gives_its_one_problem_at_its_line() {
    let proxmox = Proxmox::typical();
    for (old, new, reason) in [
        ("pve2, pve3", "pve2, pve4", "HostNotFound"),
        ("sourceNode: pve1", "sourceNode: pve9", "HostNotFound"),
        ("memoryMiB: 8192", "memoryMiB: 524288", "InsufficientMemory"),
        ("memoryMiB: 8192", "memoryMiB: 8Gi", "InvalidValue"),
        ("numCores: 4", "numCores: 100", "InsufficientCPU"),
        (
            "192.0.2.10-192.0.2.50",
            "192.0.2.10-192.0.2.13",
            "TooFewAddresses",
        ),
        (
            "192.0.2.10-192.0.2.50",
            "192.0.2.5-192.0.2.50",
            "InvalidSpec",
        ),
        (
            "192.0.2.10-192.0.2.50",
            "192.0.2.10-192.0.3.50",
            "OutsideSubnet",
        ),
        ("host: 192.0.2.9", "host: 192.0.2.1", "AddressConflict"),
        (
            "storage: ceph",
            "vmIDRange: {start: 200, end: 203}",
            "NoFreeVMID",
        ),
        (
            "storage: ceph",
            "highAvailability: true",
            "MissingPrivilege",
        ),
        (
            "storage: ceph",
            "pciDevices: [{mapping: gpu}]",
            "DeviceNotFound",
        ),
        ("storage: ceph", "format: qcow3", "InvalidValue"),
        (
            "storage: ceph",
            "disks: {bootVolume: {disk: scsi0, sizeGb: 5}}",
            "InvalidSpec",
        ),
        (
            "ProxmoxMachineTemplate, name: web}",
            "ProxmoxMachineTemplate, name: wbe}",
            "ObjectNotFound",
        ),
        (
            "kind: ProxmoxMachineTemplate\n",
            "kind: ProxmoxMachinTemplate\n",
            "UnknownKind",
        ),
        (
            "bridge: vmbr0",
            "bridge: \"${BRIDGE}\"",
            "UnexpandedVariable",
        ),
        ("kind: Cluster\n", "kind: cluster\n", "UnknownKind"),
        ("clusterName: web", "clusterName: wbe", "ObjectNotFound"),
        ("name: web-workers", "name: Web Workers", "InvalidValue"),
        ("prefix: 24", "prefix: ${IP_PREFIX}", "UnexpandedVariable"),
        (
            "templateID: 9000",
            "templateID: ${TEMPLATE_VMID:=9000}",
            "UnexpandedVariable",
        ),
        ("port: 6443", "port: ${PORT}", "UnexpandedVariable"),
    ] {
        let manifest = edited(CLUSTER, &[(old, new)]);
        let ran = proxmox.doctor(&manifest);
        assert_eq!(
            ran.problems(),
            [at(reason, &manifest, new.trim())],
            "{new}: {}",
            ran.out
        );
        assert_eq!(ran.code, 1);
    }
}

#[test]
fn machines_use_up_the_room_that_those_before_them_leave() {
    let manifest = edited(
        CLUSTER,
        &[("8192", "102400"), ("replicas: 2", "replicas: 4")],
    );
    let ran = Proxmox::typical().doctor(manifest);
    ran.says(1, &["machine 4 of the 4 of web-workers finds no place"]);
    assert_eq!(ran.each("placements", "host").len(), 6);
}

#[test]
fn a_host_that_lacks_the_bridge_is_passed_over_with_a_warning() {
    let mut config = Config::typical();
    config.nodes[2].bridges = vec!["vmbr1".into()];
    let ran = Proxmox::new(config).doctor(CLUSTER);
    ran.says(0, &["bridge vmbr0 is not on pve3"]);
    assert_eq!(ran.warnings(), ["BridgeNotFound"]);
    assert!(!ran.each("placements", "host").contains(&"pve3".into()));
}

#[test]
fn each_missing_privilege_is_named() {
    let proxmox = Proxmox::typical();
    let privileges = vec!["VM.PowerMgmt".into(), "VM.Config.Disk".into()];
    let who = TOKEN.into();
    proxmox
        .site
        .sim
        .act(Action::Restrict { who, privileges })
        .unwrap();
    let ran = proxmox.doctor(CLUSTER);
    assert_eq!(
        ran.each("problems", "message"),
        [format!("{TOKEN} lacks VM.Config.Disk, VM.PowerMgmt")]
    );
}

#[test]
fn without_a_usable_proxmox_the_manifest_is_still_checked() {
    let proxmox = Proxmox::typical();
    let manifest = edited(CLUSTER, &[("192.0.2.50", "192.0.2.11")]);
    let with = |name: &str, value: &str| {
        let ran = run(
            proxmox
                .capve(&["doctor", "-f", "-", "-o", "json"])
                .env(name, value),
            &manifest,
        );
        ran.says(
            1,
            &[
                "for want of Proxmox",
                "5 addresses are needed, and the pool has 2",
            ],
        );
        ran
    };
    let fingerprint = proxmox.site.server.fingerprint();
    with("PROXMOX_ROOT_CA", "").says(1, &["CertificateNotTrusted", fingerprint]);
    assert_eq!(
        proxmox.site.sim.calls(),
        [],
        "a request went to a server that is not trusted"
    );
    let refused = with("PROXMOX_SECRET", "11111111-2222-4333-8444-555555555555");
    refused.says(1, &["CredentialsRefused"]);
    assert!(!refused.out.contains("11111111"));
    with("PROXMOX_URL", "").says(1, &["InvalidCredentials"]);

    // The port stays ours, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    with(
        "PROXMOX_URL",
        &format!("https://{}", socket.local_addr().unwrap()),
    )
    .says(1, &["ProxmoxUnreachable"]);
}

#[test]
fn a_site_in_the_input_gives_the_credentials_and_its_rules() {
    let proxmox = Proxmox::typical();
    let site = &proxmox.site;
    let objects = json!({ "apiVersion": "v1", "kind": "List", "items": [
        { "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "east" }, "stringData": site.credentials() },
        {
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2", "kind": "ProxmoxSite", "metadata": { "name": "east" },
            "spec": {
                "endpoints": [{ "url": site.server.url(), "fingerprint": site.server.fingerprint() }],
                "credentialsRef": { "name": "east" },
                "access": [{ "namespaces": ["team"] }],
            },
        },
    ] });
    let cluster = edited(
        CLUSTER,
        &[("  dnsServers", "  siteRef: {name: east}\n  dnsServers")],
    );
    let doctor = |namespace| {
        run(
            &mut capve(&["doctor", "-f", "-", "-n", namespace]),
            format!("{cluster}---\n{objects}"),
        )
    };
    let admitted = doctor("team");
    admitted.says(0, &["east/pve1"]);
    assert!(!admitted.out.contains(&site.secret));
    doctor("other").says(1, &["SiteNotAllowed"]);
}

#[test]
fn on_capmox_it_says_what_a_switch_would_change() {
    let machine = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha2", "kind": "ProxmoxMachine",
        "metadata": { "name": "web-abcde", "labels": {
            "cluster.x-k8s.io/cluster-name": "web", "cluster.x-k8s.io/deployment-name": "web-workers",
        } },
        "spec": {
            "sourceNode": "pve1", "templateID": 9000, "virtualMachineID": 100,
            "network": { "networkDevices": [{ "name": "net0", "bridge": "vmbr0" }] },
        },
    });
    let ran = Proxmox::typical().doctor(format!("{CLUSTER}---\n{machine}"));
    ran.says(0, &["web: the existing VMs (1) get a mark"]);
    assert!(!ran.out.contains("credentialsRef wins"));
    assert_eq!(ran.each("placements", "number"), ["1", "2", "3", "2"]);
}

#[test]
fn an_mtu_and_a_cpu_type_that_no_host_has_are_problems() {
    let manifest = edited(
        CLUSTER,
        &[
            ("bridge: vmbr0", "bridge: vmbr0\n            mtu: 9000"),
            ("numCores: 4", "numCores: 4\n      cpuType: x86-64-v9"),
        ],
    );
    let ran = Proxmox::typical().doctor(manifest);
    ran.says(1, &["has the MTU 9000", "has no CPU type x86-64-v9"]);
}
