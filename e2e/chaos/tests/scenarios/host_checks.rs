//! What a host cannot give a machine is found before the clone.

use crate::support::*;

#[test]
fn memory_that_cannot_be_hot_plugged_is_refused_with_the_nearest_sizes() {
    let changes = json!({ "memoryHotplug": true, "memoryMiB": 65_536 });
    is_refused(
        Layout::default(),
        &changes,
        "InvalidSpec",
        &["64512 or 66560"],
    );
    let changes = json!({ "memoryHotplug": true, "memoryMiB": null });
    is_refused(
        with_template(&[("memory", "2000")]),
        &changes,
        "InvalidSpec",
        &["1536 or 2048"],
    );
}

#[test]
fn an_mtu_above_the_bridges_is_named_and_only_a_host_that_has_it_is_used() {
    let jumbo = with_device(&json!({ "mtu": 9000 }));
    is_refused(
        Layout::default(),
        &jumbo,
        "InvalidNetwork",
        &["MTU 9000", "vmbr0 on pve1 has 1500"],
    );
    for interface in ["vmbr0", "eno1"] {
        let mut layout = Layout::default();
        layout.site.nodes[2].mtu.insert(interface.into(), 9000);
        play_in(layout, async |world| {
            workers(world, 2, &jumbo).await?;
            assert_eq!(hosts(world), ["pve3"; 2]);
            Ok(())
        });
    }
}

#[test]
fn an_unknown_or_forbidden_cpu_type_is_named() {
    let of_type = |kind| json!({ "cpuType": kind });
    is_refused(
        Layout::default(),
        &of_type("Host"),
        "InvalidSpec",
        &["spec.cpuType", "it has host"],
    );
    let mut layout = Layout::default();
    layout.site.cpu_models = vec!["tuned".into()];
    is_refused(
        layout.clone(),
        &of_type("custom-tuned"),
        "MissingPrivilege",
        &["/mapping/cpu/tuned"],
    );
    play_in(layout.equipped(), async |world| {
        workers(world, 1, &of_type("custom-tuned")).await
    });
}

#[test]
fn a_further_device_of_the_template_needs_its_bridge_too() {
    let mut layout = with_template(&[("net1", "virtio,bridge=vmbr1")]);
    layout.site.nodes[1].bridges = vec!["vmbr0".into()];
    play_in(layout, async |world| {
        workers(world, 3, &json!({})).await?;
        assert!(!hosts(world).contains(&"pve2".into()));
        Ok(())
    });
}

#[test]
fn zfs_that_is_not_sparse_needs_room_for_the_whole_disk() {
    let zfs = |sparse| {
        let mut layout = Layout::default();
        let tank = Storage::new("tank", "zfspool", &["images"], 30);
        layout.site.storages.push(Storage { sparse, ..tank });
        layout
    };
    let large = json!({ "disks": { "dataVolumes": [{ "disk": "scsi1", "sizeGb": 100, "storage": "tank" }] } });
    is_refused(zfs(false), &large, "StorageFull", &["100 GiB"]);
    play_in(zfs(true), async |world| workers(world, 1, &large).await);
}

#[test]
fn no_move_is_planned_that_proxmox_cannot_make() {
    let on_first_host = |name, kind| Storage {
        nodes: vec![HOSTS[0].into()],
        ..Storage::new(name, kind, &["images"], 4096)
    };
    play_in(
        with_local_template("tank", &[on_first_host("tank", "zfspool")]),
        async |world| {
            workers(world, 3, &json!({})).await?;
            assert_eq!(
                (hosts(world), count_writes(world, "migrate")),
                (vec!["pve1".into(); 3], 0)
            );
            Ok(())
        },
    );
    // A qcow2 disk cannot move to a block storage, but a raw clone of it can.
    let mut layout = with_local_template("files", &[on_first_host("files", "dir")]);
    layout.site.vms[0]
        .config
        .insert("scsi0".into(), "files:10,format=qcow2".into());
    play_in(layout, async |world| {
        workers(world, 3, &json!({})).await?;
        assert_eq!(
            (hosts(world), count_writes(world, "migrate")),
            (HOSTS.map(String::from).into(), 2)
        );
        Ok(())
    });
}

#[test]
fn a_mediated_card_serves_as_many_machines_as_it_has_instances() {
    let by_template = with_template(&[("hostpci0", "mapping=gpu,mdev=nvidia-63")]);
    let by_spec = json!({ "pciDevices": [{ "mapping": GPU, "mdev": "nvidia-63" }] });
    for (mut layout, changes) in [(by_template, json!({})), (Layout::default(), by_spec)] {
        layout.site = layout.site.with_mdev(GPU, "nvidia-63", 2);
        play_in(layout.equipped(), async |world| {
            let changes = patched(changes, &json!({ "allowedNodes": ["pve2"] }));
            workers(world, 4, &changes).await?;
            world.home.add_machine("alpha-5", &changes)?;
            let fifth = machine_says(world, "alpha-5", "InsufficientDevices").await?;
            assert_mentions(fifth.message(), &["0 free mediated devices gpu/nvidia-63"]);
            Ok(())
        });
    }
}

#[test]
fn a_host_on_which_the_disks_storage_is_down_gets_no_machine() {
    play(async |world| {
        world.act(storage_down("ceph", Some("pve2")))?;
        workers(world, 3, &json!({})).await?;
        assert!(!hosts(world).contains(&"pve2".into()));
        assert_eq!(count_writes(world, "/clone"), 3);
        Ok(())
    });
}
