//! Hosts whose disks are their own, and the seed's storage and bus.

use capve_sim::{config::Arch, guests::Behaviour};

use crate::support::*;

const MIGRATE: (&str, &str) = ("POST", "/nodes/{node}/qemu/{vmid}/migrate");

/// Local storage only, with a template on each of these hosts.
fn templates_on(hosts: &[&str]) -> Layout {
    let mut layout = Layout::default();
    let copy = |(vmid, host): (u32, &&str)| VmSpec {
        tags: vec!["k8s".into()],
        ..VmSpec::template(vmid, host, LOCAL_DISKS)
    };
    let vms = (TEMPLATE_VMID..).zip(hosts).map(copy).collect();
    layout.site = Config {
        timing: layout.site.timing,
        vms,
        ..Config::local_only()
    };
    layout.equipped()
}

#[test]
fn each_machine_is_cloned_from_the_copy_on_its_own_host() {
    play_in(templates_on(&HOSTS), async |world| {
        let by_tags = json!({ "sourceNode": null, "templateID": null, "templateSelector": { "matchTags": ["k8s"] } });
        workers(world, 3, &by_tags).await?;
        assert_eq!(
            (hosts(world), count_writes(world, "migrate")),
            (HOSTS.map(String::from).into(), 0)
        );
        Ok(())
    });
}

#[test]
fn a_clone_is_moved_to_a_host_that_has_no_template_even_with_an_installer_in_its_drive() {
    play_in(templates_on(&["pve1"]), async |world| {
        let (node, storage, name) = ("pve1".into(), "local".into(), "setup.iso".into());
        world.act(Action::PutIso {
            node,
            storage,
            name,
            content: vec![0],
        })?;
        let value = Some("local:iso/setup.iso,media=cdrom".into());
        world.act(Action::SetConfig {
            vmid: TEMPLATE_VMID,
            key: "ide3".into(),
            value,
        })?;
        workers(world, 3, &json!({})).await?;
        assert_eq!(
            (hosts(world), count_writes(world, "migrate")),
            (HOSTS.map(String::from).into(), 2)
        );
        Ok(())
    });
}

#[test]
fn a_shared_template_reaches_each_hosts_local_storage() {
    play_in(equipped(), async |world| {
        workers(world, 3, &json!({ "storage": LOCAL_DISKS })).await?;
        assert_eq!(hosts(world), HOSTS);
        assert!(
            world
                .home
                .vms()
                .iter()
                .all(|vm| vm.config["scsi0"].starts_with(LOCAL_DISKS))
        );
        Ok(())
    });
}

#[test]
fn without_the_privilege_to_move_machines_keep_to_the_templates_host() {
    play_in(templates_on(&["pve1"]), async |world| {
        world.act(lacking("VM.Migrate"))?;
        workers(world, 3, &json!({})).await?;
        assert_eq!(hosts(world), ["pve1"; 3]);
        world
            .home
            .add_machine("alpha-4", &json!({ "allowedNodes": ["pve2"] }))?;
        assert_mentions(
            machine_says(world, "alpha-4", "MissingPrivilege")
                .await?
                .message(),
            &["VM.Migrate"],
        );
        Ok(())
    });
}

#[test]
fn a_clone_whose_host_dies_before_the_move_is_made_again_for_another() {
    play_in(templates_on(&["pve1"]), async |world| {
        world.site.inject(on(MIGRATE, Fault::TaskFails).times(1));
        add_alpha(
            world,
            &json!({ "allowedNodes": ["pve2", "pve3"] }),
            &json!({}),
        )?;
        machine_says(world, "alpha-0", "TaskFailed").await?;
        world.act(Action::HostDown {
            node: "pve2".into(),
        })?;
        machine_says(world, "alpha-0", "Ready").await?;
        assert_eq!(hosts(world), ["pve3"]);
        world.act(Action::HostUp {
            node: "pve2".into(),
        })?;
        world.settle().await
    });
}

/// The drive and the volume of a machine's seed, while it is attached.
async fn seed_of(world: &World, changes: &Value) -> Result<(String, String)> {
    add_alpha(world, &json!({}), changes)?;
    let attached = || {
        vm(world, "alpha-0")
            .ok()?
            .config
            .into_iter()
            .find(|(_, drive)| drive.contains("iso/capve-"))
    };
    let seed = world.until("the seed", attached).await?;
    world.settle().await?;
    Ok(seed)
}

#[test]
fn the_seed_goes_to_the_storage_and_the_bus_that_the_spec_names() {
    play(async |world| {
        let (drive, volume) = seed_of(
            world,
            &json!({ "seed": { "storage": "local", "bus": "sata" } }),
        )
        .await?;
        assert_eq!(
            (drive.as_str(), volume.starts_with("local:")),
            ("sata5", true)
        );
        world
            .home
            .add_machine("alpha-1", &json!({ "seed": { "storage": "ceph" } }))?;
        let blocked = machine_says(world, "alpha-1", "StorageNotFound").await?;
        assert_mentions(blocked.message(), &["spec.seed.storage", "isos, local"]);
        Ok(())
    });
}

#[test]
fn the_seed_avoids_ide_on_arm64_and_q35_and_displaces_no_disk() {
    for is_arm in [true, false] {
        let mut layout = Layout::default();
        layout.site.vms.truncate(1);
        let template = &mut layout.site.vms[0].config;
        template.insert("scsi30".into(), "ceph:1".into());
        if is_arm {
            template.retain(|key, _| !key.starts_with("ide"));
            layout
                .site
                .nodes
                .iter_mut()
                .for_each(|host| host.arch = Arch::Aarch64);
        } else {
            template.insert("machine".into(), "q35".into());
            layout.site.guest = Behaviour::NoAhci;
        }
        play_in(layout, async |world| {
            let (drive, _) =
                seed_of(world, &json!({ "architecture": is_arm.then_some("arm64") })).await?;
            assert_eq!(drive, "scsi29");
            assert!(vm(world, "alpha-0")?.config["scsi30"].starts_with("ceph:"));
            Ok(())
        });
    }
}
