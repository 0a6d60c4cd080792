//! Disks, PCI devices and tuning.

use crate::support::*;

#[test]
fn disks_get_their_sizes_storages_and_options_and_go_with_the_vm() {
    play_in(equipped(), async |world| {
        let options = json!({ "discard": true, "iothread": true, "ssd": true, "cache": "writeback", "backup": false });
        let disks = json!({
            "bootVolume": options,
            "dataVolumes": [
                patched(options.clone(), &json!({ "disk": "scsi1", "sizeGb": 7, "serial": "etcd" })),
                { "disk": "virtio0", "sizeGb": 9, "storage": LOCAL_DISKS, "format": "raw" },
            ],
        });
        add_alpha(world, &json!({}), &json!({ "disks": disks }))?;
        world.settle().await?;
        let config = vm(world, "alpha-0")?.config;
        let set = [
            "discard=on",
            "iothread=1",
            "ssd=1",
            "cache=writeback",
            "backup=0",
        ];
        assert_mentions(&config["scsi0"], &[&set[..], &["size=20G"]].concat());
        assert_mentions(
            &config["scsi1"],
            &[&set[..], &["ceph:", "size=7G", "serial=etcd"]].concat(),
        );
        assert_mentions(&config["virtio0"], &["local-lvm:", "size=9G"]);
        assert_eq!(config["scsihw"], "virtio-scsi-single");
        world.home.delete(Kind::Machine, "alpha-0");
        world.settle().await
    });
}

#[test]
fn invalid_disks_and_devices_are_reported_before_anything_is_created() {
    let disk = |fields: Value| json!({ "disks": { "bootVolume": null, "dataVolumes": [fields] } });
    let cases = [
        (
            disk(json!({ "disk": "scsi0", "sizeGb": 1 })),
            "InvalidSpec",
            "has a drive scsi0",
        ),
        (
            disk(json!({ "disk": "scsi1", "sizeGb": 1, "storage": "nas" })),
            "StorageNotFound",
            "dataVolumes[0].storage",
        ),
        (
            disk(json!({ "disk": "scsi1", "sizeGb": 50_000, "storage": LOCAL_DISKS })),
            "StorageFull",
            "5000 GiB",
        ),
        (
            json!({ "pciDevices": [{ "mapping": "fpga" }] }),
            "DeviceNotFound",
            "there are gpu",
        ),
        (
            json!({ "pciDevices": [{ "mapping": GPU, "pcie": true }] }),
            "InvalidSpec",
            "q35",
        ),
        (json!({ "numCores": 65 }), "InsufficientCPU", "64 CPUs"),
    ];
    for (mistake, reason, cause) in cases {
        is_refused(equipped(), &mistake, reason, &[cause]);
    }
}

#[test]
fn no_more_machines_are_made_than_there_are_devices_until_one_is_freed() {
    play_in(equipped(), async |world| {
        world.home.add_cluster("alpha", &json!({}))?;
        let two = json!({ "pciDevices": [{ "mapping": GPU }, { "mapping": GPU }] });
        (1..=3).try_for_each(|number| world.home.add_machine(&format!("alpha-{number}"), &two))?;
        machine_says(world, "alpha-3", "Cloning").await?;
        world.home.wire.crash();
        world.home.add_machine("alpha-4", &two)?;
        assert_eq!(
            machine_says(world, "alpha-4", "InsufficientDevices")
                .await?
                .message()
                .lines()
                .count(),
            3
        );
        machine_says(world, "alpha-2", "Ready").await?;
        world.home.delete(Kind::Machine, "alpha-2");
        world.settle().await?;
        assert_eq!(hosts(world), HOSTS);
        assert_eq!(vm(world, "alpha-4")?.get("hostpci1"), Some("mapping=gpu"));
        Ok(())
    });
}

#[test]
fn a_mapping_that_may_not_be_used_names_the_privilege() {
    play(async |world| {
        add_alpha(
            world,
            &json!({}),
            &json!({ "pciDevices": [{ "mapping": GPU }] }),
        )?;
        assert_mentions(
            machine_says(world, "alpha-0", "DeviceNotFound")
                .await?
                .message(),
            &["Mapping.Use"],
        );
        Ok(())
    });
}

#[test]
fn tuning_is_set_and_keeps_what_else_the_template_says() {
    let mut layout = Layout::default();
    layout.site.vms[0]
        .config
        .insert("cpu".into(), "cputype=kvm64,flags=+aes".into());
    layout.site = layout.site.with_vnet("blue", "lab");
    play_in(layout, async |world| {
        let tuning = json!({
            "cpuType": "host", "numa": true, "balloonMiB": 1024, "startOnBoot": true,
            "network": { "networkDevices": [{ "name": "net0", "bridge": "blue", "firewall": true }] },
        });
        add_alpha(world, &json!({}), &tuning)?;
        world.settle().await?;
        let vm = vm(world, "alpha-0")?;
        assert_eq!(
            ["cpu", "numa", "balloon", "onboot"].map(|key| vm.get(key)),
            ["host,flags=+aes", "1", "1024", "1"].map(Some)
        );
        assert_mentions(&vm.config["net0"], &["bridge=blue", "firewall=1"]);
        Ok(())
    });
}
