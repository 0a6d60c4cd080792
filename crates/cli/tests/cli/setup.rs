//! What `capve setup` prints is carried out on the simulator, and then put to use.

use capve_chaos::{
    kubernetes::Kind,
    world::{DYNAMIC_BRIDGE, GPU, HOME_TOKEN, Layout, Reach, Tracing, World, from_image},
};
use capve_sim::{
    Config,
    config::{ADMIN_PASSWORD, ADMIN_SECRET, ADMIN_USER, Acl, VM_POOL, Version, VmSpec},
};
use serde_json::{Value, json};

use crate::{flavors::Clusterctl, support::*};

fn setup(proxmox: &Proxmox, arguments: &[&str]) -> Ran {
    let server = &proxmox.site.server;
    let mut command = capve(&[
        "setup",
        "--url",
        &server.url(),
        "--fingerprint",
        server.fingerprint(),
    ]);
    command
        .args(["--username", ADMIN_USER])
        .env("PROXMOX_PASSWORD", ADMIN_PASSWORD);
    run(command.args(arguments), "")
}

/// The site after the printed commands have run, except those for the user and the token.
fn prepared(mut site: Config, token: &str, arguments: &[&str]) -> Config {
    let arguments = [arguments, &["--token-id", token, "--only", "pveum"]].concat();
    let ran = setup(&Proxmox::new(site.clone()), &arguments);
    ran.says(0, &[]);
    for words in ran.out.lines().map(|line| shlex::split(line).unwrap()) {
        match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["pveum", "role", "add", role, "--privs", names] => {
                site = site.with_role(role, &names.split(' ').collect::<Vec<_>>());
            }
            [
                "pveum",
                "acl",
                "modify",
                path,
                "--users",
                user,
                "--roles",
                role,
                ref rest @ ..,
            ] => {
                // The simulator's tokens have privilege separation, so each grant is made twice.
                site.acls.extend([user, token].map(|who| Acl {
                    propagate: rest != ["--propagate", "0"],
                    ..Acl::new(path, who, role)
                }));
            }
            ["pveum", "pool", "add", pool] => site.pools.push(pool.into()),
            [] | ["pveum", "user", ..] => {}
            ref other => panic!("an unexpected command: {other:?}"),
        }
    }
    site
}

/// Has the manager make two machines with no more than what setup grants, and delete everything.
fn live(
    version: Version,
    arguments: &[&str],
    cluster: &Value,
    machine: &Value,
) -> anyhow::Result<()> {
    let mut layout = Layout::default().equipped();
    layout.site.version = version;
    layout.site = prepared(layout.site, HOME_TOKEN, arguments);
    layout.reach = Reach::Granted;
    let outcome = World::run(layout, Tracing::Off, async |world| {
        let found = world.site.state().holdings();
        world.home.add_cluster("alpha", cluster)?;
        world.home.add_machine("alpha-0", machine)?;
        world.home.add_machine("alpha-1", machine)?;
        world.settle().await?;
        anyhow::ensure!(world.home.vms().len() == 2, "a machine has no VM");
        world.home.delete(Kind::Cluster, "alpha");
        world.settle().await?;
        anyhow::ensure!(world.site.state().holdings() == found, "something is left");
        Ok(())
    });
    outcome.result
}

#[test]
fn the_printed_privileges_carry_the_manager_through_a_clusters_life() {
    let (plain, unpooled) = (json!({}), json!({ "pool": null }));
    let mut of_image = from_image();
    of_image["pool"] = Value::Null;
    let with_extras = json!({
        "pool": null, "highAvailability": true, "pciDevices": [{ "mapping": GPU }],
        "network": { "networkDevices": [
            { "name": "net0", "bridge": "vmbr0" },
            { "name": "net1", "bridge": DYNAMIC_BRIDGE, "dhcp4": true },
        ] },
    });
    for version in [Version::V8, Version::V9] {
        for (arguments, cluster, machine) in [
            (&[][..], &plain, &unpooled),
            (&["--all-vms"], &plain, &unpooled),
            (&["--pool", VM_POOL], &plain, &plain),
            (
                &["--with", "images", "--storage", "local-lvm"],
                &plain,
                &of_image,
            ),
            (
                &["--with", "ha,pci,dhcp", "--bridge", "vmbr0,vmbr1"],
                &plain,
                &with_extras,
            ),
            (&["--with", "identity"], &json!({ "identity": {} }), &plain),
        ] {
            let outcome = live(version, arguments, cluster, machine);
            outcome.unwrap_or_else(|error| panic!("{version:?} {arguments:?}: {error:#}"));
        }
    }
    let refused = live(Version::V9, &["--storage", "local-lvm"], &plain, &of_image);
    assert!(refused.is_err(), "images work without their privileges");
}

#[test]
fn the_printed_configuration_makes_a_cluster_that_doctor_passes() {
    const TOKEN: &str = "k8s@pve!manager";
    const SECRET: &str = "00000000-0000-4000-8000-000000000001";
    let proxmox =
        Proxmox::new(prepared(Config::typical(), TOKEN, &[]).with_token(TOKEN, SECRET, &[]));
    let printed = setup(&proxmox, &["--token-id", TOKEN, "--only", "clusterctl"]);
    printed.says(
        0,
        &["TEMPLATE_VMID: \"9000\"", "BOOT_VOLUME_DEVICE: \"scsi0\""],
    );
    assert!(!printed.out.contains(ADMIN_PASSWORD));

    let open = setup(&proxmox, &["-o", "json"]).json()["openVariables"].take();
    let mut variables: std::collections::BTreeMap<String, String> =
        serde_json::from_value(open).unwrap();
    variables.extend(
        [
            ("PROXMOX_SECRET", SECRET),
            ("KUBERNETES_VERSION", "v1.34.3"),
        ]
        .map(|(name, value)| (name.into(), value.into())),
    );
    let manifest = Clusterctl::new(&printed.out).generate("external-creds", &variables);
    let doctor = |manifest: &str| run(&mut capve(&["doctor", "-f", "-"]), manifest);
    doctor(&manifest).says(0, &[TOKEN, "pve1, pve2, pve3"]);
    // The token reaches only what was chosen.
    doctor(&manifest.replace("vmbr0", "vmbr1")).says(1, &["BridgeNotFound"]);

    let mut calls = proxmox.site.sim.calls();
    calls.retain(|call| call.method != "GET" && call.route != "/access/ticket");
    assert_eq!(calls, []);
}

#[test]
fn what_it_cannot_use_is_named_with_what_there_is() {
    let proxmox = Proxmox::typical();
    setup(&proxmox, &["--template", "100"]).says(2, &["there are 9000"]);
    setup(&proxmox, &["--bridge", "br0"]).says(2, &["there are vmbr0, vmbr1"]);
    setup(&proxmox, &["--storage", "isos"]).says(2, &["ceph, local-lvm"]);
    setup(&proxmox, &["--token-id", "capve"]).says(2, &["capve@pve!manager"]);
    setup(&Proxmox::new(Config::local_only()), &[]).says(1, &["--with images"]);
    let untrusted = run(proxmox.capve(&["setup"]).env_remove("PROXMOX_ROOT_CA"), "");
    untrusted.says(3, &[proxmox.site.server.fingerprint()]);
}

#[test]
fn the_templates_custom_cpu_type_and_unlisted_bridge_are_granted() {
    let mut site = Config {
        cpu_models: vec!["tuned".into()],
        ..Config::typical()
    };
    site.vms[0] = (site.vms[0].clone())
        .with("cpu", "custom-tuned")
        .with("net0", "virtio,bridge=vmbr7");
    let ran = setup(&Proxmox::new(site), &[]);
    ran.says(0, &["acl modify /mapping/cpu/tuned", r#"BRIDGE: "vmbr7""#]);
}

#[test]
fn doctor_says_when_the_token_can_destroy_vms_that_capve_did_not_make() {
    let warnings = |arguments: &[&str], pool: Option<&str>| {
        let mut site = Config::typical();
        site.vms.push(VmSpec {
            pool: pool.map(Into::into),
            ..VmSpec::new(100, "pve1", "db")
        });
        let site = site.with_token(HOME_TOKEN, ADMIN_SECRET, &[]);
        let proxmox = Proxmox::new(prepared(site, HOME_TOKEN, arguments));
        let mut doctor = proxmox.capve(&["doctor", "-f", "-", "-o", "json"]);
        let ran = run(
            doctor
                .env("PROXMOX_TOKEN", HOME_TOKEN)
                .env("PROXMOX_SECRET", ADMIN_SECRET),
            CLUSTER,
        );
        ran.says(0, &[]);
        ran.each("warnings", "message").concat()
    };
    assert_eq!(warnings(&[], None), "");
    assert!(warnings(&["--all-vms"], None).contains("can destroy every VM"));
    assert!(warnings(&["--pool", VM_POOL], Some(VM_POOL)).ends_with("capve's tag: 100"));
}
