//! Realistic, untidy templates: what a clone inherits must not clash with its spec.

use crate::support::*;

/// Checks the VM of a machine with this patch, made from a template with these settings.
fn cloned(settings: &[(&str, &str)], changes: &Value, check: impl Fn(&Vm)) {
    play_in(with_template(settings), async |world| {
        add_alpha(world, &json!({}), changes)?;
        world.settle().await?;
        condition_says(world, "alpha-0", "SizeApplied", "Synced").await?;
        check(&vm(world, "alpha-0")?);
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}

#[test]
fn a_protected_template_with_a_cloud_init_drive_gives_a_machine() {
    let settings = [("protection", "1"), ("ide2", "ceph:cloudinit")];
    cloned(&settings, &json!({}), |vm| {
        assert_eq!(["protection", "ide2"].map(|key| vm.get(key)), [None; 2]);
    });
}

#[test]
fn the_guest_gets_the_specs_cpus_whatever_vcpus_the_template_has() {
    let settings = [("cores", "8"), ("vcpus", "4")];
    for cores in [2, 16] {
        cloned(&settings, &json!({ "numCores": cores }), |vm| {
            assert_eq!(vm.cpus(), cores);
        });
    }
    let silent = json!({ "numSockets": null, "numCores": null });
    cloned(&settings, &silent, |vm| assert_eq!(vm.cpus(), 4));
}

#[test]
fn numa_nodes_and_memory_hot_plug_give_way_to_the_specs_size() {
    let by_hand = [("numa", "1"), ("numa0", "cpus=0-1,memory=2048")];
    cloned(&by_hand, &json!({}), |vm| assert_eq!(vm.get("numa0"), None));
    let pluggable = [("numa", "1"), ("hotplug", "disk,memory")];
    for (changes, hotplug) in [
        (json!({}), "disk,memory"),
        (json!({ "memoryMiB": 4000 }), "disk"),
        (json!({ "numa": false }), "disk"),
    ] {
        cloned(&pluggable, &changes, |vm| {
            assert_eq!(vm.get("hotplug"), Some(hotplug));
        });
    }
}

#[test]
fn what_served_only_the_templates_build_is_removed() {
    let settings = [
        ("freeze", "1"),
        ("reboot", "0"),
        ("startdate", "2006-06-17"),
        ("net0", "virtio,bridge=vmbr0,link_down=1"),
        // The serial number is "ds=nocloud;h=builder".
        ("smbios1", "base64=1,serial=ZHM9bm9jbG91ZDtoPWJ1aWxkZXI="),
    ];
    cloned(&settings, &json!({}), |vm| {
        assert_eq!(
            ["freeze", "reboot", "startdate"].map(|key| vm.get(key)),
            [None; 3]
        );
        assert!(
            !vm.config["net0"].contains("link_down") && !vm.config["smbios1"].contains("serial")
        );
    });
}

#[test]
fn a_machine_boots_though_its_templates_iso_was_deleted_and_its_seed_is_not_blamed() {
    let layout = with_template(&[("ide2", "isos:iso/build.iso,media=cdrom,size=600M")]);
    play_in(layout, async |world| {
        let vm = one_machine(world).await?;
        assert_eq!(vm.get("ide2"), Some("none,media=cdrom"));
        assert_eq!(count_writes(world, "/upload"), 1);
        assert!(
            events(world)
                .iter()
                .all(|it| !it.starts_with("PoweringOnFailed"))
        );
        Ok(())
    });
}

#[test]
fn an_installer_stays_in_its_drive_and_the_builds_own_seed_does_not() {
    play(async |world| {
        for (key, name, bytes) in [
            ("ide2", "talos.iso", 5 << 20),
            ("ide3", "cidata.iso", 1 << 18),
        ] {
            world.act(Action::PutIso {
                node: HOSTS[0].into(),
                storage: "isos".into(),
                name: name.into(),
                content: vec![0; bytes],
            })?;
            world.act(Action::SetConfig {
                vmid: TEMPLATE_VMID,
                key: key.into(),
                value: Some(format!("isos:iso/{name},media=cdrom,size={bytes}")),
            })?;
        }
        let vm = one_machine(world).await?;
        assert_mentions(&vm.config["ide2"], &["talos.iso"]);
        assert_eq!(vm.get("ide3"), Some("none,media=cdrom"));
        Ok(())
    });
}
